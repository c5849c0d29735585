"""Reads the summary that pytest or unittest prints last. An exit status alone does not show that any test ran."""

import re
from dataclasses import dataclass

_PYTEST = re.compile(r"^(?:=+ )?(\d{1,9} [a-z ]+(?:, \d{1,9} [a-z ]+)*|no tests ran) in \d[\d.]*s\b", re.MULTILINE)
_PYTEST_EXIT = re.compile(r"^!+ .*\bExit\b", re.MULTILINE)
_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in \S+\n\n(OK|FAILED|NO TESTS RAN)(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Summary:
    passed: bool
    """Some test passed, and none failed."""
    skipped: int
    """Skips and expected failures, which the code under test can bring about."""


def read_summary(output: str) -> Summary | None:
    """Of all the summaries in the output, since one command may run several suites. None if there is none."""
    found = []
    for line in _PYTEST.findall(output):
        counts = {name: int(count) for count, name in re.findall(r"(\d{1,9}) ([a-z ]+)", line)}
        failed = counts.keys() & {"failed", "error", "errors"} or _PYTEST_EXIT.search(output)
        found.append(Summary("passed" in counts and not failed, counts.get("skipped", 0) + counts.get("xfailed", 0)))
    for ran, verdict, details in _UNITTEST.findall(output):
        skipped = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,9})", details)))
        found.append(Summary(verdict == "OK" and int(ran) > skipped, skipped))
    if not found:
        return None
    return Summary(all(each.passed for each in found), sum(each.skipped for each in found))
