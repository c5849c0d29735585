"""A run's results, for the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from evoh.contracts.records import Usage
from evoh.display import printable
from evoh.storage.summary import Summary

_SCORE_COLUMN = 5


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print text as text. The first `left` columns are left-aligned. A pipe gets full lines, however wide."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)
    console.print()


def print_results(summaries: Mapping[str, Summary]) -> None:
    scored = {name: summary for name, summary in summaries.items() if summary.scored}
    if scored:
        header = ["stage", "split", "won", "success, %", "95% interval", "turns", "harness calls", "errors"]
        rows = [_result_row(name, summary) for name, summary in scored.items()]
        if any(summary.partial_scores for summary in scored.values()):
            header.insert(_SCORE_COLUMN, "score")
            for row, summary in zip(rows, scored.values(), strict=True):
                row.insert(_SCORE_COLUMN, "-" if summary.score is None else f"{summary.score:.3f}")
        print_table(header, rows, left=2)
        families = list(dict.fromkeys(family for each in scored.values() for family in each.families if family))
        if len(families) > 1:
            rows = [
                [_label(name, each), each.split, *(_family_cell(each, family) for family in families)]
                for name, each in scored.items()
            ]
            print_table(("stage", "split", *families), rows, left=2)
    if costs := [row for name, summary in summaries.items() for row in _cost_rows(name, summary)]:
        print_table(("stage", "role", "calls", "malformed", "input", "cached", "output", "dollars"), costs, left=2)
    for split, games, digest in dict.fromkeys((s.split, s.games, s.games_hash) for s in scored.values()):
        print(printable(f"{split}: {games} games (list {digest[:8]})"))
    for name, summary in summaries.items():
        if summary.scored and summary.learned:
            print(printable(f"{name}: memory changed during this evaluation."))
        for warning in summary.warnings:
            print(printable(f"{name}: warning: {warning}"))


def _label(name: str, summary: Summary) -> str:
    return name.removesuffix(f"-{summary.split}")


def _result_row(name: str, summary: Summary) -> list[str]:
    cells = ["-"] * 4
    if summary.success is not None and summary.interval:
        low, high = summary.interval
        cells = [f"{100 * summary.success:.1f}", f"{100 * low:.1f} to {100 * high:.1f}"]
        cells += [f"{summary.turns:.1f}", f"{summary.harness_calls:.2f}"]
    return [_label(name, summary), summary.split, f"{summary.won}/{summary.episodes}", *cells, str(summary.errors)]


def _family_cell(summary: Summary, family: str) -> str:
    result = summary.families.get(family)
    return f"{result.won}/{result.episodes}" if result else "-"


def _cost_rows(name: str, summary: Summary) -> list[list[str]]:
    """A pipeline on a local model has no use for this table, so it appears for paid, cached or helper calls."""
    total = sum(summary.usage.values(), Usage())
    if not total.tokens or not (total.dollars or total.cached_tokens or len(summary.usage) > 1):
        return []
    return [
        [
            name,
            role,
            f"{summary.calls[role]:,}",
            f"{summary.malformed.get(role, 0):,}",
            f"{usage.input_tokens + usage.cache_write_tokens:,}",
            f"{usage.cached_tokens:,}",
            f"{usage.output_tokens:,}",
            f"{usage.dollars:.2f}",
        ]
        for role, usage in summary.usage.items()
    ]
