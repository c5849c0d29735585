"""The one episode loop. Evaluation, collection, training, baselines and `evoh play` all run it."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from evoh.config.settings import Settings
from evoh.contracts.environment import EnvironmentInfo, Observation
from evoh.contracts.errors import EpisodeError, InputError, PromptTooLong
from evoh.contracts.method import Agent, Method
from evoh.contracts.policy import Situation
from evoh.contracts.records import Episode, Prompt, Reply, Task, Turn
from evoh.contracts.seeds import derive_seed
from evoh.contracts.store import Briefing
from evoh.contracts.teacher import TurnView
from evoh.runtime.environments import LiveEnvironment
from evoh.runtime.resume import JournaledEnvironment
from evoh.runtime.roles import RecordedModels, Roles
from evoh.runtime.tool_calls import decide, with_call_ids, with_tools_in_words
from evoh.storage.journal import Journal

UNREADABLE = "No action could be read from that reply."
NOT_RUN = "This call was not run, since the outcome of a call before it is unknown."
_NO_PROMPT, _NO_REPLY = Prompt(""), Reply("")


async def play_episode(
    task: Task,
    repeat: int,
    role: str,
    *,
    method: Method,
    environment: LiveEnvironment,
    roles: Roles,
    settings: Settings,
    on_turn: Callable[[Turn | None, Observation], None] | None = None,
    journal: Journal | None = None,
) -> Episode:
    """Play one task to its end. A fault of the environment or of a service ends it with `stop="error"`.

    With a journal, each turn is written to it, and the turns that it already holds are taken from it.
    """
    episode = Episode(
        task_id=task.id,
        split=task.split,
        family=task.family,
        repeat=repeat,
        seed=derive_seed(settings.seed, task.id, repeat),
        role=role,
        max_steps=settings.max_steps,
    )
    models = environment.models = RecordedModels(roles, episode.seed, episode.calls.append)
    journaled = JournaledEnvironment(environment, journal, episode, models) if journal else None
    info = environment.info
    episode.privileged = roles.policy(role).is_privileged(info)
    try:
        # Repeats share their start, as the members of a GRPO group must.
        start = await (journaled or environment).reset(task, derive_seed(settings.seed, task.id))
        episode.objective, episode.difficulty = start.objective or start.text, start.difficulty
        episode.max_steps *= start.parts
        visible = replace(start, objective=episode.objective, oracle=(), difficulty=None)
        briefing = Briefing(task, visible, with_tools_in_words(info), episode.seed, info.instructions)
        agent = await method.begin(briefing, models)
        game = _Game(episode, agent, journaled or environment, start, settings.repair)
        turn = None
        while True:
            if on_turn:
                on_turn(turn, game.observation)
            if game.observation.is_last or game.steps >= episode.max_steps:
                break
            if settings.stop_on_loop and _repeats_invalid_action(episode.turns):
                break
            if not game.calls_left:
                asking = _ask_journaled(game, journaled, models, info) if journaled else _ask(game, models, info)
                game.take(*await asking)
            turn = await game.play()
            if journaled:
                journaled.played(turn)
        game.close()
        await agent.finish(episode, models)
    except EpisodeError as error:
        episode.won, episode.stop, episode.error = False, "error", str(error)
    return episode


class _Game:
    """The state of one episode between turns."""

    def __init__(
        self,
        episode: Episode,
        agent: Agent,
        environment: LiveEnvironment | JournaledEnvironment,
        start: Observation,
        repair: bool,
    ) -> None:
        self.episode, self.agent, self.observation, self.steps = episode, agent, start, 0
        self._environment, self._repair, self._objective = environment, repair, episode.objective
        self._views: dict[str, str] = {}
        self._retrieved: dict[str, None] = {}
        self._prompt, self._reply, self._shed, self._calls_played = _NO_PROMPT, _NO_REPLY, 0, 0

    @property
    def calls_left(self) -> bool:
        """Whether the latest reply has tool calls that are still to be played."""
        return self._calls_played < len(self._reply.tool_calls)

    def view(self) -> TurnView:
        shown = self.agent.shown()
        self._retrieved |= dict.fromkeys(entry for reply in shown for entry in reply.retrieved)
        return TurnView(
            objective=self._objective,
            observation=self.observation.text,
            admissible=self.observation.admissible,
            history=tuple(self.episode.turns),
            verbs=self.agent.verbs,
            shown=shown,
            step=self.steps,
            max_steps=self.episode.max_steps,
            seed=self.episode.seed,
        )

    def take(self, prompt: Prompt, reply: Reply, shed: int) -> None:
        """Start on a new reply."""
        self._prompt, self._reply = prompt, with_call_ids(prompt, reply, len(self.episode.turns))
        self._shed, self._calls_played = shed, 0

    async def play(self) -> Turn:
        """Route the reply's next action to the environment or to the method, and record what came of it."""
        index, before = self._calls_played, self.observation
        self._calls_played += 1
        decision = decide(self.agent, self._prompt, self._reply, index)
        action = _repaired(decision.action, before) if self._repair else decision.action
        listed = before.admissible is not None and action in before.admissible
        outcome: dict[str, Any]
        cost = 1
        if index and any(turn.outcome_unknown for turn in self.episode.turns[-index:]):
            # The model wrote this call expecting the earlier ones to run, so it has to decide again.
            outcome, cost = {"kind": "thought", "result": NOT_RUN, "admissible": True, "had_effect": False}, 0
        elif not action:
            result = decision.problem or UNREADABLE
            outcome = {"kind": "invalid", "result": result, "admissible": False, "had_effect": False}
        elif not listed and not decision.for_environment and (handled := self.agent.handle(action)):
            valid, cost = handled.kind != "invalid", int(not handled.free)
            outcome = {"kind": handled.kind, "result": handled.reply.text, "admissible": valid, "had_effect": valid}
            outcome["store_reply"] = handled.reply if handled.kind == "harness" else None
            self._retrieved |= dict.fromkeys(handled.reply.retrieved)
        else:
            outcome = await self._step(action, listed)
        views = dict(self.agent.views())
        turn = Turn(
            prompt=_NO_PROMPT if index else self._prompt,
            reply=_NO_REPLY if index else self._reply,
            thought=decision.thought,
            action=action,
            observation=before.text,
            admissible_commands=before.admissible,
            well_formed=bool(action),
            changes={store: text for store, text in views.items() if self._views.get(store, "") != text},
            repaired=action != decision.action,
            shed=0 if index else self._shed,
            call_index=index,
            **outcome,
        )
        self._views = views
        self.steps += cost
        self.episode.turns.append(turn)
        return turn

    async def _step(self, action: str, listed: bool) -> dict[str, Any]:
        before, after = self.observation, await self._environment.step(action)
        admissible = listed or after.accepted
        # After a refused command the agent keeps seeing the scene, and gets the refusal as feedback.
        self.observation = after if after.accepted else replace(after, text=before.text)
        new_objective = "" if after.objective == self._objective else after.objective
        self._objective = new_objective or self._objective
        return {
            "new_objective": new_objective,
            "kind": "environment" if admissible else "invalid",
            "result": after.text,
            "admissible": admissible,
            "had_effect": after.accepted and after.had_effect,
            "score": after.score,
            "findings": tuple(self.agent.watch(action, replace(after, oracle=(), difficulty=None)))
            if after.accepted
            else (),
        }

    def close(self) -> None:
        episode, last = self.episode, self.observation
        episode.won = last.won
        episode.stop = "won" if last.won else "ended" if last.ended and not last.truncated else "out_of_steps"
        episode.retrieved = list(dict.fromkeys(self.agent.retrieved) | self._retrieved)


async def _ask_journaled(
    game: _Game, journaled: JournaledEnvironment, models: RecordedModels, info: EnvironmentInfo
) -> tuple[Prompt, Reply, int]:
    if recorded := journaled.recorded_reply():
        reply, shed = recorded
        return game.agent.prompt(_without_oldest(game.view(), shed)), reply, shed
    prompt, reply, shed = await _ask(game, models, info)
    journaled.replied(reply, shed)
    return prompt, reply, shed


async def _ask(game: _Game, models: RecordedModels, info: EnvironmentInfo) -> tuple[Prompt, Reply, int]:
    """Get the turn's reply. A prompt that is too long loses its oldest history, half at a time."""
    agent, view = game.agent, game.view()
    played, oracle = len(view.history), game.observation.oracle if game.episode.privileged else ()
    refused: tuple[Prompt, PromptTooLong] | None = None
    while True:
        prompt = agent.prompt(view)
        if not isinstance(prompt, Prompt):
            raise InputError(f"{type(agent).__name__}.prompt gave a {type(prompt).__name__}, not an evoh.Prompt.")
        if refused is None or prompt != refused[0]:
            situation = Situation(info, view, oracle, agent.write, agent.as_reply)
            try:
                reply = await models.act(game.episode.role, prompt, played, agent.stop, situation)
                return prompt, reply, view.shed
            except PromptTooLong as error:
                refused = prompt, error
        if not view.history:
            raise refused[1]
        view = _without_oldest(view, _turns_to_shed(view.history))


def _turns_to_shed(history: Sequence[Turn]) -> int:
    """Half of them. The latest reply's turns go last, since the model has yet to see their results."""
    half, older = (len(history) + 1) // 2, len(history) - 1 - history[-1].call_index
    return min(half, older) if older > 0 else half


def _without_oldest(view: TurnView, turns: int) -> TurnView:
    return replace(view, history=view.history[turns:], shed=view.shed + turns)


def _repeats_invalid_action(turns: list[Turn]) -> bool:
    invalid = [turn.action for turn in turns[-2:] if turn.kind == "invalid"]
    # Within one reply, the model has had no feedback yet.
    return len(invalid) == 2 and invalid[0] == invalid[1] and not turns[-1].call_index


def _repaired(action: str, observation: Observation) -> str:
    commands = observation.admissible or ()
    if action in commands:
        return action
    return next((command for command in commands if command.lower().split() == action.lower().split()), action)
