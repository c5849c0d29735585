"""A small model with Qwen3's architecture, chat template and special tokens, made without a download."""

import random
from importlib.util import find_spec
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import evoh
from evoh_train.chat import Chat


def make_qwen(folder, prompts, actions, steps=80):
    """After a few steps of training, it answers any prompt with a thought and one of the actions, at random."""
    replies = [f"<think>Hm.\nWell.</think><action>{action}</action>" for action in actions]
    tokenizer = _tokenizer([text for prompt in prompts for text in (prompt.system, prompt.text)] + replies * 20)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "max_position_embeddings": 16384}
    # vLLM's smallest attention head has 32 dimensions.
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    config = AutoConfig.for_model(
        "qwen3", vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes, **heads
    )
    torch.manual_seed(0)
    model, chat, rng = AutoModelForCausalLM.from_config(config), Chat(tokenizer, thinking=True), random.Random(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(steps):
        for reply in rng.sample(replies, 2):
            prompt, target = chat.prompt_ids(rng.choice(prompts)), chat.reply_ids(evoh.Reply(reply))
            labels = torch.tensor([(-100,) * len(prompt) + target])
            model(torch.tensor([prompt + target]), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _tokenizer(texts):
    backend = Tokenizer(models.BPE())
    # Tokens may span words, which keeps the prompts short.
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split("\n", "isolated"), pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    backend.decoder = decoders.ByteLevel()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    texts = [part for text in texts for part in text.replace("<think>", "").split("</think>")]
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    backend.add_tokens(["<think>", "</think>"])
    template = (Path(find_spec("trl").origin).parent / "chat_templates" / "qwen3.jinja").read_text()
    tokens = {"pad_token": special[0], "eos_token": special[2]}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **tokens)
