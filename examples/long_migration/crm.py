"""Move customers between two SQLite files, through tools. The writes are real, and none can be undone."""

import json
import random
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import evoh
from evoh import Observation, Task, Tool

INSTRUCTIONS = """You migrate customers from an old database into a new one.
Some customers have two old records, with the same tax_no. Insert only the first."""
RECORD = {"type": "object", "properties": {"id": {"type": "string", "pattern": "^C[0-9]{5}$"}}, "required": ["id"]}
TOOLS = (
    Tool("read", "Shows an old record. The ids run from C00001 upwards.", RECORD),
    Tool("insert", "Writes that record to the new database, which does not check for duplicates.", RECORD),
    Tool("finish", "Hands the work in."),
)


@dataclass
class Crm(evoh.Environment):
    """One old record in 21 is a duplicate, and one insert in 20 fails the first time."""

    folder: evoh.Operational[Path]
    """Where the databases are kept."""
    customers: evoh.Count = 2000

    def __post_init__(self) -> None:
        self._database: sqlite3.Connection | None = None

    def describe(self) -> evoh.EnvironmentInfo:
        return evoh.EnvironmentInfo(("live",), INSTRUCTIONS, isolated=False, resume="reattach", tools=TOOLS)

    def tasks(self, split: str) -> list[Task]:
        return [Task("live/customers", split)]

    def reset(self, task: Task, seed: int) -> Observation:
        """Make up the old database, and start an empty new one."""
        self.close()
        self.folder.mkdir(parents=True, exist_ok=True)
        rng = random.Random(task.id)
        numbers = rng.sample(range(10**6, 10**7), self.customers)
        numbers += rng.sample(numbers, self.customers // 20)
        rng.shuffle(numbers)
        rows = [(f"C{n:05}", f"T{number}", rng.random() < 0.05) for n, number in enumerate(numbers, start=1)]
        with self._connect() as database:
            for table in ("old.customers", "main.contacts", "main.events"):
                database.execute(f"DROP TABLE IF EXISTS {table}")
            database.execute("CREATE TABLE old.customers (id PRIMARY KEY, tax_no, flaky)")
            database.execute("CREATE TABLE contacts (id, tax_no)")
            database.execute("CREATE TABLE events (name PRIMARY KEY)")
            database.executemany("INSERT INTO old.customers VALUES (?, ?, ?)", rows)
        return Observation("The new database is empty.", f"Migrate all {len(rows)} old records, each customer once.")

    def reattach(self, task: Task, seed: int) -> Observation:
        """Say enough for the agent to tell whether its last insert arrived."""
        database = self._connect()
        if database.execute("SELECT 1 FROM events WHERE name = 'finished'").fetchone():
            return self._verdict(database)
        last = database.execute("SELECT id FROM contacts ORDER BY rowid DESC").fetchone()
        return Observation(f"The last record written is {last[0]}." if last else "The new database is empty.")

    def step(self, action: str) -> Observation:
        try:
            tool, arguments = evoh.read_call(action, TOOLS)
        except ValueError as error:
            return Observation(str(error), accepted=False)
        with self._connect() as database:
            if tool == "finish":
                self._first_time(database, "finished")
                return self._verdict(database)
            row = database.execute("SELECT * FROM old.customers WHERE id = ?", [arguments["id"]]).fetchone()
            if not row:
                return Observation("No such record.", accepted=False)
            name, tax_no, flaky = row
            if tool == "read":
                return Observation(json.dumps({"id": name, "tax_no": tax_no}))
            if flaky and self._first_time(database, f"failed {name}"):
                return Observation("The database is busy, and nothing was written. Try again.", had_effect=False)
            database.execute("INSERT INTO contacts VALUES (?, ?)", [name, tax_no])
            return Observation(f"The last record written is {name}.")

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _connect(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite3.connect(self.folder / "new.db")
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._database.execute("ATTACH ? AS old", [str(self.folder / "old.db")])
        return self._database

    def _first_time(self, database: sqlite3.Connection, event: str) -> bool:
        return database.execute("INSERT OR IGNORE INTO events VALUES (?)", [event]).rowcount > 0

    def _verdict(self, database: sqlite3.Connection) -> Observation:
        rows, distinct = database.execute("SELECT COUNT(*), COUNT(DISTINCT tax_no) FROM contacts").fetchone()
        won = rows == distinct == self.customers
        text = f"{distinct} of {self.customers} customers are in the new database, in {rows} rows."
        return Observation(text, score=float(won), won=won, ended=True)
