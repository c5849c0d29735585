"""What every method with a memory promises."""

import asyncio
import json
from types import SimpleNamespace

import pytest

import evoh
from evoh.testing import check_method, check_reward

BM25 = {"retriever": "bm25"}
METHODS = {
    "few-shot": {"name": "react", "form": "few-shot"},
    "expel": {"name": "expel"} | BM25,
    "reasoningbank": {"name": "reasoningbank"} | BM25,
    "skillrl": {"name": "skillrl"},
    "skillos": {"name": "skillos", "review": True},
    "memp": {"name": "memp"} | BM25,
    "cumulative": {"name": "dynamic-cheatsheet"},
    "retrieval": {"name": "dynamic-cheatsheet", "variant": "retrieval"} | BM25,
    "ace": {"name": "ace"},
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
FIT_AND_EVALUATE = {"fit": {}, "evaluate": {"memory": "fit"}}


def build(method):
    return evoh.create("method", method["name"], **{key: value for key, value in method.items() if key != "name"})


@every_method
@pytest.mark.parametrize("bare", [False, True])
def test_it_writes_and_later_reads_with_a_scripted_actor(studio, method, bare):
    roles = dict.fromkeys(build(method).roles, "stand-in")
    run = studio.run(method, FIT_AND_EVALUATE, env={"name": "doors", "bare": bare}, policy="scripted", roles=roles)
    summary = run["evaluate"].summary()
    assert any(not edit.rejected for edit in run["fit"].edits)
    assert (summary.won, summary.memory_reads, summary.malformed, summary.warnings) == (8, 8, {}, [])


@every_method
@pytest.mark.parametrize("actions", [["push"], ["push", "push", "push", "pull"] * 8])
def test_its_bounds_hold_and_it_calls_only_its_roles(studio, method, actions):
    studio.act(*actions)
    fit, built = studio.run(method, {"fit": {}})["fit"], build(method)
    helpers = [request.role for request in studio.requests if request.role != "actor"]
    assert set(helpers) <= set(built.roles)
    assert len(helpers) <= min(built.most_calls(8, 1), built.fit_bounds(8, 0)[1])
    assert len(list(fit.attempts)) <= 8 + built.most_attempts(8, 1)


@every_method
def test_its_memory_does_not_depend_on_workers(studio, method):
    studio.act(lambda request: "pull" if request.seed % 2 else "push")
    one, many = (studio.run(method, FIT_AND_EVALUATE, workers=workers)["evaluate"] for workers in (1, 8))
    assert [path.read_text() for path in one.memory.iterdir()] == [path.read_text() for path in many.memory.iterdir()]


@pytest.mark.parametrize("reply", ["", "<think>[{}] ADD 1: Draft.", '{"operations": 3, "success": "maybe"', "[1, 2]"])
@pytest.mark.parametrize(
    ("method", "purposes", "category"),
    [
        ("expel", ["expel/generalise"], "rules"),
        ("reasoningbank", ["judge"], "records"),
        ("reasoningbank", ["reasoningbank/success", "reasoningbank/failure"], "records"),
        ("skillrl", ["skillrl/general"], "general_skills"),
        ("skillos", ["judge"], "skills"),
        ("skillos", ["skillos/curate"], "skills"),
        ("cumulative", ["cheatsheet/rewrite"], "sheet"),
        ("ace", ["ace/reflect"], "bullets"),
        ("ace", ["ace/curate"], "bullets"),
    ],
)
def test_a_malformed_reply_is_counted_and_writes_nothing(studio, method, purposes, category, reply):
    for purpose in purposes:
        studio.answer(purpose, reply)
    fit, restored = studio.run(METHODS[method], {"fit": {"limit": 2}})["fit"], build(METHODS[method])
    restored.load(fit.memory)
    calls = [*fit.calls, *(call for episode in fit.attempts for call in episode.calls)]
    assert {call.malformed for call in calls if call.purpose in purposes} == {True}
    assert restored.sizes()[category] == 0


@every_method
def test_an_error_teaches_nothing(method):
    failed = evoh.Episode(task_id="t", split="train", objective="open", stop="error", error="down")
    built = build(method)
    assert not asyncio.run(built.learn([failed], SimpleNamespace(models=None)))
    assert not any(built.sizes().values())


@every_method
def test_it_passes_the_authors_checks(method):
    options = {key: value for key, value in method.items() if key not in ("name", "review")}
    replies = {
        "judge": '{"success": true}',
        "reasoningbank/success": "## Title\nLook\n## Content\nLook around.",
        "skillos/curate": '[{"name": "insert_skill", "arguments": {"skill_name": "find", "content": "Look."}}]',
        "ace/reflect": '{"insight": "Look."}',
        "ace/curate": '{"operations": [{"type": "ADD", "content": "Look."}]}',
        "extractor": "Look around.",
        "curator": "<cheatsheet>Look.</cheatsheet>",
    }
    check_method(method["name"], replies=replies, **options)


@pytest.mark.parametrize("term", ["task", "calls", "content", "compression"])
def test_the_reward_terms_pass_the_authors_checks(term):
    check_reward(f"skillos-{term}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"version": 1, "method": "ace", "memory": {}}, "written by ace"),
        ({"version": 2, "method": "skillos", "memory": 0}, "format version 2"),
        ({"version": 1, "method": "skillos", "memory": [1]}, "is damaged"),
        ({"general_skills": []}, "not a memory of the method skillos"),
    ],
)
def test_a_wrong_memory_file_is_refused(tmp_path, content, message):
    (tmp_path / "memory.json").write_text(json.dumps(content))
    with pytest.raises(evoh.InputError, match=message):
        evoh.create("method", "skillos").load(tmp_path)


def test_a_transcript_too_long_for_a_helper_loses_its_middle(studio):
    def curator(request):
        if len(request.prompt.text) > 1000:
            raise evoh.PromptTooLong("too long")
        return "<cheatsheet>Pull.</cheatsheet>"

    studio.act("push")
    studio.answer("cheatsheet/rewrite", curator)
    run = studio.run("dynamic-cheatsheet", limit=1, max_steps=60)
    (call,) = run.calls
    assert [f"try {n}." in call.prompt.text for n in (1, 30, 60)] == [True, False, True]


def test_the_stand_in_refuses_to_act(studio):
    with pytest.raises(evoh.InputError, match="Set policy=NAME"):
        studio.run("react", policy="stand-in")
