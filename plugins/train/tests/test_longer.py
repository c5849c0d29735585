"""Checkpoints that are kept and scored, and finished runs that are made longer."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import evoh

EVALUATE = {"name": "evaluate", "weights": "grpo", "memory": "grpo", "limit": 3}
# Its last lessons wait for the end of the run, which a continued run must not have seen.
WAITING = "method.experience.background=true"


def run(workshop, out, updates, *overrides, **options):
    return workshop.run(out, workshop.grpo_stages(updates=updates, **options) | {"evaluate": EVALUATE}, *overrides)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_same_training(one, other):
    weights = [load_file(each.weights / "model.safetensors") for each in (one, other)]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    for name in ("episodes.jsonl", "edits.jsonl", "memory/bank.json"):
        assert (one.path / name).read_text() == (other.path / name).read_text()
    assert [line.values["kl"] for line in one.metrics] == [line.values["kl"] for line in other.metrics]


@pytest.mark.slow
def test_one_entry_scores_every_kept_checkpoint_with_its_own_bank(workshop, tmp_path):
    stages = workshop.grpo_stages(updates=5, keep_every=2, save_every=3) | {"curve": EVALUATE | {"checkpoint": "all"}}
    kept = workshop.run(tmp_path / "kept", stages)
    assert list(kept) == ["grpo", "curve-2", "curve-4", "curve-5"]
    assert sorted(path.name for path in (kept["grpo"].path / "checkpoints").iterdir()) == ["2", "4", "5"]
    short = run(workshop, tmp_path / "short", 2)
    assert list(kept["curve-2"].episodes) == list(short["evaluate"].episodes) != list(kept["curve-5"].episodes)
    banks = [(each.memory / "bank.json").read_text() for each in (kept["curve-2"], short["grpo"], kept["curve-5"])]
    assert banks[0] == banks[1] != banks[2]
    assert list(evoh.run(tmp_path / "kept/config.yaml", out=str(tmp_path / "kept")).summaries) == list(kept)[1:]


@pytest.mark.parametrize(
    ("options", "checkpoint", "message"),
    [({}, "all", "one stage that keeps checkpoints"), ({"keep_every": 2, "updates": 5}, 3, "Choices: 2, 4, 5, all")],
)
def test_a_checkpoint_that_will_not_be_kept_is_refused_at_once(workshop, tmp_path, options, checkpoint, message):
    with pytest.raises(evoh.InputError, match=message):
        workshop.run(tmp_path, workshop.grpo_stages(**options) | {"curve": EVALUATE | {"checkpoint": checkpoint}})


def test_a_continued_run_equals_one_that_was_longer_from_the_start(workshop, tmp_path, capsys):
    settings = WAITING, "reward.call-budget.calls=0", "reward.efficiency.schedule=linear"
    short = run(workshop, tmp_path / "run", 2, *settings)
    scored, weights = list(short["evaluate"].episodes), (short["grpo"].weights / "model.safetensors").read_bytes()
    before = files(tmp_path / "run")
    with pytest.raises(evoh.InputError, match=r"reward\.efficiency\.schedule=linear .* reward\.efficiency\.updates=2"):
        run(workshop, tmp_path / "run", 4, *settings)
    assert files(tmp_path / "run") == before

    settings += ("reward.efficiency.updates=2",)
    optimizer = (tmp_path / "run/grpo/checkpoints/2/optimizer.pt").rename(tmp_path / "optimizer.pt")
    with pytest.raises(evoh.InputError, match=r"cannot go on to 4:\s+.*optimizer\.pt is missing"):
        run(workshop, tmp_path / "run", 4, *settings)
    optimizer.rename(tmp_path / "run/grpo/checkpoints/2/optimizer.pt")
    assert files(tmp_path / "run") == before

    continued = run(workshop, tmp_path / "run", 4, *settings)
    assert "resuming after step 2" in capsys.readouterr().err
    whole = run(workshop, tmp_path / "whole", 4, *settings)
    assert_same_training(continued["grpo"], whole["grpo"])
    assert list(continued["evaluate"].episodes) == list(whole["evaluate"].episodes) != scored
    (aside,) = (tmp_path / "run/superseded").iterdir()
    assert list(evoh.StageFolder(aside / "evaluate").episodes) == scored
    assert (aside / "grpo/weights/model.safetensors").read_bytes() == weights
    assert [stage.faults() for stage in continued.values()] == [[], []]


@pytest.mark.slow
def test_a_shared_stage_is_continued_in_a_copy(workshop, tmp_path, capsys):
    shared = f"shared={tmp_path / 'shared'}"
    for name in ("one", "other"):
        run(workshop, tmp_path / name, 1, shared)
    before = files(tmp_path / "shared")
    # The evaluation is left out at first, and must notice all the same.
    run(workshop, tmp_path / "one", 2, shared, "stages.evaluate=null")
    assert "resuming after step 1" in capsys.readouterr().err
    assert not (tmp_path / "one/evaluate").exists()
    one = run(workshop, tmp_path / "one", 2, shared)
    assert before.items() <= files(tmp_path / "shared").items()
    other = evoh.open_run(tmp_path / "other")
    assert [[line.step for line in each["grpo"].metrics] for each in (one, other)] == [[1, 2], [1]]
    assert one["evaluate"].record().identity["inputs"]["weights"] == [one["grpo"].record().key]


TERM = (
    "import evoh\ndef late(episode, progress: evoh.TrainingProgress):\n    return progress.update / progress.updates\n"
)


@pytest.mark.slow
def test_what_cannot_be_continued_is_named(workshop, tmp_path):
    (tmp_path / "terms.py").write_text(TERM)
    late, options = f"reward.late.name={tmp_path / 'terms.py'}:late", {"schedule": "cosine", "warmup": 0.5}
    run(workshop, tmp_path / "run", 2, late, **options)
    for updates, more in ((1, {}), (4, {"kl": 0.5})):
        with pytest.raises(evoh.InputError, match="a config that gives other results"):
            run(workshop, tmp_path / "run", updates, late, **options, **more)
    shutil.rmtree(tmp_path / "run/grpo/checkpoints")
    with pytest.raises(evoh.InputError) as refused:
        run(workshop, tmp_path / "run", 4, late, **options)
    for obstacle in ("stages.grpo.schedule=cosine", "stages.grpo.warmup=0.5", "'late'", "has been deleted"):
        assert obstacle in str(refused.value)
    assert json.loads((tmp_path / "run/grpo/stage.json").read_text())["done"]
