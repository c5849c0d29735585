"""The shipped experiments, each pointed at the scripted server."""

import pytest

import evoh
import evoh.toolkit
from evoh_devkit.checks import toy
from evoh_llm.doctor import SHIPPED_MODELS
from evoh_llm.retirement import LAST_DAYS
from plugins.llm.tests.fake_service import LOOK

MODELS = {
    "claude": ("anthropic", "claude-opus-4-8", 1000 * 5 + 100 * 25),
    "gpt": ("openai", "gpt-5.6-terra", 1000 * 2 + 100 * 12),
    "qwen": ("openai", "Qwen/Qwen3-8B", 0),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("method", ["base", "react"])
def test_it_runs_with_only_the_address_and_the_games_changed(fake_service, tmp_path, method, model):
    sdk, name, microdollars = MODELS[model]
    fake_service.answer = lambda seen: '{"edits": []}' if "Your job:" in seen.text else LOOK
    small = {"env": f"{toy.__file__}:ToyWorld", "split": "test", "limit": 1, "max_steps": 1}
    address = {"policy.base_url": fake_service.policy(sdk)["base_url"]}
    result = evoh.run(f"{method}-{model}", small, address, out=tmp_path, report=False)

    roles = {role for summary in result.summaries.values() for role in summary.calls}
    assert roles == ({"teacher", "consolidator", "actor"} if method == "base" else {"actor"})
    assert {seen.body["model"] for seen in fake_service.seen} == {name}
    assert result.summary.usage["actor"].dollars == pytest.approx(microdollars / 1e6)
    assert ("recall [" in str(fake_service.seen[-1].body)) == (method == "base")


def test_they_use_no_model_that_is_being_retired():
    policies = [evoh.toolkit.load_config(name)["policy"] for name in ("model-claude", "model-gpt")]
    policies += [evoh.toolkit.load_config(name)["roles"]["teacher"] for name in ("paper", "skillrl")]
    assert {policy["model"] for policy in policies} == set(SHIPPED_MODELS)
    assert not set(SHIPPED_MODELS) & LAST_DAYS.keys()
