"""The two plans."""

import pytest

import evoh
from evoh.testing import check_store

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
