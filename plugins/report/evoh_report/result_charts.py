"""Charts of evaluations: success, what it cost, the use of the harness, and why episodes failed."""

import bisect
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from evoh import Episode, summarize
from evoh_compare.tables import mean_of
from evoh_report.charts import BARS, INTERVAL, PALETTE, Chart, Section, Series, Style, file_stem, styles
from evoh_report.outcomes import FAILURES, WON
from evoh_report.results import Evaluation, families_of
from evoh_report.stages import Played
from evoh_report.tradeoffs import LABELS, cost_charts, sweep_charts

Estimate = tuple[float, float | None, float | None]
"""A value, and the ends of its interval."""

DIFFICULTY_BINS = 4
LENGTH_LIMITS = (5, 10, 20, 40)
LENGTHS = ["≤ 5", *(name.replace("-", "\N{EN DASH}") for name in ("6-10", "11-20", "21-40")), "> 40"]
_CALLS = LABELS["harness_calls"]


def result_sections(listed: Sequence[Evaluation]) -> list[Section]:
    looks = styles(each.name for each in listed)
    by_split: dict[str, list[Evaluation]] = defaultdict(list)
    for each in listed:
        if each.finished and each.cell.episodes:
            by_split[each.split].append(each)
    splits = [_SplitCharts(split, members, looks) for split, members in by_split.items()]
    # Methods with no harness would only crowd these charts with zeros.
    callers = [each for each in listed if any(played.harness_verbs for played in each.finished)]
    calling = [_SplitCharts(split, [each for each in callers if each.split == split], looks) for split in by_split]
    costs = (cost_charts(split, members, looks) for split, members in by_split.items())
    sections = [
        Section("Sweeps", _interleaved(sweep_charts(split, members) for split, members in by_split.items())),
        Section("Success and failure", [*_interleaved(split.success() for split in splits), *_failures(listed)]),
        Section("What success costs", _interleaved(costs)),
        Section("Harness calls", [*_by_action(callers), *_interleaved(split.calls() for split in calling)]),
    ]
    return [section for section in sections if section.charts]


def _interleaved(splits: Iterable[Iterable[Chart]]) -> list[Chart]:
    """Each chart beside its counterparts on the other splits."""
    return [chart for alike in itertools.zip_longest(*splits) for chart in alike if chart]


class _SplitCharts:
    """Evaluations share axes only with those of the same split."""

    def __init__(self, split: str, members: Sequence[Evaluation], looks: dict[str, Style]) -> None:
        self._split, self._members, self._looks = split, members, looks
        self._families = families_of(members)

    def success(self) -> Iterator[Chart]:
        # More wide intervals than colours cannot be told apart, and the table has the same figures.
        if len(self._families) > 1 and len(self._members) <= len(PALETTE):
            series = self._grouped(self._families, lambda each: each.family, _success)
            yield self._chart("Success by family", "Task family", series, self._families, percent=True)

    def calls(self) -> Iterator[Chart]:
        if not self._members:
            return
        if len(self._families) > 1:
            series = self._grouped(self._families, lambda each: each.family, _calls)
            yield self._chart("Harness calls by family", "Task family", series, self._families)
        if bins := _difficulty_bins(played for member in self._members for played in member.finished):
            names = list(dict.fromkeys(bins.values()))
            series = self._grouped(names, lambda each: bins.get(each.difficulty, ""), _calls)
            yield self._chart("Harness calls by difficulty", "The game's difficulty, fixed before play", series, names)
        series = self._grouped(LENGTHS, _length, _calls)
        lengths = LENGTHS[: int(max(each.x[-1] for each in series)) + 1]
        yield self._chart("Harness calls by episode length", "Turns other than harness calls", series, lengths)

    def _grouped(
        self, categories: list[str], category: Callable[[Played], str], estimate: Callable[[list[Played]], Estimate]
    ) -> list[Series]:
        series = []
        for member in self._members:
            groups: dict[str, list[Played]] = defaultdict(list)
            for each in member.finished:
                groups[category(each)].append(each)
            points = [(x, *estimate(groups[name])) for x, name in enumerate(categories) if name in groups]
            if points:
                series.append(Series(member.name, self._looks[member.name], *map(list, zip(*points, strict=True))))
        return series

    def _chart(
        self, title: str, x_label: str, series: list[Series], categories: list[str], percent: bool = False
    ) -> Chart:
        return Chart(
            name=file_stem(title, self._split),
            kind="points",
            title=f"{title}, {self._split}" if self._split else title,
            caption=BARS,
            interval=INTERVAL,
            x_label=x_label,
            y_label="Success (%)" if percent else _CALLS,
            series=series,
            categories=categories,
            percent=percent,
        )


def _success(played: list[Played]) -> Estimate:
    summary = summarize(Episode(task_id=each.task, won=each.outcome == WON) for each in played)
    assert summary.success is not None
    assert summary.interval
    return 100 * summary.success, 100 * summary.interval[0], 100 * summary.interval[1]


def _calls(played: list[Played]) -> Estimate:
    low, high = mean_of((each.task, 0, len(each.harness_verbs)) for each in played).interval or (None, None)
    return statistics.fmean(len(each.harness_verbs) for each in played), low, high


def _difficulty_bins(played: Iterable[Played]) -> dict[float | None, str]:
    """By difficulty, the name of its bin. Bins hold about equally many games, and are the same for every row."""
    by_game = {each.task: each.difficulty for each in played if each.difficulty is not None}
    ranked = sorted(by_game.values())
    bins = defaultdict(list)
    for value in dict.fromkeys(ranked):
        bins[bisect.bisect_left(ranked, value) * DIFFICULTY_BINS // len(ranked)].append(value)
    names: dict[float | None, str] = {}
    for values in bins.values() if len(bins) > 1 else ():
        ends = dict.fromkeys(f"{value:.3g}" for value in (values[0], values[-1]))
        names |= dict.fromkeys(values, "\N{EN DASH}".join(ends))
    return names


def _length(played: Played) -> str:
    # Counting the calls as length would make the chart rise by construction.
    return LENGTHS[bisect.bisect_left(LENGTH_LIMITS, played.turns - len(played.harness_verbs))]


def _by_action(listed: Sequence[Evaluation]) -> Iterator[Chart]:
    counts = [Counter(verb for each in member.finished for verb in each.harness_verbs) for member in listed]
    if verbs := sorted({verb for count in counts for verb in count}):
        yield Chart(
            name="harness-calls-by-split",
            kind="bars",
            title="Harness calls by split and action",
            x_label="Evaluation",
            y_label=_CALLS,
            series=_stacks(styles(verbs), counts, [len(each.finished) for each in listed]),
            categories=_labels(listed),
        )


def _failures(listed: Sequence[Evaluation]) -> Iterator[Chart]:
    counts = [Counter(each.outcome for each in member.finished + member.errors) for member in listed]
    if seen := {outcome for count in counts for outcome in count} - {WON}:
        looks = {name: look for name, look in styles(FAILURES).items() if name in seen}
        yield Chart(
            name="failures",
            kind="bars",
            title="Why episodes failed",
            caption=" ".join(f"{name.capitalize()}: {FAILURES[name]}." for name in looks),
            x_label="Evaluation",
            y_label="Share of all episodes (%)",
            series=_stacks(looks, counts, [count.total() / 100 for count in counts]),
            categories=_labels(listed),
        )


def _stacks(looks: dict[str, Style], counts: Sequence[Counter[str]], units: Sequence[float]) -> list[Series]:
    positions = [float(index) for index in range(len(counts))]
    return [
        Series(name, look, positions, [count[name] / unit for count, unit in zip(counts, units, strict=True)])
        for name, look in looks.items()
    ]


def _labels(listed: Sequence[Evaluation]) -> list[str]:
    several = len({each.split for each in listed}) > 1
    return [f"{each.name}, {each.split}" if several else each.name for each in listed]
