"""The stage `init`: an untrained tiny Qwen3, with a tokenizer made for the episodes' text."""

import random
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

import evoh
from evoh import Count
from evoh_train.chat_files import read_chat_file
from evoh_train.data import ChatRow, holds_episodes, training_episodes
from evoh_train.libraries import require

MOST_CALLS = 20_000
"""The tokenizer is learned from a sample of this many calls, and from every command."""
BYTE_TOKENS = 256
"""The vocabulary starts with a token for each byte, of which a text uses few."""


@dataclass
class Init(evoh.Stage):
    """Makes a tiny Qwen3 with random weights, and learns its tokenizer from the episodes' prompts and replies."""

    role: str = "actor"
    """The role that the weights are for."""
    width: Count = 96
    layers: Count = 3
    heads: Count = 4
    mlp: Count | None = None
    """The MLP's inner size. By default, twice the width."""
    context: Count = 4096
    """The most tokens in a prompt and its reply."""
    phrases: Annotated[int, Meta(ge=0)] = 256
    """The most tokens that stand for several words."""
    copying: Annotated[int, Meta(ge=0)] = 0
    """Steps of training on random tokens that repeat, so that the model can copy from its prompt. 100 are enough."""

    reads = ("seed",)
    takes = needs = ("episodes",)
    makes = ("weights",)

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"width must be a multiple of twice the heads, and {self.width} is not of {2 * self.heads}."
            )
        if self.copying and self.layers < 2:
            raise ValueError("copying needs at least 2 layers: one marks the previous token, and one finds the mark.")

    def roles(self, method: evoh.Method) -> tuple[str, ...]:
        return ()

    def check(self, job: evoh.Job) -> None:
        require("The stage 'init'")

    def run(self, job: evoh.Job) -> None:
        import torch
        import transformers

        from evoh_train.copying import ROPE_THETA, teach_copying
        from evoh_train.models import save
        from evoh_train.vocabulary import closing_ids, learn_tokenizer

        calls: list[evoh.Call] = []
        commands: list[str] = []
        for path in job.inputs.episodes:
            if not holds_episodes(path):
                calls += map(_as_call, read_chat_file(path))
                continue
            calls += evoh.StageFolder(path.parent).calls
            for episode in training_episodes(path):
                calls += episode.all_calls()
                commands += [turn.action for turn in episode.turns if turn.kind == "environment"]
        if not calls:
            raise evoh.InputError(f"The episodes given to the stage {job.name!r} hold no text to learn from.")
        calls = random.Random(0).sample(calls, min(len(calls), MOST_CALLS))
        tokenizer = learn_tokenizer(calls, commands, self.phrases)
        config = transformers.AutoConfig.for_model(
            "qwen3",
            vocab_size=len(tokenizer),
            hidden_size=self.width,
            intermediate_size=self.mlp or 2 * self.width,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            num_key_value_heads=self.heads,
            head_dim=self.width // self.heads,
            max_position_embeddings=self.context,
            tie_word_embeddings=True,
            pad_token_id=tokenizer.pad_token_id,
            eos_token_id=tokenizer.eos_token_id,
        )
        if self.copying:
            config.rope_parameters["rope_theta"] = ROPE_THETA
        torch.manual_seed(evoh.derive_seed(job.seed, "init"))
        model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
        if self.copying:
            rng = random.Random(evoh.derive_seed(job.seed, "copying"))
            teach_copying(model, range(BYTE_TOKENS, len(tokenizer)), self.copying, rng)
        model.generation_config.eos_token_id = [tokenizer.eos_token_id, *closing_ids(tokenizer, calls)]
        with evoh.replacing_folder(job.folder.weights) as draft:
            save(model, tokenizer, draft)
        evoh.say(f"{job.name}: {model.num_parameters():,} parameters, with a vocabulary of {len(tokenizer):,}")


def _as_call(row: ChatRow) -> evoh.Call:
    system = "".join(message.content for message in row.prompt if message.role == "system")
    text = "\n".join(message.content for message in row.prompt if message.role != "system")
    prompt = evoh.Prompt(text, system, tools=row.tools)
    return evoh.Call("actor", prompt, evoh.Reply(row.reply, tool_calls=row.tool_calls))
