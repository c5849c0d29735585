"""TRL's vLLM code on a stand-in for the engine, whose log-probabilities match only while its weights are in sync."""

import math
import os
import runpy
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest

import evoh

FAKE = Path(__file__).with_name("fake_vllm.py")


def gaps(stage):
    return [line.values["logprob_gap"] for line in stage.metrics if line.step]


@pytest.mark.parametrize(("mode", "options"), [("colocate", {"lora": {"rank": 2}}), ("server", {})])
def test_sampling_follows_the_weights_and_is_corrected(workshop, tmp_path, monkeypatch, trainers, mode, options):
    fake = runpy.run_path(str(FAKE))
    for patch in fake["patches"](f"{workshop.init}/weights"):
        monkeypatch.setattr(*patch, raising=False)
    options = options | {"vllm": {"mode": mode}, "mini_batch": 8, "games": 2, "validate_every": 2, "validate_games": 1}
    # TRL sets a launcher's variables for the engine.
    with mock.patch.dict(os.environ):
        trained = workshop.grpo(tmp_path, temperature=1.2, **options)
    generation = trainers[0].vllm_generation
    engine = generation.llm if mode == "colocate" else generation.vllm_client
    assert gaps(trained) == pytest.approx([fake["BIAS"]] * 2, abs=1e-4)
    assert engine.syncs == 3
    assert {(call["temperature"], call["max_tokens"]) for call in engine.calls} == {(1.2, 8), (0.4, 8)}
    assert {turn.reply.finish for episode in trained.episodes for turn in episode.turns} >= {"stop"}
    assert all(math.isfinite(line.values["grad_norm"]) for line in trained.metrics if line.step)


@pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")
def test_a_missing_vllm_is_explained(workshop, tmp_path):
    with pytest.raises(evoh.InputError, match=r'pip install .*"\.\[train,vllm\]"'):
        workshop.grpo(tmp_path, vllm={"mode": "colocate"})


@pytest.mark.slow
def test_two_ranks_stay_in_step_on_a_server(workshop, tmp_path):
    """One validation game leaves a rank with nothing to ask."""
    stages = workshop.grpo_stages(vllm={"mode": "server"}, validate_every=1, validate_games=1)
    done = workshop.launch(tmp_path / "run", stages, processes=2, program=[FAKE], SERVED=f"{workshop.init}/weights")
    assert done.returncode == 0, done.stderr
    assert gaps(evoh.open_run(tmp_path / "run")["grpo"]) == pytest.approx([0.01] * 2, abs=1e-4)
