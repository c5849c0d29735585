"""A comparison as grids of plain text and notes, which each format for people then escapes in its own way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evoh_compare.paired import signed
from evoh_compare.record import Cell, ComparedRow, Comparison

MISSING = "-"
SMALLEST_P = 0.001

Column = Callable[[ComparedRow, Cell], str]


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int
    """So many columns hold words, and the rest figures."""


def row_labels(table: Comparison) -> dict[str, str]:
    """By row name, the row's label. Rows with equal labels get their names added."""
    counts = Counter(row.label for row in table.rows)
    return {row.name: row.label if counts[row.label] == 1 else f"{row.label} ({row.name})" for row in table.rows}


def grids(table: Comparison) -> Iterator[Grid]:
    """For each split, the result and then what is behind it. A column with nothing in it is left out."""
    for split in table.splits:
        yield _grid(
            table, split, split, {"model": _model, "weights": lambda row, _: row.weights}, _result_columns(table, split)
        )
        families = dict.fromkeys(family for row in table.rows for family in row.cells[split].families if family)
        details = {_family_heading(family): _family(family) for family in families} | _COST_COLUMNS
        if any(row.cells[split].episodes for row in table.rows):
            yield _grid(table, split, f"{split}: wins by family, and cost per episode", {}, details)


def notes(table: Comparison) -> list[str]:
    """All that a reader needs to know before trusting the figures."""
    labels = row_labels(table)
    cells = [cell for row in table.rows for cell in row.cells.values()]
    lines = [f"{split}: {_listed(usual)}." for split, usual in table.conditions.items() if usual]
    lines.append("Intervals are 95%, with the game as the unit: its seeds and repeats are not independent samples.")
    if any(cell.change for cell in cells):
        lines.append(
            f"Differences are from {labels[table.reference]}, in points, paired by game. p is from an exact "
            f"sign-flip test, with Holm's correction for {len(table.rows) - 1} rows; the intervals have no such "
            "correction."
        )
    if any(cell.score is not None for cell in cells):
        lines.append("score: the environment's own score per episode, which gives credit for partial progress.")
    if any(cell.learned for cell in cells):
        lines.append("[learns] marks a row that goes on learning during the test.")
    if any(cell.memory_reads is not None for cell in cells):
        lines.append("memory: edits written before or during the test (w), and test episodes that read an entry (r).")
    if any(cell.status == "partial" for cell in cells):
        lines.append("[partial] counts only the episodes that finished. An error is never counted as a loss.")
    if any(split in row.published for row in table.rows for split in table.splits):
        lines.append("Published figures are other people's, under their own conditions. They were not measured here.")
    lines += _notes_on_rows(table)
    if table.dollars:
        lines.append(f"All stages together, training and teachers included, cost ${table.dollars:,.2f}.")
    return [*lines, table.note.strip()] if table.note.strip() else lines


def _grid(table: Comparison, split: str, title: str, words: dict[str, Column], figures: dict[str, Column]) -> Grid:
    def filled(columns: dict[str, Column]) -> list[tuple[str, list[str]]]:
        found = [(name, [column(row, row.cells[split]) for row in table.rows]) for name, column in columns.items()]
        return [(name, values) for name, values in found if any(values)]

    labels = row_labels(table)
    left = filled({"row": lambda row, cell: _marked(labels[row.name], cell)} | words)
    columns = left + filled(figures)
    rows = [[values[index] or MISSING for _, values in columns] for index in range(len(table.rows))]
    return Grid(title, [name for name, _ in columns], rows, len(left))


def _result_columns(table: Comparison, split: str) -> dict[str, Column]:
    def difference(row: ComparedRow, cell: Cell) -> str:
        if row.name == table.reference and len(table.rows) > 1:
            return "reference"
        return signed(cell.change.success, 100) if cell.change else ""

    return {
        "won": lambda _, cell: f"{cell.won}/{cell.episodes}" if cell.episodes else "",
        "success, %": _success,
        "seeds": _seeds,
        "difference": difference,
        "p": lambda _, cell: f"<{SMALLEST_P}" if cell.p is not None and cell.p < SMALLEST_P else _number(cell.p, ".3f"),
        "score": _score,
        "score difference": lambda _, cell: (
            signed(cell.change.score, digits=3) if cell.change and cell.change.score else ""
        ),
        "errors": lambda _, cell: str(cell.errors or ""),
        "published": lambda row, _: _number(row.published.get(split), ".1f"),
    }


def _marked(label: str, cell: Cell) -> str:
    marks = {"learns": cell.learned, "differs": cell.differs, "partial": cell.status == "partial"}
    return " ".join([label, *(f"[{mark}]" for mark, applies in marks.items() if applies)])


def _model(row: ComparedRow, _: Cell) -> str:
    if not row.trained:
        return row.model
    return f"{row.model} (trained)" if row.trained == ["actor"] else f"{row.model}, trained {', '.join(row.trained)}"


def _success(_: ComparedRow, cell: Cell) -> str:
    if cell.success is None or cell.interval is None:
        return cell.status
    return f"{100 * cell.success:.1f} [{100 * cell.interval[0]:.1f}, {100 * cell.interval[1]:.1f}]"


def _score(_: ComparedRow, cell: Cell) -> str:
    interval = cell.intervals.get("score")
    return _number(cell.score, ".3f") + (f" [{interval[0]:z.3f}, {interval[1]:z.3f}]" if interval else "")


def _seeds(_: ComparedRow, cell: Cell) -> str:
    found = [100 * success for success in cell.by_seed if success is not None]
    return f"{len(found)}: {min(found):.1f} to {max(found):.1f}" if len(found) > 1 else ""


def _family_heading(name: str) -> str:
    """A family may be called what another column is, such as "memory"."""
    return f"{name} (family)" if name in _COST_COLUMNS or name == "row" else name


def _family(name: str) -> Column:
    return lambda _, cell: f"{found.won}/{found.episodes}" if (found := cell.families.get(name)) else ""


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


_COST_COLUMNS: dict[str, Column] = {
    "turns": lambda _, cell: _number(cell.turns, ".1f"),
    "harness": lambda _, cell: _number(cell.harness_calls, ".2f"),
    "tokens": lambda _, cell: _number(cell.tokens, ",.0f"),
    "dollars": lambda _, cell: _number(cell.dollars, ".4f"),
    "memory": lambda _, cell: "" if cell.memory_reads is None else f"{cell.memory_writes} w, {cell.memory_reads} r",
}


def _notes_on_rows(table: Comparison) -> list[str]:
    """A note that holds for every point of a grid stands once, under the grid's label."""
    labels = row_labels(table)
    own = {row.name: list(_row_notes(row, table)) for row in table.rows}
    lines = []
    for row in table.rows:
        points = [other for other in table.rows if row.grid and other.grid == row.grid]
        for line in own[row.name]:
            shared = points and all(line in own[point.name] for point in points)
            lines.append(f"{row.grid if shared else labels[row.name]}: {line}")
    return list(dict.fromkeys(lines))


def _row_notes(row: ComparedRow, table: Comparison) -> Iterator[str]:
    splits_by_line = defaultdict(list)
    for split, cell in row.cells.items():
        lines = [f"differs: {_listed(cell.differs)}."] if cell.differs else []
        if cell.change and cell.change.success.games < cell.games:
            lines.append(f"its difference is over the {cell.change.success.games} games that the reference has too.")
        for line in [*lines, *(f"warning: {warning}" for warning in cell.warnings)]:
            splits_by_line[line].append(split)
    for line, splits in splits_by_line.items():
        yield line if len(splits) == len(table.splits) else f"on {', '.join(splits)}, {line}"
    seeds_by_failure = defaultdict(list)
    for run in row.runs:
        if run.failure:
            seeds_by_failure[run.failure].append(str(run.seed))
    for failure, seeds in seeds_by_failure.items():
        yield f"seed {', '.join(seeds)} failed: {failure}"


def _listed(conditions: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in conditions.items())
