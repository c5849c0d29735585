"""Components in local files, and the mistakes that their first authors make."""

import pytest

import evoh

WORLD = """
import random
from pathlib import Path
import evoh

Text = TEXT

class World(evoh.Environment):
    def describe(self):
        return evoh.EnvironmentInfo(("train", "test"), teacher=TEACHER, recycle_after=1, resume="restart")

    def tasks(self, split):
        return (evoh.Task(ID, split) for n in range(3))

    def reset(self, task, seed):
        self.key = random.Random(task.id).choice("abcdef")
        ON_RESET
        return evoh.Observation(Text(self.key), "Say it.", [Text(each) for each in "abcdef"], FIELDS)

    def step(self, action):
        won = action == self.key
        commands = tuple("abcdef")
        return evoh.Observation(self.key, admissible=commands, won=won, ended=won, accepted=action in commands)
"""
GUIDE = "import evoh\nclass Guide(evoh.Teacher):\n    def decide(self, view):\n        return evoh.Decision('', {})\n"
BLANKS = {"TEXT": "str", "TEACHER": "'guide.py:Guide'", "ID": "f'{split}/{n}'", "ON_RESET": "pass", "FIELDS": ""}
PLAY = ("env=world.py:World", "method=react", "max_steps=2", "processes=1", "report=false")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "guide.py").write_text(GUIDE.format("view.observation"))

    def world(**blanks):
        source = WORLD
        for blank, text in (BLANKS | blanks).items():
            source = source.replace(blank, text)
        (tmp_path / "world.py").write_text(source)

    return world


def test_an_adapter_with_a_local_teacher_passes_the_checks_and_plays_in_a_worker(write, evoh_command):
    write()
    checked = evoh_command("check", "environment", "world.py:World")
    assert checked.returncode == 0, checked.stdout
    write(TEXT="type('LikeNumPys', (str,), {})")
    assert evoh.evaluate(*PLAY).summary.won == 3


def test_a_run_keeps_to_the_text_that_it_started_with(write, tmp_path):
    write(ON_RESET="Path(__file__).write_text('raise SystemExit')")
    assert evoh.evaluate(*PLAY).summary.won == 3
    assert (tmp_path / "world.py").read_text() == "raise SystemExit"


def test_an_edit_to_the_teacher_that_an_adapter_names_is_noticed(write, tmp_path):
    write()
    evoh.evaluate(*PLAY, out="run")
    (tmp_path / "guide.py").write_text(GUIDE.format("'z'"))
    with pytest.raises(evoh.InputError, match=r"the code of guide\.py"):
        evoh.evaluate(*PLAY, out="run")


def test_runs_of_an_edited_adapter_are_neither_alike_in_a_table_nor_seeds_in_a_report(write):
    from evoh_report.study import read_study

    folders = []
    for seed, edit in enumerate(("pass", "pass", "self.key = 'a'")):
        write(ON_RESET=edit)
        folders.append(evoh.evaluate(*PLAY, seed=seed, isolate=False, out=f"run-{seed}").folder)
    rows = evoh.compare(folders, report=False).table.rows
    assert [list(row.cells["test"].differs) for row in rows] == [[], [], ["env.source"]]
    assert [run.group for run in read_study(folders).runs] == ["run", "run", "run-2"]


def test_a_file_may_import_its_neighbour(write, tmp_path, evoh_command):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/answers.py").write_text("def answer(view):\n    return view.observation\n")
    (tmp_path / "parts/guide.py").write_text("import answers\n" + GUIDE.format("answers.answer(view)"))
    write(TEACHER="'parts/guide.py:Guide'")
    assert "3/3" in evoh_command("eval", *PLAY).stdout


@pytest.mark.parametrize(
    ("blanks", "message"),
    [
        ({"ID": "n"}, "its fields are strings"),
        ({"FIELDS": "score=None"}, "'world.py:World' gave None as an Observation's `score`"),
        ({"FIELDS": "oracle='a'"}, "`oracle`, which takes a tuple"),
        ({"FIELDS": "oracle=[1]"}, "`oracle`, which takes strings"),
    ],
)
def test_a_wrong_type_is_named_and_never_recorded(write, tmp_path, blanks, message):
    write(**blanks)
    with pytest.raises(evoh.InputError, match=message):
        evoh.evaluate(*PLAY, out="run")
    assert not any(path.stat().st_size for path in tmp_path.glob("run/episodes.jsonl"))


@pytest.mark.parametrize(
    ("keyword", "message"), [("def", "must define begin with `async def`"), ("async def", "not an evoh.Prompt")]
)
def test_a_first_methods_mistakes_are_named(write, tmp_path, keyword, message):
    write()
    agent = "import evoh\nclass Agent(evoh.Agent):\n    def prompt(self, view):\n        return 'text'\n"
    method = f"class Mine(evoh.Method):\n    {keyword} begin(self, briefing, models):\n        return Agent()\n"
    (tmp_path / "mine.py").write_text(agent + method)
    with pytest.raises(evoh.InputError, match=message):
        evoh.evaluate(*PLAY, "method=mine.py:Mine", isolate=False)


def test_a_person_may_play_a_method_that_calls_helpers(write, evoh_command):
    write(ON_RESET="self.key = 'a'")
    played = evoh_command("play", "env=world.py:World", "method=skillos", "policy=stand-in", input="a\n")
    assert (played.returncode, "You won" in played.stdout) == (0, True), played.stderr
