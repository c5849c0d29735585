"""Charts of whole rows: success against what it costs, with the Pareto front, and figures against a swept value."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from evoh_compare.tables import Cell, describe_point, is_number, value_text
from evoh_report.charts import BARS, INTERVAL, Chart, Series, Style, file_stem, style
from evoh_report.results import Evaluation

LABELS = {
    "success": "Success (%)",
    "score": "Score per episode",
    "harness_calls": "Harness calls per episode",
    "turns": "Turns per episode",
    "tokens": "Tokens per episode",
    "dollars": "Dollars per episode",
}
_COSTS = ("harness_calls", "turns", "tokens", "dollars")
_SWEPT_FIGURES = ("success", "score", "harness_calls", "turns")
_FINEST_STEP = 1 / 25
"""Swept values that lie closer than this share of their range, as in 0.001, 0.01, 0.1, are spaced evenly."""


def cost_charts(split: str, members: Sequence[Evaluation], looks: dict[str, Style]) -> Iterator[Chart]:
    for cost in _COSTS:
        series = [
            _series(each.name, looks[each.name], [(getattr(each.cell, cost), each.cell)], "success") for each in members
        ]
        if not any(each.x[0] for each in series):
            continue
        names = defaultdict(list)
        for each in series:
            names[each.x[0], each.y[0]].append(each.name)
        front = pareto_front(list(names)) if cost == "harness_calls" and len(members) > 1 else []
        caption = [BARS]
        if front:
            best = "; ".join(name for point in front for name in names[point])
            caption.append(f"On the Pareto front, where no other row wins as often with fewer calls: {best}.")
        caption += [f"At one point: {'; '.join(equal)}." for equal in names.values() if len(equal) > 1]
        title = f"Success against {cost.replace('_', ' ')}"
        yield Chart(
            name=file_stem(title, split),
            kind="points",
            title=f"{title}, {split}" if split else title,
            caption=" ".join(caption),
            x_label=LABELS[cost],
            y_label=LABELS["success"],
            series=series,
            percent=True,
            interval=INTERVAL,
            front=front,
        )


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points (cost, gain) that no other beats on one without losing on the other, from the cheapest on."""
    front: list[tuple[float, float]] = []
    for cost, gain in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or gain > front[-1][1]:
            front.append((cost, gain))
    return front


def sweep_charts(split: str, members: Sequence[Evaluation]) -> Iterator[Chart]:
    """For each swept key, a line for each grid and each combination of that grid's other keys."""
    for key in dict.fromkeys(key for each in members for key in each.row.point):
        lines: dict[str, list[Evaluation]] = defaultdict(list)
        for each in members:
            if key in each.row.point:
                others = describe_point({name: value for name, value in each.row.point.items() if name != key})
                lines[", ".join(filter(None, (each.row.grid, others)))].append(each)
        places, categories = _axis([each.row.point[key] for line in lines.values() for each in line])
        for figure in _SWEPT_FIGURES:
            if figure != "success" and not any(getattr(each.cell, figure) for line in lines.values() for each in line):
                continue
            series = []
            for index, (name, line) in enumerate(lines.items()):
                points = [(places[value_text(each.row.point[key])], each.cell) for each in line]
                series.append(_series(name, style(index), sorted(points, key=lambda point: point[0]), figure))
            title = f"{figure.replace('_', ' ').capitalize()} by {key}"
            yield Chart(
                name=file_stem(title, split),
                kind="points",
                title=f"{title}, {split}",
                caption=f"Points are means over seeds. {BARS}",
                x_label=key,
                y_label=LABELS[figure],
                series=series,
                categories=categories,
                percent=figure == "success",
                interval=INTERVAL,
                joined=True,
            )


def _axis(values: Sequence[Any]) -> tuple[dict[str, float], list[str]]:
    """Each value's place on the x axis by its text, and the axis' categories if it is not a number line."""
    numbers = sorted(set(values)) if all(map(is_number, values)) else []
    gaps = [high - low for low, high in itertools.pairwise(numbers)]
    if gaps and min(gaps) >= _FINEST_STEP * sum(gaps):
        return {value_text(value): value for value in values}, []
    texts = list(dict.fromkeys(map(value_text, sorted(values) if numbers else values)))
    return {text: place for place, text in enumerate(texts)}, texts


def _series(name: str, look: Style, points: Sequence[tuple[float, Cell]], figure: str) -> Series:
    unit = 100 if figure == "success" else 1
    cells = [cell for _, cell in points]
    intervals = [cell.interval if figure == "success" else cell.intervals.get(figure) for cell in cells]
    low, high = ([unit * each[end] if each else None for each in intervals] for end in (0, 1))
    return Series(
        name, look, [x for x, _ in points], [unit * (getattr(cell, figure) or 0) for cell in cells], low, high
    )
