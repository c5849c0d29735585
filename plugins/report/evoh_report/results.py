"""The results table: one row for each evaluation, pooled over seeds."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from evoh import Episode, Summary, summarize
from evoh_report.outcomes import WON
from evoh_report.recall import recall_effects
from evoh_report.stages import SESSIONS, Played, StageData
from evoh_report.study import Study


@dataclass
class Evaluation:
    """One scored stage of a group of runs. `name` is the same on each split, so that it keeps its colour."""

    name: str
    split: str
    stages: list[StageData] = field(default_factory=list)

    @property
    def finished(self) -> list[Played]:
        return [each for stage in self.stages for each in stage.finished]

    @property
    def errors(self) -> list[Played]:
        return [each for stage in self.stages for each in stage.errors]


class ResultRow(Struct, frozen=True, kw_only=True):
    """Means are per finished episode, and None if there is none."""

    name: str
    split: str
    seeds: int
    episodes: int
    won: int
    errors: int
    success: float | None
    interval: tuple[float, float] | None
    families: dict[str, tuple[int, int]]
    """Episodes won and played."""
    turns: float | None
    harness_calls: float | None
    tokens: float | None
    dollars: float | None
    remarks: list[str]


def evaluations(study: Study) -> list[Evaluation]:
    found: dict[tuple[str, str, str], list[StageData]] = {}
    for run, name, stage in study.stages():
        group = run.rows.get(stage.folder.path.resolve()) if run.rows else run.group
        if group and stage.scored and (played := stage.finished or stage.errors):
            split = played[0].split
            found.setdefault((group, name.removesuffix(f"-{split}"), split), []).append(stage)
    per_split = Counter((group, split) for group, _, split in found)
    several = {group for (group, _), count in per_split.items() if count > 1}

    def label(group: str, stage: str) -> str:
        if group not in several:
            return group
        return stage if len(study.groups) == 1 else f"{group} · {stage}"

    listed = [Evaluation(label(group, name), split, stages) for (group, name, split), stages in found.items()]
    splits = list(dict.fromkeys(each.split for each in listed))
    return sorted(listed, key=lambda each: splits.index(each.split))


def families_of(listed: Sequence[Evaluation]) -> list[str]:
    """In the environment's order, which a finished stage's summary has."""
    summaries = [stage.summary for each in listed for stage in each.stages if stage.summary]
    played = sorted({episode.family for each in listed for episode in each.finished})
    names = dict.fromkeys([*(name for summary in summaries for name in summary.families), *played])
    return [name for name in names if name]


def success_of(played: Sequence[Played]) -> Summary:
    """The kernel's rate and interval, so that the page agrees with the terminal."""
    return summarize(Episode(task_id=each.task, family=each.family, won=each.outcome == WON) for each in played)


def result_row(evaluation: Evaluation) -> ResultRow:
    played, stages = evaluation.finished, evaluation.stages
    summary, count = success_of(played), len(played)
    return ResultRow(
        name=evaluation.name,
        split=evaluation.split,
        seeds=len(stages),
        episodes=count,
        won=summary.won,
        errors=len(evaluation.errors),
        success=summary.success,
        interval=summary.interval,
        families={name: (each.won, each.episodes) for name, each in summary.families.items()},
        turns=statistics.fmean(each.turns for each in played) if count else None,
        harness_calls=statistics.fmean(len(each.harness_verbs) for each in played) if count else None,
        tokens=sum(stage.tokens for stage in stages) / count if count else None,
        dollars=sum(stage.dollars for stage in stages) / count if count else None,
        remarks=_remarks(stages),
    )


def _remarks(stages: Sequence[StageData]) -> list[str]:
    summaries = [stage.summary for stage in stages if stage.summary]
    remarks = [effect for stage in stages for effect in recall_effects(stage)]
    if any(stage.faults or not (stage.done or stage.component == SESSIONS) for stage in stages):
        remarks.append("Incomplete: these figures cover the episodes that could be read so far.")
    if any(summary.learned for summary in summaries):
        remarks.append("Memory changed during this evaluation.")
    return remarks + list(dict.fromkeys(warning for summary in summaries for warning in summary.warnings))
