"""The report on a run of 20,000 episodes, against the time that it takes only to read them."""

import random
import time

from msgspec.structs import replace

import evoh
from evoh_report.page import write_page
from evoh_report.study import read_study

UPDATES = 160
EPISODES = 20_000
GAMES = 120


def write_run(folder):
    """Scripted episodes in rooms of the official size, copied into one GRPO stage with a reasoning of their own."""
    rooms = {"name": "alfworld", "games": "generated", "max_receptacles": 40, "max_objects": 40}
    evoh.run({"env": rooms, "stages": {"demos": {"name": "collect", "limit": GAMES}}}, out=folder, report=False)
    played = list(evoh.read_episodes(folder / "demos"))
    words = sorted({word for episode in played for turn in episode.turns for word in turn.result.split()})
    noise = random.Random(0)
    thoughts = [" ".join(noise.choices(words, k=40)) for _ in range(5_000)]

    def copy(number):
        episode = played[number % GAMES]
        turns = [replace(turn, thought=noise.choice(thoughts)) for turn in episode.turns]
        update = 1 + number * UPDATES // EPISODES
        return replace(episode, turns=turns, update=update, repeat=number // GAMES, rewards={"success": 10.0})

    stage = evoh.StageFolder(folder / "grpo")
    stage.path.mkdir()
    evoh.write_json(stage.path / "stage.json", {"stage": "grpo", "key": "grpo", "identity": {}, "done": True})
    stage.episodes.rewrite(copy(number) for number in range(EPISODES - GAMES))
    stage.metrics.rewrite(evoh.Metrics(step, {"success": noise.random()}) for step in range(1, UPDATES + 1))
    return stage


def test_a_report_on_20000_episodes(benchmark, tmp_path):
    stage, page = write_run(tmp_path), tmp_path / "report.html"
    try:
        started = time.process_time()
        turns = sum(len(episode.turns) for episode in stage.episodes)
        reading = time.process_time() - started
        left_out = benchmark.pedantic(lambda: write_page(read_study([tmp_path]), page), rounds=1)
        reporting = time.process_time() - started - reading
        records = stage.episodes.path.stat().st_size
    finally:
        stage.episodes.path.unlink()
    figures = {"turns": turns, "records_mb": records / 1e6, "page_mb": page.stat().st_size / 1e6, "left_out": left_out}
    benchmark.extra_info.update(figures | {"reading_cpu_s": reading, "report_cpu_s": reporting})
    assert page.stat().st_size < 25e6
    assert 0 < left_out < EPISODES - 1_000
    assert reporting < 6 * reading
