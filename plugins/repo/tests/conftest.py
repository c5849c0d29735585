"""Small tasks for the tests, and a way to play them."""

import json
import subprocess

import pytest

import evoh
from evoh_repo.environment import Repository

BUGGY = "def double(x):\n    return x + 2\n"
CHECK = (
    "import unittest\nfrom calc import double\n\nclass T(unittest.TestCase):\n    def test(self):\n        assert {}\n"
)
ROW = {
    "task_id": "Python/0",
    "entry_point": "double",
    "docstring": "Twice x.",
    "declaration": "def half(x):\n    return x / 2\n\n\ndef double(x):\n",
    "buggy_solution": "    return x + 2\n",
    "canonical_solution": "    return x * 2\n",
    "example_test": "assert double(3) == 6\n",
    "test": "assert double(0) == 0\nassert half(double(4711)) == 4711\n",
    "bug_type": "operator misuse",
}


@pytest.fixture(scope="session", autouse=True)
def _namespaces():
    """Some containers forbid them. This asks bubblewrap directly, so that a fault in evoh's use of it is no skip."""
    probe = "bwrap --unshare-all --unshare-user --disable-userns --ro-bind /usr /usr --proc /proc --dev /dev"
    probe += " --ro-bind /bin /bin --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 /bin/true"
    done = subprocess.run(["/bin/sh", "-c", probe], capture_output=True, text=True, check=False)
    if done.returncode:
        pytest.skip(f"bubblewrap does not work here: {done.stderr.strip()}")


class Game:
    def __init__(self, environment):
        self.environment = environment
        self.task = (environment.tasks("test") or environment.tasks("train"))[0]
        self.start = environment.reset(self.task, 0)

    def __call__(self, tool, **arguments):
        return self.environment.step(evoh.ToolCall(tool, json.dumps(arguments)).action)

    def submit(self, files):
        self.environment.reset(self.task, 0)
        for path, text in files.items():
            assert self("write", path=path, text=text).accepted
        return self("submit")

    def run(self, code):
        self("write", path="test_solution.py", text=code)
        return self("test").text


@pytest.fixture
def functions(tmp_path):
    """A file in HumanEvalFix's format."""
    path = tmp_path / "functions.jsonl"
    path.write_text(json.dumps(ROW) + "\n")
    return path


@pytest.fixture
def function(functions):
    return lambda **options: Game(Repository(data=functions, **options))


@pytest.fixture
def task_file(tmp_path):
    """Writes the folders `project` and `hidden`, and gives a function that writes one task on them."""
    for folder in ("project", "hidden"):
        (tmp_path / folder).mkdir()
    (tmp_path / "project/calc.py").write_text(BUGGY)
    (tmp_path / "project/test_calc.py").write_text(CHECK.format("double(3) == 6"))
    (tmp_path / "hidden/test_calc.py").write_text(CHECK.format("double(4711) == 9422"))

    def write(**fields):
        line = {"id": "a", "objective": "Fix it.", "repository": "project", "hidden": "hidden"}
        (tmp_path / "tasks.jsonl").write_text(json.dumps(line | {"test": "python -m unittest"} | fields) + "\n")
        return tmp_path / "tasks.jsonl"

    return write


@pytest.fixture
def project(task_file):
    return lambda options=None, **fields: Game(Repository(task_file=task_file(**fields), **options or {}))
