"""A small paid run is killed before each of its file operations in turn, and always resumes to the same result."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import sys

import pytest

import evoh

COMPONENTS = """
import os
import evoh

class Paid(evoh.Policy):
    remote = True

    def price(self, usage):
        return usage.tokens / 1000

    def worst_case(self, request):
        return evoh.Usage(output_tokens=100)

    async def reply(self, request):
        os.write(int(os.environ["BILL"]), b"$")
        return evoh.Reply("<action>forward</action>", usage=evoh.Usage(3, output_tokens=2, dollars=0.005))
"""
CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.symlink"}
RESULTS = ("episodes.jsonl", "edits.jsonl", "metrics.jsonl", "calls.jsonl", "memory/diary.json", "stage.json")


def run_until_killed(experiment, root, fatal):
    """Run in a child that gets SIGKILL before its file operation number `fatal`. Returns whether it did."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    numbers = itertools.count()

    def watch(event, arguments):
        if event in CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            path = str(arguments[0])
            # Relative paths count, since rmtree and links use them. Making a folder that exists changes nothing.
            elsewhere = path.startswith("/") and not path.startswith(str(root))
            if not elsewhere and not (event == "os.mkdir" and os.path.isdir(path)) and next(numbers) == fatal:  # noqa: PTH112
                os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(watch)
        evoh.run(experiment)
        os._exit(0)
    finally:
        os._exit(1)


def results(run):
    found = {
        (stage, name): path.read_bytes()
        for stage in evoh.open_run(run)
        for name in RESULTS
        if (path := run / stage / name).exists() and path.stat().st_size
    }
    for stage, folder in evoh.open_run(run).items():
        assert folder.faults() == []
        # Fingerprints cover the summary, which holds seconds.
        found[stage, "stage.json"] = json.loads(found[stage, "stage.json"]) | {"wrote": None}
        if summary := folder.summary():
            summary.seconds = {}
            found[stage, "summary"] = summary
    return found | {"config": (run / "config.yaml").read_text()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_before_any_file_operation_loses_nothing(toy, tmp_path, monkeypatch):
    (tmp_path / "paid.py").write_text(COMPONENTS)
    root, bill = tmp_path / "root", tmp_path / "bill"
    experiment = {
        "env": {"name": toy("Corridor"), "size": 3},
        "method": toy("Musing"),
        "policy": f"{tmp_path}/paid.py:Paid",
        "stages": {"collect": {}, "fit": {"episodes": "collect", "memory": "collect"}, "evaluate": {"memory": "fit"}},
        "limit": 1,
        "workers": 1,
        "max_dollars": 5,
        "report": False,
        "out": str(root / "run"),
        "shared": str(root / "shared"),
    }
    with contextlib.closing(bill.open("ab", buffering=0)) as file:
        monkeypatch.setenv("BILL", str(file.fileno()))
        clean, calls = results(evoh.run(experiment).folder), bill.stat().st_size
        for fatal in itertools.count():
            shutil.rmtree(root)
            file.truncate(0)
            if not run_until_killed(experiment, root, fatal):
                break
            assert results(evoh.run(experiment).folder) == clean, fatal
            # Only a reply that arrived and was not yet written can be bought twice.
            assert calls <= bill.stat().st_size <= calls + 1, fatal
    print(f"{fatal} kills, {calls} paid calls")
    assert fatal > 100
