"""The `sitecustomize` of a graded run: records what pytest or unittest itself makes of each test. PYTEST_DONT_REWRITE

evoh never imports this file. It goes into the sandbox only for grading, so no agent sees it, and it runs on whichever
Python the task uses. A run of the tests writes `null` as it starts, and a `results.Results` in JSON as it finishes.
"""

from __future__ import annotations

import json
import os
import unittest
from typing import Any

RECORD = os.environ.get("EVOH_RECORD")


class Recording:
    """Of the outermost run alone, since tests may run tests that are meant to fail."""

    def __init__(self) -> None:
        self.started = False
        self.owner: object = None
        self.tests: dict[str, str] = {}
        self.methods: dict[tuple[type, str], object] = {}

    def start(self, *classes: type) -> None:
        if self.started:
            return
        self.started = True
        for variable in ("EVOH_RECORD", "PYTEST_PLUGINS"):
            os.environ.pop(variable, None)
        for each in (unittest.TestCase, unittest.TestResult, unittest.TestSuite, *classes):
            self.methods.update({(each, name): v for name, v in vars(each).items() if hasattr(v, "__get__")})
        write(None)

    def note(self, test: str, outcome: str) -> None:
        if self.tests.get(test) != "failed":
            self.tests[test] = outcome

    def finish(self) -> None:
        replaced = [key for key, method in self.methods.items() if vars(key[0]).get(key[1]) is not method]
        write({"tests": self.tests, "patched": [f"{each.__name__}.{name}" for each, name in replaced]})
        self.started, self.owner, self.tests = False, None, {}


recording = Recording()


def write(entry: object) -> None:
    with open(str(RECORD), "a") as file:  # noqa: PTH123
        file.write(json.dumps(entry) + "\n")


def pytest_load_initial_conftests() -> None:
    import pytest

    recording.start(pytest.TestReport, pytest.CallInfo, pytest.Function)
    recording.owner = pytest


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        recording.note(report.nodeid, "skipped" if report.skipped else "unloaded")


def pytest_collection_finish(session: Any) -> None:
    for item in session.items:
        recording.note(item.nodeid, "unfinished")


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed or report.skipped or (report.passed and report.when == "call"):
        recording.note(report.nodeid, report.outcome)


def pytest_sessionfinish() -> None:
    recording.finish()


def before(owner: type, method: str, listener: Any) -> None:
    original = getattr(owner, method)

    def listened(self: object, *arguments: object, **keywords: object) -> object:
        listener(self, *arguments)
        return original(self, *arguments, **keywords)

    setattr(owner, method, listened)


def start_unittest(result: object) -> None:
    recording.start()
    if recording.owner is None:
        recording.owner = result


def finish_unittest(result: object) -> None:
    if recording.owner is result:
        recording.finish()


def noting(outcome: str) -> Any:
    def listener(result: object, test: Any, *details: object) -> None:
        if recording.owner is result:
            # unittest makes up a test for a module that cannot be imported, and for a failed `setUpClass`.
            made_up = type(test).__name__ in ("_FailedTest", "_ErrorHolder")
            recording.note(test.id(), "unloaded" if made_up and outcome == "failed" else outcome)

    return listener


def note_subtest(result: object, test: Any, subtest: object, error: object) -> None:
    if error:
        noting("failed")(result, test)


if RECORD:
    before(unittest.TestProgram, "parseArgs", lambda *_: recording.start())
    before(unittest.TestResult, "startTestRun", start_unittest)
    before(unittest.TestResult, "stopTestRun", finish_unittest)
    before(unittest.TestResult, "addSubTest", note_subtest)
    for outcome, methods in {
        "unfinished": ("startTest",),
        "passed": ("addSuccess",),
        "skipped": ("addSkip", "addExpectedFailure"),
        "failed": ("addFailure", "addError", "addUnexpectedSuccess"),
    }.items():
        for method in methods:
            before(unittest.TestResult, method, noting(outcome))
