"""The table of `evoh compare`, with each row set against the reference, as text for the page."""

from msgspec import Struct

from evoh import Cell, Comparison

COMPARISON_FILE = "comparison.json"


class Table(Struct, frozen=True):
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def row_labels(comparison: Comparison) -> dict[str, str]:
    """By row, its label, or its name where the label alone would not tell it from another."""
    labels = [row.label for row in comparison.rows]
    return {row.name: row.label if labels.count(row.label) == 1 else row.name for row in comparison.rows}


def comparison_tables(comparison: Comparison) -> list[Table]:
    if all(cell.status == "not run" for row in comparison.rows for cell in row.cells.values()):
        waiting = "The differences between rows appear here when the comparison has finished."
        return [Table("Comparison", [], [], [note for note in (comparison.note, waiting) if note])]
    return [_table(comparison, split) for split in comparison.splits]


def _table(comparison: Comparison, split: str) -> Table:
    labels = row_labels(comparison)
    published = any(split in row.published for row in comparison.rows)
    header = ["Row", "Model", "Status", "Success, %", "Difference", "Its 95% interval", "p"]
    conditions = ", ".join(f"{key} {value}" for key, value in comparison.conditions.get(split, {}).items())
    notes = [
        comparison.note,
        f"Differences are in points from {labels.get(comparison.reference, comparison.reference)}, paired by game. "
        "The p-values are corrected for the number of rows.",
        "Published figures come from their authors' setups, and were not measured here." if published else "",
        f"Played with {conditions}." if conditions else "",
    ]
    rows = []
    learners: list[str] = []
    for row in comparison.rows:
        cell, label = row.cells.get(split, Cell()), labels[row.name]
        success = "" if cell.success is None else f"{100 * cell.success:.1f}"
        change = ["reference", "", ""] if row.name == comparison.reference else _change(cell)
        figure = [f"{row.published[split]:.1f}" if split in row.published else ""] if published else []
        rows.append([label, row.model, cell.status, success, *change, *figure])
        notes += [f"{label} is played with {key} {value}." for key, value in cell.differs.items()]
        learners += [label] if cell.learned else []
        notes += [f"{label}, seed {run.seed}, failed: {run.failure}" for run in row.runs if run.failure]
    notes += [f"These learn during the test: {', '.join(learners)}."] if learners else []
    header += ["Published, %"] if published else []
    return Table(f"Comparison, {split}", header, rows, [note for note in notes if note])


def _change(cell: Cell) -> list[str]:
    if cell.change is None:
        return ["", "", ""]
    difference = cell.change.success
    interval = " to ".join(f"{100 * end:+.1f}" for end in difference.interval or ())
    p = "" if cell.p is None else "< 0.001" if cell.p < 0.001 else f"{cell.p:.3f}"
    return [f"{100 * difference.mean:+.1f}", interval, p]
