"""Charts of success against what it costs, with the Pareto front."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from evoh_report.charts import Chart, Style, file_stem
from evoh_report.measures import MEASURES, caption_of, interval_of, series_of
from evoh_report.results import Evaluation

_COSTS = ("harness_calls", "turns", "tokens", "dollars")


def cost_charts(split: str, members: Sequence[Evaluation], looks: dict[str, Style]) -> Iterator[Chart]:
    for cost in _COSTS:
        known = [each for each in members if None not in (each.cell.success, getattr(each.cell, cost))]
        series = [
            series_of(each.name, looks[each.name], [(getattr(each.cell, cost), each)], "success") for each in known
        ]
        if not any(each.x[0] for each in series):
            continue
        names = defaultdict(list)
        for each in series:
            names[each.x[0], each.y[0]].append(each.name)
        front = pareto_front(list(names)) if cost == "harness_calls" and len(series) > 1 else []
        caption = [caption_of(members, "success", cost)]
        if front:
            best = "; ".join(name for point in front for name in names[point])
            caption.append(f"On the Pareto front of all rows, where none wins as often with fewer calls: {best}.")
        caption += [f"At one point: {'; '.join(equal)}." for equal in names.values() if len(equal) > 1]
        title = f"Success against {cost.replace('_', ' ')}"
        yield Chart(
            name=file_stem(title, split),
            kind="points",
            title=f"{title}, {split}" if split else title,
            caption=" ".join(caption),
            x_label=MEASURES[cost].label,
            y_label=MEASURES["success"].label,
            x_digits=MEASURES[cost].digits,
            digits=MEASURES["success"].digits,
            series=series,
            percent=True,
            interval=interval_of(known),
            front=front,
        )


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points (cost, gain) that no other beats on one without losing on the other, from the cheapest on."""
    front: list[tuple[float, float]] = []
    for cost, gain in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or gain > front[-1][1]:
            front.append((cost, gain))
    return front
