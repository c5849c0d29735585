"""A new user follows the docs, in a folder and an environment away from the checkout.

The commands are the pages' own. Only the sizes of the quickstart are cut down.
"""

import json
import re

import pytest

from evoh_devkit.scaffold import write_package
from tests.installs import ROOT, TINY, Scratch

pytest_plugins = ["tests.installs"]

TUTORIAL = (ROOT / "docs/reward-terms.md").read_text(encoding="utf-8")
GUIDE = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def section(heading):
    return GUIDE.partition(f"\n### {heading}\n")[2].partition("\n#")[0]


def follow(user, text, sizes=TINY):
    """Run a page's commands, and return what each printed."""
    commands = [line for block in blocks(text, "sh") for line in block.splitlines()]
    return {line: user.run(f"{line} {sizes}" if line.startswith("evoh run") else line) for line in commands}


def printed(outputs, start):
    return [text for command, text in outputs.items() if command.startswith(start)][-1]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def user(tmp_path_factory, wheels):
    scratch = Scratch(tmp_path_factory.mktemp("user"))
    scratch.install(wheels["evoh"], "train", "alfworld")
    return scratch


def test_the_tutorial_shows_what_the_scaffold_writes(tmp_path):
    write_package("reward", "my-term", tmp_path)
    assert blocks(TUTORIAL, "python")[1] == (tmp_path / "evoh_my_term/plugin.py").read_text()


@pytest.mark.slow
def test_a_reward_term_goes_from_scaffold_to_metrics(user):
    (user.work / "terms.py").write_text(blocks(TUTORIAL, "python")[0])
    # Enough SFT for the policy to go somewhere, or the term would have nothing to score.
    outputs = follow(user, TUTORIAL, f"{TINY} stages.sft.steps=80 stages.init.width=32 stages.sft.learning_rate=0.01")
    assert "No faults." in printed(outputs, "evoh check")
    assert "2 passed" in printed(outputs, "pytest")
    assert re.search(r"^my-term +0.2 ", printed(outputs, "evoh rescore"), re.MULTILINE)
    assert "sft: already done" in printed(outputs, "evoh run")

    episodes = lines(user.work / "runs/my-term/grpo/episodes.jsonl")
    metrics = [each["values"] for each in lines(user.work / "runs/my-term/grpo/metrics.jsonl")]
    logged = [values["reward/my-term/contribution"] for values in metrics if "reward/my-term/raw" in values]
    shares = {1: [], 2: []}
    for episode in episodes:
        trips = [t["action"] for t in episode["turns"] if t["kind"] == "environment" and t["action"][:5] == "go to"]
        shares[episode["update"]].append(len(set(trips)) / max(1, len(trips)))
    assert logged == pytest.approx([0.2 * sum(each) / len(each) for each in shares.values()])
    assert max(logged) > 0

    (stage,) = json.loads(user.run("evoh rescore runs/my-term/grpo --json"))["stages"]
    assert (stage["groups"], stage["warnings"], stage["mean_after"]) == (4, [], pytest.approx(stage["mean_before"]))


@pytest.mark.slow
def test_an_environment_goes_from_scaffold_to_training(user):
    outputs = follow(user, section("An environment"), re.sub(r"env\.\S+", "", TINY))
    assert "skipped" not in printed(outputs, "evoh check")
    assert "40/40" in printed(outputs, "evoh eval")
    assert "grpo: 8 episodes" in printed(outputs, "evoh rescore")
    episodes = lines(user.work / "runs/my-env/grpo/episodes.jsonl")
    assert all(re.fullmatch(r"take the \w+\.", each["objective"]) and each["rewards"] for each in episodes)
    assert any("reward/success/raw" in each["values"] for each in lines(user.work / "runs/my-env/grpo/metrics.jsonl"))


@pytest.mark.slow
def test_a_store_replaces_experience_in_training(user):
    outputs = follow(user, section("A store"), f"{TINY} stages.collect.batch=2")
    assert "skipped" not in printed(outputs, "evoh check")
    assert "grpo: 8 episodes" in printed(outputs, "evoh rescore")
    run = user.work / "runs/my-store"
    assert any(episode["retrieved"] for episode in lines(run / "collect/episodes.jsonl"))
    (notebook,) = (run / "grpo/memory").rglob("notebook.json")
    last = [each["values"] for each in lines(run / "grpo/metrics.jsonl")][-1]
    (places,) = (value for name, value in last.items() if name.startswith("memory/") and name.endswith("places"))
    assert places == len(json.loads(notebook.read_text())["places"]) > 0


@pytest.mark.slow
def test_a_method_goes_from_scaffold_to_evaluation(user):
    follow(user, section("A method"))
    episodes = lines(user.work / "runs/my-method/episodes.jsonl")
    assert len(episodes) == 20
    assert all(episode["won"] and "\nCommands: " in episode["turns"][0]["prompt"]["text"] for episode in episodes)
