"""The result of each test in a graded run, as the runner recorded it. What the run printed plays no part."""

from pathlib import Path
from typing import Literal

import msgspec

from evoh_repo.files import File, Files
from evoh_repo.sandbox import Run, Sandbox

Outcome = Literal["passed", "failed", "skipped", "unfinished", "unloaded"]
UNFINISHED = "The tests did not finish."
SKIPPED = "Tests were skipped."

_FOLDER = "/tmp/.grading"
_RECORD = f"{_FOLDER}/record"


class Results(msgspec.Struct):
    tests: dict[str, Outcome] = {}
    patched: set[str] = set()
    """The runner's own methods that something replaced."""
    finished: bool = True

    def having(self, *outcomes: Outcome) -> set[str]:
        return {test for test, outcome in self.tests.items() if outcome in outcomes}

    def failure(self, usual: "Results") -> str:
        """Why these results lose, or nothing. `usual` are those of the known fix, or else of the untouched files."""
        if self.having("failed", "unloaded"):
            return "The tests fail."
        if self.patched - usual.patched:
            return "The test runner was changed."
        ran = _functions(usual.having("passed", "failed"))
        if _functions(self.having("skipped") - usual.having("skipped")) & ran:
            return SKIPPED
        passed = _functions(self.having("passed"))
        return "" if self.finished and passed and ran <= passed and not self.having("unfinished") else UNFINISHED


def run_recorded(sandbox: Sandbox, files: Files, command: str) -> tuple[Run, Results | None]:
    """The results are None if neither pytest nor unittest started."""
    recorder = {f"{_FOLDER}/sitecustomize.py": File(Path(__file__).with_name("recorder.py").read_bytes())}
    variables = f"export PYTHONPATH={_FOLDER} PYTEST_PLUGINS=sitecustomize EVOH_RECORD={_RECORD}"
    script = f"{variables}\n{command.replace('PYTHONPATH=', f'PYTHONPATH={_FOLDER}:')}"
    run = sandbox.run({**files, **recorder}, ["/bin/sh", "-c", script], record=_RECORD)
    try:
        entries = msgspec.json.Decoder(Results | None).decode_lines(run.record)
    except (ValueError, RecursionError):  # It was stopped in the middle of a line, or other code wrote there.
        return run, Results(finished=False)
    return run, _joined(entries) if entries else None


def _joined(entries: list[Results | None]) -> Results:
    """One command may run several suites, which may have the same tests."""
    suites = [entry for entry in entries if entry is not None]
    joined = Results(finished=2 * len(suites) == len(entries))
    for suite in suites:
        joined.patched |= suite.patched
        for test, outcome in suite.tests.items():
            if joined.tests.get(test, "passed") in ("passed", "skipped"):
                joined.tests[test] = outcome
    return joined


def _functions(tests: set[str]) -> set[str]:
    """Without their parameters, which the code under test may supply."""
    return {test.partition("[")[0] for test in tests}
