import asyncio
import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh
from evoh import Edit, Finding
from evoh_bpe import Stores

GRAMMAR = evoh.Grammar(finding=r"found (?P<thing>\w+) at (?P<place>\w+)")
BRIEFING = evoh.Briefing(
    evoh.Task("t", "train"),
    evoh.Observation("A room.", "heat an egg"),
    evoh.EnvironmentInfo(("train",), grammar=GRAMMAR),
)
LAB = SimpleNamespace(models=None, environment=BRIEFING.environment)


def skill(name, text, usage=1):
    return {"skill_id": name, "title": "", "principle": text, "when_to_apply": "", "usage_count": usage}


class Proposes(evoh.Consolidator):
    def __init__(self, *rounds):
        self.rounds, self.given = list(rounds), []

    async def consolidate(self, evidence, entries, models):
        self.given.append([each.task_id for each in evidence])
        return self.rounds.pop(0)


@pytest.fixture
def experience(tmp_path):
    def build(bank=None, consolidator=None, **options):
        store = evoh.create("store", "experience", **options)
        store.consolidator = consolidator or store.consolidator
        (tmp_path / "start.json").write_text(json.dumps(bank or {}))
        store.load(tmp_path / "start.json")
        store.use_grammar(BRIEFING.environment.grammar)
        return store

    return build


@pytest.fixture
def saved(tmp_path):
    def read(store):
        store.save(tmp_path)
        return json.loads((tmp_path / "bank.json").read_text())

    return read


def played(store, *steps, name="t", won=True):
    """An episode of harness calls, commands, and commands with what they found."""
    opened, turns = store.open(BRIEFING), []
    for step in steps:
        action, *findings = (step,) if isinstance(step, str) else step
        verb, _, argument = action.partition(" ")
        reply = opened.act(verb, argument) if verb in ("recall", "note") else None
        turns.append(
            evoh.Turn(
                prompt=evoh.Prompt(""),
                reply=evoh.Reply(""),
                action=action,
                kind="harness" if reply else "environment",
                observation="",
                result="",
                store_reply=reply,
                findings=tuple(findings),
                **dict.fromkeys(("well_formed", "admissible", "had_effect"), True),
            )
        )
    return evoh.Episode(task_id=name, split="train", family="heat", objective="heat an egg", won=won, turns=turns)


def learn(store, *episodes):
    return asyncio.run(store.learn(episodes, None))


def recall(store, query):
    return store.open(BRIEFING).act("recall", query)


def test_a_commit_completes_the_open_subgoal_and_a_repeat_is_not_added():
    plan = evoh.create("store", "progress", capacity=2).open(BRIEFING)
    texts = [plan.act("commit", subgoal).text for subgoal in ("a", "b", "A", "c")]
    assert texts == ["a (open)", "a (done) b (open)", "a (open) b (done)", "b (done) c (open)"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("abcdefghijkl"), min_size=1))
def test_the_plan_has_at_most_eight_entries_and_the_last_commit_is_the_open_one(subgoals):
    plan = evoh.create("store", "progress").open(BRIEFING)
    text = [plan.act("commit", subgoal) for subgoal in subgoals][-1].text
    assert text.count("(") == min(8, len(set(subgoals)))
    assert (text.count("(open)"), f"{subgoals[-1]} (open)" in text) == (1, True)


def test_the_general_belief_serves_an_environment_that_brings_none():
    belief = evoh.create("store", "belief").open(BRIEFING)
    belief.watch("open box", evoh.Observation("The box opens. It holds a key."))
    assert belief.act("track", "keys").text == "It holds a key. (step 1: open box)"
    assert belief.act("track", "lamp").text == "Nothing has been seen of lamp."


def test_recall_gives_the_top_three_of_each_category_and_usage_rises_after_the_batch(experience, saved):
    general = [skill("weak", "egg"), skill("other", "pan"), *(skill(f"g{n}", "heat egg") for n in range(3))]
    store = experience(
        {"general_skills": general, "search_priorities": {"egg": ["fridge"], "pan": ["stove"]}},
        Proposes([]),
        paper_rules=True,
    )
    before = saved(store)
    episode = played(store, "recall heat egg", "recall heat egg", "note eggs roll", won=False)
    assert episode.turns[0].store_reply.retrieved == ("prior:egg", "g0", "g1", "g2")
    assert saved(store) == before
    learn(store, episode)
    assert [each["usage_count"] for each in saved(store)["general_skills"]] == [1, 1, 3, 3, 3]


def test_by_the_papers_rules_a_full_category_evicts_the_least_used(experience, saved):
    bank = {"general_skills": [skill(f"g{n}", f"text {n}", usage=2 + (n != 17)) for n in range(80)]}
    store = experience(bank, Proposes([Edit("add", "general_skills", text="new")]), paper_rules=True)
    assert [(edit.op, edit.entry) for edit in learn(store, played(store))] == [("evict", "g17"), ("add", "gen_001")]
    skills = saved(store)["general_skills"]
    assert (len(skills), skills[-1]["usage_count"], skills[-1]["source_split"]) == (80, 1, "train")


def test_edits_are_validated(experience, saved):
    bank = {
        "general_skills": [skill("loved", "a", 4), skill("unloved", "b", 3)],
        "search_priorities": {"egg": ["sink"]},
    }
    proposed = [
        Edit("update", entry="ghost", text="x"),
        Edit("remove", entry="loved"),
        Edit("add", "poems", text="x"),
        Edit("add", "general_skills", text="x" * 2001),
        Edit("remove", entry="unloved"),
        Edit("remove", entry="prior:egg"),
    ]
    store = experience(bank, Proposes(proposed))
    assert [bool(edit.rejected) for edit in learn(store, played(store))] == [True] * 4 + [False] * 2
    assert (saved(store)["general_skills"], saved(store)["search_priorities"]) == ([skill("loved", "a", 4)], {})


def test_evidence_waits_when_consolidation_fails_and_survives_a_restart(experience, tmp_path):
    first = experience(consolidator=Proposes(None))
    assert learn(first, played(first, name="a"))[0].rejected
    first.save(tmp_path)
    second = experience(consolidator=Proposes([], []))
    second.load(tmp_path)
    learn(second, played(second, name="b"))
    learn(second, played(second, name="c"))
    assert second.consolidator.given == [["a", "b"], ["c"]]


@pytest.mark.parametrize("restart", [False, True])
def test_background_edits_land_at_the_next_boundary(experience, tmp_path, restart):
    def new():
        return experience(None, Proposes(*([Edit("add", "general_skills", text=t)] for t in "xy")), background=True)

    async def two_batches():
        store = new()
        first = await store.learn([played(store, name="a")], None)
        await asyncio.sleep(0)
        if restart:
            store.save(tmp_path)
            store = new()
            store.load(tmp_path)
        rounds = [first, await store.learn([played(store, name="b")], None), await store.settle(None)]
        return [[edit.text for edit in edits] for edits in rounds], store.consolidator.given

    assert asyncio.run(two_batches()) == ([[], ["x"], ["y"]], [["a"], ["b"]])


def test_consolidation_that_keeps_failing_stops_the_run_and_a_success_resets_the_count(experience):
    store = experience(consolidator=Proposes(None, None, [], None, None, None, []))
    method = evoh.create("method", "bpe")
    method.experience = store
    for _ in range(5):
        asyncio.run(method.learn([played(store)], LAB))
    with pytest.raises(evoh.EvohError, match="failed in 3 rounds in a row"):
        asyncio.run(method.learn([played(store)], LAB))
    asyncio.run(method.learn([played(store)], LAB))
    assert len(store.consolidator.given[-1]) == 4


def test_a_run_that_stops_for_failed_background_rounds_starts_no_further_round(experience):
    store = experience(consolidator=Proposes(None, None, None, None), background=True)
    method = evoh.create("method", "bpe")
    method.experience = store

    async def batches():
        for _ in range(3):
            await method.learn([played(store)], LAB)
        with pytest.raises(evoh.EvohError, match="failed in 3 rounds in a row"):
            await method.learn([played(store)], LAB)
        await asyncio.sleep(0)

    asyncio.run(batches())
    assert len(store.consolidator.given) == 3


def test_outside_a_run_every_failed_consolidation_is_a_skip():
    stores = Stores(experience=evoh.create("store", "experience", consolidator="model"), model=lambda prompt: "Sorry.")
    for waiting in range(1, 6):
        (edit,) = stores.learn(stores.begin("a task", "").end(won=True))
        assert (edit.op, edit.text) == ("skip", f"The evidence of {waiting} episodes waits.")


def test_a_batch_larger_than_the_waiting_room_is_consolidated_whole(experience):
    store = experience(consolidator=Proposes(None, []))
    learn(store, played(store, name="old"))
    edits = learn(store, *[played(store)] * 2100)
    assert store.consolidator.given[1] == ["t"] * 2100
    assert edits[0].text == "The evidence of 1 episodes was dropped."


def test_fit_goes_through_recorded_episodes_in_batches():
    method = evoh.create("method", "bpe", batch=32)
    method.experience.consolidator = Proposes(*[[]] * 16)
    asyncio.run(method.fit([], [played(method.experience)] * 500, LAB))
    assert [len(batch) for batch in method.experience.consolidator.given] == [32] * 15 + [20]


@pytest.mark.parametrize(
    ("query", "things"),
    [
        ("remote control", ["remotecontrol"]),
        ("lamp", ["desklamp"]),
        ("where are the potatoes?", ["potato"]),
        ("knives, boxes", ["knife", "box"]),
        ("potato and desk lamps", ["potato", "desklamp"]),
        ("pot", []),
    ],
)
def test_recall_finds_a_prior_however_its_thing_is_spelt(experience, query, things):
    names = ("remotecontrol", "desklamp", "potato", "knife", "butterknife", "box", "tissuebox")
    store = experience({"search_priorities": {name: ["shelf"] for name in names}})
    assert [hint.thing for hint in recall(store, query).hints] == things


def test_recall_finds_a_lesson_by_a_number_or_a_code(experience):
    store = experience({"general_skills": [skill("a", "Ignore E1101."), skill("b", "On 503 or E1102, retry.")]}, top=1)
    assert [recall(store, query).retrieved for query in ("503", "e1102", "404")] == [("b",), ("b",), ()]


def test_loading_names_what_would_be_evicted_or_never_shown(experience, capsys):
    experience(
        {"general_skills": [skill(name, name) for name in "abc"], "notes": ["Try the sink."]},
        capacity=2,
        paper_rules=True,
    )
    warnings = " ".join(capsys.readouterr().err.split())
    assert "has 3 general_skills, and by the paper's rules a bank that learns keeps 2" in warnings
    assert "the 1 `notes`" in warnings


def test_priors_written_in_capitals_meet_the_games_words(experience):
    store = experience({"search_priorities": {"Egg": [" Fridge"]}})
    learn(store, played(store, ("take egg", Finding("egg", "fridge"))))
    assert recall(store, "egg").hints == (Finding("egg", "fridge"),)


def test_a_lesson_about_the_thing_picked_up_becomes_a_skill(experience):
    store = experience()
    learn(store, played(store, ("take egg", Finding("egg", "fridge")), "note heat the egg before placing it"))
    assert store.sizes()["general_skills"] == 1


def test_pick_ups_rank_the_places(experience):
    store = experience()
    learn(store, *(played(store, ("take egg", Finding("egg", place))) for place in ("sink", "fridge", "fridge")))
    assert [hint.place for hint in recall(store, "egg").hints] == ["fridge", "sink"]


@pytest.mark.parametrize("findings", [(Finding("kettle", "stoveburner"),), ()], ids=["with belief", "without"])
def test_the_rules_correct_a_stale_prior(experience, findings):
    store = experience({"search_priorities": {"kettle": ["countertop"]}})
    take = ("take kettle 1 from stoveburner 2", *findings)
    learn(store, played(store, "recall kettle", "go to countertop 1", take, "note found kettle at stoveburner"))
    assert recall(store, "kettle").hints == (Finding("kettle", "stoveburner"),)


def test_one_miss_does_not_remove_a_well_founded_prior(experience):
    store = experience()
    learn(store, *[played(store, ("take egg", Finding("egg", "fridge")))] * 3)
    learn(
        store, played(store, "recall egg", "go to fridge 1", ("take egg", Finding("egg", "sink")), "note egg in sink")
    )
    assert [hint.place for hint in recall(store, "egg").hints] == ["fridge", "sink"]


def test_the_rules_add_update_and_merge(experience, saved):
    twins = [skill("a", "open closed doors first"), skill("b", "Open the closed doors first!", 2)]
    store = experience({"general_skills": twins}, paper_rules=True)
    learn(store, played(store, "go to a 1", "go to b 1", "heat egg 1", "note hold things to warm"))
    learn(store, played(store, "go to b 1", "heat egg 1"), played(store, *["look"] * 4, won=False))
    bank = saved(store)
    assert [each["principle"] for each in bank["general_skills"]] == [twins[1]["principle"], "hold things to warm"]
    assert [each["principle"] for each in bank["task_specific_skills"]["heat"]] == ["go to b; heat egg"]
    assert "'look'" in bank["common_mistakes"][0]["description"]


edits = st.builds(
    Edit,
    op=st.sampled_from(["add", "add", "update", "remove", "merge"]),
    category=st.sampled_from(["general_skills", "task_specific_skills", "search_priorities", "?"]),
    entry=st.sampled_from(["", "gen_001", "gen_002", "task_001", "prior:a", "b", "c"]),
    text=st.text("xy,", max_size=3),
    merged=st.lists(st.sampled_from(["gen_001", "gen_002", "task_001"]), max_size=2).map(tuple),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(edits, max_size=20))
def test_any_edits_leave_a_bank_within_capacity_that_loads(tmp_path_factory, proposed):
    store, again = (evoh.create("store", "experience", capacity=2, paper_rules=True) for _ in range(2))
    store.consolidator = Proposes(proposed)
    learn(store, played(store))
    store.save(folder := tmp_path_factory.getbasetemp())
    again.load(folder)
    assert again.sizes() == store.sizes()
    assert max(store.sizes().values()) <= 2
