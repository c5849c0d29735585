"""Gives each role its policy. Every model call of a run passes through `Roles.call`."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from evoh.config.settings import Settings
from evoh.contracts.policy import Policy, Request, Situation
from evoh.plugins.components import Spec, specify
from evoh.records import Call, Prompt, Reply
from evoh.seeds import derive_seed

T = TypeVar("T")


def policy_spec(settings: Settings, role: str) -> Spec:
    if role in settings.roles:
        return specify("policy", settings.roles[role], f"roles.{role}")
    return specify("policy", settings.policy)


class Roles:
    """Policies are built on first use. A role with neither config nor weights of its own shares the actor's."""

    def __init__(self, settings: Settings, weights: Mapping[str, Path], main_role: str = "actor") -> None:
        self._settings, self._weights = settings, weights
        self._separate = {"actor", main_role, *settings.roles, *weights}
        self._policies: dict[str, Policy] = {}
        self.seconds = 0.0

    def policy(self, role: str) -> Policy:
        role = role if role in self._separate else "actor"
        if role not in self._policies:
            policy: Policy = policy_spec(self._settings, role).build()
            if weights := self._weights.get(role):
                policy.use_weights(weights)
            self._policies[role] = policy
        return self._policies[role]

    def assign(self, role: str, policy: Policy) -> None:
        self._separate.add(role)
        self._policies[role] = policy

    def sets(self, role: str, option: str) -> bool:
        """Whether the user chose this option for this very role."""
        config = self._settings.roles.get(role)
        return isinstance(config, Mapping) and config.get(option) is not None

    async def call(self, request: Request) -> Reply:
        started = time.perf_counter()
        try:
            return await self.policy(request.role).reply(request)
        finally:
            self.seconds += time.perf_counter() - started

    async def close(self) -> None:
        for policy in self._policies.values():
            await policy.close()
        self._policies.clear()


class RecordedModels:
    """The `Models` of one episode, or of one round of learning."""

    def __init__(self, roles: Roles, seed: int, record: Callable[[Call], object]) -> None:
        self._roles, self._seed, self._record = roles, seed, record
        self._asked: Counter[int] = Counter()

    async def act(self, role: str, prompt: Prompt, turn: int, stop: tuple[str, ...], situation: Situation) -> Reply:
        seed = derive_seed(self._seed, turn)
        return await self._roles.call(Request(prompt, role, seed=seed, stop=stop, situation=situation))

    async def ask(
        self,
        role: str,
        prompt: Prompt,
        parse: Callable[[str], T],
        *,
        purpose: str = "",
        temperature: float | None = None,
        max_tokens: int | None = None,
    ) -> T | None:
        # Seeded by content and not by order, since calls may be made side by side.
        content = derive_seed(self._seed, role, prompt.system, prompt.text)
        self._asked[content] += 1
        request = Request(
            prompt,
            role,
            purpose,
            seed=derive_seed(content, self._asked[content]),
            temperature=None if self._roles.sets(role, "temperature") else temperature,
            max_tokens=None if self._roles.sets(role, "max_tokens") else max_tokens,
        )
        reply = await self._roles.call(request)
        parsed, malformed = None, reply.finish == "refusal"
        if not malformed:
            try:
                parsed = parse(reply.text)
            except (ValueError, RecursionError):
                malformed = True
        self._record(Call(role, prompt, reply, purpose, malformed))
        return parsed
