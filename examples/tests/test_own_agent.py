"""The stores in a loop that is not evoh's."""

import asyncio
import json
import re
import runpy
from pathlib import Path

import pytest

import evoh
from evoh_bpe import Stores

ROOT = Path(__file__).parent.parent.parent
AGENT = ROOT / "examples" / "own_agent" / "agent.py"
solve = runpy.run_path(str(AGENT))["solve"]


def safe(action):
    return ("The safe opens.", True) if action == "dial 3" else ("It stays shut.", False)


class Burglar:
    """A fake model that knows only its prompt: it recalls, tries numbers in turn, and notes those that fail."""

    def __init__(self):
        self.actions = []

    def __call__(self, prompt):
        tried = re.findall(r"> dial (\d)", prompt)
        if "> recall" not in prompt:
            action = "recall [safe]"
        elif len(tried) == 2 and "> note" not in prompt:
            action = "note the safe ignores 1 and 2"
        else:
            action = "dial 3" if re.search(r"Hints: .*ignores 1 and 2", prompt, re.DOTALL) else f"dial {len(tried) + 1}"
        self.actions.append(action)
        return action


def noted(stores, note="the safe ignores 1 and 2"):
    session = stores.begin("open the safe", "A safe.")
    session.call(f"note {note}")
    session.watch("dial 3", "The safe opens.")
    return session.end(won=True)


def recall(stores):
    return stores.begin("open the safe", "A safe.").call("recall safe")


def test_the_docs_show_this_example():
    assert f"```python\n{AGENT.read_text()}```" in (ROOT / "docs" / "own-agent.md").read_text()


def test_the_second_episode_gains_from_the_first(tmp_path):
    first, second, memory = Burglar(), Burglar(), tmp_path / "new" / "memory"
    assert solve("open the safe", "A safe.", safe, first, memory)
    assert solve("open the safe", "A safe.", safe, second, memory)
    assert first.actions == ["recall [safe]", "dial 1", "dial 2", "note the safe ignores 1 and 2", "dial 3"]
    assert second.actions == ["recall [safe]", "dial 3"]
    (skill,) = json.loads((memory / "bank.json").read_text())["general_skills"]
    assert (skill["principle"], skill["usage_count"]) == ("the safe ignores 1 and 2", 2)


def test_sessions_keep_their_own_belief_and_plan():
    stores = Stores()
    one, other = stores.begin("eat", "A kitchen."), stores.begin("eat", "A kitchen.")
    one.watch("open fridge", "An egg is inside.")
    one.watch("eat stone", "No egg is that hard.", accepted=False)
    one.call("commit boil it")
    assert one.call("track egg") == "An egg is inside. (step 1: open fridge)"
    assert one.prompt().endswith("Plan: boil it (open)")
    assert one.call("track") == "Write it as: track [thing]"
    assert one.call("open door") is None
    assert [turn.kind for turn in one.end(won=False).turns] == [
        "environment",
        "invalid",
        "harness",
        "harness",
        "invalid",
    ]
    assert other.call("track egg") == "Nothing has been seen of egg."
    assert "Plan:" not in other.prompt()


def test_a_store_that_is_left_out_leaves_no_trace(tmp_path):
    stores = Stores(experience=None)
    session = stores.begin("eat", "A kitchen.")
    assert session.call("recall egg") is None
    assert "recall" not in session.prompt()
    with pytest.raises(evoh.InputError, match="None of these stores keeps memory"):
        stores.load(tmp_path)


@pytest.mark.parametrize("background", [False, True])
def test_only_learning_changes_the_bank_and_it_works_inside_an_event_loop(background):
    stores = Stores(experience=evoh.create("store", "experience", background=background))
    episode = noted(stores)
    assert "ignores" not in recall(stores)

    async def notebook():
        return stores.learn(episode)

    assert "the safe ignores 1 and 2" in [edit.text for edit in asyncio.run(notebook()) if edit.op == "add"]
    assert "ignores" in recall(stores)


def test_evidence_outlives_a_model_that_fails(tmp_path):
    experience = evoh.create("store", "experience", consolidator="model")
    with pytest.raises(evoh.InputError, match="model=FUNCTION"):
        Stores(experience=experience)
    prompts = []

    def ask(prompt):
        prompts.append(prompt.text)
        return "not what was asked for"

    stores = Stores(experience=experience, model=ask)
    assert [edit.op for edit in stores.learn(noted(stores))] == ["skip"]
    assert any("the safe ignores 1 and 2" in text for text in prompts)
    stores.save(tmp_path)
    rules = Stores()
    rules.load(tmp_path)
    rules.learn()
    assert "ignores" in recall(rules)


def test_a_run_reads_the_saved_bank(migration, tmp_path):
    stores = Stores(belief="migration")
    session = stores.begin("Migrate the staff.", "Both databases are open.")
    session.watch("peek people", "Table people holds 5 staff.")
    stores.learn(session.end(won=False))
    stores.save(tmp_path / "bank")
    evoh.evaluate(env="migration", task="test/200", memory=tmp_path / "bank", out=tmp_path / "run", report=False)
    (episode,) = evoh.read_episodes(tmp_path / "run" / "episodes.jsonl")
    assert episode.turns[0].result == "staff is often at people"


def test_a_wrong_path_is_explained(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(evoh.InputError, match="absent"):
        Stores().load(tmp_path / "absent")
    with pytest.raises(evoh.InputError, match="Cannot save"):
        Stores().save(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "mine"
