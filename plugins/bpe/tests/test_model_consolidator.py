"""The model consolidator, with its replies scripted at the wire."""

import asyncio
import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh
from evoh import Entry, Evidence
from evoh_devkit.checks import toy
from plugins.llm.tests.fake_service import PRICES, error, said

BANK = {
    "general_skills": [
        {"skill_id": "gen_001", "title": "Search", "principle": "Try each place once.", "usage_count": 1},
        {"skill_id": "gen_002", "title": "Look", "principle": "Visit every place one time.", "usage_count": 1},
        {"skill_id": "gen_003", "title": "Hurry", "principle": "Never open anything.", "usage_count": 1},
        {"skill_id": "gen_004", "title": "Popular", "principle": "Read the objective.", "usage_count": 9},
    ],
    "search_priorities": {"kettle": ["countertop"]},
}
ADD = {"op": "add", "category": "general_skills", "title": "Tables", "text": "Start at the table."}


def edits(*items):
    return json.dumps({"edits": list(items)})


def is_consolidation(seen):
    return "Your job:" in seen.text


def script(fake_service, consolidator):
    """The teacher leaves a note on each turn."""

    def answer(seen):
        return consolidator(seen) if is_consolidation(seen) else f"<action>note {seen.text.splitlines()[1]}</action>"

    fake_service.answer = answer


def bank_of(result):
    return json.loads((result.folder / "collect/memory/bank.json").read_text())


def principles(result):
    return [skill["principle"] for skill in bank_of(result)["general_skills"]]


def waiting(result):
    return len(json.loads((result.folder / "collect/memory/pending.json").read_text())["evidence"])


def log_of(result):
    return list(evoh.StageFolder(result.folder / "collect").edits)


@pytest.fixture
def bank(tmp_path):
    (tmp_path / "bank.json").write_text(json.dumps(BANK))
    return tmp_path / "bank.json"


@pytest.fixture
def collect(fake_service, tmp_path, bank):
    """Rounds of two episodes, each with the notes "Steps used: 0 of 2" and "Steps used: 1 of 2"."""

    def run(*overrides, rounds=1, out="run", memory=bank):
        experiment = {
            "env": f"{toy.__file__}:ToyWorld",
            "method": {"name": "bpe", "batch": 2, "experience": {"consolidator": "model", "paper_rules": True}},
            "policy": fake_service.policy(prices=PRICES),
            "max_steps": 2,
            "stages": {"collect": {"limit": 2 * rounds, "memory": memory}},
        }
        return evoh.run(experiment, *overrides, out=tmp_path / out, report=False)

    return run


def test_the_kettle_story(fake_service, bank, tmp_path):
    """A stale hint is recalled, noted and corrected, and the next episode recalls the right place."""
    games = {"name": "alfworld", "games": "generated", "train_games": 6000}
    correction = {"op": "update", "id": "prior:kettle", "places": ["stoveburner"], "notes": [1]}
    fake_service.answer = lambda seen: f"The hint was wrong.\n```json\n{edits(correction)}\n```"
    experiment = {
        "env": games,
        "method": {"name": "bpe", "batch": 1, "experience": {"consolidator": "model"}},
        "roles": {"consolidator": fake_service.policy("anthropic")},
        "stages": {"collect": {"task": kettle_game(games), "repeats": 2, "memory": bank}},
    }
    result = evoh.run(experiment, out=tmp_path / "run", report=False)
    first, second = evoh.read_episodes(result.folder / "collect")

    def turn(episode, verb):
        return next(each for each in episode.turns if each.verb == verb)

    note = turn(first, "note").store_reply.note
    assert turn(first, "recall").result == "kettle is often at countertop"
    assert turn(first, "go").action.startswith("go to countertop")
    assert "stoveburner" in turn(first, "take").action
    assert f'1. "{note}"' in fake_service.seen[0].text
    assert "kettle was hinted at countertop and found at stoveburner" in fake_service.seen[0].text
    made = next(edit for edit in log_of(result) if note in edit.evidence)
    assert (made.op, made.entry, made.rejected, made.evidence) == ("update", "prior:kettle", "", (note, first.task_id))
    assert turn(second, "recall").result == "kettle is often at stoveburner"
    assert turn(second, "go").action.startswith("go to stoveburner")
    assert first.won
    assert second.won
    assert len(second.turns) < len(first.turns)


def kettle_game(games):
    """A game of cleaning a kettle that is on a stove burner, with none on a countertop."""
    environment = evoh.create("environment", "alfworld", **{k: v for k, v in games.items() if k != "name"})
    for task in environment.tasks("train"):
        if "clean" in task.id and "Kettle" in task.id:
            goes = [each for each in environment.reset(task, 0).admissible if each.startswith("go to")]
            places = {go.split()[2] for go in goes if "kettle" in environment.step(go).text}
            if places == {"stoveburner"} and "go to countertop 1" in goes:
                return task.id
    raise AssertionError("No generated game fits the story.")


def test_each_kind_of_edit_is_applied_and_logged_with_its_evidence(fake_service, collect):
    reply = edits(
        ADD | {"notes": [1]},
        {"op": "skip", "text": "Trivial.", "notes": 2},
        {"op": "merge", "id": "gen_001", "merged": ["gen_002"], "text": "Search once.", "episodes": [1]},
        {"op": "remove", "id": "gen_003"},
        {"op": "update", "id": "gen_004", "text": "Read it twice.", "title": None},
        {"op": "remove", "id": "prior:kettle", "text": "It keeps missing."},
    )
    script(fake_service, lambda seen: reply)
    result = collect()
    tasks = [episode.task_id for episode in evoh.read_episodes(result.folder / "collect")]
    log = log_of(result)
    assert principles(result) == ["Search once.", "Read it twice.", "Start at the table."]
    assert (bank_of(result)["search_priorities"], waiting(result)) == ({}, 0)
    assert [edit.op for edit in log if not edit.rejected] == ["add", "skip", "merge", "remove", "update", "remove"]
    assert [edit.evidence for edit in log[:2]] == [(f"Steps used: {step} of 2", *tasks) for step in (0, 1)]
    assert (log[2].evidence, set(log[3].evidence)) == ((tasks[-1],), set(tasks))
    (call,) = evoh.StageFolder(result.folder / "collect").calls
    assert (call.role, call.purpose, call.reply.text) == ("consolidator", "review", reply)


def test_bad_edits_are_rejected_one_by_one(fake_service, collect):
    bad = [
        {"op": "update", "id": "gen_999", "text": "x"},
        {"op": "remove", "id": "gen_004"},
        {"op": "update", "id": "gen_001"},
        {"op": "add", "category": "poems", "text": "x"},
        {"op": "rename", "id": "gen_001"},
        ADD | {"text": ["x"]},
        7,
    ]
    script(fake_service, lambda seen: edits(*bad, ADD | {"notes": [0, 99]}))
    result = collect()
    log = log_of(result)
    assert principles(result) == [skill["principle"] for skill in BANK["general_skills"]] + [ADD["text"]]
    assert [bool(edit.rejected) for edit in log[:8]] == [True] * 7 + [False]
    assert ["did not decide" in edit.text for edit in log[8:]] == [True, True]


@pytest.mark.parametrize(
    "failure",
    [
        lambda seen: error(500, "down"),
        lambda seen: "All is well [] here.",
        lambda seen: edits({"op": "rename"}),
        lambda seen: said(seen, edits(ADD, ADD)[:-30], "length"),
        lambda seen: said(seen, edits(ADD), "content_filter"),
    ],
)
def test_a_failure_leaves_the_bank_whole_and_the_evidence_waiting(fake_service, collect, failure, capsys):
    script(fake_service, failure)
    failed = collect()
    assert principles(failed) == [skill["principle"] for skill in BANK["general_skills"]]
    assert waiting(failed) == 2
    assert "the evidence of 2 episodes waits" in capsys.readouterr().err

    script(fake_service, lambda seen: edits(ADD))
    later = collect(out="later", memory=failed.folder / "collect")
    assert "Episodes (4 of 4)" in fake_service.seen[-1].text
    assert (principles(later)[-1], waiting(later)) == (ADD["text"], 0)


def build_reply(seen):
    for category in ("general_skills", "task_specific_skills", "common_mistakes"):
        if f"Edit {category} only" in seen.text:
            return edits({"op": "add", "title": category, "text": "Advice.", "task_type": "fetch"})
    prior = {"op": "add", "id": "prior:egg", "places": ["fridge", "table"]}
    return edits(prior) if "Edit search_priorities only" in seen.text else edits()


def test_four_calls_seed_the_bank_and_rebuild_it_now_and_then(fake_service, collect):
    script(fake_service, build_reply)
    result = collect("method.experience.consolidator.rebuild_every=3", rounds=4, memory=None)
    purposes = [call.purpose for call in evoh.StageFolder(result.folder / "collect").calls]
    assert [purpose == "review" for purpose in purposes[5:7]] == [True, True]
    assert len(purposes) == 5 + 1 + 1 + 5
    assert set(result.summary.memory.values()) == {1}
    assert list(bank_of(result)["task_specific_skills"]) == ["fetch"]
    assert bank_of(result)["search_priorities"] == {"egg": ["fridge", "table"]}


def test_one_failed_call_of_a_build_lands_nothing(fake_service, collect):
    script(fake_service, lambda seen: error(500, "down") if "Edit common_mistakes" in seen.text else build_reply(seen))
    result = collect(memory=None)
    assert (set(result.summary.memory.values()), waiting(result)) == ({0}, 2)


def test_a_prompt_that_is_too_long_shows_less(fake_service, collect):
    too_long = error(400, "prompt is too long")
    script(fake_service, lambda seen: too_long if seen.text.count("gen_00") > 2 else edits(ADD))
    assert principles(collect())[-1] == ADD["text"]


def test_a_small_context_is_not_asked_for_a_long_reply_again(fake_service, collect):
    too_long = error(400, "This model's maximum context length is 4096 tokens.")
    script(fake_service, lambda seen: too_long if "max_tokens" in seen.body else edits(ADD))
    assert principles(collect())[-1] == ADD["text"]


def test_in_the_background_edits_land_one_batch_later(fake_service, collect):
    next_batch_plays = threading.Event()

    def answer(seen):
        if is_consolidation(seen):
            return edits(ADD) if next_batch_plays.wait(30) else error(500, "Nothing played meanwhile.")
        if seen.number > 6:
            next_batch_plays.set()
        return "<action>recall table</action>"

    fake_service.answer = answer
    result = collect("method.experience.background=true", rounds=3)
    episodes = evoh.read_episodes(result.folder / "collect")
    assert [ADD["text"] in episode.turns[0].result for episode in episodes] == [False] * 4 + [True] * 2


@pytest.mark.parametrize("background", ["false", "true"])
def test_a_run_stopped_every_few_calls_pays_once_and_learns_the_same(fake_service, collect, background):
    script(fake_service, build_reply)
    setting = f"method.experience.background={background}"
    unbroken = collect(setting, rounds=3, out="unbroken", memory=None)
    calls = len(fake_service.seen)
    for cents in range(2, calls, 3):
        with pytest.raises(evoh.EvohError, match="max_dollars"):
            collect(setting, f"max_dollars={(cents - 0.5) / 100}", rounds=3, memory=None)
    resumed = collect(setting, rounds=3, memory=None)
    assert len(fake_service.seen) == 2 * calls
    assert (bank_of(resumed), log_of(resumed)) == (bank_of(unbroken), log_of(unbroken))
    assert resumed.summary.calls == unbroken.summary.calls


KEYS = st.sampled_from(["op", "id", "category", "text", "places", "merged", "notes", "episodes"])
ATOMS = st.none() | st.integers(-2, 3) | st.text(max_size=3) | st.sampled_from(["gen_001", "prior:", "prior:egg"])
OPS = st.sampled_from(["add", "update", "remove", "merge", "skip"])
ITEMS = st.builds(lambda op, rest: {"op": op} | rest, OPS, st.dictionaries(KEYS, ATOMS | st.lists(ATOMS), max_size=3))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(ITEMS, max_size=4))
def test_whatever_the_reply_every_note_is_accounted_for(items):
    class Scripted:
        async def ask(self, role, prompt, parse, **preferences):
            try:
                return parse(edits(*items))
            except ValueError:
                return None

    evidence = [Evidence("train/1", "find it", True, notes=("one", "two", "three"))]
    consolidator = evoh.create("consolidator", "model", notes=2)
    found = asyncio.run(consolidator.consolidate(evidence, [Entry("gen_001", "general_skills", "x")], Scripted()))
    assert found is None or {"one", "two", "three"} <= {part for edit in found for part in edit.evidence}
