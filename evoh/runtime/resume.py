"""Journals an episode, and resumes it: the loop plays the recorded turns again, with the journal's answers.

So the method rebuilds its stores by seeing what it saw before, while no model is asked and no command is sent twice.
"""

from collections import deque
from collections.abc import Awaitable

from msgspec.structs import replace

from evoh.contracts.environment import Observation
from evoh.contracts.errors import EpisodeError, InputError
from evoh.contracts.records import Episode, Prompt, Reply, Task, Turn
from evoh.runtime.environments import LiveEnvironment
from evoh.runtime.roles import RecordedModels
from evoh.storage.journal import Answer, Entry, Journal

UNKNOWN_OUTCOME = (
    "The run was interrupted during this command, so it may or may not have taken effect. It has not been sent "
    "again. Check before you repeat it."
)


class JournaledEnvironment:
    """Stands between the loop and an environment whose `resume` is not "restart"."""

    def __init__(
        self, environment: LiveEnvironment, journal: Journal, episode: Episode, models: RecordedModels
    ) -> None:
        self._environment, self._journal, self._episode, self._models = environment, journal, episode, models
        self._mode = environment.info.resume
        past = list(journal)
        self._commands = [entry.sent for entry in past if entry.sent]
        if self._mode == "never" and not self._commands:
            journal.discard()
            past = []
        self._replies = deque((entry.reply, entry.shed) for entry in past if entry.reply)
        self._sent = deque(entry.sent for entry in past if entry.sent)
        self._answers = deque(entry.answer for entry in past if entry.answer)
        self._turns_recorded = sum(entry.turn is not None for entry in past)
        self._outcome_unknown = self._stepped = False

    async def reset(self, task: Task, seed: int) -> Observation:
        if not self._answers:
            header = replace(self._episode, calls=[])
            answer = await self._answer(self._environment.reset(task, seed))
            self._journal.path.parent.mkdir(exist_ok=True)
            return self._write(answer, header)
        last = self._answers[-1].observation
        if not last.is_last and self._mode != "never":
            await self._catch_up(task, seed)
        return self._recorded_answer()

    async def step(self, action: str) -> Observation:
        self._stepped = True
        if self._sent:
            if self._sent.popleft() != action:
                raise self._changed_method()
            if self._answers:
                return self._recorded_answer()
            # Otherwise it was interrupted, and the environment has been taken back to the state before it.
            self._check_may_go_on()
        elif len(self._episode.turns) < self._turns_recorded:
            raise self._changed_method()
        else:
            self._check_may_go_on()
            self._journal.append(Entry(sent=action))
            if not self._environment.info.repeatable:
                self._journal.sync()
        return self._write(await self._answer(self._environment.step(action)))

    def recorded_reply(self) -> tuple[Reply, int] | None:
        """The next turn's reply and how much history its prompt shed, if that turn is in the journal."""
        if not self._replies and self._sent:
            raise self._changed_method()
        if not self._replies:
            self._check_may_go_on()
        return self._replies.popleft() if self._replies else None

    def replied(self, reply: Reply, shed: int) -> None:
        self._journal.append(Entry(reply=replace(reply, tokens=None), shed=shed))

    def played(self, turn: Turn) -> None:
        turn.outcome_unknown, result = self._outcome_unknown, "" if self._stepped else turn.result
        self._outcome_unknown = self._stepped = False
        if len(self._episode.turns) > self._turns_recorded:
            brief = replace(turn, prompt=Prompt(""), reply=Reply(""), observation="", result=result)
            self._journal.append(Entry(turn=brief))

    async def _catch_up(self, task: Task, seed: int) -> None:
        """Bring the environment to where the journal ends."""
        last, calls = self._answers[-1], len(self._episode.calls)
        if self._mode == "replay":
            now = await self._replay(task, seed)
            del self._episode.calls[calls:]  # The journal has these too.
        elif self._mode == "restore":
            now = await self._environment.restore(task, seed, last.snapshot)
        else:
            now = await self._environment.reattach(task, seed)
            if len(self._sent) == len(self._answers):
                gain = now.score and now.score - sum(each.observation.score for each in list(self._answers)[1:])
                told = replace(now, text=f"{UNKNOWN_OUTCOME}\n{now.text}", score=gain, accepted=True)
                self._answers.append(last := Answer(told, unknown=True))
                self._write(last)
        last.observation = replace(last.observation, oracle=now.oracle)

    async def _replay(self, task: Task, seed: int) -> Observation:
        for action, answer in zip([None, *self._sent], self._answers, strict=False):
            now = await (self._environment.reset(task, seed) if action is None else self._environment.step(action))
            if replace(now, oracle=()) != answer.observation:
                self._journal.discard()
                moment = "its reset" if action is None else repr(action)
                raise EpisodeError(
                    f"The environment says resume='replay', but gave another answer to {moment} when {task.id} was "
                    "replayed. The episode will start over."
                )
        return now

    async def _answer(self, work: Awaitable[Observation]) -> Answer:
        calls = len(self._episode.calls)
        observation = await work
        goes_on = self._mode == "restore" and not observation.is_last
        snapshot = await self._environment.snapshot() if goes_on else ""
        made = [replace(call, reply=replace(call.reply, tokens=None)) for call in self._episode.calls[calls:]]
        return Answer(observation, snapshot, made)

    def _write(self, answer: Answer, header: Episode | None = None) -> Observation:
        self._journal.append(Entry(header, answer=replace(answer, observation=replace(answer.observation, oracle=()))))
        return answer.observation

    def _recorded_answer(self) -> Observation:
        answer = self._answers.popleft()
        self._episode.calls += answer.calls
        if self._mode != "replay":
            # Use up their seeds, or a repeat of one of these prompts would get its earlier reply from the ledger.
            for call in answer.calls:
                self._models.next_seed(call.role, call.prompt)
        self._outcome_unknown = answer.unknown
        return answer.observation

    def _check_may_go_on(self) -> None:
        if self._mode == "never" and self._commands:
            raise EpisodeError(
                f"{self._episode.task_id} was interrupted after it had sent {self._commands}. To start it over, which "
                'sends them again, set restart=true, or say resume="restart" in the environment\'s EnvironmentInfo.'
            )

    def _changed_method(self) -> InputError:
        return InputError(
            f"{self._episode.task_id} cannot be resumed: at turn {len(self._episode.turns) + 1} the method reads a "
            f"recorded reply as another action than before. Restore the method's code, or delete {self._journal.path} "
            "to start the episode over, which sends its commands again."
        )
