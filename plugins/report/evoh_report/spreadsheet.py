"""A chart's numbers as CSV."""

import csv
import io

from evoh import printable
from evoh_report.charts import Chart


def as_csv(chart: Chart) -> str:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    rows.writerow(["series", _cell(chart.x_label), _cell(chart.y_label), "low", "high"])
    for each in chart.series:
        for index, (x, y) in enumerate(zip(each.x, each.y, strict=True)):
            interval = (each.low[index], each.high[index]) if each.low else ("", "")
            rows.writerow([_cell(each.name), _cell(chart.categories[int(x)]) if chart.categories else x, y, *interval])
    return text.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these as a formula, unless a quote comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t") else text
