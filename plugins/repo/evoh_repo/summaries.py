"""Reads the summary that pytest or unittest prints last. An exit status alone does not show that any test ran."""

import re
from dataclasses import dataclass

_PYTEST = re.compile(r"^(?:=+ )?(\d{1,9} [a-z ]+(?:, \d{1,9} [a-z ]+)*|no tests ran) in \d[\d.]*s\b", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PYTEST_EXIT = re.compile(r"^!+ .*\bExit\b", re.MULTILINE)
_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in \S+\n\n(OK|FAILED|NO TESTS RAN)(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Summary:
    passed: bool
    """Some test passed, and none failed."""
    skipped: int
    """Skips and expected failures, which the code under test can bring about."""
    ran: int
    """Tests that passed, failed or could not be loaded."""


def read_summary(output: str) -> Summary | None:
    """Of all the summaries in the output, since one command may run several suites. None if there is none."""
    found, output = [], _COLOUR.sub("", output)
    for line in _PYTEST.findall(output):
        counts = {name: int(count) for count, name in re.findall(r"(\d{1,9}) ([a-z ]+)", line)}
        failed = counts.keys() & {"failed", "error", "errors"} or _PYTEST_EXIT.search(output)
        skipped = counts.get("skipped", 0) + counts.get("xfailed", 0)
        ran = sum(counts.get(name, 0) for name in ("passed", "xpassed", "failed", "error", "errors"))
        found.append(Summary("passed" in counts and not failed, skipped, ran))
    for total, verdict, details in _UNITTEST.findall(output):
        skipped = sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d{1,9})", details)))
        ran = max(int(total) - skipped, int(verdict == "FAILED"))  # A failed `setUpClass` counts as no test.
        found.append(Summary(verdict == "OK" and int(total) > skipped, skipped, ran))
    if not found:
        return None
    passed = all(each.passed for each in found)
    return Summary(passed, sum(each.skipped for each in found), sum(each.ran for each in found))
