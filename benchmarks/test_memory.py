"""How consolidation, Belief and each baseline's run folder grow at ten times the usual size."""

import asyncio
import json
import random
import string
import time
import timeit

import pytest

import evoh

ABOUT_LINEAR = 20
"""Ten times the size may cost this many times as much. Quadratic growth would cost a hundred."""


def cpu_seconds(work):
    """Timed as `timeit` does, without the garbage collector, whose pauses depend on what else pytest has loaded."""
    return timeit.timeit(work, timer=time.process_time, number=1)


def sentences(count):
    """Twelve words each, from 5,000 with Zipf's frequencies. Every tenth repeats the one before with a word added."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(5_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    drawn = iter(rng.choices(words, weights, k=12 * count))
    texts = []
    for number in range(count):
        texts.append(f"{texts[-1]} too" if number % 10 == 9 else " ".join(next(drawn) for _ in range(12)))
    return texts


def noting(text):
    flags = dict.fromkeys(("well_formed", "admissible", "had_effect"), True)
    turn = evoh.Turn(
        prompt=evoh.Prompt(""),
        reply=evoh.Reply(""),
        action=f"note {text}",
        kind="harness",
        observation="",
        result="",
        store_reply=evoh.StoreReply("", note=text),
        **flags,
    )
    return evoh.Episode(task_id=text, split="train", won=True, turns=[turn])


def test_a_round_of_the_rule_consolidator(tmp_path):
    def one_round(skills):
        texts = sentences(skills + skills // 10)
        bank = [{"skill_id": f"s{n}", "title": "", "principle": text} for n, text in enumerate(texts[:skills])]
        (tmp_path / "bank.json").write_text(json.dumps({"general_skills": bank}))
        store = evoh.create("store", "experience", capacity=2 * skills)
        store.load(tmp_path)
        episodes = [noting(text) for text in texts[skills:]]
        seconds = cpu_seconds(lambda: asyncio.run(store.learn(episodes, None)))
        assert store.sizes()["general_skills"] == pytest.approx(0.9 * len(texts), rel=0.01)
        return seconds

    small, large = one_round(1_000), one_round(10_000)
    print(f"\nOne round, a note for every ten skills: {small:.2f} CPU s at 1,000 skills, {large:.2f} at 10,000")
    assert large < ABOUT_LINEAR * small


def test_the_general_belief():
    def follow(records):
        belief = evoh.create("store", "general-belief")
        for start in range(0, records, 100):
            rows = [{"id": f"C{n:05}", "email": f"user{n}@example.org"} for n in range(start, start + 100)]
            belief.watch("list", evoh.Observation(json.dumps(rows)))
            belief.view()
        assert "user7@" in belief.act("track", "C00007").text

    small, large = cpu_seconds(lambda: follow(2_000)), cpu_seconds(lambda: follow(20_000))
    print(f"\nThe general Belief: {small:.2f} CPU s for 2,000 records, {large:.2f} for 20,000")
    assert large < ABOUT_LINEAR * small


BM25 = {"retriever": "bm25"}
ONLINE = {"evaluate": {}}
OFFLINE = {
    "collect": {"method": {"name": "react", "form": "tags"}},
    "fit": {"episodes": "collect"},
    "evaluate": {"memory": "fit"},
}
BASELINES = {
    "react": ({"name": "react"}, ONLINE),
    "react-few-shot": ({"name": "react", "form": "few-shot"}, OFFLINE),
    "expel": ({"name": "expel", **BM25}, OFFLINE),
    "reasoningbank": ({"name": "reasoningbank", **BM25}, ONLINE),
    "memp": ({"name": "memp", **BM25}, ONLINE),
    "dynamic-cheatsheet": ({"name": "dynamic-cheatsheet"}, ONLINE),
    "ace": ({"name": "ace"}, ONLINE),
    "skillos": ({"name": "skillos"}, ONLINE),
    "skillrl": ({"name": "skillrl"}, OFFLINE),
}


@pytest.mark.parametrize("name", BASELINES)
def test_a_baselines_run_folder(tmp_path, name):
    """A script plays generated games, and the helper models are stand-ins. The usual size is one split, 140 games."""
    method, stages = BASELINES[name]

    def kilobytes(games):
        config = {
            "env": {"games": "generated", "train_games": games, "valid_games": games, "max_receptacles": 5},
            "method": method,
            "extends": {"roles": dict.fromkeys(("judge", "reflector", "extractor", "curator"), "stand-in")},
            "stages": stages,
        }
        folder = evoh.run(config, out=tmp_path / str(games), report=False).folder
        files = [path for path in folder.rglob("*") if path.is_file()]
        sizes = [path.stat().st_size / 1000 for path in files]
        for path in files:
            path.unlink()
        return sum(sizes)

    small, large = kilobytes(140), kilobytes(1_400)
    print(f"\n{name}: {small / 140:.0f} kB a game over 140 games, {large / 1400:.0f} over 1,400")
    assert large < ABOUT_LINEAR * small
