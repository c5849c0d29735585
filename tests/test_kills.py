"""A pipeline that is killed again and again ends exactly as one that was left alone."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

import evoh

EXPERIMENT = """
env: {games: generated}
method: {batch: 8, experience: {background: true}}
report: false
stages:
  collect: {limit: 400}
  frozen: {name: evaluate, memory: collect, repeats: 3}
  online: {name: evaluate, memory: collect, learn: true, repeats: 3}
"""
RESULTS = ("episodes.jsonl", "edits.jsonl", "metrics.jsonl", "memory/bank.json", "memory/pending.json")


def results(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for name in RESULTS for path in folder.glob(f"*/{name}")}


def written(folder):
    return sum(path.stat().st_size for path in folder.glob("*/episodes.jsonl"))


@pytest.mark.slow
def test_random_kills_lose_replay_and_double_nothing(tmp_path):
    experiment = tmp_path / "pipeline.yaml"
    experiment.write_text(EXPERIMENT)
    clean = evoh.run(experiment, out=tmp_path / "clean").folder
    folder, rng, kills = tmp_path / "killed", random.Random(0), 24
    stages_hit = set()
    # Each kill comes a random moment after the run has got a little further, so that they spread over all stages.
    for number in range(kills):
        mark = written(clean) * number / (kills + 2)
        command = [sys.executable, "-m", "evoh", "run", str(experiment), f"out={folder}"]
        environment = os.environ | {"PYTHONHASHSEED": str(number)}
        with subprocess.Popen(
            [*command, f"workers={rng.choice([1, 16])}"], stderr=subprocess.PIPE, env=environment
        ) as run:
            before = written(folder)
            while run.poll() is None and written(folder) <= max(mark, before):
                time.sleep(0.002)
            time.sleep(rng.random() * 0.02)
            run.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            errors = run.stderr.read().decode()
        assert run.returncode in (-signal.SIGKILL, 130), errors
        assert "Traceback" not in errors
        assert written(folder) >= before
        stages_hit.add(list(evoh.open_run(folder))[-1])
    evoh.run(experiment, out=folder)
    assert stages_hit == {"collect", "frozen", "online"}
    assert results(folder) == results(clean)


def test_results_and_memory_do_not_depend_on_workers_or_the_hash_seed(evoh_command, tmp_path):
    (tmp_path / "pipeline.yaml").write_text(EXPERIMENT)
    small = ["stages.collect.limit=48", "stages.frozen=null", "stages.online.repeats=1", "limit=24"]
    for workers in (1, 16):
        environment = os.environ | {"PYTHONHASHSEED": str(workers)}
        evoh_command("run", "pipeline.yaml", *small, f"workers={workers}", f"out={workers}", env=environment)
    assert len(results(tmp_path / "1")) == 2 * len(RESULTS)
    assert results(tmp_path / "1") == results(tmp_path / "16")


TRAINING = [
    "env={train_games: 24, valid_games: 12, max_receptacles: 5, max_objects: 4}",
    "max_steps=12",
    "report=false",
    "stages.init={width: 16, layers: 1, heads: 2}",
    "stages.sft={steps: 120, batch: 8, save_every: 20}",
    "stages.grpo={updates: 6, games: 2, group: 3, save_every: 2}",
]


@pytest.mark.slow
def test_random_kills_during_training_end_with_the_same_weights(tmp_path):
    def contents(folder):
        patterns = ("*/weights/*.safetensors", "*/episodes.jsonl", "*/edits.jsonl", "*/memory/*")
        return {path.relative_to(folder): path.read_bytes() for each in patterns for path in folder.glob(each)}

    command = [sys.executable, "-m", "evoh", "run", "quickstart", *TRAINING]
    clean, folder, rng = tmp_path / "clean", tmp_path / "killed", random.Random(0)
    subprocess.run([*command, f"out={clean}"], check=True, capture_output=True)
    signs = ["init/stage.json", "sft/checkpoints/[0-9]*", "grpo/metrics.jsonl", "grpo/checkpoints/[0-9]*"]
    for sign in [*signs, "evaluate-untrained/stage.json"]:
        with subprocess.Popen([*command, f"out={folder}"], stderr=subprocess.PIPE) as run:
            while run.poll() is None and not any(folder.glob(sign)):
                time.sleep(0.005)
            time.sleep(rng.random() * 0.1)
            run.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            errors = run.stderr.read().decode()
        assert (run.returncode in (-signal.SIGKILL, 130), "Traceback" in errors) == (True, False), errors
    subprocess.run([*command, f"out={folder}"], check=True, capture_output=True)
    assert len(list(folder.glob("*/weights/*.safetensors"))) == 3
    assert contents(folder) == contents(clean)
