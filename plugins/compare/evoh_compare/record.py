"""`comparison.json`: the rows, where their runs are, and the cells. Every other format is a function of it."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from evoh import InputError, read_json
from evoh.toolkit import FORMAT_VERSION, FamilyResult, typed_path
from evoh_compare.stats import Difference

FILE_NAME = "comparison.json"

Status = Literal["done", "partial", "failed", "not run", "damaged"]


class Checkpoint(Struct, frozen=True):
    weights: str
    step: int
    """The training step or update that made them."""
    stage: str = ""
    """The name of the stage that made them."""


class RowRun(Struct, kw_only=True):
    """One seed of one row. Paths are relative to the comparison's folder, and need not exist yet."""

    seed: int
    folder: str
    stages: dict[str, str]
    """The folder of the scored stage, by split."""
    checkpoints: list[Checkpoint] = []
    """Where the weights that were scored come from."""
    failure: str = ""


class Change(Struct, frozen=True):
    """One side minus a reference, over the games that both finished. Success is a share; the rest are per episode."""

    success: Difference
    turns: Difference
    harness_calls: Difference
    score: Difference | None = None
    """None unless the environment gives partial scores."""


class Cell(Struct, kw_only=True):
    """The results of one row on one split, over all its seeds. `interval` is the 95% interval of `success`.

    `games` counts distinct games, and `episodes` their finished plays. `errors` are never counted as losses.
    """

    status: Status = "not run"
    games: int = 0
    episodes: int = 0
    won: int = 0
    errors: int = 0
    success: float | None = None
    """The mean over games of each game's share of wins."""
    interval: tuple[float, float] | None = None
    by_seed: list[float | None] = []
    """Success in each of the row's runs."""
    families: dict[str, FamilyResult] = {}
    turns: float | None = None
    """Per episode, as are `harness_calls`, and `tokens` and `dollars` over all roles."""
    harness_calls: float | None = None
    tokens: float | None = None
    dollars: float | None = None
    score: float | None = None
    """The environment's score per episode. None unless its scores say more than its wins."""
    intervals: dict[str, tuple[float, float]] = {}
    """95% intervals for `turns`, `harness_calls` and `score`. One game gives none."""
    change: Change | None = None
    """This row minus the reference row."""
    p: float | None = None
    """The p-value of the change in success, corrected for the number of rows."""
    learned: bool = False
    """The method went on learning during the test."""
    memory_writes: int | None = None
    """Edits made in the scored stage and in those that its memory came from. None for a method with no memory."""
    memory_reads: int | None = None
    """Episodes that were shown a memory entry."""
    differs: dict[str, str] = {}
    """The conditions of play in which this row departs from most rows."""
    warnings: list[str] = []


class ComparedRow(Struct, kw_only=True):
    """One experiment in a comparison. `name` is its key in the config, and `label` is what the table shows.

    `runs` has one entry for each seed, and `cells` has the results.
    """

    name: str
    label: str
    runs: list[RowRun] = []
    published: dict[str, float] = {}
    """Success in percent by split, as others have published it. It never enters a cell."""
    method: str = ""
    model: str = ""
    trained: list[str] = []
    """The roles whose weights an earlier stage of the run trained."""
    weights: str = ""
    """Whose weights played, as in "grpo, step 20". Empty for a model that was used as it is."""
    grid: str = ""
    """For a point of a grid, the label of the row that has the grid."""
    point: dict[str, Any] = {}
    """For a point of a grid, its value of each swept key."""
    cells: dict[str, Cell] = {}
    """By split."""


class Comparison(Struct, kw_only=True):
    """A comparison's results, as in `comparison.json`: `table.rows[0].cells["valid_seen"].success`."""

    version: int = FORMAT_VERSION
    name: str
    note: str = ""
    """Text that is printed with the table in every format."""
    splits: list[str]
    reference: str
    """The name of the row that the others are compared with."""
    rows: list[ComparedRow]
    conditions: dict[str, dict[str, str]] = {}
    """The conditions of play that most rows have, by split."""
    dollars: float = 0.0
    """Spent by all stages of all runs, with each shared stage counted once."""


def read_comparison(folder: str | Path) -> Comparison:
    """Read the `comparison.json` in this folder."""
    path = typed_path(folder) / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} is not a comparison's folder: it has no {FILE_NAME}.")
    return read_json(path, Comparison)
