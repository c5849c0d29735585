"""Models' folders and checkpoints as people bring them: they load whole, or the cause is named."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import evoh


@pytest.fixture
def folder(workshop, tmp_path):
    return shutil.copytree(Path(workshop.init, "weights"), tmp_path / "model")


@pytest.fixture
def adapter(folder, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder)
    get_peft_model(model, LoraConfig(r=2, target_modules="all-linear")).save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter"


def play(model):
    policy = evoh.create("policy", "transformers", model=str(model), max_tokens=1)
    return asyncio.run(policy.reply(evoh.Request(evoh.Prompt("open"))))


def rewrite(path, change):
    save_file(change(load_file(path)), path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda found: {f"base_model.model.{name}": each for name, each in found.items()}, "merge_and_unload"),
        (lambda found: {f"module.{name}": each for name, each in found.items()}, "It has module.model"),
        (lambda found: {name: each for name, each in found.items() if "1.mlp.up" not in name}, "layers.1.mlp.up_proj"),
        (lambda found: found | {"model.norm.weight": torch.ones(3)}, "Cannot load the model"),
    ],
    ids=["PEFT's prefix", "DDP's prefix", "a missing tensor", "another shape"],
)
def test_weights_that_would_stay_random_are_refused(folder, change, message):
    rewrite(folder / "model.safetensors", change)
    with pytest.raises(evoh.InputError, match=message):
        play(folder)


def test_an_adapter_that_would_have_no_effect_is_refused(adapter):
    rewrite(adapter / "adapter_model.safetensors", lambda found: {f"_orig_mod.{key}": found[key] for key in found})
    with pytest.raises(evoh.InputError, match=r"lacks the tensors .*lora_A"):
        play(adapter)


def test_what_goes_unused_is_named(folder, adapter, capsys):
    shutil.copytree(adapter, folder / "lora_adapter")
    (folder / "training_args.bin").touch()
    rewrite(folder / "model.safetensors", lambda found: found | {"v_head.weight": torch.ones(3)})
    play(folder)
    warnings = " ".join(capsys.readouterr().err.split())
    assert "also holds lora_adapter/adapter_model.safetensors, which" in warnings
    assert "does not use: v_head.weight" in warnings
    shutil.copy(folder / "model.safetensors", adapter)
    play(adapter)
    assert "also holds model.safetensors" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_exported_weights_stop_at_the_token_that_ends_a_reply(workshop, folder, tmp_path, lora):
    """A base model's end token is often not the one that its chat template puts after a reply."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = "{% for each in messages %}{{ each.content }}<|end|>{% endfor %}"
    tokenizer.eos_token = tokenizer.pad_token
    tokenizer.save_pretrained(folder)
    evoh.write_json(folder / "generation_config.json", {"eos_token_id": tokenizer.eos_token_id})
    sft = {"episodes": workshop.collect, "weights": str(folder), "steps": 1, "lora": lora}
    trained = workshop.run(tmp_path / "run", {"sft": sft})["sft"]
    ends = GenerationConfig.from_pretrained(trained.weights).eos_token_id
    assert ends == [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<|end|>")]


@pytest.fixture(scope="module")
def interrupted(workshop, tmp_path_factory):
    """A function that runs GRPO in a folder, and a folder in which that stopped after its second checkpoint."""
    out, trap = tmp_path_factory.mktemp("interrupted"), {"reward": {"trap": {"name": workshop.toy("trap")}}}

    def grpo(out):
        return workshop.grpo(out, trap, updates=3, games=1, save_every=1)

    for update in (2, 3):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(evoh.EvohError, match="trapped"):  # noqa: PT012
            patch.setenv("TRAP", f"{update} raise")
            grpo(out / "run")
        if update == 2:
            shutil.copytree(out / "run/grpo/checkpoints/1", out / "1")
    return grpo, out / "run"


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("released", [False, True], ids=["with a manifest", "as first released"])
@pytest.mark.parametrize(
    ("name", "spoil"),
    [("optimizer.pt", Path.unlink), ("optimizer.pt", cut), ("scheduler.pt", Path.unlink), ("model.safetensors", cut)],
)
def test_a_damaged_checkpoint_is_named(interrupted, tmp_path, released, name, spoil):
    grpo, run = interrupted
    checkpoint = shutil.copytree(run, tmp_path / "run") / "grpo/checkpoints/2"
    if released:
        (checkpoint / "files.json").unlink(missing_ok=True)
    spoil(checkpoint / name)
    with pytest.raises(evoh.InputError, match=f"checkpoints/2 is damaged: {name} "):
        grpo(tmp_path / "run")


def test_training_goes_back_to_a_whole_checkpoint(interrupted, tmp_path, weights_of, capsys):
    grpo, run = interrupted
    whole, damaged = (shutil.copytree(run, tmp_path / name) for name in ("whole", "damaged"))
    (whole / "grpo/checkpoints/2/files.json").unlink(missing_ok=True)
    shutil.copytree(run.with_name("1"), damaged / "grpo/checkpoints/1")
    (damaged / "grpo/checkpoints/2/memory/bank.json").unlink()
    expected, found = grpo(whole), grpo(damaged)
    assert "training goes back to step 1" in " ".join(capsys.readouterr().err.split())
    torch.testing.assert_close(weights_of(found), weights_of(expected), atol=0, rtol=0)
    assert list(found.episodes) == list(expected.episodes)
