"""`evoh plugins`, and what broken and clashing plugins do to other commands."""

import json
import os
import subprocess
import sys

import pytest

HOOK = "import evoh\n@evoh.hookimpl\ndef evoh_rewards():\n    return {}\n"
PLUGINS = {
    "good": HOOK.format('{"bonus": bonus, "twin": bonus, "lazy": "absent_module:term", "bomb": lambda episode: 1 / 0}')
    + 'def bonus(episode, size: float = 0.5):\n    """A [bold]flat[/bold] bonus."""\n    return size\n',
    "edited": HOOK.format('{"edited": Edited}').replace("rewards", "policies")
    + "class Edited(evoh.Policy):\n    async def reply(self, request):\n        return evoh.Reply('left')\n",
    "rival": HOOK.format('{"twin": len}'),
    "crashes": "raise SystemExit('no licence')",
    "misspelt": HOOK.format("{}").replace("evoh_rewards", "evoh_reward"),
}
HEAVY = {
    "torch",
    "transformers",
    "trl",
    "aiohttp",
    "genai_prices",
    "textworld",
    "numpy",
    "scipy",
    "matplotlib",
    "wandb",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name, source in PLUGINS.items():
        (folder / f"{name}_plugin.py").write_text(source)
        (metadata := folder / f"{name}_dist-1.2.dist-info").mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}-dist\nVersion: 1.2\n")
        (metadata / "entry_points.txt").write_text(f"[evoh]\n{name} = {name}_plugin\n")
    return folder


@pytest.fixture(scope="module")
def evoh(site):
    def call(*arguments):
        command, environment = [sys.executable, "-m", "evoh", *arguments], os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, env=environment, cwd=site, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    return call


def test_json_lists_components_with_their_origin_options_and_errors(evoh):
    listing = json.loads(evoh("plugins", "--json").stdout)
    rewards = {each["name"]: each for each in listing["components"] if each["kind"] == "reward"}
    assert (rewards["bonus"]["distribution"], rewards["bonus"]["version"]) == ("good-dist", "1.2")
    assert [(each["name"], each["type"], each["default"]) for each in rewards["bonus"]["options"]] == [
        ("size", "float", 0.5)
    ]
    assert "absent_module" in rewards["lazy"]["error"]
    assert "good-dist" in rewards["twin"]["error"]
    assert "rival-dist" in rewards["twin"]["error"]
    errors = {plugin["name"]: plugin["error"] for plugin in listing["plugins"] if plugin["error"]}
    assert errors.keys() == {"crashes", "misspelt"}
    assert "Did you mean 'evoh_rewards'" in errors["misspelt"]


def test_the_table_shows_options_and_load_errors(evoh):
    done = evoh("plugins", "reward")
    assert done.returncode == 0
    assert ["reward", "bonus", "good", "good-dist", "1.2", "size=0.5"] in map(str.split, done.stdout.splitlines())
    assert "(crashes-dist 1.2) failed to load: SystemExit: no licence" in done.stdout


def test_one_component_is_explained_with_the_help_of_its_options(evoh):
    assert "A [bold]flat[/bold] bonus." in evoh("plugins", "reward", "bonus").stdout
    assert "The role whose policy acts." in evoh("plugins", "stage", "evaluate").stdout


def test_a_broken_plugin_only_warns_until_it_is_asked_for(evoh):
    unused = evoh("eval", "env.games=generated", "limit=1", "report=false", "out=run")
    assert (unused.returncode, "warning: plugin 'crashes'" in unused.stderr) == (0, True)
    for name, status, culprit in [
        ("from-the-crashed-one", 2, "It may be in plugin 'crashes'"),
        ("lazy", 2, "plugin 'good' (good-dist 1.2) cannot be loaded"),
        ("twin", 2, "both plugin 'good' (good-dist 1.2) and plugin 'rival' (rival-dist 1.2)"),
        ("bomb", 1, "ZeroDivisionError: division by zero (raised in plugin 'good'"),
    ]:
        done = evoh("rescore", "run", f"reward.{name}.weight=1")
        assert (done.returncode, culprit in done.stderr) == (status, True), done.stderr


@pytest.mark.parametrize("argument", ["--help", "plugins"])
def test_starting_imports_nothing_heavy(argument):
    command = [sys.executable, "-X", "importtime", "-m", "evoh", argument]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "pluggy" in imported
    assert not imported & HEAVY


def test_work_done_with_a_plugins_older_code_is_refused_unless_it_is_kept(evoh, toy, tmp_path, site):
    arguments = "eval", f"env={toy('Corridor')}", "method=react", "policy=edited", f"out={tmp_path}", "report=false"
    assert ["has changed" in evoh(*arguments).stderr for _ in range(2)] == [False, False]
    source = site / "edited_plugin.py"
    source.write_text(source.read_text().replace("'left'", "'forward'"))
    again = evoh(*arguments)
    assert again.returncode == 2
    assert [each in again.stderr for each in ("edited_plugin", "changed=keep", "changed=redo")] == [True] * 3
    kept = evoh(*arguments, "changed=keep")
    assert (kept.returncode, "already done" in kept.stderr) == (0, True)
