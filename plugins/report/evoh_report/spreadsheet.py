"""A chart's numbers as CSV."""

import re

from evoh_compare.tables import csv_text
from evoh_report.charts import Chart, Series

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")


def as_csv(chart: Chart) -> str:
    """The column `interval` says what `low` and `high` are. A chart with a Pareto front also has `on_front`."""
    header = ["series", chart.x_label, chart.y_label, "low", "high", "interval", *(["on_front"] if chart.front else [])]
    return csv_text([header, *(_row(chart, each, index) for each in chart.series for index in range(len(each.x)))])


def _row(chart: Chart, series: Series, index: int) -> list[object]:
    x, y = series.x[index], series.y[index]
    low, high = (series.low[index], series.high[index]) if series.low else (None, None)
    row = [series.name, _x_cell(chart, x), y, low, high, "" if low is None else chart.interval]
    return [*row, (x, y) in chart.front] if chart.front else row


def _x_cell(chart: Chart, x: float) -> object:
    if not chart.categories:
        return x
    name = chart.categories[int(x)]
    # A swept value such as -0.1 is a number, and would be taken for a formula as text.
    return float(name) if chart.joined and _NUMBER.fullmatch(name) else name
