import asyncio
import json

import pytest

import evoh

CATEGORIES = ("pick_and_place", "look_at_obj_in_light", "clean", "heat", "cool", "examine")


def skill(name):
    return {"skill_id": name, "title": f"Title {name}", "principle": f"Do {name}.", "when_to_apply": f"If {name}."}


@pytest.fixture
def bank():
    """Shaped like the authors' released ALFWorld bank."""
    mistake = {"description": "Slip.", "why_it_happens": "CAUSE", "how_to_avoid": "Care."}
    return {
        "general_skills": [skill(f"gen_{n}") for n in range(12)],
        "task_specific_skills": {name: [skill(f"{name}_{n}") for n in range(2)] for name in CATEGORIES},
        "common_mistakes": [{"mistake_id": f"err_{n}"} | mistake for n in range(11)],
        "metadata": {"source": "a test"},
    }


def loaded(folder, bank, **options):
    (folder / "given.json").write_text(json.dumps(bank))
    method = evoh.create("method", "skillrl", **options)
    method.load(folder / "given.json")
    return method


def begin(method, goal, family=""):
    info = evoh.EnvironmentInfo(("test",))
    return asyncio.run(
        method.begin(evoh.Briefing(evoh.Task("t", "test", family), evoh.Observation("", goal), info), None)
    )


def saved(stage):
    return json.loads((stage.memory / "bank.json").read_text())


def test_a_bank_file_loads_and_saves_without_loss(tmp_path, bank):
    loaded(tmp_path, bank).save(tmp_path)
    assert json.loads((tmp_path / "bank.json").read_text()) == bank


def test_a_cool_goal_gets_six_general_skills_the_cool_skills_and_five_mistakes(tmp_path, bank):
    agent = begin(loaded(tmp_path, bank), "put a cool mug in shelf.")
    assert agent.retrieved == [*(f"gen_{n}" for n in range(6)), "cool_0", "cool_1", *(f"err_{n}" for n in range(5))]
    text = agent.prompt(evoh.TurnView(objective="", observation="")).text
    assert [part in text for part in ("Do gen_0.", "If cool_0.", "Care.", "If gen_0.", "CAUSE")] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("goal", "family", "category"),
    [
        ("look at bowl under the desklamp.", "look", "look_at_obj_in_light"),
        ("examine the bowl with the desklamp.", "look", "examine"),
        ("find two cd and put them in safe.", "pick2", "examine"),
        ("put some cd on safe.", "pick", "pick_and_place"),
        ("put a hot egg in fridge.", "", "pick_and_place"),
        ("put a hot egg in fridge.", "heat", "heat"),
    ],
)
def test_the_category_is_the_family_or_else_follows_the_goal(tmp_path, bank, goal, family, category):
    assert begin(loaded(tmp_path, bank), goal, family).retrieved[6] == f"{category}_0"


def test_grown_skills_displace_static_ones(tmp_path, bank):
    bank["general_skills"] += [skill("dyn_001"), skill("dyn_002")]
    shown = begin(loaded(tmp_path, bank), "cool it").retrieved
    assert shown[:7] == ["gen_0", "gen_1", "gen_2", "gen_3", "dyn_001", "dyn_002", "cool_0"]


def test_similarity_takes_the_nearest_from_any_category(tmp_path, bank):
    method = loaded(tmp_path, bank, retrieval="similarity", retriever="bm25", top_k=1, mistakes=0)
    assert begin(method, "heat 11", "cool").retrieved == ["gen_11", "heat_0"]


def test_distillation_makes_one_call_for_all_one_for_each_family_and_one_for_mistakes(studio):
    studio.act(*["pull", "push"] * 30)
    fit = studio.run("skillrl", {"fit": {}}, env={"name": "doors", "tasks_per_split": 60})["fit"]
    shown = {
        purpose: [(text.count("Outcome: success"), text.count("Outcome: failure")) for text in studio.prompts(purpose)]
        for purpose in ("skillrl/general", "skillrl/specific", "skillrl/mistakes")
    }
    assert list(shown.values()) == [[(10, 10)], [(8, 8), (8, 8)], [(0, 15)]]
    assert set(saved(fit)["task_specific_skills"]) == {"red", "blue"}


def evolve(studio, updates, games=5, holdout=5, bare=True):
    env = {"name": "doors", "bare": bare, "tasks_per_split": 30}
    return studio.run(
        {"name": "skillrl", "validation_games": games}, {"updates": {"count": updates}}, holdout=holdout, env=env
    )["updates"]


@pytest.mark.parametrize(("wins", "calls", "added"), [(2, 0, 0), (1, 1, 3)])
def test_only_a_family_below_four_tenths_brings_new_skills_and_at_most_three(studio, wins, calls, added):
    studio.act(*["pull"] * wins, "push")
    studio.answer("skillrl/grow", [skill(str(n)) for n in range(5)])
    stage = evolve(studio, updates=9)
    assert (len(studio.prompts("skillrl/grow")), len(saved(stage)["general_skills"])) == (calls, added)
    assert [episode.split for episode in stage.attempts] == ["train"] * 5


def test_errors_do_not_make_a_family_weak(studio):
    studio.act("pull", evoh.EpisodeError("down"))
    evolve(studio, updates=5)
    assert not studio.prompts("skillrl/grow")


def test_successive_updates_both_enlarge_the_bank_from_failures_of_every_weak_family(studio):
    studio.act("push")
    studio.answer("skillrl/grow", [skill("a") | {"category": "red"}], "no JSON", [skill("b")])
    bank = saved(evolve(studio, updates=15, games=20, bare=False))
    assert [each["skill_id"] for each in bank["task_specific_skills"]["red"] + bank["general_skills"]] == [
        "dyn_001",
        "dyn_002",
    ]
    last = studio.prompts("skillrl/grow")[-1]
    assert sorted([last.count("Category: red"), last.count("Category: blue")]) == [2, 3]
    assert "Title a" in last


def test_the_bank_never_learns_from_the_games_that_checkpoints_are_chosen_on(studio):
    studio.act("push")
    env = {"name": "doors", "tasks_per_split": 30}
    stages = studio.run("skillrl", {"updates": {"count": 10}, "evaluate": {"split": "holdout"}}, holdout=10, env=env)
    learned_from = {task for edit in stages["updates"].edits for task in edit.evidence}
    assert learned_from
    assert learned_from.isdisjoint(episode.task_id for episode in stages["evaluate"].episodes)


def test_skills_filed_under_no_family_of_the_environment_are_named_once(tmp_path, capsys):
    method = loaded(tmp_path, {"query_type_skills": {"comparison": [skill("c")]}})
    assert begin(method, "which is older?").retrieved == begin(method, "who won?").retrieved == []
    assert capsys.readouterr().err.count("comparison") == 1
    assert begin(method, "which is older?", "comparison").retrieved == ["c"]
