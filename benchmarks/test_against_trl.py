"""A GRPO update in evoh and in TRL's own multi-turn `GRPOTrainer`, on the same model, game, turns and reply lengths.

The model's weights are set so that every reply is a six-token tool call that goes to a random place. So no episode
ends early on either side, and the arithmetic costs what any weights would. Each trainer builds prompts its own way:
TRL extends one conversation, and evoh writes a new prompt each turn with the tiny policy's 8 actions of history.
"""

import itertools
import re
import time
from dataclasses import dataclass

import pytest

import evoh

torch = pytest.importorskip("torch")

LEAST_SPEED_UP = 2
TURNS, GROUP, UPDATES, PLACES = 15, 8, 3, 6
ENV = {"games": "generated"}
OPENING = ["<tool_call>", '\n{"name": "act", "arguments": {"command": "']
CLOSING = ['"}}\n', "</tool_call>", "<|im_end|>"]
REPLY_TOKENS = len(OPENING) + 1 + len(CLOSING)


@dataclass
class ToolCalls(evoh.Method):
    """ReAct's prompt, with the action read from a tool call."""

    async def begin(self, briefing, models):
        style = {"instructions": False, "history": 8, "results": 0, "commands": "folded"}
        agent = await evoh.create("method", "react", prompt=style).begin(briefing, models)
        agent.read = lambda reply: evoh.Decision("", re.search(r'"command": "(.*)"', reply.text)[1])
        return agent


@pytest.fixture(scope="module")
def task():
    return evoh.create("environment", "alfworld", **ENV).tasks("train")[0]


@pytest.fixture(scope="module")
def model_folder(task, tmp_path_factory):
    game = evoh.create("environment", "alfworld", **ENV)
    start = game.reset(task, 0)
    commands = [command for command in start.admissible if command.startswith("go to")][:PLACES]
    seen = [start, *map(game.step, commands)]
    texts = [" ".join([each.text, each.objective, *each.admissible]) for each in seen]
    tokenizer = make_tokenizer(texts, commands)
    folder = tmp_path_factory.mktemp("model")
    make_model(tokenizer, commands).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_tokenizer(texts, commands):
    """Byte-level BPE, learned from the game's text and from the chat template's, so that it suits both sides."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast
    from trl.chat_template_utils import qwen2_5_chat_template

    backend = ByteLevelBPETokenizer()
    fixed_text = [qwen2_5_chat_template, "Objective Steps used Recent actions Observation Admissible commands"]
    backend.train_from_iterator([*texts, *fixed_text], vocab_size=1500, min_frequency=1, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, chat_template=qwen2_5_chat_template)
    special = {"eos_token": "<|im_end|>", "pad_token": "<|pad|>", "extra_special_tokens": ["<|im_start|>"]}
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens([*OPENING, *commands, *CLOSING[:-1]])
    return tokenizer


def make_model(tokenizer, commands):
    """The size of `quickstart`'s model. One coordinate of a token's embedding says which tokens may follow it."""
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 3, "head_dim": 24}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4}
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    config = AutoConfig.for_model(
        "qwen3", vocab_size=len(tokenizer), tie_word_embeddings=False, **sizes, **heads, **ids
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    reply = [*([token] for token in OPENING), commands, *([token] for token in CLOSING)]
    chain = [list(range(len(tokenizer))), *map(tokenizer.convert_tokens_to_ids, reply)]
    embeddings, head = model.get_input_embeddings().weight.data, model.get_output_embeddings().weight.data
    head.zero_()
    for coordinate, (tokens, following) in enumerate(itertools.pairwise(chain)):
        embeddings[tokens] = 0
        embeddings[tokens, coordinate] = 10
        head[following, coordinate] = 4
    return model


def seconds_per_update(stamps):
    """The first update warms both trainers up, and is not counted."""
    assert len(stamps) == UPDATES
    return (stamps[-1] - stamps[0]) / (UPDATES - 1)


def update_in_trl(model_folder, task, out):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    stamps, played = [], []

    class Game:
        def reset(self, **row):
            self._game, self._commands = evoh.create("environment", "alfworld", **ENV), []
            start = self._game.reset(task, 0)
            return f"{start.text} {start.objective}"

        def act(self, command: str) -> str:
            """Give a command.

            Args:
                command: The command.
            """
            self._commands.append(command)
            return self._game.step(command).text

        def get_reward(self):
            played.append(len(self._commands))
            return -float(sum(first == second for first, second in itertools.pairwise(self._commands)))

    class Clock(TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            stamps.append(time.process_time())

    config = GRPOConfig(
        output_dir=str(out),
        max_steps=UPDATES,
        num_generations=GROUP,
        per_device_train_batch_size=GROUP,
        # One more reply follows the last tool result.
        max_tool_calling_iterations=TURNS - 1,
        max_completion_length=4096,
        beta=0.0,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    GRPOTrainer(
        AutoModelForCausalLM.from_pretrained(model_folder),
        args=config,
        train_dataset=Dataset.from_dict({"prompt": [[{"role": "user", "content": ""}]] * UPDATES}),
        processing_class=AutoTokenizer.from_pretrained(model_folder),
        environment_factory=Game,
        callbacks=[Clock()],
    ).train()
    assert played == [TURNS - 1] * GROUP * UPDATES
    return seconds_per_update(stamps)


def update_in_evoh(model_folder, task, out, monkeypatch):
    stamps, log_metrics = [], evoh.Job.log_metrics

    def stamping(job, step, values):
        log_metrics(job, step, values)
        stamps.append(time.process_time())

    monkeypatch.setattr(evoh.Job, "log_metrics", stamping)
    grpo = {"task": task.id, "updates": UPDATES, "games": 1, "group": GROUP, "kl": 0, "micro_batch": 64}
    config = {
        "env": {"name": "alfworld", **ENV},
        "method": f"{__file__}:ToolCalls",
        "policy": {"name": "transformers", "model": str(model_folder), "max_tokens": REPLY_TOKENS},
        "reward": {"spam": {"weight": -1}},
        "max_steps": TURNS,
        "stages": {"grpo": grpo},
    }
    evoh.run(config, out=str(out), report=False)
    episodes = list(evoh.open_run(out)["grpo"].episodes)
    assert [len(episode.turns) for episode in episodes] == [TURNS] * GROUP * UPDATES
    assert {turn.reply.usage.output_tokens for episode in episodes for turn in episode.turns} == {REPLY_TOKENS}
    return seconds_per_update(stamps)


def test_an_update_against_trls_own(benchmark, model_folder, task, tmp_path, monkeypatch, capsys):
    """Both sides are timed in CPU seconds, on one thread, and include play, rewards and the optimiser step."""
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    torch.set_num_threads(1)
    ours = benchmark.pedantic(update_in_evoh, (model_folder, task, tmp_path / "evoh", monkeypatch))
    theirs = update_in_trl(model_folder, task, tmp_path / "trl")
    figures = {"evoh": ours, "trl": theirs, "ratio": theirs / ours}
    benchmark.extra_info.update(figures)
    with capsys.disabled():
        print(f"\n{benchmark.name}: " + ", ".join(f"{name} {value:.2f}" for name, value in figures.items()))
    assert figures["ratio"] >= LEAST_SPEED_UP
