"""The student plays, the teacher labels, and SFT imitates the labels."""

from dataclasses import dataclass
from pathlib import Path

import pytest

import evoh


def toy(name):
    return f"{Path(__file__).with_name('doors.py')}:{name}"


@dataclass
class Stubborn(evoh.Policy):
    """A student that only ever dances."""

    async def reply(self, request):
        return evoh.Reply("<think></think><action>dance</action>")


def labelled(folder, teacher, **options):
    config = {
        "env": toy("Doors"),
        "method": {"name": "react", "prompt": {"steps": False, "history": 1, "results": 0}},
        "policy": f"{__file__}:Stubborn",
        "roles": {"teacher": teacher},
        "max_steps": 4,
        "report": False,
        "stages": {"dagger": {"limit": 3, **options}},
    }
    evoh.run(config, out=str(folder))
    return folder / "dagger"


def rows_of(source):
    return [row.messages() for row in evoh.create("stage", "sft").chat_rows([source])]


def test_sft_imitates_the_labels_of_lost_episodes_and_never_the_student(tmp_path):
    folder = labelled(tmp_path, toy("Talker"))
    episodes = list(evoh.read_episodes(folder))
    assert [(each.won, [turn.action for turn in each.turns]) for each in episodes] == [(False, ["dance"] * 4)] * 3
    for episode in episodes:
        assert [call.prompt for call in episode.calls] == [turn.prompt for turn in episode.turns]
    # The last three prompts of an episode are the same, and count once.
    expected = [
        (turn.prompt.text, f"<think></think><action>open {episode.objective.split()[3]} door</action>")
        for episode in episodes
        for turn in episode.turns[:2]
    ]
    assert [(row[-2]["content"], row[-1]["content"]) for row in rows_of(folder)] == expected


def test_a_label_that_is_not_admissible_is_not_imitated(tmp_path):
    folder = labelled(tmp_path, f"{__file__}:Stubborn")
    with pytest.raises(evoh.InputError, match="no valid call"):
        rows_of(folder)


def test_it_plays_only_training_games_and_needs_another_role(tmp_path):
    with pytest.raises(evoh.InputError, match="train"):
        labelled(tmp_path / "a", toy("Talker"), split="test")
    with pytest.raises(evoh.InputError, match="would label itself"):
        labelled(tmp_path / "b", toy("Talker"), role="teacher")
