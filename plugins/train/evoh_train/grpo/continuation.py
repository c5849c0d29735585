"""Decides whether GRPO can go on beyond its old number of updates as if it had been given the new one at the start."""

import itertools
from collections.abc import Iterator, Sequence

import evoh
from evoh_train.checkpoints import Checkpoints, damage
from evoh_train.grpo.options import GrpoOptions

EPISODES_TRIED = 200


def check_continuation(stage: GrpoOptions, job: evoh.Job, length: int) -> None:
    if obstacles := list(_obstacles(stage, job, length)):
        heading = f"{job.name!r} was started with updates={length}, and cannot go on to {stage.updates}:"
        fix = "To train the longer run from its start, choose another folder with out=DIR."
        raise evoh.InputError("\n".join([heading, *(f"  {obstacle}" for obstacle in obstacles), fix]))


def _obstacles(stage: GrpoOptions, job: evoh.Job, length: int) -> Iterator[str]:
    where, record = f"stages.{job.name}", job.folder.record()
    if stage.schedule != "constant":
        yield f"The learning rate's schedule, {where}.schedule={stage.schedule}, was spread over {length} updates."
    if int(stage.warmup * length) != int(stage.warmup * stage.updates):
        yield f"The learning rate's warm-up, {where}.warmup={stage.warmup}, is a share of the updates."
    if record and record.done:
        last = Checkpoints(job.folder.path).path(length)
        if not last.is_dir():
            yield f"Its last checkpoint has been deleted from {last.parent}."
        elif faults := damage(last):
            yield f"Its last checkpoint, {last}, is damaged: {'; '.join(faults.values())}."
    spacing = 1 + length * stage.games * stage.group // EPISODES_TRIED
    episodes = list(itertools.islice(job.folder.episodes, 0, None, spacing))
    for label, term in job.reward.resolved().items():
        if not term["weight"]:
            continue
        if term["schedule"] != "constant" and term["updates"] is None:
            yield (
                f"The schedule reward.{label}.schedule={term['schedule']} was spread over {length} updates. "
                f"To keep it as it was, add reward.{label}.updates={length}."
            )
        elif _values(job, label, episodes, length) != _values(job, label, episodes, stage.updates):
            yield f"The reward term {label!r} gives other values when `progress.updates` changes."


def _values(job: evoh.Job, label: str, episodes: Sequence[evoh.Episode], updates: int) -> list[object]:
    """A term's raw values on recorded episodes. Nothing is known of a judge, since asking it would cost money."""
    reward = evoh.Reward({label: job.settings.reward[label]})
    values: list[object] = []
    for episode in () if reward.judged else episodes:
        progress = evoh.TrainingProgress((episode.update or 1) - 1, updates)
        try:
            ((score,),) = job.run(reward.score_groups([[[episode]]], progress))
        except evoh.EvohError:
            continue  # It may need the whole group or stream.
        values.append(score.terms[label].raw if isinstance(score, evoh.Score) else None)
    return values
