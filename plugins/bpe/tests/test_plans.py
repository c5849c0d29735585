"""The two plans."""

import pytest

import evoh
from evoh.testing import check_store
from evoh_bpe import Stores

BRIEFING = evoh.Briefing(evoh.Task("t", "train"), evoh.Observation("", "migrate"), evoh.EnvironmentInfo(("train",)))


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


@pytest.mark.parametrize(
    ("commits", "lines"),
    [
        (["add: part 1/3; part 2/3", "done: part 2/3"], ["#1 part 1/3 (to do)", "#2 part 2/3 (done)"]),
        (["fly on 5/20", "fly on 5/21"], ["#1 fly on (open, 5/20)", "#2 fly on 5/21 (open)"]),
        (["close 05/2024", "close 06/2024"], ["#1 close 05/2024 (open)", "#2 close 06/2024 (open)"]),
        (["add: a", "#1 is a bug"], ["#1 a (to do)", "#2 #1 is a bug (open)"]),
        (["add: a; b; c", "done: #1, #2 and #3"], ["#1 a (done)", "#2 b (done)", "#3 c (done)"]),
        (["add: a", "done: a; add: b; c"], ["#1 a (done)", "#2 b (to do)", "#3 c (to do)"]),
        (["add: a; b", "blocked: a; b because no key"], [f"#{n} (blocked, because no key)" for n in ("1 a", "2 b")]),
    ],
)
def test_different_subgoals_stay_apart_and_all_of_a_commit_is_done(commits, lines):
    assert planner()(*commits, "show: all").splitlines()[1:] == lines


def test_a_commit_that_does_something_else_says_so():
    commit = planner()
    assert commit("add: copy orders", "done: copy ordres").startswith("The plan had no such subgoal")
    assert commit("add: copy ordres").startswith("Not added, since the plan has #2 copy ordres (done).")


@pytest.mark.parametrize("text", ['"EU" is not "US"', "(a) turn it (b)", "[1] then [2]"])
def test_an_argument_keeps_its_own_quotes_and_brackets(text):
    session = Stores().begin("plan")
    assert session.call(f"commit [{text}]") == session.call(f"commit {text}") == f"{text} (open)"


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


@pytest.mark.parametrize("name", ["progress", "long-plan"])
def test_a_subclass_of_a_plan_answers_in_its_episodes(name):
    class Loud(type(evoh.create("store", name))):
        def view(self):
            return evoh.StoreReply(super().view().text.upper())

    assert Loud().open(BRIEFING).view().text == "MIGRATE (OPEN)"
    assert "COPY ORDERS (OPEN)" in Stores(progress=Loud()).begin("migrate").call("commit copy orders")
