"""Gives each role its policy. Every model call of a run passes through `Roles.call`."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from evoh.config.parsing import merge
from evoh.config.settings import Settings
from evoh.contracts.errors import InputError
from evoh.contracts.policy import Policy, Request, Situation
from evoh.contracts.records import Call, Prompt, Reply, Usage
from evoh.contracts.seeds import derive_seed, digest
from evoh.plugins.components import Spec, specify
from evoh.runtime.ledger import Ledger, Paid

T = TypeVar("T")


SAMPLING_OPTIONS = ("temperature", "max_tokens")
"""The options of a policy that one request can override."""


def is_service(policy: Spec) -> bool:
    """Whether the policy is `remote`. Finding out does not build it, which this machine may be unable to do."""
    return bool(getattr(policy.entry.load(), "remote", False))


def follows_actor(settings: Settings, role: str) -> bool:
    """A role's entry that names no policy changes options of the actor's, and keeps its model, weights and prices."""
    own = settings.roles.get(role)
    return isinstance(own, Mapping) and "name" not in own


def policy_spec(settings: Settings, role: str) -> Spec:
    if role not in settings.roles:
        return specify("policy", settings.policy)
    own, where = settings.roles[role], f"roles.{role}"
    if follows_actor(settings, role):
        if "model" in own:
            raise InputError(f"{where} has a model of its own, so it needs its own policy too, as in {where}=NAME.")
        own = merge(settings.policy, own)
    return specify("policy", own, where)


def check_policies(settings: Settings) -> None:
    """Refuse bad options of any role's policy. Only services are built, since this machine may not run the rest."""
    for role in sorted({"actor", *settings.roles}):
        spec = policy_spec(settings, role)
        if is_service(spec):
            spec.build()


def server_of(settings: Settings, role: str) -> str:
    """A fingerprint of the server that answers this role, or nothing if the policy names none."""
    spec = policy_spec(settings, role)
    address = spec.build().address() if is_service(spec) else ""
    return digest(address or spec.urls()) if address or spec.urls() else ""


def _check_prices(settings: Settings, role: str, policy: Policy) -> None:
    if settings.max_dollars is not None and policy.price(Usage()) is None:
        where = policy_spec(settings, role).where
        raise InputError(
            f"max_dollars cannot be kept, since the {role}'s policy has no prices. Set {where}.prices.input and "
            f"{where}.prices.output, in dollars for a million tokens. For a server of your own, set both to 0."
        )


def _check_support(policy: Policy, request: Request) -> None:
    """A policy that knows nothing of messages or tools would leave them out, and its results would look real."""
    name = f"The {request.role}'s policy, {type(policy).__name__},"
    if request.prompt.messages and not policy.supports_messages:
        raise InputError(
            f"{name} cannot read a conversation. Choose another policy, or set method.prompt.layout=turn. A policy "
            "that reads `Prompt.messages` says so with `supports_messages = True`."
        )
    if request.prompt.tools and not policy.supports_tools:
        raise InputError(
            f"{name} cannot make native tool calls. Choose another policy, or set method.prompt.calls=text. A policy "
            "that offers `Prompt.tools` says so with `supports_tools = True`."
        )


class _WithSampling(Policy):
    """Another policy, asked with a role's own `temperature` and `max_tokens`."""

    supports_messages = supports_tools = True

    def __init__(self, policy: Policy, sampling: Mapping[str, Any]) -> None:
        self._policy, self._sampling = policy, sampling

    async def reply(self, request: Request) -> Reply:
        _check_support(self._policy, request)
        return await self._policy.reply(replace(request, **self._sampling))


class Roles:
    """Policies are built on first use. A role with neither config nor weights of its own shares the actor's."""

    def __init__(self, settings: Settings, weights: Mapping[str, Path], main_role: str, folder: Path) -> None:
        self._settings, self._weights, self._folder = settings, weights, folder
        self._separate = {"actor", main_role, *settings.roles, *weights}
        self._policies: dict[str, Policy] = {}
        self._assigned: set[str] = set()
        self._identities: dict[str, tuple[str, str]] = {}
        self.seconds = 0.0

    def policy(self, role: str) -> Policy:
        role = self._owner(role)
        if self._shares_live_actor(role):
            return _WithSampling(self._policies["actor"], self._sampling_options(role))
        if role not in self._policies:
            spec = policy_spec(self._settings, role)
            policy: Policy = spec.build()
            inherited = self._weights.get("actor") if follows_actor(self._settings, role) else None
            if weights := self._weights.get(role, inherited):
                policy.use_weights(weights)
            _check_prices(self._settings, role, policy)
            self._policies[role] = policy
            if policy.remote:
                self._identities[role] = self._fingerprints(role, weights)
        return self._policies[role]

    def assign(self, role: str, policy: Policy) -> None:
        """Its replies are never replayed, since config does not describe it and it may change between calls."""
        self._separate.add(role)
        self._assigned.add(role)
        self._policies[role] = policy
        self._identities.pop(role, None)

    def paid(self) -> dict[str, Paid]:
        """The stage's calls to services so far, by role, over all resumes."""
        return self._ledger.paid()

    def sets(self, role: str, option: str) -> bool:
        """Whether the user chose this option for this very role."""
        config = self._settings.roles.get(role)
        return isinstance(config, Mapping) and config.get(option) is not None

    async def call(self, request: Request) -> Reply:
        started = time.perf_counter()
        try:
            policy = self.policy(request.role)
            _check_support(policy, request)
            if identity := self._identities.get(self._owner(request.role)):
                return await self._ledger.reply(policy, *identity, request)
            return await policy.reply(request)
        finally:
            self.seconds += time.perf_counter() - started

    async def close(self) -> None:
        for policy in self._policies.values():
            await policy.close()
        self._policies.clear()
        if ledger := vars(self).get("_ledger"):
            ledger.budget.close()

    def _shares_live_actor(self, role: str) -> bool:
        """Whether the role only changes options of a local actor, whose model is being trained right now."""
        if "actor" not in self._assigned or role in self._assigned or role in self._weights:
            return False
        return follows_actor(self._settings, role) and not is_service(policy_spec(self._settings, role))

    def _sampling_options(self, role: str) -> dict[str, Any]:
        own, inherited = policy_spec(self._settings, role).values, specify("policy", self._settings.policy).values
        changed = {key: value for key, value in own.items() if key in self._settings.roles[role]}
        if others := [key for key in changed if key not in SAMPLING_OPTIONS and changed[key] != inherited.get(key)]:
            raise InputError(
                f"roles.{role}.{others[0]} cannot apply to the model in training, which that role shares. Only "
                f"temperature and max_tokens can differ. For a model of its own, set roles.{role}.name too."
            )
        return {key: value for key, value in changed.items() if key in SAMPLING_OPTIONS}

    def _owner(self, role: str) -> str:
        return role if role in self._separate else "actor"

    @functools.cached_property
    def _ledger(self) -> Ledger:
        ledger = Ledger(self._settings, self._folder)
        # Roles that only earlier stages called are priced again too.
        for role in sorted({"actor", *self._settings.roles}):
            spec = policy_spec(self._settings, role)
            if is_service(spec):
                ledger.reprice(spec.build(), *self._fingerprints(role, self._weights.get(role)))
        return ledger

    def _fingerprints(self, role: str, weights: Path | None) -> tuple[str, str]:
        """Of a service's options, and of its server."""
        return digest((policy_spec(self._settings, role).identity(), str(weights))), server_of(self._settings, role)


@contextlib.asynccontextmanager
async def open_policy(
    config: Any, folder: Path, max_dollars: float | None = None
) -> AsyncIterator[Callable[[Request], Awaitable[Reply]]]:
    """Yield `ask(request)` for calls outside any run, which are saved, priced and capped as a run's are.

    The folder keeps the replies and the spending, for all the processes that name it. At the cap, `ask` raises
    `CapReached`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    roles = Roles(Settings(policy=config, max_dollars=max_dollars), {}, "actor", folder)
    try:
        roles.policy("actor")
        yield roles.call
    finally:
        await roles.close()


class RecordedModels:
    """The `Models` of one episode, or of one round of learning."""

    def __init__(self, roles: Roles, seed: int, record: Callable[[Call], object]) -> None:
        self._roles, self._seed, self._record = roles, seed, record
        self._asked: Counter[int] = Counter()

    async def act(self, role: str, prompt: Prompt, turn: int, stop: tuple[str, ...], situation: Situation) -> Reply:
        seed = derive_seed(self._seed, turn)
        return await self._roles.call(Request(prompt, role, seed=seed, stop=stop, situation=situation))

    def next_seed(self, role: str, prompt: Prompt) -> int:
        """Seeds follow content and not order, since calls may be made side by side. A repeat gets a new one."""
        content = derive_seed(self._seed, role, prompt.system, *(each.text for each in prompt.all_messages))
        self._asked[content] += 1
        return derive_seed(content, self._asked[content])

    async def ask(
        self,
        role: str,
        prompt: Prompt,
        parse: Callable[[str], T],
        *,
        purpose: str = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
        accept_cut_off: bool = False,
    ) -> T | None:
        request = Request(
            prompt,
            role,
            purpose,
            seed=self.next_seed(role, prompt),
            temperature=None if self._roles.sets(role, "temperature") else temperature,
            max_tokens=None if self._roles.sets(role, "max_tokens") else max_tokens,
        )
        reply = await self._roles.call(request)
        parsed, malformed = None, reply.finish == "refusal" or (reply.finish == "length" and not accept_cut_off)
        if not malformed:
            try:
                parsed = parse(reply.text)
            except (ValueError, RecursionError):
                malformed = True
        self._record(Call(role, prompt, reply, purpose, malformed))
        return parsed
