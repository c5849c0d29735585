import asyncio

import pytest

import evoh

METHODS = ("expel", "reasoningbank", "skillrl", "skillos", "memp", "dynamic-cheatsheet", "ace")


def test_every_memory_method_beats_react_and_only_through_its_retrieval(tmp_path):
    result = evoh.compare("table-probe", "env.test_games=60", out=tmp_path, report=False)
    assert not result.unfinished
    cells = {row.name: row.cells["test"] for row in result.table.rows}
    for name in METHODS:
        assert cells[name].change.success.interval[0] > 0, name
        emptied = cells[f"{name}-emptied"]
        assert (emptied.won, emptied.memory_reads) == (cells["react"].won, 0), name
        assert emptied.memory_writes > 0


def reply(policy, text, system="", **request):
    return asyncio.run(evoh.create("policy", policy).reply(evoh.Request(evoh.Prompt(text, system), **request))).text


def test_the_actor_takes_only_advice_for_its_own_goal_and_a_label_comes_first():
    advice = 'To "Find the pen", finish with "open red". To "Find the mug", finish with "open green".'
    prompt = f"Objective: Find the mug.\nMemory: {advice}\nObservation: You may open one box. "
    assert reply("probe-reader", prompt + "There is no label.") == "open green"
    assert reply("probe-reader", prompt + "A label says that the mug is in the blue box.") == "open blue"
    assert reply("probe-reader", prompt, "Answer in <action></action>.").endswith("<action>open green</action>")


def test_the_actor_avoids_what_is_ruled_out():
    advice = " ".join(f'To "Find the mug", do not finish with "open {colour}".' for colour in ("red", "blue", "white"))
    prompt = f"Objective: Find the mug.\n{advice}\nYou may open one box."
    assert {reply("probe-reader", prompt, seed=seed) for seed in range(8)} == {"open green"}


@pytest.mark.parametrize("purpose", ["memp/build", "cheatsheet/rewrite", "reasoningbank/failure", "expel/generalise"])
def test_the_helper_draws_the_same_lesson_for_every_method(purpose):
    prompt = "<transcript>\nA shed.\nYour task: Find the mug.\n> open red\nThe box is empty. You fail.\n</transcript>"
    assert 'To "Find the mug", do not finish with "open red".' in reply("rule-helper", prompt, purpose=purpose)


def test_the_stand_ins_refuse_other_work():
    with pytest.raises(evoh.InputError, match="only play the Experience probe"):
        reply("probe-reader", "Objective: put a mug on the desk.")
    with pytest.raises(evoh.InputError, match="Set policy=NAME"):
        reply("rule-helper", "Objective: Find the mug.")
