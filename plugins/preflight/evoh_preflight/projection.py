"""Shrinks the stages that only play, and scales a rehearsal's time and cost up to the real run."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import evoh
from evoh.toolkit import Plan, PlannedStage, is_service, spent
from evoh_preflight.estimates import episode_parents
from evoh_preflight.forecasts import Measurement, Work, policy_forecast, stage_forecast

PAID_GAMES = 4
"""A service plays this many whole games, which gives their real length and cost."""
FREE_GAMES = 32
BATCHED_STEPS = 6
"""A local model's speed depends on the size of its batches, so it plays a full batch of games for this many steps."""


@dataclass(frozen=True)
class Projection:
    """One stage of the real run. Dollars are None if a service has no prices."""

    seconds: float
    dollars: float | None
    paid: float | None
    """What its rehearsal cost."""


def small_play(planned: PlannedStage, job: evoh.Job) -> dict[str, Any]:
    """The changes that make a stage with a `limit` small."""
    if "limit" not in planned.stage.reads:
        return {}
    settings, games = planned.settings, len(job.own_tasks())
    if any(is_service(planned.policy_spec(role)) for role in planned.roles):
        changes = {"limit": min(games, PAID_GAMES), "repeats": 1}
    else:
        changes = {"limit": min(games, max(FREE_GAMES, _batch(planned))), "repeats": 1}
    return changes | ({"max_steps": min(settings.max_steps, BATCHED_STEPS)} if _batch(planned) > 1 else {})


def project(real: Plan, small: Plan, measured: Mapping[str, Measurement]) -> dict[str, Projection]:
    """The projection of each stage, by its name."""
    works: dict[str, Work] = {}
    size_ratios: dict[str, float] = {}
    projections = {}
    teacher_turns = None
    for stage, shrunk in zip(real.stages, small.stages, strict=True):
        folder, measurement = evoh.StageFolder(small.folder_of(shrunk)), measured[stage.name]
        summary = folder.summary()
        whole_games = shrunk.settings.max_steps == stage.settings.max_steps and _batch(stage) == 1
        turns = summary.turns if summary and whole_games else None
        teacher_turns = teacher_turns or turns
        (episodes, rounds), (few_episodes, few_rounds) = _workload(real, stage), _workload(small, shrunk)
        work = works[stage.name] = Work(
            episodes=episodes,
            turns=episodes * (turns or _assumed_turns(stage, teacher_turns)),
            input_turns=sum(works[each.name].turns for each in episode_parents(stage)),
        )
        # A stage grows with the games that it plays, or with the episodes that it reads.
        input_ratios = [size_ratios[each.name] for each in episode_parents(stage)]
        if input_ratios and not measurement.turns:
            size_ratio = max(input_ratios)
        else:
            size_ratio = episodes / few_episodes if few_episodes else 1.0
        size_ratios[stage.name] = size_ratio
        with contextlib.closing(real.job(stage, with_memory=False)) as job:
            is_own = stage_forecast(stage).rehearsal(stage, job) is not None
        if is_own:
            seconds = stage_forecast(stage).projected_seconds(stage, work, folder, measurement)
        else:
            wave_ratio = _waves(stage, episodes, rounds) / _waves(shrunk, few_episodes, few_rounds)
            seconds = _playing_seconds(stage, work, size_ratio, wave_ratio, measurement)
        paid = spent(folder.path) if _has_prices(stage) else None
        growth = _cost_growth(stage, work, measurement, size_ratio, rounds / max(few_rounds, 1))
        projections[stage.name] = Projection(seconds, None if paid is None else paid * growth, paid)
    return projections


def _assumed_turns(planned: PlannedStage, teacher_turns: float | None) -> float:
    """The length of an episode whose rehearsal was cut short: the geometric mean of the teacher's and the limit."""
    limit = planned.settings.max_steps
    return math.sqrt(limit * min(teacher_turns or limit, limit))


def _waves(planned: PlannedStage, episodes: int, rounds: int) -> int:
    """How many episodes are played one after another, since `workers` and the batches limit how many overlap."""
    side_by_side = min(planned.settings.workers, math.ceil(episodes / max(rounds, 1)))
    return math.ceil(episodes / side_by_side) if episodes else 1


def _playing_seconds(
    planned: PlannedStage, work: Work, size_ratio: float, wave_ratio: float, measured: Measurement
) -> float:
    """The ratios are the real run's over the rehearsal's. Loading a model is counted once."""
    if not measured.turns or not work.turns:
        return measured.seconds * size_ratio
    if is_service(planned.policy_spec(planned.stage.role)):
        # A service answers side by side, so a wave of many episodes takes as long as the rehearsal's few.
        return measured.seconds * wave_ratio
    return measured.seconds + measured.playing_seconds * (work.turns / measured.turns - 1)


def _cost_growth(planned: PlannedStage, work: Work, measured: Measurement, episodes: float, rounds: float) -> float:
    """How many times its rehearsal's cost a stage will pay: by turns if a service plays, and else by the helpers."""
    if measured.turns and work.turns and is_service(planned.policy_spec(planned.stage.role)):
        return work.turns / measured.turns
    return max(rounds, episodes, 1)


def _batch(planned: PlannedStage) -> int:
    if planned.stage.role not in planned.roles:
        return 1
    spec = planned.policy_spec(planned.stage.role)
    return min(planned.settings.workers, policy_forecast(spec).batch(spec))


def _workload(plan: Plan, planned: PlannedStage) -> tuple[int, int]:
    """A stage that has a `limit` and states no workload is taken to play each of its tasks."""
    with contextlib.closing(plan.job(planned, with_memory=False)) as job:
        episodes, rounds = planned.stage.workload(job)
        if not episodes and "limit" in planned.stage.reads:
            episodes = len(job.own_tasks()) * planned.settings.repeats
    return episodes, rounds


def _has_prices(planned: PlannedStage) -> bool:
    specs = [planned.policy_spec(role) for role in planned.roles]
    return all(spec.build().price(evoh.Usage()) is not None for spec in specs if is_service(spec))
