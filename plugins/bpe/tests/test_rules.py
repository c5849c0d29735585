"""What the rule consolidator makes of episodes by the paper's rules, in a text game and with tools."""

import asyncio
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh
from evoh import Entry, Evidence
from evoh_memory.keywords import similarity

HOUSEHOLD = evoh.create("environment", "alfworld", games="generated").describe()
TOOLS = evoh.EnvironmentInfo(("train",))


def consolidate(*evidence, grammar=None, entries=(), **options):
    consolidator = evoh.create("consolidator", "rules", **options)
    consolidator.paper_rules = True
    consolidator.use_grammar(grammar)
    return asyncio.run(consolidator.consolidate(evidence, entries, None))


def test_a_recipe_leaves_the_search_out():
    search = [f"{verb} drawer {number}" for number in range(1, 7) for verb in ("go to", "open")]
    win = [
        "go to fridge 1",
        "open fridge 1",
        "take egg 2 from fridge 1",
        "look",
        "go to shelf 1",
        "move egg 2 to shelf 1",
    ]
    (edit,) = consolidate(
        Evidence("t", "put an egg on shelf", True, actions=(*search, *win)), grammar=HOUSEHOLD.grammar
    )
    assert edit.text == "go to fridge; open fridge; take egg from fridge; go to shelf; move egg to shelf"


def test_a_search_among_drawers_leaves_one_drawer():
    search = [f"{verb} drawer {number}" for number in range(1, 7) for verb in ("go to", "open")]
    (edit,) = consolidate(
        Evidence("t", "", True, actions=(*search, "take pen 1 from drawer 6")), grammar=HOUSEHOLD.grammar
    )
    assert edit.text == "go to drawer; open drawer; take pen from drawer"


def test_a_win_that_was_all_search_makes_no_skill():
    assert consolidate(Evidence("t", "", True, actions=("go to a 1", "open a 1")), grammar=HOUSEHOLD.grammar) == []


def test_the_wording_of_a_finding_comes_from_the_environment():
    episode = Evidence("t", "", True, actions=("fetch report from archive",), notes=("archive keeps report",))
    grammar = evoh.Grammar(finding=r"(?P<place>\w+) keeps (?P<thing>\w+)")
    assert consolidate(episode, grammar=grammar)[0].entry == "prior:report"
    household = Evidence("t", "", True, actions=("take egg from sink",), notes=("found egg at sink",))
    assert consolidate(household)[0].category == "general_skills"


def test_a_grammar_without_its_groups_is_refused():
    with pytest.raises(ValueError, match="`finding` needs the named groups place and thing"):
        evoh.Grammar(finding=r"found (\w+)")


def test_a_recipe_for_tools_keeps_their_names_and_no_data():
    actions = ["list customers"]
    for name in ("Ann Lee", "bob"):
        actions += [f"update {json.dumps({'name': name, 'email': 'a@x.org'})}", f"notify {name} --force note=hi"]
    (edit,) = consolidate(Evidence("t", "Move Ann Lee (a@x.org) and 20 customers.", True, actions=tuple(actions)))
    assert (
        edit.text == 'list customers; update {"name": <value>, "email": <value>}; '
        "notify <value> --force note=<value>; repeat steps as needed"
    )
    assert edit.fields["context"] == "as for: Move <value> (<value>) and <value> customers."


SECRETS = ["ann.lee+crm@example.org", "C00017", "+47 912 34 567", "sk-a1b2c3d4e5", "4111-1111-1111-1111"]
FORMS = ["send {}", 'send {{"to": "{}"}}', "send(to='{}')", "{}", 'send {{"{}": 1}}', "send --to={}", "send [{}]"]


@pytest.mark.parametrize("grammar", [None, HOUSEHOLD.grammar], ids=["tools", "text game"])
@pytest.mark.parametrize("secret", SECRETS)
def test_no_rule_made_skill_holds_a_raw_value(secret, grammar):
    for command in (form.format(secret) for form in FORMS):
        parts = {"actions": (command,) * 4, "invalid": (command,) * 4, "notes": (f"Never write to {secret} twice.",)}
        episodes = [Evidence(str(won), f"Write to {secret}.", won, **parts) for won in (True, False)]
        added = [edit for edit in consolidate(*episodes, grammar=grammar) if edit.op == "add"]
        assert len({edit.category for edit in added}) == 3
        shown = " ".join(text for edit in added for text in (edit.text, *edit.fields.values()))
        assert [part for part in re.findall(r"\w{3,}", secret) if part in shown] == []


def test_a_note_keeps_small_numbers_and_names_of_things():
    note = "The API is on port 8080, needs python3.11 and sha256, and pages by 100."
    assert consolidate(Evidence("t", "", True, notes=(note,)))[0].text == note


@pytest.mark.parametrize(
    ("grammar", "option", "op"),
    [(None, None, "add"), (HOUSEHOLD.grammar, None, "skip"), (HOUSEHOLD.grammar, True, "add")],
)
def test_a_note_survives_a_lost_episode_except_by_default_in_a_text_game(grammar, option, op):
    (edit,) = consolidate(Evidence("t", "", False, notes=("Retry on a 503.",)), grammar=grammar, lost_notes=option)
    assert edit.op == op
    assert op == "skip" or "lost" in edit.fields["context"]


@pytest.mark.parametrize(("environment", "found"), [(TOOLS, True), (HOUSEHOLD, False)])
def test_a_note_is_recalled_in_its_own_episode_and_in_no_other(environment, found):
    store = evoh.create("store", "experience", top=1)
    briefing = evoh.Briefing(evoh.Task("t", "train"), evoh.Observation(""), environment)
    writer, other = store.open(briefing), store.open(briefing)
    for note in ("C00001 is a duplicate", "C00009 is locked"):
        writer.act("note", note)
    nothing = "Nothing is known of that."
    assert writer.act("recall", "C00001").text == ("Your note: C00001 is a duplicate" if found else nothing)
    assert other.act("recall", "C00001").text == nothing


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sets(st.sampled_from("bcdefghjkl")).map(sorted).map(" ".join)), st.sampled_from([0.3, 0.7, 1]))
def test_the_merges_are_those_that_comparing_every_pair_gives(texts, alike):
    expected = {}
    for number, text in enumerate(texts):
        keeper = next((each for each in expected if similarity(texts[each], text) >= alike), number)
        expected.setdefault(keeper, []).append(str(number))
    merges = consolidate(entries=[Entry(str(n), "general_skills", text) for n, text in enumerate(texts)], alike=alike)
    assert [[edit.entry, *edit.merged] for edit in merges] == [ids for ids in expected.values() if len(ids) > 1]


def test_a_run_hands_the_grammar_on_and_records_each_games_difficulty(tmp_path):
    stages = {"collect": {"limit": 24}, "again": {"name": "collect", "limit": 24, "method.mode": "env_only"}}
    evoh.run({"env.games": "generated", "stages": stages}, out=tmp_path, report=False)
    first, second = (evoh.open_run(tmp_path)[name] for name in stages)
    recipes = [edit.text for edit in first.edits if edit.category == "task_specific_skills"]
    assert recipes
    assert not [text for text in recipes if re.search(r"go to \w+; go to|<value>", text)]
    difficulties = [[episode.difficulty for episode in stage.episodes] for stage in (first, second)]
    assert difficulties[0] == difficulties[1]
    assert len(set(difficulties[0])) > 6
