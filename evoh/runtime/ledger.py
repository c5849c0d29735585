"""What a run has paid services for: the replies, so that none is bought twice, and the total, so that a cap holds."""

import asyncio
import math
import os
import uuid
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from evoh.config.settings import Settings
from evoh.contracts.errors import EvohError, InputError
from evoh.contracts.policy import Policy, Request
from evoh.contracts.records import FORMAT_VERSION, Reply, Usage
from evoh.contracts.seeds import digest
from evoh.storage.logs import Log

RECEIPTS = "replies*.jsonl"


class Receipt(Struct, frozen=True):
    """One line of `replies.jsonl`. `key` stands for the policy's options and the whole request, seed included."""

    key: str
    role: str
    reply: Reply
    version: int = FORMAT_VERSION


class Paid(Struct, frozen=True):
    """One role's calls to a service, each counted once however often it was replayed."""

    calls: int = 0
    usage: Usage = Usage()


class CapReached(EvohError):
    """The run has spent `max_dollars`."""


class Ledger:
    """One stage's calls to services. A reply is on disk before its episode sees it."""

    def __init__(self, settings: Settings, folder: Path | None) -> None:
        self.paid: dict[str, Paid] = {}
        self._replies: dict[str, Reply] = {}
        self._cache = _Cache(settings.cache) if settings.cache else None
        rank = os.environ.get("RANK", "0")
        name = "replies.jsonl" if rank == "0" else f"replies-{rank}.jsonl"
        self._log = Log(folder / name, Receipt) if folder else None
        own = _files(folder, RECEIPTS)
        for receipt in _read(own):
            self._count(receipt)
        self._cap = None
        if settings.max_dollars is not None:
            self._cap = _Cap(settings.max_dollars, _dollars(own | _files(settings.out, f"*/{RECEIPTS}")))

    async def reply(self, policy: Policy, identity: str, request: Request) -> Reply:
        """The reply that this request got before, or else a new one."""
        key = digest((identity, replace(request, situation=None)))
        if kept := self._replies.get(key):
            return kept
        if self._cache and (kept := self._cache.get(key)):
            return self._keep(Receipt(key, request.role, replace(kept, usage=replace(kept.usage, dollars=0.0))))
        reply = await (self._cap.spend(policy, request) if self._cap and _charges(policy) else policy.reply(request))
        receipt = Receipt(key, request.role, reply)
        self._keep(receipt)
        if self._cache:
            self._cache.add(receipt)
        return reply

    def _keep(self, receipt: Receipt) -> Reply:
        if self._log:
            self._log.append(receipt)
        self._count(receipt)
        return receipt.reply

    def _count(self, receipt: Receipt) -> None:
        self._replies[receipt.key] = receipt.reply
        before = self.paid.get(receipt.role, Paid())
        self.paid[receipt.role] = Paid(before.calls + 1, before.usage + receipt.reply.usage)


class _Cap:
    """Until a call returns, it is assumed to cost as much as the role's most expensive call so far.

    The error comes only once nothing is in flight, since a reply that is abandoned is billed all the same.
    """

    def __init__(self, limit: float, spent: float) -> None:
        self._limit, self._spent = limit, spent
        self._highest_cost: dict[str, float] = {}
        self._in_flight: list[float] = []
        self._call_returned = asyncio.Event()

    async def spend(self, policy: Policy, request: Request) -> Reply:
        while self._in_flight and self._spent + sum(self._in_flight) >= self._limit:
            self._call_returned.clear()
            await self._call_returned.wait()
        if self._spent >= self._limit:
            raise CapReached(
                f"The run has spent ${self._spent:,.2f}, which reaches max_dollars={self._limit:g}. To go on, run the "
                "same command with a higher max_dollars. Every reply so far is kept and will not be paid for again."
            )
        self._in_flight.append(reserved := self._highest_cost.get(request.role, math.inf))
        try:
            reply = await policy.reply(request)
        finally:
            self._in_flight.remove(reserved)
            self._call_returned.set()
        self._spent += reply.usage.dollars
        self._highest_cost[request.role] = max(reply.usage.dollars, self._highest_cost.get(request.role, 0.0))
        return reply


class _Cache:
    """Each writer adds its own file, so that runs share the folder without locks. A stage's folder is a cache too."""

    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise InputError(f"cache={folder} is a file. Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self._own = Log(folder / f"cache-{uuid.uuid4().hex}.jsonl", Receipt)
        logs = [Log(path, Receipt) for path in sorted(_files(folder, "cache-*.jsonl") | _files(folder, RECEIPTS))]
        self._index = {receipt.key: (log, offset) for log in logs for offset, receipt in log.with_offsets()}

    def get(self, key: str) -> Reply | None:
        if key not in self._index:
            return None
        log, offset = self._index[key]
        return log.at(offset).reply

    def add(self, receipt: Receipt) -> None:
        self._own.append(receipt)


def spent(folder: Path) -> float:
    """The dollars that the stage in this folder has paid, for finished and unfinished work alike."""
    return _dollars(_files(folder, RECEIPTS))


def _dollars(paths: Iterable[Path]) -> float:
    return math.fsum(receipt.reply.usage.dollars for receipt in _read(paths))


def _charges(policy: Policy) -> bool:
    return policy.price(Usage(1, 1, 1, 1)) != 0


def _files(folder: Path | None, pattern: str) -> set[Path]:
    return {path.resolve() for path in folder.glob(pattern)} if folder else set()


def _read(paths: Iterable[Path]) -> Iterable[Receipt]:
    return (receipt for path in sorted(paths) for receipt in Log(path, Receipt))
