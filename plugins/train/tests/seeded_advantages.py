"""Advantages of seeded groups under the paper's reward. Run with release a5b59e7, it printed the JSON beside it."""

import json
import random

import evoh
from evoh.testing import make_episode

REWARD = {
    "success": {"weight": 10},
    "efficiency": {"weight": 1},
    "diversity": {"weight": 0.5, "schedule": "cosine"},
    "spam": {"weight": -0.1},
    "format": {"weight": -0.1},
}
ESTIMATORS = [
    ("episode", {}),
    ("episode", {"scale": False}),
    ("row", {"invalid_penalty": 0.1}),
    ("gigpo", {}),
    ("gigpo", {"scale": False, "score_weight": 2.0, "invalid_penalty": 0.1}),
]
ACTIONS = ["look", "go to desk 1", ("recall pen", "harness"), ("fly", "invalid")]


def episode(rng):
    played = make_episode(*rng.choices(ACTIONS, k=rng.randint(1, 3)), won=rng.random() < 0.5, max_steps=7)
    for turn in played.turns:
        turn.observation, turn.score = rng.choice("ab"), rng.choice([0.0, 0.3])
    return played


def advantages():
    """The groups have 1 to 4 rollouts, and every other one is of streams."""
    rng, reward, found = random.Random(0), evoh.Reward(REWARD), []
    for number in range(8):
        group = []
        for _ in range(1 + number // 2):
            episodes = [episode(rng) for _ in range(1 + number % 2)]
            rows = [row for each in episodes for row in map(evoh.Row, each.all_calls(), each.turns)]
            group.append(evoh.Rollout(episodes, reward.score(episodes, evoh.TrainingProgress(number, 9)).total, rows))
        found += [evoh.create("advantage", name, **options).estimate(group) for name, options in ESTIMATORS]
    return found


if __name__ == "__main__":
    print("[\n" + ",\n".join(map(json.dumps, advantages())) + "\n]")
