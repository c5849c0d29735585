"""The stage `sft`."""

from collections.abc import Iterator
from dataclasses import dataclass

import evoh
from evoh_train.episodes import training_episodes
from evoh_train.policy import trainable_policy
from evoh_train.sft.options import SftOptions


@dataclass(kw_only=True)
class Sft(SftOptions):
    """Fine-tunes a model on recorded calls, with a loss on the replies alone."""

    reads = ("seed",)
    takes = ("episodes", "weights", "memory")
    needs = ("episodes",)
    makes = ("weights",)

    def roles(self, method: evoh.Method) -> tuple[str, ...]:
        return (self.role,)

    def check(self, job: evoh.Job) -> None:
        trainable_policy(job, self.role)

    def run(self, job: evoh.Job) -> None:
        policy = trainable_policy(job, self.role)
        calls = list(self.demonstrations(job))
        policy.prepare()
        # Imported late, since torch and TRL take seconds to load.
        from evoh_train.sft.trainer import fine_tune

        fine_tune(self, job, policy, calls)

    def demonstrations(self, job: evoh.Job) -> Iterator[evoh.Call]:
        """Invalid turns, malformed calls and replies that were cut off are never imitated."""
        sources, used = {"turns"}, 0
        for source, call, wanted in self._recorded(job):
            sources.add(source)
            if source in self.calls and wanted and not call.malformed and call.reply.finish == "stop":
                used += 1
                yield call
        for name in set(self.calls) - sources:
            raise evoh.unknown(f"source of calls for the stage {job.name!r}:", name, sources, "None was recorded.")
        if not used:
            fix = "Collect more games or use a stronger teacher, or set wins_only=false."
            raise evoh.InputError(f"The stage {job.name!r} has no valid call from a won episode to learn from. {fix}")

    def _recorded(self, job: evoh.Job) -> Iterator[tuple[str, evoh.Call, bool]]:
        for path in job.inputs.episodes:
            for episode in training_episodes(path):
                wanted = episode.won or not self.wins_only
                for turn in episode.turns:
                    yield "turns", evoh.Call(episode.role, turn.prompt, turn.reply), wanted and turn.kind != "invalid"
                yield from ((call.role, call, wanted) for call in episode.calls)
            yield from ((call.role, call, True) for call in evoh.StageFolder(path.parent).calls)
