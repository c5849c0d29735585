"""The figures of a table's cell as points of a chart, with the table's units and digits."""

from collections.abc import Sequence
from typing import NamedTuple

from evoh_report.charts import Series, Style
from evoh_report.results import Evaluation


class Measure(NamedTuple):
    label: str
    digits: int
    unit: int = 1


MEASURES = {
    "success": Measure("Success (%)", 1, 100),
    "score": Measure("Score per episode", 3),
    "harness_calls": Measure("Harness calls per episode", 2),
    "turns": Measure("Turns per episode", 1),
    "tokens": Measure("Tokens per episode", 0),
    "dollars": Measure("Dollars per episode", 4),
}
"""By their names in a cell."""


def series_of(name: str, look: Style, points: Sequence[tuple[float, Evaluation]], measure: str) -> Series:
    """An evaluation whose figure is unknown gets no point."""
    unit = MEASURES[measure].unit
    known = [(x, each.cell) for x, each in points if getattr(each.cell, measure) is not None]
    intervals = [cell.interval if measure == "success" else cell.intervals.get(measure) for _, cell in known]
    low, high = ([unit * each[end] if each else None for each in intervals] for end in (0, 1))
    seeds = [{"success": cell.by_seed, "score": cell.score_by_seed}.get(measure, []) for _, cell in known]
    return Series(
        name,
        look,
        x=[x for x, _ in known],
        y=[unit * getattr(cell, measure) for _, cell in known],
        low=low,
        high=high,
        seeds=[[None if value is None else unit * value for value in each] if each[1:] else [] for each in seeds],
    )


def interval_of(members: Sequence[Evaluation]) -> str:
    """What their intervals cover."""
    several = {each.cell.seeds > 1 for each in members}
    seeds = "" if True not in several else " and seeds" if len(several) == 1 else ", and seeds where there are several"
    return f"95% interval over games{seeds}"


def caption_of(members: Sequence[Evaluation], *measures: str) -> str:
    """Says what the bars are, and names the evaluations that have no point for one of these measures."""
    text = f"Bars: {interval_of(members)}."
    if {"success", "score"} & {*measures} and any(each.cell.seeds > 1 for each in members):
        text += " Dots: each seed."
    names = [each.name for each in members if any(getattr(each.cell, name) is None for name in measures)]
    return f"{text} Not drawn, since errors or missing prices leave it unknown: {'; '.join(names)}." if names else text
