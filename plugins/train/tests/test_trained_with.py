"""Weights are played with the prompt that they were trained on."""

import shutil
from pathlib import Path

import pytest

import evoh
import evoh.toolkit


def evaluate(workshop, out, *overrides):
    """Only the game is given. The method and the policy are left to the weights."""
    game = {"env": workshop.toy("Doors"), "max_steps": 3, "limit": 9, "report": False}
    evoh.evaluate(game, *overrides, out=str(out))
    return list(evoh.read_episodes(out))


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


@pytest.fixture(scope="module")
def trained(workshop, tmp_path_factory):
    return workshop.grpo(tmp_path_factory.mktemp("trained"), updates=1, games=1)


def test_a_new_evaluation_plays_as_the_runs_own_would(workshop, trained, tmp_path, capsys):
    stage = {"weights": str(trained.path), "memory": str(trained.path), "limit": 9}
    expected = list(workshop.run(tmp_path / "own", {"evaluate": stage})["own"].episodes)
    assert "evoh.json" not in said(capsys)
    assert any(episode.won for episode in expected)
    named = ["policy=transformers", f"policy.model={trained.weights}", f"memory={trained.path}"]
    assert evaluate(workshop, tmp_path / "model", *named) == expected
    assert evaluate(workshop, tmp_path / "stage", {"stages": {"evaluate": stage}}) == expected
    messages = said(capsys)
    assert messages.count("Options of the method and the policy that you did not set come from") == 2
    assert "other settings" not in messages
    assert "starts with none" not in messages
    evoh.run(tmp_path / "model" / "config.yaml")
    evoh.run(tmp_path / "stage" / "config.yaml")
    assert said(capsys).count("already done") == 2


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("method.prompt.history=2", "method.prompt.history was 1, and is now 2."),
        ("method=react", "method was bpe, and is now react."),
        ("policy.max_tokens=512", "policy.max_tokens was 8, and is now its default."),
    ],
)
def test_the_users_settings_win_and_the_difference_is_named(workshop, trained, capsys, override, difference):
    evoh.toolkit.load_config(None, f"policy.model={trained.weights}", override)
    messages = said(capsys)
    assert f"may play worse: {difference}" in messages
    assert f"Add memory={trained.memory}" in messages


@pytest.mark.parametrize(
    "override",
    [
        "policy.model=STAGE/checkpoints/1",
        "policy.model=${oc.env:TRAINED}/weights",
        "stages.evaluate.policy.model=STAGE/weights",
        "stages.evaluate.weights=${oc.env:TRAINED}",
        "stages.evaluate.weights=[STAGE]",
    ],
)
def test_the_settings_are_found_however_the_weights_are_named(trained, monkeypatch, capsys, override):
    monkeypatch.setenv("TRAINED", str(trained.path))
    config = evoh.toolkit.load_config(None, override.replace("STAGE", str(trained.path)))
    settings = config["stages"]["evaluate"] if override.startswith("stages") else config
    assert (settings["method"]["prompt"]["history"], settings["policy"]["max_tokens"]) == (1, 8)
    assert "starts with none" in said(capsys)


def test_the_weights_hold_no_memory(trained):
    assert [path.name for path in trained.weights.iterdir() if path.is_dir()] == []


def test_sft_keeps_the_method_that_wrote_its_episodes(workshop, tmp_path):
    sft = {"episodes": workshop.collect, "weights": workshop.init, "steps": 1}
    weights = workshop.run(tmp_path, {"sft": sft}, "method=react")["sft"].weights
    method = evoh.toolkit.load_config(None, f"policy.model={weights}")["method"]
    assert (method["name"], method["belief"], method["prompt"]["history"]) == ("bpe", None, 1)


@pytest.mark.parametrize("method", [{"name": "model/code.py:Method"}, {"name": "bpe", "prefix": "${oc.env:HOME}"}])
def test_a_models_folder_cannot_name_code_or_read_variables(workshop, tmp_path, capsys, method):
    folder = shutil.copytree(Path(workshop.sft, "weights"), tmp_path / "model")
    evoh.write_json(folder / "evoh.json", {"method": method})
    assert evoh.toolkit.load_config(None, f"policy.model={folder}")["method"] == "bpe"
    assert "trained with other settings" in said(capsys)
