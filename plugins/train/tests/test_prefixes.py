import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from evoh_train.chat import Chat
from evoh_train.models import choose_dtype
from evoh_train.prefixes import PrefixCache
from evoh_train.sampling import sample
from evoh_train.serving import Draw


@pytest.mark.parametrize(
    ("architecture", "reuses"),
    [
        ({"model_type": "qwen3", "num_key_value_heads": 1}, True),
        ({"model_type": "gpt2"}, True),
        ({"model_type": "mistral", "num_key_value_heads": 2, "sliding_window": 8}, False),
    ],
    ids=["qwen3", "gpt2", "sliding-window"],
)
def test_reused_prefixes_give_the_same_replies_from_fewer_tokens(workshop, architecture, reuses):
    chat = Chat(AutoTokenizer.from_pretrained(f"{workshop.init}/weights"))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = AutoConfig.for_model(**architecture, **sizes, vocab_size=len(chat.tokenizer), initializer_range=0.5)
    model = AutoModelForCausalLM.from_config(config).eval()
    widths = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].numel()))
    rng, prefixes = random.Random(0), PrefixCache(10)
    prompts = [tuple(rng.choices(range(50), k=rng.randint(30, 40))) for _ in range(10)]
    for turn in range(4):
        draws = [Draw(ids, seed, 0.7, 3) for seed, ids in enumerate([*prompts, prompts[0]])]
        afresh = sample(model, chat, draws, 16)
        widths.clear()
        for found, expected in zip(sample(model, chat, draws, 16, prefixes), afresh, strict=True):
            assert found.reply_ids == expected.reply_ids
            assert found.logprobs == pytest.approx(expected.logprobs, abs=1e-3)
        if turn in (1, 2):
            assert (sum(widths) <= 11 * (4 + 3)) == reuses
        # Prompts grow, shrink, change their end or stay as they were. At last one is new.
        prompts = [ids[: -rng.randint(0, 3) or None] + (7,) * rng.randint(0, 4) for ids in prompts]
        if turn == 2:
            prompts[3], prompts[4] = (60, 61, 62), (*prompts[5], *range(50), *range(50))


@pytest.mark.parametrize(("capability", "fastest"), [("avx2", torch.float32), ("avx512_bf16", torch.bfloat16)])
def test_fastest_is_bfloat16_only_on_a_processor_that_has_it(monkeypatch, capability, fastest):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {capability: True})
    assert (choose_dtype("fastest"), choose_dtype("auto")) == (fastest, torch.float32)
