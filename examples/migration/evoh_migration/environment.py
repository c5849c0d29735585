"""Move one kind of contact from an untidy SQLite database into a new one."""

import random
import re
import sqlite3
from dataclasses import dataclass

import evoh
from evoh import Observation, Task

SPLITS = {"train": range(200), "test": range(200, 250)}
HOMES = {"customers": ("crm", "export"), "suppliers": ("ledger", "vendors"), "staff": ("payroll", "people")}
TABLES = sorted(table for tables in HOMES.values() for table in tables)
INSTRUCTIONS = """You migrate records from an old database into a new one. The commands are:
tables: list the old tables
peek TABLE: see what an old table holds
copy TABLE: replace the new database's rows with that table's
fill COLUMN with VALUE: set the missing values of a column in the new database
check: run the checks
finish: hand the work in, which fails if any check does"""

# SQL cannot take a name as a parameter, so the model's words only ever choose among these fixed statements.
READ = {table: f"SELECT kind, email, city FROM {table} ORDER BY rowid" for table in [*TABLES, "contacts"]}
FILL = {column: f"UPDATE contacts SET {column} = ? WHERE {column} IS NULL" for column in ("email", "city")}


@dataclass
class Migration(evoh.Environment):
    """Find the right table, copy it, repair it, and hand it in."""

    rows: int = 5
    """Records in each table."""

    def __post_init__(self) -> None:
        if not 1 <= self.rows <= 10_000:
            raise ValueError("rows must be between 1 and 10,000.")
        self._databases: list[sqlite3.Connection] = []

    def describe(self) -> evoh.EnvironmentInfo:
        return evoh.EnvironmentInfo(
            splits=tuple(SPLITS),
            instructions=INSTRUCTIONS,
            families=tuple(HOMES),
            belief="migration",
            teacher="migration",
            isolated=False,
            resume="restart",
        )

    def tasks(self, split: str) -> list[Task]:
        return [Task(f"{split}/{number}", split, list(HOMES)[number % len(HOMES)]) for number in SPLITS[split]]

    def reset(self, task: Task, seed: int) -> Observation:
        self.close()
        self._old, self._new = self._databases = [sqlite3.connect(":memory:"), sqlite3.connect(":memory:")]
        self._new.execute("CREATE TABLE contacts (kind, email, city)")
        rng = random.Random(task.id)
        column, value = rng.choice([("email", "none@example.org"), ("city", "unknown")])
        for kind, tables in HOMES.items():
            for table, holds in zip(rng.sample(tables, 2), (kind, "test records"), strict=True):
                rows = [(holds, f"{rng.randrange(10**6)}@example.org", "Lyon") for _ in range(self.rows)]
                self._old.execute(f"CREATE TABLE {table} (kind, email, city)")
                self._old.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)
                self._old.execute(f"UPDATE {table} SET {column} = NULL WHERE rowid = ?", [rng.randint(1, self.rows)])
                if holds == task.family:
                    source = self._old.execute(READ[table])
                    self._wanted = [tuple(value if cell is None else cell for cell in row) for row in source]
        objective = f"Migrate the {task.family}. Where the {column} is missing, use {value}"
        return Observation("Both databases are open. The new one is empty.", objective)

    def step(self, action: str) -> Observation:
        verb, _, rest = action.strip().partition(" ")
        if verb == "tables" and not rest:
            return Observation(f"Old tables: {', '.join(TABLES)}.")
        if verb == "peek" and rest in TABLES:
            rows = self._old.execute(READ[rest]).fetchall()
            return Observation(f"Table {rest} holds {len(rows)} {rows[0][0]}.")
        if verb == "copy" and rest in TABLES:
            self._new.execute("DELETE FROM contacts")
            copied = self._new.executemany("INSERT INTO contacts VALUES (?, ?, ?)", self._old.execute(READ[rest]))
            return Observation(f"Copied {copied.rowcount} rows.")
        if verb == "fill" and (fill := re.fullmatch(r"(\w+) with ([ -~]{1,200})", rest)) and fill[1] in FILL:
            count = self._new.execute(FILL[fill[1]], [fill[2]]).rowcount
            return Observation(f"Filled {count} rows.", had_effect=count > 0)
        if verb in ("check", "finish") and not rest:
            fault, ended = self._fault(), verb == "finish"
            won = ended and not fault
            return Observation(fault or "All checks pass.", score=float(won), won=won, ended=ended)
        return Observation(f"Not understood. {INSTRUCTIONS}", accepted=False)

    def close(self) -> None:
        for database in self._databases:
            database.close()

    def _fault(self) -> str:
        rows = self._new.execute(READ["contacts"]).fetchall()
        if not rows or rows[0][0] != self._wanted[0][0]:
            return "Check failed: the records asked for are not there."
        if any(None in row for row in rows):
            return "Check failed: values are missing."
        return "" if rows == self._wanted else "Check failed: a value is wrong."
