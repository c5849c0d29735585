import re

import pytest

import evoh

FEW_SHOT = {"name": "react", "form": "few-shot"}


def test_with_a_history_of_two_the_fifth_prompt_has_steps_three_and_four_and_no_reasoning(studio):
    studio.act("one", "two", "three", "push", "pull", thought="SECRET")
    studio.run({"name": "react", "prompt": {"history": 2}}, limit=1, max_steps=5)
    prompt = studio.prompts("act")[4]
    assert re.findall(r"^- (.*)", prompt, re.MULTILINE) == ["three (invalid) -> Nothing happens.", "push"]
    assert "It holds, try 4." in prompt
    assert "Admissible commands: push; pull" in prompt.splitlines()
    assert "SECRET" not in prompt


def test_the_tag_form_has_the_meaning_of_invalid_that_all_methods_share(studio):
    studio.answer("act", "<think>a</think><action>kick</action>", "I would pull", "<action>pull</action>")
    (episode,) = studio.run("react", limit=1, max_steps=3).episodes
    assert [(turn.kind, turn.well_formed) for turn in episode.turns] == [
        ("invalid", True),
        ("invalid", False),
        ("environment", True),
    ]


def test_a_thought_uses_a_step_and_is_acknowledged(studio):
    studio.answer("act", "> think: it may open outwards\nOK.\n> pull", "push", "pull")
    (episode,) = studio.run(FEW_SHOT, limit=1, max_steps=2).episodes
    assert [(turn.kind, turn.result) for turn in episode.turns] == [
        ("thought", "OK."),
        ("environment", "It holds, try 1."),
    ]
    assert episode.stop == "out_of_steps"
    assert studio.prompts("act")[1].endswith("\n> think: it may open outwards\nOK.\n>")
    assert studio.requests[0].stop == ("\n",)


def test_the_few_shot_prompt_has_two_training_wins_of_the_same_family(studio):
    stages = {"collect": {"roles": {"teacher": "scripted"}}, "fit": {"episodes": "collect"}}
    run = studio.run(FEW_SHOT, stages | {"evaluate": {"memory": "fit"}})
    for episode in run["evaluate"].episodes:
        prompt = episode.turns[0].prompt.text
        assert len(episode.retrieved) == 2
        assert prompt.count(f"open {episode.family} door train") == prompt.count("A solved example") == 2
        assert "Welcome" not in prompt
        assert "push" not in prompt


def test_demonstrations_keep_the_thoughts_of_tag_form_play_and_leave_out_losses(studio):
    studio.act("push", "pull", "push", thought="Outwards.")
    (example,) = studio.memory(studio.run(FEW_SHOT, {"fit": {}})["fit"])
    assert example["text"].endswith("> think: Outwards.\nOK.\n> pull\nIt opens.")


def test_demonstrations_cannot_come_from_test_games(studio):
    with pytest.raises(evoh.InputError, match="the split 'test'"):
        studio.run(FEW_SHOT, {"evaluate": {}, "fit": {"episodes": "evaluate"}})
