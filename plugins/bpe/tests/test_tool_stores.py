"""The general Belief and the long plan, on the kind of output that tools give."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh
from evoh.testing import check_store

BRIEFING = evoh.Briefing(evoh.Task("t", "train"), evoh.Observation("", "migrate"), evoh.EnvironmentInfo(("train",)))
ROWS = [{"id": "C00001", "name": "Ann", "status": "new"}, {"id": "C00009", "name": "Bob", "status": "new"}]


def tracker(*steps, **options):
    belief = evoh.create("store", "general-belief", **options).open(BRIEFING)
    for action, text in steps:
        belief.watch(action, evoh.Observation(text))
    return lambda query: belief.act("track", query).text


@pytest.mark.parametrize(
    "output",
    [
        json.dumps(ROWS),
        json.dumps({"ok": True, "data": {"rows": ROWS}}, indent=2),
        "\n".join(map(json.dumps, ROWS)),
        f"Found 2:\n```json\n{json.dumps(ROWS, indent=4)}\n```",
        json.dumps(ROWS, indent=1)[:-20],
        json.dumps({row["id"]: {"name": row["name"], "status": "new"} for row in ROWS}),
        "id,name,status\r\nC00001,Ann,new\r\nC00009,Bob,new",
        "| id | name | status |\n|---|---|---|\n| C00001 | Ann | new |\n| C00009 | Bob | new |",
        "id: C00001\nname: Ann\nstatus: new\nid: C00009\nname: Bob\nstatus: new",
        "C00001: name=Ann, status=new\nC00009: name=Bob, status=new",
        'id=C00001 name="Ann" status=new\nid=C00009 name=Bob status=new',
        "The name of C00001 is Ann. C00001's status is new. The name of C00009 is Bob.",
    ],
)
def test_an_entity_is_found_by_its_whole_id_in_every_form(output):
    assert tracker(("list", output))("C00001") == "C00001: name=Ann, status=new (after: list)"


@pytest.mark.parametrize(
    "update", ['{"id": "C00001", "status": "done"}', '{"status": "done"}', "C00001 status is done"]
)
def test_the_latest_value_of_a_field_replaces_the_old_one(update):
    track = tracker(("list", json.dumps(ROWS)), ("migrate C00001", update))
    assert track("c00001?") == "C00001: name=Ann (after: list); status=done (after: migrate C00001)"
    assert "status=new" in track("Bob")


def test_equal_numbers_of_different_kinds_stay_apart():
    track = tracker(
        ("list_customers", '[{"id": 7, "city": "Oslo"}]'),
        ("search", '{"orders": [{"id": 7, "city": "Rome"}]}'),
        ("get_customer 7", '{"id": 7, "city": "Bern"}'),
    )
    assert track("customer 7") == "customer 7: city=Bern (after: get_customer 7)"
    assert track("order 7") == "order 7: city=Rome (after: search)"


def test_rows_that_share_a_foreign_key_do_not_overwrite_each_other():
    answer = tracker(("payments", '[{"customer_id": "C1", "sum": 5}, {"customer_id": "C1", "sum": 8}]'))("C1")
    assert "sum=5" in answer
    assert "sum=8" in answer


def test_a_plain_answer_belongs_to_the_id_in_its_action():
    track = tracker(("migrate C1", "Done."), ("migrate C2", "Done."))
    assert track("C1") == "Done. (after: migrate C1)"


@pytest.mark.parametrize("output", ['{"name": "Ann", "city": "Oslo"}', "name: Ann\ncity: Oslo"])
def test_a_record_with_no_id_is_about_the_id_in_its_action(output):
    assert tracker(("get C1", output))("C1") == "C1: name=Ann, city=Oslo (after: get C1)"


def test_a_file_is_found_by_the_end_of_its_path():
    track = tracker(("test", "FAILED src/app.py line 3\nPASSED src/webapp.py"))
    assert track("app.py") == "FAILED src/app.py line 3 (after: test)"


def test_json_that_python_cannot_hold_does_not_stop_the_episode():
    track = tracker(("get", '{"id": ' + "9" * 5000 + "}"), ("get", '{"id": "C1", "name": "\\ud800"}'))
    assert track("C1") == "C1: name=? (after: get)"


def test_thousands_of_entities_outlast_a_stream_of_prose():
    pages = [("list", json.dumps([{"id": f"C{n:05}", "n": n} for n in range(s, s + 100)])) for s in range(0, 5000, 100)]
    track = tracker(*pages, *(("wait", f"Still busy{'!' * n}") for n in range(100)))
    assert track("C00000, C04999") == "C00000: n=0 (after: list)\nC04999: n=4999 (after: list)"


def test_what_may_have_been_dropped_is_not_denied():
    track = tracker(("look", "A pot. A pan. A cup."), capacity=2)
    assert track("pot") == "Nothing is kept about pot. It may have been seen, and dropped to make room."


@pytest.mark.parametrize("query", ["potatoes", "potato?", "Where did I see the potatoes?", "kettle, potato"])
def test_plurals_lists_and_questions_are_answered(query):
    track = tracker(("look", "A potato lies here."), *(("look", f"A kettle{'!' * n}") for n in range(9)))
    assert "A potato lies here." in track(query)


def test_a_number_picks_one_instance_and_a_cut_answer_says_so():
    track = tracker(("look", " ".join(f"You see pot {n}." for n in range(1, 8)) + " You see pan 2."))
    assert track("pot 2") == "You see pot 2. (after: look)"
    assert track("pots").endswith("(2 more about pots not shown.)")


def test_the_end_of_a_long_sentence_is_kept():
    assert "zebra" in tracker(("look", "You see " + "a box, " * 100 + "a zebra."))("zebra")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abc"), st.integers(0, 99)), min_size=1), st.booleans())
def test_every_field_has_its_last_value(writes, indent):
    track = tracker(*(("", json.dumps({"id": f"K{n}", key: value}, indent=indent)) for n, key, value in writes))
    for number in {n for n, _, _ in writes}:
        expected = {key: str(value) for n, key, value in writes if n == number}
        assert (
            dict(pair.split("=") for pair in track(f"K{number}").removeprefix(f"K{number}: ").split(", ")) == expected
        )


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*'{}[]":,=|\n\r\t\0 .', "id", "C1", '"id"', "7", " is ", "null"])).map("".join))
def test_any_output_is_taken_and_any_query_answered(text):
    assert tracker((text[:9], text))(text[-9:] or "x")


def planner(**options):
    plan = evoh.create("store", "long-plan", **options).open(BRIEFING)
    return lambda *arguments: [plan.act("commit", argument).text for argument in arguments][-1]


def test_the_long_plan_keeps_counts_and_blocked_items():
    commit = planner(top=1)
    commit("add: read the schema; copy customers; copy orders; verify; report")
    commit("done: #1", "Copy customers 10/2000", "copy customers: 120 of 2000")
    assert commit("blocked: copy orders because the table is locked; retry later").splitlines() == [
        "1 of 5 done, 1 open, 1 blocked, 2 to do.",
        "#2 copy customers (open, 120/2000)",
        "#3 copy orders (blocked, because the table is locked; retry later)",
        "#4 verify (to do)",
    ]
    assert "#3 copy orders (open)" in commit("#3")
    assert commit("done #9").startswith("The plan has no subgoal #9.\n1 of 5 done, 2 open")


def test_a_full_plan_forgets_only_finished_subgoals_and_still_counts_them():
    commit = planner(capacity=2)
    assert commit("add: a; b; c").startswith("Not added")
    assert commit("done: a", "add: c").splitlines() == ["1 of 3 done, 2 to do.", "#2 b (to do)", "#3 c (to do)"]


def test_a_long_plan_stays_short_in_the_prompt_and_is_read_in_pages():
    commit = planner()
    assert len(commit(*(f"add: table t{n}" for n in range(1, 301))).splitlines()) == 6
    assert commit("show: all").endswith("250 more. Add #51 to `show:` for the next page.")
    assert commit("show: #300").splitlines()[1:] == ["#300 table t300 (to do)"]


@pytest.mark.parametrize("name", ["long-plan", "general-belief"])
def test_they_pass_the_store_check(name):
    assert not check_store(name).faults
