import pytest

import evoh

PLAYBOOK = """\
## STRATEGIES & INSIGHTS
[str-00001] helpful=2 harmful=0 :: Pull the door towards you.

## COMMON MISTAKES TO AVOID
[err-00007] helpful=0 harmful=1 :: Pushing.
"""
KEPT = [("str-00001", "Pull the door towards you.", 2, 0), ("err-00007", "Pushing.", 0, 1)]


@pytest.fixture
def playbook(tmp_path):
    (tmp_path / "playbook.txt").write_text(PLAYBOOK)
    return tmp_path / "playbook.txt"


def bullets(studio, run):
    return [(each["id"], each["text"], each["helpful"], each["harmful"]) for each in studio.memory(run)["bullets"]]


def adding(*contents, section="strategies"):
    return {"operations": [{"type": "ADD", "section": section, "content": content} for content in contents]}


def test_curation_only_adds_with_fresh_ids_and_zero_counters(studio, playbook):
    others = [
        {"type": kind, "section": "strategies", "content": "X", "id": "str-00001"} for kind in ("UPDATE", "DELETE")
    ]
    studio.answer("ace/curate", {"operations": others + adding("New.", section="nowhere")["operations"]})
    assert bullets(studio, studio.run("ace", memory=playbook, limit=1)) == [*KEPT, ("misc-00008", "New.", 0, 0)]


@pytest.mark.parametrize(("tag", "counts"), [("helpful", (3, 0)), ("harmful", (2, 1)), ("neutral", (2, 0))])
def test_a_tag_raises_one_counter_by_one(studio, playbook, tag, counts):
    tags = [{"id": "str-00001", "tag": tag}] * 2 + [{"id": "str-00099", "tag": "helpful"}]
    studio.answer("ace/reflect", {"insight": "Fine.", "bullet_tags": tags})
    studio.answer("ace/curate", adding())
    assert bullets(studio, studio.run("ace", memory=playbook, limit=1)) == [(*KEPT[0][:2], *counts), KEPT[1]]


def test_the_generator_sees_every_bullet_and_the_reflector_only_those_cited(studio, playbook):
    studio.act("pull", thought="As [str-00001] says.")
    studio.run("ace", memory=playbook, limit=1)
    assert "Pushing." in studio.prompts("act")[0]
    (reflection,) = studio.prompts("ace/reflect")
    assert ("towards you" in reflection, "Pushing." in reflection) == (True, False)


@pytest.mark.parametrize(
    ("actions", "rounds"), [(["push"], 3), (["push", "push", "pull"], 2), (["push", evoh.EpisodeError("down")], 1)]
)
def test_a_loss_is_retried_with_its_reflection_and_no_retry_is_scored(studio, actions, rounds):
    studio.act(*actions)
    studio.answer("ace/reflect", *({"insight": f"Lesson {n}."} for n in (1, 2, 3)))
    run = studio.run("ace", limit=1)
    assert [request.role for request in studio.requests] == ["actor", *["reflector", "actor"] * rounds, "curator"]
    assert "Lesson 1." in studio.prompts("act")[1]
    assert f"Lesson {rounds}." in studio.prompts("ace/curate")[0]
    assert (run.summary().episodes, run.summary().won, len(list(run.attempts))) == (1, 0, rounds)


def test_online_a_task_is_scored_with_a_playbook_that_has_not_seen_it(studio):
    run = studio.run("ace", env={"name": "doors", "tasks_per_split": 17})
    source = {edit.entry: edit.evidence[0] for edit in run.edits}
    episodes = list(run.episodes)
    assert [len(episode.retrieved) for episode in episodes] == [0] * 15 + [15] * 2
    assert all(source[bullet] != episode.task_id for episode in episodes for bullet in episode.retrieved)


def test_offline_the_playbook_that_validated_best_is_kept(studio):
    studio.act(
        lambda request: "pull" if "Good." in request.prompt.text and "Bad." not in request.prompt.text else "push"
    )
    studio.answer("ace/curate", adding("Idle."), adding("Good."), adding("Bad."))
    method = {"name": "ace", "online": False, "rounds": 0, "validate_every": 1}
    fit = studio.run(method, {"fit": {"limit": 3}}, holdout=2)["fit"]
    assert [text for _, text, _, _ in bullets(studio, fit)] == [edit.text for edit in fit.edits] == ["Idle.", "Good."]
    assert [episode.split for episode in fit.attempts] == ["train", "holdout", "holdout"] * 3


def test_bullets_without_counters_over_several_lines_and_in_other_sections_load_whole(studio, playbook):
    playbook.write_text(
        "## STRATEGIES AND HARD RULES\n[shr-00001] Read the docs.\n- [shr-00002] Page through\nevery result.\n\n"
        "## APIs TO USE\n[api-00003] Log in:\n```\n# first\n  login()\n```\n"
    )
    run = studio.run({"name": "ace", "online": False}, memory=playbook, limit=1)
    assert bullets(studio, run) == [
        ("shr-00001", "Read the docs.", 0, 0),
        ("shr-00002", "Page through\nevery result.", 0, 0),
        ("api-00003", "Log in:\n```\n# first\n  login()\n```", 0, 0),
    ]
    assert "## APIS TO USE\n[api-00003]" in studio.prompts("act")[0]


def test_broken_counters_are_not_taken_for_text(playbook):
    playbook.write_text("[str-00001] helpful=two harmful=0 :: Pull.")
    with pytest.raises(evoh.InputError, match="Line 1"):
        evoh.create("method", "ace").load(playbook)


def test_a_damaged_playbook_names_its_line(playbook):
    playbook.write_text(PLAYBOOK + "[err-00007] helpful=0 harmful=0 :: The same id.")
    with pytest.raises(evoh.InputError, match="Line 6"):
        evoh.create("method", "ace").load(playbook)


@pytest.mark.slow
def test_near_bullets_are_merged_and_keep_their_counts(studio, playbook):
    pytest.importorskip("sentence_transformers")
    studio.answer("ace/curate", adding("Pull the door toward you.", "Eggs go in the microwave."))
    studio.answer("ace/merge", "Merged.")
    method = {"name": "ace", "merge_above": 0.9, "retriever": "sentence-transformers/all-MiniLM-L6-v2"}
    merged = [("str-00001", "Merged.", 2, 0), KEPT[1], ("str-00009", "Eggs go in the microwave.", 0, 0)]
    assert bullets(studio, studio.run(method, memory=playbook, limit=1)) == merged
