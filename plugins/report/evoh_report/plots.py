"""The report's charts as PDF and PNG files for a paper, each with its numbers as CSV."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evoh import printable, write_text
from evoh_report.charts import INK, Chart, Section
from evoh_report.spreadsheet import as_csv

PANEL_INCHES = (4.4, 3.1)
DOTS_PER_INCH = 200
MARKERS = ("o", "s", "^", "D", "v")
DASHES = ("-", "--", ":", "-.")
FEW_POINTS = 12
CROWD = 40
LONGEST_LABEL = 48

_LOOK = {
    # A dollar sign or a backslash in a name is text, whatever the user's matplotlibrc says.
    "text.parse_math": False,
    "text.usetex": False,
    # Publishers refuse the default, Type 3.
    "pdf.fonttype": 42,
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a8f98",
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "text.color": INK,
    "grid.color": "#e6e8ec",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def write_plots(sections: Sequence[Section], folder: Path) -> int:
    """Write each chart, and `annealing` where a stage has both its panels. Return the number of figures."""
    main = [chart for section in sections if not section.folded for chart in section.charts]
    minor = [chart for section in sections if section.folded for chart in section.charts]
    return _write(main, folder) + (_write(minor, folder / "other") if minor else 0)


def _write(charts: Sequence[Chart], folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    figures: dict[str, list[Chart]] = {}
    for chart in charts:
        name, copies = chart.name, 1
        while name in figures:
            name = f"{chart.name}-{(copies := copies + 1)}"
        figures[name] = [chart]
        write_text(folder / f"{name}.csv", as_csv(chart))
    if panels := _annealing(charts):
        figures["annealing"] = panels
    with matplotlib.rc_context(_LOOK):  # type: ignore[arg-type]
        for name, panels in figures.items():
            figure = _figure(panels)
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None}, bbox_inches="tight")
            figure.savefig(folder / f"{name}.png", dpi=DOTS_PER_INCH, bbox_inches="tight")
    return len(figures)


def _annealing(charts: Sequence[Chart]) -> list[Chart]:
    """Success beside harness calls: by action for one variant, and in total for several."""
    named = {chart.name: chart for chart in charts}
    for stage in (name.removesuffix("-success") for name in named if name.endswith("-success")):
        by_action = [chart for chart in charts if chart.name.startswith(f"{stage}-calls-by-action")]
        if calls := named.get(f"{stage}-calls") or next(iter(by_action), None):
            return [named[f"{stage}-success"], calls]
    return []


def _figure(panels: Sequence[Chart]) -> Figure:
    width, height = PANEL_INCHES
    if panels[0].kind == "bars":
        height = 0.7 + 0.28 * len(panels[0].categories)
    # The legend and long labels hang outside, and the saved area grows to hold them, so axes keep their size.
    figure = Figure(figsize=(width * len(panels), height))
    figure.subplots_adjust(wspace=0.26)
    for axes, chart in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        {"lines": _lines, "points": _points, "bars": _bars}[chart.kind](axes, chart)
        axes.set_title(textwrap.fill(printable(chart.title), LONGEST_LABEL))
        if chart.legend:
            _legend(axes, chart, figure.get_figheight() * axes.get_position().height)
    return figure


def _lines(axes: Axes, chart: Chart) -> None:
    for each in chart.series:
        colour, marker = each.style.colour, MARKERS[each.style.shape] if len(each.x) <= FEW_POINTS else ""
        axes.plot(each.x, each.y, color=colour, ls=DASHES[each.style.dash], lw=1.5, marker=marker, ms=3.5)
        if each.low:
            axes.fill_between(each.x, each.low, each.high, color=colour, alpha=0.16, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    _finish(axes, chart)


def _points(axes: Axes, chart: Chart) -> None:
    count = len(chart.series)
    spacing = min(0.18, 0.75 / max(count, 1)) if chart.categories else 0
    size = 3 if count * len(chart.categories) > CROWD else 5
    for index, each in enumerate(chart.series):
        x = [value + spacing * (index - (count - 1) / 2) for value in each.x]
        axes.vlines(x, each.low, each.high, color=each.style.colour, lw=1.1)
        axes.plot(x, each.y, color=each.style.colour, ls="", marker=MARKERS[each.style.shape], ms=size)
    if chart.categories:
        crowded = max(map(len, chart.categories)) * len(chart.categories) > LONGEST_LABEL
        labels = [_label(name) for name in chart.categories]
        axes.set_xticks(range(len(labels)), labels, rotation=30 if crowded else 0, ha="right" if crowded else "center")
        axes.set_xlim(-0.5, len(labels) - 0.5)
    else:
        axes.set_xlim(0, 1.1 * max(value for each in chart.series for value in each.x))
    _finish(axes, chart)


def _finish(axes: Axes, chart: Chart) -> None:
    axes.set(xlabel=printable(chart.x_label), ylabel=printable(chart.y_label))
    axes.grid(axis="y")
    if chart.percent:
        axes.set_ylim(-2, 102)
    elif all(value >= 0 for each in chart.series for value in each.low or each.y):
        axes.set_ylim(bottom=0)


def _bars(axes: Axes, chart: Chart) -> None:
    ends = [0.0] * len(chart.categories)
    for each in chart.series:
        axes.barh(each.x, each.y, 0.62, left=ends, color=each.style.colour, edgecolor="white", lw=0.6)
        ends = [end + value for end, value in zip(ends, each.y, strict=True)]
    axes.set_yticks(range(len(ends)), [_label(name) for name in chart.categories])
    axes.set(xlabel=printable(chart.y_label), xlim=(0, 1.05 * max(ends)), ylim=(len(ends) - 0.4, -0.6))
    axes.grid(axis="x")


def _legend(axes: Axes, chart: Chart, inches_high: float) -> None:
    names = [_label(each.name) for each in chart.series]
    columns = max(1, min(len(names), 70 // (max(map(len, names)) + 5)))
    slanted = any(label.get_rotation() for label in axes.get_xticklabels())
    below = (0.9 if slanted else 0.42) / inches_high
    # Named here, since matplotlib would drop a label that starts with an underscore.
    handles = axes.containers if chart.kind == "bars" else axes.lines
    axes.legend(
        handles,
        names,
        loc="upper center",
        bbox_to_anchor=(0.5, -below),
        ncols=columns,
        columnspacing=1,
        handlelength=1.4,
    )


def _label(text: str) -> str:
    text, half = printable(" ".join(text.split())), LONGEST_LABEL // 2
    return text if len(text) <= LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
