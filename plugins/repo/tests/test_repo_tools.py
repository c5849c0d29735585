"""The file tools, the file of tasks and Belief."""

import json
import subprocess
from pathlib import Path

import pytest

import evoh
from evoh.testing import check_environment
from evoh_repo.belief import RepoBelief
from evoh_repo.environment import Repository
from evoh_repo.files import File
from evoh_repo.oracle import calls_to_fix
from evoh_repo.workspace import Workspace

QUICK = {"test": "cat calc.py", "passed": "fixed", "editable": ["calc.py"]}
"""A command that starts no second Python."""


def test_no_path_leaves_the_folder(project, tmp_path):
    (target := tmp_path / "target").write_text("mine")
    (tmp_path / "project/link").symlink_to(target)
    (tmp_path / "project/up").symlink_to(tmp_path)
    game = project(**QUICK)
    for path in (str(target), "../target", "a/../../target", "link", "up/target", "a\0b", "a" * 300, "", "calc.py/a"):
        answers = [
            game("read", path=path),
            game("write", path=path, text="x"),
            game("edit", path=path, old="m", new=""),
        ]
        assert not any(answer.accepted or "mine" in answer.text for answer in answers), path
    assert target.read_text() == "mine"
    assert game("read", path="/task/./calc.py").text == "calc.py, lines 1 to 2 of 2:\ndef double(x):\n    return x + 2"


def test_edits_are_exact_keep_line_endings_and_survive_a_restore(project, tmp_path):
    (tmp_path / "project/calc.py").write_bytes(b"a\r\nb\r\nb\r\n")
    game = project(test="od -An -c calc.py", passed="fixed", editable=["calc.py"])
    assert "more than once" in game("edit", path="calc.py", old="b", new="c").text
    assert "does not occur" in game("edit", path="calc.py", old="z", new="c").text
    assert not game("edit", path="calc.py", old="a", new="a").had_effect
    game("edit", path="calc.py", old="a\nb", new="c\nd")
    snapshot = game.environment.snapshot()
    game("write", path="calc.py", text="later")
    game.environment.restore(game.task, 0, snapshot)
    assert "".join(game("test").text.split("\n")[1].split()) == r"c\r\nd\r\nb\r\n"


def test_a_long_file_comes_whole_in_parts_and_a_large_folder_by_its_top(function):
    game, lines, seen = function(), [f"line {number}" for number in range(2000)], []
    game("write", path="long.txt", text="\n".join(lines))
    while (part := game("read", path="long.txt", line=len(seen) + 1)).accepted:
        assert len(part.text) < 8100
        seen += part.text.split("\n")[1:]
    assert seen == lines
    for number in range(201):
        game("write", path=f"many/{number}", text="")
    assert game("list").text == "long.txt\nmany/ (201 files)\nsolution.py\ntest_solution.py"


def test_hidden_tests_and_tasks_inside_the_repository_stay_hidden(project):
    assert project(repository=".", test="false", passed="x")("list").text == "project/calc.py\nproject/test_calc.py"


def test_other_tasks_hidden_tests_and_runs_inside_the_repository_stay_hidden(task_file, tmp_path):
    path = task_file(repository=".", test="false", passed="x")
    other = {"id": "b", "objective": "Other.", "split": "train", "hidden": None}
    path.write_text(path.read_text() + json.dumps(json.loads(path.read_text()) | other))
    environment = Repository(task_file=path)
    before = environment.describe().fingerprint
    (tmp_path / "runs/a").mkdir(parents=True)
    for name in ("config.yaml", "stage.json", "episodes.jsonl"):
        (tmp_path / "runs/a" / name).touch()
    environment.reset(environment.tasks("train")[0], 0)
    assert environment.step("list").text == "project/calc.py\nproject/test_calc.py"
    assert environment.describe().fingerprint == before


@pytest.mark.parametrize(
    ("repository", "rules"),
    [
        ("project", {"project/.gitignore": "keys/"}),
        (".", {".gitignore": "keys/\nhidden/*"}),
        (".", {".gitignore": "project/\nhidden/", "project/.gitignore": "keys/"}),
        ("project/lib", {"project/lib/.git/info/exclude": "keys/"}),
        (None, {"project/lib/.gitignore": "keys/"}),
    ],
    ids=["its own", "a subfolder", "an ignored subfolder", "a nested one", "none"],
)
def test_keys_that_git_ignores_are_not_shown_and_hidden_tests_are_still_used(project, tmp_path, repository, rules):
    (tmp_path / "project/lib/keys").mkdir(parents=True)
    if repository:
        subprocess.run(["git", "init", "-q", tmp_path / repository], check=True)
    for name, text in (
        rules | {"project/.env": "A=1", "project/lib/keys/a.pem": "key", "project/lib/a.py": ""}
    ).items():
        (tmp_path / name).write_text(text)
    game = project(test="cat calc.py test_calc.py", passed="(?s)fixed.*4711", editable=["calc.py"])
    assert [name for name in game("list").text.split() if "gitignore" not in name] == [
        "calc.py",
        "lib/a.py",
        "test_calc.py",
    ]
    assert game.submit({"calc.py": "fixed"}).won


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_fix_of_a_long_file_is_made_by_short_edits(ending):
    lines = [line for number in range(400) for line in (f"def f{number}(x):", "    return x + 2", "")]
    fixed = ["import os", *lines[:301], "    return x * 2", *lines[302:900], *lines[903:], "end = 1"]
    before, after = ({"a.py": File(ending.join(each).encode())} for each in (lines, fixed))
    workspace = Workspace(before, room=10**6)
    *edits, last = calls_to_fix(before, after)
    for action in edits:
        assert len(action) < 300
        workspace.edit(**evoh.ToolCall.from_action(action).parse())
    assert (workspace.files, last, calls_to_fix(after, after)) == (after, "submit", ("submit",))


def test_a_file_of_tasks_as_windows_saves_it_is_the_same(task_file):
    path = task_file()
    clean = Repository(task_file=path).describe()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b" \r\n")
    assert Repository(task_file=path).describe() == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "line 2: the id 'a' is already"),
        ({"comit": "HEAD"}, "line 2: .*unknown field `comit`"),
        ({"repository": "elsewhere"}, "line 2: there is no folder"),
        ({"hidden": "project"}, "line 2: `hidden` holds the whole repository"),
        ({"passed": "("}, "line 2: missing"),
        ({"split": "train"}, "training would see a task of the evaluation"),
    ],
)
def test_a_mistake_in_the_tasks_is_named(task_file, change, message):
    path = task_file()
    path.write_text(path.read_text() + json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(evoh.InputError, match=message):
        Repository(task_file=path).describe()


def test_belief_tracks_files_and_knows_when_a_result_is_stale(function):
    game, belief = function(), RepoBelief()
    belief.watch("", game.start)

    def play(action):
        return belief.watch(action, game.environment.step(action))

    assert belief.view().text == "Not read: solution.py, test_solution.py.\nThe tests have not been run."
    assert evoh.Finding("double", "solution.py") in play('read {"path": "./solution.py"}')
    play("test")
    play('edit {"path": "solution.py", "old": "half", "new": "halve"}')
    play('edit {"path": "missing.py", "old": "a", "new": "b"}')
    assert belief.act("track", "double").text == "solution.py: read, changed once; defines double, halve."
    assert belief.act("track", "tests").text.split("\n") == [
        "Test run 1: The tests ended with status 1.",
        "assert double(3) == 6",
        "AssertionError",
        "Changed since then: solution.py.",
    ]
    play('edit {"path": "solution.py", "old": "x + 2", "new": "x * 2"}')
    play("test")
    assert belief.act("track", "tests").text == "Test run 2: The tests pass."


@pytest.mark.slow
def test_it_keeps_the_contract(functions):
    check_environment("repo", data=str(functions))


def test_the_example_is_won_by_its_fix():
    environment = Repository(task_file=Path(__file__).parents[1] / "example/tasks.jsonl")
    environment.reset(environment.tasks("test")[0], 0)
    old = "to_minutes(end) - to_minutes(start)"
    environment.step("edit " + json.dumps({"path": "clock.py", "old": old, "new": f"({old}) % 1440"}))
    assert environment.step("submit").won
