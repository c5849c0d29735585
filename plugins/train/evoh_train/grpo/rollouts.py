"""One update's play: its games, their rewards and advantages, and what is logged about them."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import evoh
from evoh_train.grpo.options import GrpoOptions


class TrainingRow(NamedTuple):
    """One call to train on. `copies` counts the identical calls that it stands for."""

    tokens: evoh.Tokens
    advantage: float
    copies: int = 1


@dataclass(frozen=True)
class Batch:
    episodes: Sequence[evoh.Episode]
    """Those that the shared method may learn from. Streams learn on their own forks."""
    rows: Sequence[TrainingRow]
    metrics: dict[str, float]


class Curriculum:
    """Shuffled passes over the training games. It has no state, so a resumed run needs only the update's number."""

    def __init__(self, job: evoh.Job, games: int) -> None:
        self._job, self._games, self._tasks = job, games, job.own_tasks()
        self._orders: dict[int, list[evoh.Task]] = {}

    def streams(self, update: int) -> Iterator[tuple[Sequence[evoh.Task], int]]:
        """Each group's tasks, and how often its first game has been played before."""
        for index in range((update - 1) * self._games, update * self._games):
            lap, position = divmod(index, len(self._tasks))
            if lap not in self._orders:
                self._orders = {lap: self._random("order", lap).sample(list(self._tasks), len(self._tasks))}
            yield self._job.method.stream(self._orders[lap][position], self._tasks, self._random("stream", index)), lap

    def _random(self, purpose: str, number: int) -> random.Random:
        return random.Random(evoh.derive_seed(self._job.seed, "grpo", purpose, number))


def play_batch(stage: GrpoOptions, job: evoh.Job, curriculum: Curriculum, update: int) -> Batch:
    """A rollout that ends in an error is left out of its group. It is never scored."""
    streams = list(curriculum.streams(update))
    members = range(stage.group)
    plays = (job.rollout(stream, lap * stage.group + member) for stream, lap in streams for member in members)
    played = job.run(evoh.gather(plays))
    progress = evoh.TrainingProgress(update - 1, stage.updates)
    finished: list[evoh.Episode] = []
    scores: list[evoh.Score] = []
    rows: list[TrainingRow] = []
    flat: list[bool] = []
    for number in range(stage.games):
        group = []
        for episodes in played[number * stage.group : (number + 1) * stage.group]:
            for episode in episodes:
                episode.update = update
            if episodes[-1].stop == "error":
                job.log_episode(episodes[-1])
                continue
            scores.append(score := job.reward.score(episodes, progress))
            group.append(evoh.Rollout(episodes, score.total, list(_rows(episodes, stage.role))))
            finished += episodes
            for episode in episodes:
                episode.rewards = {name: term.contribution for name, term in score.terms.items()}
                if number < (stage.log_groups or stage.games):
                    job.log_episode(episode)
        if group:
            found = _with_advantages(group, stage.advantage)
            flat.append(not any(row.advantage for row in found))
            rows += [] if flat[-1] and stage.skip_flat_groups else found
    if not finished:
        raise evoh.EvohError(
            f"Every episode of update {update} ended in an error. The same command resumes from the last checkpoint. "
            f"The last error: {played[-1][-1].error}"
        )
    if not any(True for _ in _rows(finished, stage.role)):
        called = {call.role for episode in finished for call in episode.all_calls()}
        raise evoh.unknown("role to train", stage.role, called, "It made no call in any episode of this update.")
    metrics = play_metrics(finished) | _reward_metrics(scores)
    metrics |= {"zero_variance_groups": fmean(flat), "errors": len(played) - len(scores), "rows": len(rows)}
    return Batch(finished if all(len(stream) == 1 for stream, _ in streams) else (), rows, metrics)


def play_metrics(episodes: Sequence[evoh.Episode]) -> dict[str, float]:
    turns = [turn for episode in episodes for turn in episode.turns]
    verbs = Counter(turn.verb for turn in turns if turn.kind == "harness")
    return {
        "success": fmean(episode.won for episode in episodes),
        "turns": len(turns) / len(episodes),
        "harness_calls": verbs.total() / len(episodes),
        "invalid_rate": sum(turn.kind == "invalid" for turn in turns) / max(len(turns), 1),
        "shed_prompts": sum(turn.shed > 0 for turn in turns),
    } | {f"calls/{verb}": count / len(episodes) for verb, count in sorted(verbs.items())}


def _reward_metrics(scores: Sequence[evoh.Score]) -> dict[str, float]:
    metrics = {"reward": fmean(score.total for score in scores)}
    for name in scores[0].terms:
        for part in ("raw", "weight", "contribution"):
            metrics[f"reward/{name}/{part}"] = fmean(getattr(score.terms[name], part) for score in scores)
    return metrics


def _rows(episodes: Sequence[evoh.Episode], role: str) -> Iterator[evoh.Row]:
    for episode in episodes:
        for index, call in enumerate(episode.all_calls()):
            if call.role == role:
                yield evoh.Row(call, episode.turns[index] if index < len(episode.turns) else None)


def _with_advantages(group: Sequence[evoh.Rollout], estimator: evoh.AdvantageEstimator) -> list[TrainingRow]:
    estimates, name = estimator.estimate(group), type(estimator).__name__
    if list(map(len, estimates)) != [len(rollout.rows) for rollout in group]:
        raise evoh.EvohError(f"The advantage estimator {name} must give one number for each row of each rollout.")
    rows = []
    for rollout, advantages in zip(group, estimates, strict=True):
        for row, advantage in zip(rollout.rows, advantages, strict=True):
            if row.call.reply.tokens is None:
                raise evoh.EvohError(f"A call of the role {row.call.role!r} has no token ids, so it cannot be trained.")
            rows.append(TrainingRow(row.call.reply.tokens, float(advantage)))
    return rows
