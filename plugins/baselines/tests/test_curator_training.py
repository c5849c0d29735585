"""SkillOS's training from end to end, with two tiny models made from scratch.

Red doors open by pulling and blue ones by pushing. The executor is taught to do what its skill says. The curator is
taught the form of a tool call from examples whose advice is random, so only GRPO can teach it which advice is right.
"""

import random
import re
from collections import defaultdict
from statistics import fmean

import pytest

import evoh

VERBS = ("pull", "push")
UPDATES = 100
TINY = {"name": "transformers", "threads": 1, "max_tokens": 48}


def obey(request):
    advice = re.search(r"To open it, (\w+)", request.prompt.text)
    return advice[1] if advice else random.Random(request.seed).choice(VERBS)


def advise_at_random(request):
    advice = f"To open it, {random.Random(request.seed).choice(VERBS)}"
    if "Skill: door" in request.prompt.text:
        return [{"name": "update_skill", "arguments": {"skill_name": "door", "new_content": advice}}]
    return [{"name": "insert_skill", "arguments": {"skill_name": "door", "content": advice}}]


@pytest.mark.slow
def test_the_curators_reward_rises_while_the_executor_stays_as_it_was(studio):
    pytest.importorskip("trl")
    groups = []

    class Watched(evoh.AdvantageEstimator):
        def estimate(self, group):
            advantages = evoh.create("advantage", "episode", scale=False).estimate(group)
            groups.append((group, advantages))
            return advantages

    class Plugin:
        @evoh.hookimpl
        def evoh_advantages(self):
            return {"watched": Watched}

    studio.act(obey)
    studio.answer("skillos/curate", advise_at_random)
    studio.answer("judge", {"success": True})
    studio.answer("skillos/review", {"good": True})
    size = {"name": "init", "episodes": "streams", "width": 48, "layers": 2, "heads": 2}
    imitate = {"name": "sft", "episodes": "streams", "wins_only": False, "steps": 150, "learning_rate": 3e-3}
    stages = {
        "streams": {"groups": 8, "rollouts": 16, "policy": "fake", "roles": {"curator": "fake"}},
        "blank-executor": size,
        "blank-curator": size | {"role": "curator"},
        "executor": imitate | {"weights": "blank-executor"},
        "curator": imitate | {"weights": "blank-curator", "role": "curator", "calls": ["curator"]},
        "grpo": {
            "role": "curator",
            "weights": ["executor", "curator"],
            "updates": UPDATES,
            "games": 4,
            "group": 8,
            "advantage": "watched",
            "optimizer": "muon",
            "learning_rate": 2e-3,
            "micro_batch": 64,
            "save_every": UPDATES,
            "kl": 0,
        },
    }
    weights = {"task": 1, "calls": 1, "content": 0.1, "compression": 0.05}
    with evoh.use_plugin(Plugin()):
        run = studio.run(
            {"name": "skillos", "stream_length": 2, "review": True, "prompt": {"instructions": False, "steps": False}},
            stages,
            env={"name": "doors", "blue_opens_by": "push"},
            policy=TINY,
            roles={"curator": TINY, "judge": "fake", "reviewer": "fake"},
            reward={f"skillos-{term}": {"weight": weight} for term, weight in weights.items()},
            workers=32,
        )

    metrics = [line.values for line in run["grpo"].metrics if "reward" in line.values]
    first, last = (
        {name: fmean(values[name] for values in some) for name in ("reward", "reward/skillos-task/raw")}
        for some in (metrics[:3], metrics[-3:])
    )
    print(f"first three updates: {first}; last three: {last}")
    assert last["reward"] > first["reward"] + 0.25
    assert first["reward/skillos-task/raw"] < 0.65 < 0.85 < last["reward/skillos-task/raw"]

    assert len(groups) == 4 * UPDATES
    for group, advantages in groups:
        assert {row.call.role for rollout in group for row in rollout.rows} == {"curator"}
        assert (len(advantages), sum(rows[0] for rows in advantages)) == (8, pytest.approx(0, abs=1e-9))
        assert not any(rollout.episodes[0].retrieved for rollout in group)

    drift = logprob_drift(episode for group, _ in groups for rollout in group for episode in rollout.episodes)
    assert drift["actor"] < 1e-3
    assert drift["curator"] > 0.3


def logprob_drift(episodes):
    """By role, the most that the log-probability of one reply to one prompt changed over the run."""
    seen, drift = defaultdict(list), defaultdict(float)
    for call in (call for episode in episodes for call in episode.all_calls()):
        if tokens := call.reply.tokens:
            seen[call.role, tokens.prompt_ids, tokens.reply_ids].append(sum(tokens.logprobs))
    for (role, _, _), values in seen.items():
        drift[role] = max(drift[role], max(values) - min(values))
    return dict(drift)
