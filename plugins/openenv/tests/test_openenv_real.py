"""Against the real `openenv` package, in a virtual environment of its own."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from uv import find_uv_bin

import evoh
from evoh.testing import check_environment

pytestmark = pytest.mark.slow
REAL = Path(__file__).parent / "real"
ECHO = {"text": "reply", "objective": "goal", "won": "success"}
# With bytecode, the second process that imports the package starts far sooner.
VARIABLES = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": "", "FASTMCP_CHECK_FOR_UPDATES": "off"}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder, uv = tmp_path_factory.mktemp("openenv"), find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    install = [uv, "pip", "install", "-q", "--python", folder / "bin/python", "--no-deps"]
    subprocess.run([*install, "-r", REAL / "requirements.txt"], check=True, cwd=folder)
    return folder / "bin/python"


@contextmanager
def first_line_of(*command, env=None):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield process.stdout.readline()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def urls(python):
    with first_line_of(python, REAL / "servers.py", env=VARIABLES) as line:
        yield json.loads(line)


def remote(url, **options):
    return closing(evoh.create("environment", "openenv", url=url, **options))


class Parrot(evoh.Policy):
    async def reply(self, request):
        return request.situation.reply(evoh.Decision("I say it.", request.situation.view.objective.split()[-1]))


class Offer:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"parrot": Parrot}


def test_its_server_is_played_through_the_loop_by_two_workers(urls, tmp_path):
    with evoh.use_plugin(Offer()):
        env = {"name": "openenv", "url": urls["echo"]} | ECHO
        evoh.evaluate(env=env, policy="parrot", workers=2, report=False, out=tmp_path)
    episodes = evoh.read_episodes(tmp_path / "episodes.jsonl")
    assert sorted((each.task_id, each.family, each.stop, each.turns[0].result) for each in episodes) == [
        ("test/0", "trees", "won", "You said fir."),
        ("test/1", "trees", "won", "You said yew."),
    ]


def test_it_passes_the_authors_checks_on_that_server(urls):
    check_environment("openenv", sample_commands=["pine", "oak", "fir"], url=urls["echo"], **ECHO)


def test_a_bad_action_is_refused_and_a_servers_fault_is_an_error(urls):
    with remote(urls["echo"], **ECHO) as echo:
        echo.reset(echo.tasks("train")[0], 0)
        refused = echo.step("x" * 101)
        assert (refused.accepted, "at most 100 characters" in refused.text) == (False, True)
        faults = {"crash": "EXECUTION_ERROR.: the disk is full", "garble": "VALIDATION_ERROR.*reply"}
        for action, message in (faults | {"mumble": "VALIDATION_ERROR.*message"}).items():
            with pytest.raises(evoh.EpisodeError, match=message):
                echo.step(action)
        assert echo.step("tire").truncated


def test_seeds_stand_in_for_tasks_and_an_action_of_several_fields_is_a_tool(urls):
    with remote(urls["walk"]) as walk, pytest.raises(evoh.InputError, match=r"env\.win_score.*which has: .*left"):
        walk.describe()
    with remote(urls["walk"], win_score=1) as walk, remote(urls["walk"], win_score=1) as second:
        assert [tool.name for tool in walk.describe().tools] == ["act"]
        task = walk.tasks("test")[0]
        assert (task.id, walk.reset(task, 0).text) == ("test/seed-1000000", '{"left": 2}')
        with pytest.raises(evoh.InputError, match=r"is full.*workers=1"):
            second.reset(task, 0)
        seen = [walk.step(action) for action in ('act {"by": "far"}', 'act {"by": 2}', 'act {"by": 0, "stop": true}')]
        assert [(s.accepted, s.score, s.won) for s in seen] == [
            (False, 0, False),
            (True, 0.5, False),
            (True, 0.5, True),
        ]
        walk.reset(task, 0)
        lost = walk.step('act {"by": 2, "stop": true}')
        assert (lost.ended, lost.won) == (True, False)


def test_its_tools_become_evohs(urls):
    with remote(urls["adder"], win_score=1) as adder:
        (tool,) = adder.describe().tools
        assert (tool.name, tool.description, tool.parameters["required"]) == ("add", "Add two numbers.", ["a", "b"])
        adder.reset(adder.tasks("train")[0], 0)
        assert adder.step('add {"a": 2, "b": 3}').text == "5"
        assert not adder.step('add {"a": 2}').accepted


def test_its_client_wins_an_alfworld_game_on_our_server(python, tmp_path):
    with closing(evoh.create("environment", "alfworld", games="generated")) as direct:
        task = direct.tasks("train")[0]
        evoh.evaluate(env={"name": "alfworld", "games": "generated"}, task=task.id, report=False, out=tmp_path)
        (taught,) = evoh.read_episodes(tmp_path / "episodes.jsonl")
        commands = [turn.action for turn in taught.turns if turn.kind == "environment"]
        seen = [direct.reset(task, 0), *map(direct.step, commands)]
    assert seen[-1].won
    with first_line_of(sys.executable, "-m", "evoh", "serve-openenv", "env.games=generated", "--port", "0") as line:
        assert line.startswith("Serving alfworld at http://127.0.0.1:")
        played = subprocess.check_output(
            [python, REAL / "client.py", line.split()[-1], "train", *commands], env=VARIABLES
        )
    expected = [[each.text, each.score, each.ended, each.won] for each in seen]
    assert json.loads(played) == {"seen": expected, "steps": [len(commands), 0]}
