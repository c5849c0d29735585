import pytest

import evoh

MEMP = {"name": "memp", "retriever": "bm25"}


def seeded(studio, hits=0, successes=0):
    top = {"id": "red", "query": "open red door", "script": "Old.", "trajectory": "> RAW"}
    other = top | {"id": "blue", "query": "open blue door"}
    return studio.memory_file("memp", {"procedures": [other, top | {"hits": hits, "successes": successes}]})


def scripts(studio, run):
    return [procedure["script"] for procedure in studio.memory(run)["procedures"]]


@pytest.mark.parametrize(
    ("update", "action", "expected"),
    [
        ("vanilla", "push", ["Old.", "Old.", "Built."]),
        ("validation", "push", ["Old.", "Old."]),
        ("validation", "pull", ["Old.", "Old.", "Built."]),
        ("reflect", "push", ["Old.", "Revised."]),
        ("reflect", "pull", ["Old.", "Old.", "Built."]),
    ],
)
def test_each_update_policy(studio, update, action, expected):
    studio.act(action)
    studio.answer("memp/build", "Built.")
    studio.answer("memp/revise", "It pushed. <procedure>Revised.</procedure>")
    assert scripts(studio, studio.run(MEMP | {"update": update}, memory=seeded(studio), task="test/0")) == expected


@pytest.mark.parametrize(("hits", "successes", "kept"), [(2, 1, False), (1, 0, True), (3, 2, True)])
def test_after_one_more_loss_an_entry_goes_if_three_hits_brought_under_half_wins(studio, hits, successes, kept):
    studio.act("push")
    run = studio.run(MEMP, memory=seeded(studio, hits, successes), task="test/0")
    counts = [(each["id"], each["hits"], each["successes"]) for each in studio.memory(run)["procedures"]]
    assert counts == [("blue", 0, 0), *[("red", hits + 1, successes)] * kept]


def test_a_malformed_revision_leaves_the_procedure(studio):
    studio.act("push")
    studio.answer("memp/revise", "<procedure>Cut o")
    assert scripts(studio, studio.run(MEMP, memory=seeded(studio), task="test/0")) == ["Old.", "Old."]


def test_updates_come_after_ten_games_and_skip_known_tasks(studio):
    run = studio.run(MEMP, {"collect": {"role": "actor", "limit": 4, "repeats": 3}})["collect"]
    assert [bool(episode.retrieved) for episode in run.episodes] == [False] * 10 + [True] * 2
    assert len(studio.prompts("memp/build")) == len(scripts(studio, run)) == 4


@pytest.mark.parametrize("trajectories", [False, True])
def test_offline_memory_is_frozen_and_shows_transcripts_on_request(studio, trajectories):
    method = MEMP | {"online": False, "trajectories": trajectories}
    run = studio.run(method, memory=seeded(studio), limit=1)
    assert not run.summary().learned
    assert ("> RAW" in studio.prompts("act")[0]) == trajectories


@pytest.mark.slow
def test_with_embeddings_a_distant_task_retrieves_nothing(studio):
    pytest.importorskip("sentence_transformers")
    near = {"id": "near", "query": "open red door test2", "script": "Pull.", "trajectory": ""}
    memory = studio.memory_file("memp", {"procedures": [near | {"id": "far", "query": "heat an egg"}, near]})
    method = {"name": "memp", "retriever": "sentence-transformers/all-MiniLM-L6-v2"}
    assert [episode.retrieved for episode in studio.run(method, memory=memory, task="test/0").episodes] == [["near"]]


def test_a_script_that_was_cut_off_is_counted_and_not_stored(studio):
    studio.answer("memp/build", evoh.Reply("First the agent goes to the", finish="length"))
    run = studio.run(MEMP, limit=2)
    assert (scripts(studio, run), run.summary().malformed) == ([], {"extractor": 2})
