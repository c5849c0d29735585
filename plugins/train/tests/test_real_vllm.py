"""The experiment `paper` on real vLLM, on a CPU. `make test-vllm` installs that build and runs these tests."""

import contextlib
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import torch

import evoh

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("vllm"), reason="`make test-vllm` runs these")]

HERE = Path(__file__).parent
GAMES = {} if "ALFWORLD_DATA" in os.environ else {"env.games": "generated"}
SIZES = {
    "holdout": 1,
    "limit": 2,
    "max_steps": 3,
    "policy.max_tokens": 64,
    "stages.collect": {"limit": 2, "max_steps": 70},
    "stages.sft": {"steps": 2, "batch": 2},
    "stages.grpo": {"updates": 2, "games": 2, "group": 3, "mini_batch": 10, "save_every": 1, "validate_every": 2},
    "stages.grpo.vllm.tensor_parallel": 2,
}
ACTIONS = ["look", "inventory", "recall apple", "note look first", "commit find it", "dance"]
EVALUATIONS = [f"evaluate{whose}-valid_{split}" for whose in ("-untrained", "-sft", "") for split in ("seen", "unseen")]


@pytest.fixture
def demonstrations(tmp_path):
    """The scripted teacher's turns in the games that `paper` collects."""
    later = dict.fromkeys(("sft", "grpo", "evaluate-untrained", "evaluate-sft", "evaluate"))
    scripted = {"roles.teacher": "scripted", "method.experience.consolidator": "rules", "report": False}
    evoh.run("paper", GAMES, SIZES, scripted, {"stages": later}, out=str(tmp_path / "scripted"))
    return [turn for episode in evoh.read_episodes(tmp_path / "scripted" / "collect") for turn in episode.turns]


def place_in_game(prompt):
    found = re.match(r"Objective: .*\nSteps used: \d+", prompt)
    return found and found[0]


def kill_tree(process):
    """The launcher is frozen first. Otherwise it could see a rank die, and exit with a status of its own."""
    with contextlib.suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(process.pid)
        launcher.suspend()
        for each in [*launcher.children(recursive=True), launcher]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()


def test_paper_runs_on_two_ranks_through_a_kill(tmp_path, fake_service, demonstrations, weights_of):
    """Only the sizes, the model and the hosted service differ from the real run."""
    make_qwen = runpy.run_path(str(HERE / "qwen_shaped.py"))["make_qwen"]
    model = make_qwen(tmp_path / "model", [turn.prompt for turn in demonstrations], ACTIONS)
    out, launches = tmp_path / "run", []
    replies = {place_in_game(turn.prompt.text): turn.reply.text for turn in demonstrations}

    def claude(seen):
        if place := place_in_game(seen.text):
            return replies[place]
        # The second update has been trained by now, and is waiting for its consolidation.
        if len(launches) == 1 and (out / "grpo/checkpoints/1").exists():
            kill_tree(launches[0])
        lesson = {"op": "add", "category": "general_skills", "title": f"Lesson {seen.number}", "episodes": [1]}
        return json.dumps({"edits": [lesson | {"text": f"Try plan{seen.number} and idea{seen.number}."}]})

    def launch():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        config = HERE.parent / "evoh_train" / "launchers" / "fsdp.yaml"
        command = [sys.executable, "-m", "accelerate.commands.launch", f"--config_file={config}", "--num_processes=2"]
        command += [f"--main_process_port={port}", HERE / "as_on_gpus.py", "run", "paper", f"out={out}"]
        command += [f"{key}={json.dumps(value)}" for key, value in (GAMES | SIZES | {"policy.model": model}).items()]
        (watched := tmp_path / f"launch-{len(launches)}").mkdir()
        service = {"ANTHROPIC_BASE_URL": fake_service.policy("anthropic")["base_url"], "WATCHED": str(watched)}
        with (watched / "output").open("w") as output:
            launches.append(subprocess.Popen(command, env=os.environ | service, stdout=output, stderr=output))
            try:
                return launches[-1].wait(timeout=3600), (watched / "output").read_text()
            except BaseException:
                kill_tree(launches[-1])
                raise

    fake_service.answer = claude
    status, output = launch()
    assert status == -9, output
    assert len(list(out.glob("grpo/checkpoints/1/optimizer/*.distcp"))) == 2
    status, output = launch()
    assert status == 0, output
    assert "grpo: resuming after step 1" in output
    assert "Traceback" not in output
    run = evoh.open_run(out)

    # Collection was paid for once, and LoRA changed the layers' matrices alone.
    assert run["collect"].summary().won == 2
    assert sum(bool(place_in_game(seen.text)) for seen in fake_service.seen) == len(demonstrations)
    from safetensors.torch import load_file

    start, taught, reinforced = load_file(f"{model}/model.safetensors"), weights_of(run["sft"]), weights_of(run["grpo"])
    changed = {name for name in start if not torch.equal(start[name].float(), taught[name])}
    assert changed == {name for name in start if "proj" in name}

    # GRPO trained every weight, on replies that vLLM sampled from the trainer's weights, and the bank grew meanwhile.
    updates = [line for line in run["grpo"].metrics if line.step]
    assert [line.step for line in updates] == [1, 2]
    for line in updates:
        assert line.values["grad_norm"] > 0
        assert 0 < line.values["logprob_gap"] < 0.05
        assert line.values["importance_capped"] == 0
        assert line.values["edits/add"] >= 1
    assert "holdout/success" in updates[1].values
    assert all(not torch.equal(taught[name], reinforced[name]) for name in taught)
    assert len({turn.action for episode in run["grpo"].episodes for turn in episode.turns} & set(ACTIONS)) > 2
    assert [(run[name].summary().episodes, run[name].summary().errors) for name in EVALUATIONS] == [(2, 0)] * 6

    for rank in (0, 1):
        notes = [json.loads(line) for line in (tmp_path / f"launch-1/{rank}.jsonl").read_text().splitlines()]
        (reference,) = (note for note in notes if note["event"] == "reference")
        assert (reference["sharded"].count("FSDPQwen3DecoderLayer"), reference["dtype"]) == (2, "torch.bfloat16")
        # One engine across both ranks for GRPO, then one on each rank for each evaluation, with the earlier ones freed.
        engines = [note for note in notes if note["event"] == "engine"]
        assert [note["tensor_parallel"] for note in engines] == [2, 1, 1, 1, 1, 1, 1]
        assert [(note["trainers"], note["engines"]) for note in engines[1:]] == [(0, 0)] * 6
        assert notes[-3:] == [{"event": "batch", "prompts": 1}] * 3
