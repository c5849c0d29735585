"""`evoh play` shows scores, and the prompts that a model would get."""

import io
import json

import pytest

import evoh
from evoh.cli.main import main

GAME = ("env=probe", "env.gap=1", "task=test/000003-belief")


@pytest.fixture
def play(monkeypatch, capsys):
    def call(actions, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{action}\n" for action in actions)))
        capsys.readouterr()
        with pytest.raises(SystemExit):
            main(["play", *GAME, *flags])
        return capsys.readouterr().out

    return call


def test_the_prompts_and_scores_are_those_of_a_recorded_episode(play, tmp_path):
    evoh.evaluate(*GAME, report=False, out=str(tmp_path))
    (episode,) = evoh.StageFolder(tmp_path).episodes
    actions = [turn.action for turn in episode.turns]
    assert actions[1] == "track parcel"

    states = [json.loads(line) for line in play(actions, "--json", "--prompts").splitlines()]
    assert [state["score"] for state in states] == [0, 0, 0, 1]
    assert [evoh.Prompt(**state["prompt"]) for state in states[:-1]] == [turn.prompt for turn in episode.turns]
    assert states[-1]["prompt"] is None

    text = play(actions, "--prompts")
    assert text.count(episode.turns[0].prompt.system) == 1
    assert all(turn.prompt.text in text for turn in episode.turns)
    assert "Prompt" not in play(actions)
