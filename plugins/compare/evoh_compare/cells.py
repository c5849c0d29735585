"""Fills a comparison's cells from whatever its run folders hold. It runs nothing, and runs may still be going."""

import itertools
import os
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evoh import InputError, StageFolder, Summary, Usage, read_text
from evoh.toolkit import FamilyResult, StageRecord, spent, success_interval
from evoh_compare.conditions import combined, conditions_of, model_of, role_of, usual
from evoh_compare.paired import Outcome, by_game, change_between, has_partial_scores
from evoh_compare.record import Cell, Checkpoint, ComparedRow, Comparison, Status
from evoh_compare.stats import holm, mean_interval

FAILURE_FILE = "failure.txt"
MOST_FAULTS_SHOWN = 5


@dataclass
class _Played:
    """One scored stage, as far as it has come."""

    folder: StageFolder
    record: StageRecord
    summary: Summary | None
    outcomes: list[Outcome]
    errors: int
    usage: Usage


def fill(comparison: Comparison, folder: Path) -> None:
    """Fill every cell, or refuse a table with damage, so that true figures are never replaced by wrong ones."""
    refuse(fill_around_damage(comparison, folder))


def fill_around_damage(comparison: Comparison, folder: Path) -> list[str]:
    """A cell with a damaged stage in any of its seeds gets no figures. Return what is damaged."""
    # Paths to runs elsewhere climb out of this folder, which may be a link.
    folder = folder.resolve()
    damage = {(row.name, split): _damage(row, split, folder) for row in comparison.rows for split in comparison.splits}
    for row in comparison.rows:
        row.cells = {}
        for run in row.runs:
            failure = folder / run.folder / FAILURE_FILE
            run.failure = read_text(failure).strip() if failure.exists() else ""
    comparison.conditions = {split: _fill_split(comparison, split, folder, damage) for split in comparison.splits}
    runs = [folder / run.folder for row in comparison.rows for run in row.runs]
    faults = [fault for found in damage.values() for fault in found]
    try:
        comparison.dollars = spent(*runs, folder / "rows")
    except InputError as error:
        comparison.dollars = 0.0
        faults.append(str(error))
    return list(dict.fromkeys(faults))


def _damage(row: ComparedRow, split: str, folder: Path) -> list[str]:
    faults, cell = [], row.cells.get(split)
    for index, run in enumerate(row.runs):
        if split in run.stages:
            stage = StageFolder(folder / run.stages[split])
            had_figures = cell and index < len(cell.by_seed) and cell.by_seed[index] is not None
            if found := stage.faults():
                faults += found
            elif had_figures and stage.record() is None:
                faults.append(f"{stage.path} is gone. Restore it, or run the comparison's file or name again.")
    return faults


def refuse(faults: Iterable[str]) -> None:
    if distinct := list(dict.fromkeys(faults)):
        more = [f"And {len(distinct) - MOST_FAULTS_SHOWN} more."] if len(distinct) > MOST_FAULTS_SHOWN else []
        raise InputError("\n".join([*distinct[:MOST_FAULTS_SHOWN], *more]))


def _fill_split(
    comparison: Comparison, split: str, folder: Path, damage: dict[tuple[str, str], list[str]]
) -> dict[str, str]:
    """A record that cannot be read is added to `damage`."""
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    conditions: dict[str, dict[str, str]] = defaultdict(dict)
    rows = sorted(comparison.rows, key=lambda row: row.name != comparison.reference)
    for row in rows:
        row.cells[split] = Cell(status="damaged")
        if not damage[row.name, split]:
            try:
                outcomes[row.name], conditions[row.name] = _fill_cell(row, split, folder)
            except InputError as error:
                damage[row.name, split].append(str(error))

    if not has_partial_scores(outcome for each in outcomes.values() for outcome in each):
        for row in rows:
            row.cells[split].score = None
            row.cells[split].intervals.pop("score", None)

    # A swept value is varied on purpose, so it does not count towards what is usual.
    common = usual({key: value for key, value in conditions[row.name].items() if key not in row.point} for row in rows)
    for row in rows:
        own = conditions[row.name]
        row.cells[split].differs = {key: own[key] for key in common if own.get(key, common[key]) != common[key]}

    others = [row.cells[split] for row in rows[1:]]
    for row, cell in zip(rows[1:], others, strict=True):
        cell.change = change_between(outcomes[comparison.reference], outcomes[row.name])
    # Rows with no result yet count too, so that a finding does not vanish as the table fills.
    for cell, p in zip(others, holm([cell.change.success.p if cell.change else 1.0 for cell in others]), strict=True):
        cell.p = p if cell.change else None
    return common


def _fill_cell(row: ComparedRow, split: str, folder: Path) -> tuple[list[Outcome], dict[str, str]]:
    """Return the row's outcomes on this split, and its conditions of play."""
    seeds = [_read_stage(folder / run.stages[split]) if split in run.stages else None for run in row.runs]
    played = [each for each in seeds if each]
    for run, each in zip(row.runs, seeds, strict=True):
        makers = _sources(each.folder.path, each.record, "weights") if each else ()
        kept = each.record.identity.get("stage", {}).get("checkpoint") if each else None
        run.checkpoints = [_checkpoint(StageFolder(path), folder, kept) for path, _ in makers] or run.checkpoints
    if played:
        _describe(row, played[0].folder.path, played[0].record)
        row.model = " or ".join(dict.fromkeys(model_of(each.record) for each in played))
    outcomes = [outcome for each in played for outcome in each.outcomes]
    row.cells[split] = _cell(row, split, seeds, outcomes)
    row.cells[split].warnings += dict.fromkeys(warning for each in played for warning in _changed_logs(each))
    return outcomes, combined(conditions_of(each.record, each.summary) for each in played)


def _changed_logs(played: _Played) -> Iterator[str]:
    """The count of memory edits and the step of the weights come from the logs of earlier stages."""
    stage, record = played.folder.path, played.record
    logs = [(path, "edits.jsonl", "count of memory edits") for path in _memory_sources(stage, record)[1:]]
    logs += [(path, "metrics.jsonl", "training step") for path, _ in _sources(stage, record, "weights")]
    for path, name, figure in logs:
        if StageFolder(path).changed_outputs([name]):
            yield f"{path.name}/{name} has changed since that stage finished, so the {figure} may be wrong."


def _describe(row: ComparedRow, stage: Path, record: StageRecord) -> None:
    row.method = record.identity.get("method", {}).get("name", "")
    makers = _sources(stage, record, "weights")
    # A stage that only draws random weights logs no step.
    row.trained = sorted({role_of(maker) for path, maker in makers if any(m.step for m in StageFolder(path).metrics)})
    row.weights = _whose_weights(row)
    if not row.weights and record.identity.get("inputs", {}).get("weights"):
        row.weights = "from outside the run"


def _whose_weights(row: ComparedRow) -> str:
    """As in "grpo, step 20". Seeds that chose different checkpoints give a range."""
    steps = defaultdict(list)
    for run in row.runs:
        for checkpoint in run.checkpoints:
            steps[checkpoint.stage].append(checkpoint.step)
    parts = []
    for stage, found in steps.items():
        low, high = min(found), max(found)
        when = "untrained" if not high else f"step {high}" if low == high else f"steps {low} to {high}"
        parts.append(f"{stage}, {when}")
    return "; ".join(parts)


def _checkpoint(maker: StageFolder, folder: Path, kept: int | None) -> Checkpoint:
    """The kept checkpoint that was asked for, or the last step, unless the stage logged that it chose another."""
    if kept:
        path = maker.path.resolve() / "checkpoints" / str(kept)
        return Checkpoint(os.path.relpath(path, folder.resolve()), kept, maker.path.name)
    steps = [int(metrics.values.get("best_update", metrics.step)) for metrics in maker.metrics]
    return Checkpoint(
        os.path.relpath(maker.weights.resolve(), folder.resolve()), steps[-1] if steps else 0, maker.path.name
    )


def _read_stage(path: Path) -> _Played | None:
    folder = StageFolder(path)
    if (record := folder.record()) is None:
        return None
    summary = folder.summary() if record.done else None
    outcomes, finished, usage = [], set(), Usage()
    for episode in folder.episodes:
        outcomes.append(Outcome.of(episode))
        finished.add((episode.task_id, episode.repeat))
        if summary is None:
            usage = sum((call.reply.usage for call in episode.all_calls()), usage)
    if summary:
        return _Played(folder, record, summary, outcomes, summary.errors, sum(summary.usage.values(), Usage()))
    failed = {(episode.task_id, episode.repeat) for episode in folder.errors} - finished
    usage = sum((call.reply.usage for call in folder.calls), usage)
    return _Played(folder, record, folder.summary(), outcomes, len(failed), usage)


def _cell(row: ComparedRow, split: str, seeds: Sequence[_Played | None], outcomes: Sequence[Outcome]) -> Cell:
    played = [each for each in seeds if each]
    summaries = [each.summary for each in played if each.summary]
    cell = Cell(
        status=_status(row, split, seeds, outcomes),
        errors=sum(each.errors for each in played),
        by_seed=[_success(each.outcomes) if each and each.outcomes else None for each in seeds],
        learned=any(summary.learned or summary.memory_tested_on for summary in summaries),
        warnings=list(dict.fromkeys(warning for summary in summaries for warning in summary.warnings)),
    )
    if not outcomes:
        return cell
    games = by_game(outcomes)
    cell.games, cell.episodes, cell.won = len(games), len(outcomes), sum(outcome.won for outcome in outcomes)
    cell.success = _success(outcomes)
    cell.interval = success_interval([[outcome.won for outcome in plays] for plays in games.values()])
    cell.turns = statistics.fmean(outcome.turns for outcome in outcomes)
    cell.harness_calls = statistics.fmean(outcome.harness_calls for outcome in outcomes)
    cell.score = statistics.fmean(outcome.score for outcome in outcomes)
    for figure in ("turns", "harness_calls", "score"):
        if interval := mean_interval([[getattr(outcome, figure) for outcome in plays] for plays in games.values()]):
            cell.intervals[figure] = interval
    usage = sum((each.usage for each in played), Usage())
    cell.tokens, cell.dollars = usage.tokens / cell.episodes, usage.dollars / cell.episodes
    cell.families = {family: FamilyResult() for summary in summaries for family in summary.families}
    for outcome in outcomes:
        family = cell.families.setdefault(outcome.family, FamilyResult())
        family.episodes += 1
        family.won += outcome.won
    if any(summary.memory for summary in summaries):
        cell.memory_reads = sum(summary.memory_reads for summary in summaries)
        sources = {source.resolve() for each in played for source in _memory_sources(each.folder.path, each.record)}
        edits = itertools.chain.from_iterable(StageFolder(source).edits for source in sources)
        cell.memory_writes = sum(not edit.rejected and edit.op != "skip" for edit in edits)
    return cell


def _status(row: ComparedRow, split: str, seeds: Sequence[_Played | None], outcomes: Sequence[Outcome]) -> Status:
    expected = [each for run, each in zip(row.runs, seeds, strict=True) if split in run.stages]
    if outcomes:
        return "done" if all(each and each.record.done and not each.errors for each in expected) else "partial"
    errors = any(each.errors for each in expected if each)
    return "failed" if errors or any(run.failure for run in row.runs) else "not run"


def _success(outcomes: Sequence[Outcome]) -> float:
    return statistics.fmean(statistics.fmean(each.won for each in plays) for plays in by_game(outcomes).values())


def _memory_sources(stage: Path, record: StageRecord) -> list[Path]:
    """This stage, and those beside it that its memory came down from."""
    return [stage, *(path for source in _sources(stage, record, "memory") for path in _memory_sources(*source))]


def _sources(stage: Path, record: StageRecord, kind: str) -> Iterator[tuple[Path, StageRecord]]:
    """The stages beside this one that it took this kind of input from."""
    keys = record.identity.get("inputs", {}).get(kind, [])
    for path in stage.parent.glob("*/stage.json") if keys else ():
        if (earlier := StageFolder(path.parent).record()) and earlier.key in keys:
            yield path.parent, earlier
