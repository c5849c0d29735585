"""What only matters for a large model on GPUs, checked without either."""

import random
import shutil
from types import SimpleNamespace

import pytest
import torch
import transformers
import trl.trainer.utils

import evoh
from evoh_train.grpo import trainer as grpo
from evoh_train.grpo.batches import micro_batches
from evoh_train.grpo_rows import TrainingRow

QWEN3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "architectures": ["Qwen3ForCausalLM"],
}


class BothLoaded(Exception):
    pass


def test_neither_the_policy_nor_the_reference_is_spread_over_gpus(workshop, tmp_path, monkeypatch):
    """A weightless Qwen3-8B loads as on a node of eight GPUs. FSDP needs it whole on each rank."""
    model = tmp_path / "Qwen3-8B"
    transformers.AutoConfig.for_model("qwen3", **QWEN3_8B).save_pretrained(model)
    transformers.AutoTokenizer.from_pretrained(f"{workshop.init}/weights").save_pretrained(model)
    loaded = []

    def load_weightless(cls, source, *, device_map=None, output_loading_info=False, **options):
        with torch.device("meta"):
            weightless = cls(transformers.AutoConfig.from_pretrained(source))
        loaded.append((weightless.num_parameters(), device_map))
        if len(loaded) == 2:
            raise BothLoaded
        return (weightless, {"missing_keys": (), "unexpected_keys": ()}) if output_loading_info else weightless

    monkeypatch.setattr(transformers.Qwen3ForCausalLM, "from_pretrained", classmethod(load_weightless))
    # TRL chooses a device map by the kind of device, and FSDP leaves the model where it is until training starts.
    monkeypatch.setattr(trl.trainer.utils, "PartialState", lambda: SimpleNamespace(device=torch.device("cuda", 7)))
    monkeypatch.setattr(transformers.Trainer, "_move_model_to_device", lambda *args: None)
    with pytest.raises(BothLoaded):
        workshop.grpo(tmp_path / "run", "policy.dtype=bfloat16", weights=str(model))
    assert loaded == [(8_190_735_360, None)] * 2


@pytest.mark.parametrize("ranks", [1, 3])
def test_micro_batches_are_full_and_within_the_token_budget(ranks):
    rng, stage = random.Random(ranks), evoh.create("stage", "grpo", micro_batch=8, micro_batch_tokens=100)
    rows = [TrainingRow(evoh.Tokens((0,) * int(2 ** rng.uniform(1, 7)), (number,)), 1.0) for number in range(200)]
    batches = micro_batches(rows, stage.rows_per_pass, ranks)
    assert sorted(row.tokens.reply_ids[0] for batch in batches for row in batch if row.copies) == list(range(200))
    lengths = [[len(row.tokens.prompt_ids) + 1 for row in batch] for batch in batches]
    for batch, following in zip(lengths, [*lengths[1:], None], strict=True):
        each, left_over = divmod(len(batch), ranks)
        assert not left_over
        assert each == 1 or (each <= 8 and each * max(batch) <= 100)
        assert not following or each == 8 or (each + 1) * max(following[:ranks]) > 100
    assert {len(batch) // ranks for batch in batches} >= {1, 8}


def test_a_token_budget_changes_the_passes_and_not_the_update(workshop, tmp_path, monkeypatch, optimizer_steps):
    sizes, inputs = [], grpo.loss_inputs
    monkeypatch.setattr(grpo, "loss_inputs", lambda rows, device: (sizes.append(len(rows)), inputs(rows, device))[1])
    workshop.grpo(tmp_path / "whole", updates=1, micro_batch=100)
    workshop.grpo(tmp_path / "parts", updates=1, micro_batch=100, micro_batch_tokens=150)
    assert sizes[0] == sum(sizes[1:]) > max(sizes[1:]) > 1
    torch.testing.assert_close(*([grad for _, grad in step.values()] for step in optimizer_steps), atol=1e-5, rtol=1e-3)


def test_replies_that_reach_max_tokens_are_counted(workshop, tmp_path):
    trained = workshop.grpo(tmp_path, "policy.max_tokens=3", updates=1)
    finishes = [turn.reply.finish for episode in trained.episodes for turn in episode.turns]
    (line,) = trained.metrics
    assert 0 < line.values["truncated_share"] == finishes.count("length") / len(finishes) < 1


def test_too_small_a_disk_is_refused_before_anything_is_collected(workshop, tmp_path, monkeypatch):
    """Two checkpoints of eight billion parameters coexist, each with 4 bytes of weight and at least 4 of optimiser."""
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=127e9))
    stages = {"collect": {}, **workshop.grpo_stages(updates=10, weights=None)}
    with pytest.raises(evoh.InputError, match=r"need at least 128 GB, and .* has 127 GB free"):
        workshop.run(tmp_path / "run", stages, "policy.model=Qwen/Qwen3-8B")
    assert not (tmp_path / "run").exists()
