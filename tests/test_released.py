"""A program written against a release keeps working, and so do its commands on what that release stored."""

import io
import json
import shutil
from pathlib import Path

import pytest

import evoh
from evoh.cli.main import main
from tests import public_surface

STORED = Path(__file__).with_name("stored") / "v1"
RELEASED = json.loads((STORED / "surface.json").read_text())
GAMES = ["env.games=generated", "env.valid_games=6"]


@pytest.fixture(scope="module")
def current():
    return public_surface.surface()


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def accepts_every_call(now, before):
    """Whether a signature takes all the calls that an earlier one took."""

    def bare(parameter):
        return parameter.strip("/*=")

    def by_position(parameters):
        return [bare(each) for each in parameters if not each.startswith(("*", "..."))]

    known = {bare(each): each for each in before}
    takes_any = {"...args", "**kwargs"} <= set(now)
    in_order = all(new == old for new, old in zip(by_position(now), by_position(before), strict=False))
    all_there = known.keys() <= set(map(bare, now)) and len(by_position(now)) >= len(by_position(before))
    kept = in_order and (all_there or takes_any)
    required = [bare(each) for each in now if not each.endswith("=") and not each.startswith(("**", "..."))]
    return kept and all(name in known and not known[name].endswith("=") for name in required)


@pytest.mark.parametrize(
    ("now", "accepts"),
    [
        (["a", "b="], True),
        (["a=", "b=", "*c="], True),
        (["a", "...args", "**kwargs"], True),
        (["a", "b"], False),
        (["a", "c=", "b="], False),
        (["a", "*b="], False),
        (["a", "b=", "*c"], False),
    ],
)
def test_the_comparison_of_signatures_notices_a_break(now, accepts):
    assert accepts_every_call(now, ["a", "b="]) == accepts


def test_every_released_name_takes_its_released_arguments(current):
    assert not RELEASED["names"].keys() - current["names"].keys()
    assert "compare" in dir(evoh)
    changed = {
        name: (before, current["names"][name])
        for name, before in RELEASED["names"].items()
        if not accepts_every_call(current["names"][name], before)
    }
    assert not changed


@pytest.mark.parametrize("part", ["hooks", "commands", "options", "config"])
def test_every_released_hook_flag_option_and_setting_is_still_there(current, part):
    assert not RELEASED[part].keys() - current[part].keys()
    lost = {name: set(items) - set(current[part][name]) for name, items in RELEASED[part].items()}
    assert {name: items for name, items in lost.items() if items} == {}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run experiment.yaml out=run", "evaluate: already done"),
        ("run experiment.yaml --dry-run", "Nothing was run."),
        (f"eval {' '.join(GAMES)} limit=1 report=false memory=run/collect/memory/bank.json", "1/1"),
        ("compare comparison --format csv", "short,"),
        ("compare comparison.yaml out=comparison --row whole --seed 0", "already done"),
        ("compare comparison.yaml --dry-run", "2 runs with 2 distinct stages"),
        ("compare run comparison/rows/short/seed-0", "seed-0"),
        ("rescore run reward.efficiency.weight=1 --json", '"efficiency"'),
        ("show run/evaluate", "valid_unseen/"),
        (f"play {' '.join(GAMES)} --json", '"kind": "environment"'),
        ("plugins reward success --json", '"success"'),
        ("new reward my-term --dir here", "Wrote the reward"),
        ("check reward success", "No faults."),
    ],
)
def test_released_commands_work_on_stored_files(stored, capsys, monkeypatch, command, expected):
    monkeypatch.setattr("sys.stdin", io.StringIO("look\n"))
    try:
        main(command.split())
    except SystemExit as stop:
        if stop.code:
            pytest.fail(capsys.readouterr().err)
    assert expected in "".join(capsys.readouterr())


def test_a_stored_comparison_opens_and_gives_its_figures_again(stored):
    written = json.loads((stored / "comparison/comparison.json").read_text())
    figures = [(row["name"], *map(row["cells"]["valid_unseen"].get, ("won", "turns"))) for row in written["rows"]]
    assert [won for _, won, _ in figures] == [2, 0]
    for table in (evoh.read_comparison("comparison"), evoh.compare("comparison.yaml", out="comparison").table):
        assert isinstance(table, evoh.Comparison)
        cells = [(row.name, row.cells["valid_unseen"]) for row in table.rows]
        assert [(name, cell.won, cell.turns) for name, cell in cells] == figures
