"""What a GRPO update spends beside the model: the harness, and the engine."""

import time

import pytest

import evoh

torch = pytest.importorskip("torch")

MOST_OVERHEAD = 1.15
SMALL = {
    "env": {"name": "alfworld", "games": "generated"},
    "policy": {"threads": 1},
    "report": False,
    "stages": dict.fromkeys(["evaluate-teacher", "evaluate-untrained", "evaluate-sft", "evaluate"]),
}


@pytest.fixture(scope="module")
def update(tmp_path_factory):
    """Runs one update from a briefly tuned tiny policy, whose replies have the usual length."""
    shared = tmp_path_factory.mktemp("shared")
    start = {"stages": {"collect": {"limit": 120}, "sft": {"steps": 100}, "grpo": {"updates": 1}}}

    def run(**grpo):
        out = tmp_path_factory.mktemp("run")
        evoh.run("tiny", SMALL, start, {"stages": {"grpo": grpo}}, out=str(out), shared=str(shared))
        return evoh.open_run(out)["grpo"]

    return run


def report(benchmark, capsys, **figures):
    benchmark.extra_info.update(figures)
    with capsys.disabled():
        print(f"\n{benchmark.name}: " + ", ".join(f"{name} {value:.2f}" for name, value in figures.items()))


def test_a_rollout_batch_against_bare_generate(benchmark, update, monkeypatch, capsys):
    """`generate` gets the same batches, already tokenised and padded. Both sides are timed in CPU seconds."""
    from evoh_train.grpo import director, trainer

    sample, play_batch, batches, seconds = trainer.sample, director.play_batch, [], {}

    def recording(model, chat, draws, batch_size):
        batches.append((model, chat, draws))
        return sample(model, chat, draws, batch_size)

    def timed(*arguments):
        start = time.process_time()
        batch = benchmark.pedantic(play_batch, arguments)
        seconds["rollout"], seconds["generate"] = time.process_time() - start, 0.0
        for model, chat, draws in batches:
            ids = {"input_ids": [list(draw.prompt_ids) for draw in draws]}
            inputs = chat.tokenizer.pad(ids, padding_side="left", return_tensors="pt")
            settings = {"temperature": draws[0].temperature, "max_new_tokens": draws[0].max_tokens}
            start = time.process_time()
            model.generate(**inputs, **settings, do_sample=True, top_k=0, use_cache=True)
            seconds["generate"] += time.process_time() - start
        return batch

    monkeypatch.setattr(trainer, "sample", recording)
    monkeypatch.setattr(director, "play_batch", timed)
    played = update(games=16, group=8, max_steps=15)
    ratio = seconds["rollout"] / seconds["generate"]
    report(benchmark, capsys, **seconds, ratio=ratio)
    assert sum(len(draws) for _, _, draws in batches) == sum(len(episode.turns) for episode in played.episodes)
    assert ratio <= MOST_OVERHEAD


def test_an_update_on_the_fast_engine_and_on_the_stock_one(benchmark, update, capsys):
    """Wall-clock seconds, since the stock engine plays in two worker processes. Starting them is included."""
    pytest.importorskip("alfworld")
    size = {"games": 2, "group": 4, "max_steps": 15, "processes": 2}
    fast = benchmark.pedantic(update, kwargs=size)
    stock = update(**size, env={"engine": "stock"})
    seconds = {
        name: sum(value for line in stage.metrics for key, value in line.values.items() if key.startswith("seconds/"))
        for name, stage in (("fast", fast), ("stock", stock))
    }
    report(benchmark, capsys, **seconds, ratio=seconds["stock"] / seconds["fast"])
    assert list(fast.episodes) == list(stock.episodes)
    assert seconds["fast"] < seconds["stock"]
