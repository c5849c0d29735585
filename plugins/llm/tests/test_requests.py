"""What goes out on the wire, and how replies are read."""

import subprocess
import sys

import pytest
import yaml

import evoh
from evoh import Prompt, Request, Usage
from evoh_llm.doctor import check_anthropic, check_openai
from plugins.llm.tests.fake_service import LOOK, MODEL, Raw, error

TURN = Request(Prompt("the turn", "the rules"), seed=7)
PICKY = Request(Prompt("judge this"), "judge", stop=("\n", "END"), temperature=0.0, max_tokens=8)
PRICES = {"input": 2, "output": 10, "cached": 0.5, "cache_write": 4}


def test_openai_sends_no_option_that_is_not_set(fake_service, ask):
    ask(fake_service.policy(), TURN)
    messages = [{"role": "system", "content": "the rules"}, {"role": "user", "content": "the turn"}]
    assert fake_service.seen[0].body == {"model": MODEL, "messages": messages}


def test_anthropic_marks_only_the_fixed_part_for_caching(fake_service, ask):
    ask(fake_service.policy("anthropic"), TURN)
    assert fake_service.seen[0].body == {
        "model": MODEL,
        "max_tokens": 4096,
        "system": [{"type": "text", "text": "the rules", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": "the turn"}],
    }
    assert "anthropic-version" in fake_service.seen[0].headers


@pytest.mark.parametrize(
    ("name", "options", "sent"),
    [
        ("openai", {"temperature": 0, "top_p": 0.9}, {"temperature": 0, "top_p": 0.9}),
        ("openai", {"max_tokens": 9, "effort": "low"}, {"max_tokens": 9, "reasoning_effort": "low"}),
        ("openai", {"model": "gpt-5.5", "max_tokens": 9}, {"max_completion_tokens": 9}),
        ("openai", {"send_seed": True, "extra_body": {"top_k": 20}}, {"seed": 7, "top_k": 20}),
        ("openai", {"thinking": True}, {"chat_template_kwargs": {"enable_thinking": True}}),
        (
            "openai",
            {"thinking": False, "extra_body": {"chat_template_kwargs": {"a": 1}}},
            {"chat_template_kwargs": {"enable_thinking": False, "a": 1}},
        ),
        ("anthropic", {"temperature": 0.5, "effort": "low"}, {"temperature": 0.5, "output_config": {"effort": "low"}}),
        ("anthropic", {"thinking": False}, {"thinking": {"type": "disabled"}}),
        ("anthropic", {"thinking": False, "model": "claude-sonnet-5-5"}, {"thinking": {"type": "between_tools"}}),
        ("anthropic", {"thinking": True}, {"thinking": {"type": "adaptive"}}),
        (
            "anthropic",
            {"thinking": True, "model": "claude-opus-4-5"},
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        ("anthropic", {"thinking": True, "model": "claude-opus-4-6"}, {"thinking": {"type": "adaptive"}}),
        ("anthropic", {"thinking": 2000}, {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
    ],
)
def test_options_that_are_set_are_sent(fake_service, ask, name, options, sent):
    ask(fake_service.policy(name, **options), TURN)
    assert sent.items() <= fake_service.seen[0].body.items()


def test_the_headers_say_json_and_nothing_of_this_machine(fake_service, ask, sdk):
    ask(fake_service.policy(sdk))
    assert fake_service.seen[0].headers["content-type"] == "application/json"
    assert fake_service.seen[0].headers["user-agent"] == "evoh"


def test_every_option_is_recorded(fake_service, evaluate, sdk):
    folder = evaluate(fake_service.policy(sdk, thinking=False)).folder
    policy = yaml.safe_load((folder / "config.yaml").read_text())["policy"]
    assert (policy["thinking"], policy["temperature"], policy["model"]) == (False, None, MODEL)


def test_a_served_model_gets_the_methods_preferences(fake_service, ask):
    ask(fake_service.policy(temperature=1, max_tokens=500, thinking=False), PICKY)
    sent = {"temperature": 0, "max_tokens": 8, "stop": ["\n", "END"]}
    assert sent.items() <= fake_service.seen[0].body.items()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("anthropic", {}),
        ("openai", {"effort": "low"}),
        ("openai", {"thinking": True}),
        ("openai", {"preferences": False}),
    ],
)
def test_a_model_that_may_think_gets_no_preferences_and_is_still_stopped(fake_service, ask, name, options):
    fake_service.answer = lambda seen: "<think>a\nb</think>yes END no"
    reply = ask(fake_service.policy(name, max_tokens=500, **options), PICKY)
    body = fake_service.seen[0].body
    assert not {"temperature", "stop", "stop_sequences"} & set(body)
    assert body["max_tokens"] == 500
    assert reply.text == "<think>a\nb</think>yes "


@pytest.mark.parametrize("start", ["<think>\na\n</think>\n\n", "\n\n"])
def test_blank_lines_after_the_thinking_do_not_end_a_one_line_reply(fake_service, ask, start):
    fake_service.answer = lambda seen: f"{start}look\nYou see a mug."
    assert ask(fake_service.policy(thinking=True), PICKY).text == f"{start}look"


def test_the_hosted_api_takes_no_preferences():
    assert not evoh.create("policy", "openai", model="gpt-5").takes_preferences()


def test_preferences_that_a_gateway_refuses_are_dropped_for_good(fake_service, ask):
    refusal = error(400, "Unsupported value: 'temperature'")
    fake_service.answer = lambda seen: refusal if "temperature" in seen.body else LOOK
    assert ask(fake_service.policy(), PICKY, PICKY).text == LOOK
    assert ["temperature" in seen.body for seen in fake_service.seen] == [True, False, False]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_openai_reasoning_and_usage(fake_service, ask, field):
    details = {"cached_tokens": 600, "cache_write_tokens": 100}
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}
    message = {"content": "<action>look</action>", field: "why"}
    fake_service.answer = lambda seen: Raw(200, {"choices": [{"message": message}], "usage": usage})
    reply = ask(fake_service.policy(prices=PRICES))
    assert evoh.read_reply(reply) == evoh.Decision("why", "look")
    assert reply.usage == Usage(300, 600, 100, 50, pytest.approx(0.0018))


def test_anthropic_reasoning_and_usage(fake_service, ask):
    blocks = [{"type": "thinking", "thinking": "why"}, {"type": "redacted_thinking", "data": "x"}]
    blocks += [{"type": "text", "text": "<action>lo"}, {"type": "text", "text": "ok</action>"}]
    usage = {"input_tokens": 300, "output_tokens": 50}
    usage |= {"cache_read_input_tokens": 600, "cache_creation_input_tokens": 100}
    fake_service.answer = lambda seen: Raw(200, {"content": blocks, "usage": usage})
    reply = ask(fake_service.policy("anthropic", prices=PRICES))
    assert evoh.read_reply(reply) == evoh.Decision("why", "look")
    assert reply.usage == Usage(300, 600, 100, 50, pytest.approx(0.0018))


def test_a_reply_without_usage_is_not_free(fake_service, ask, capsys):
    fake_service.answer = lambda seen: Raw(200, {"choices": [{"message": {"content": LOOK}}], "usage": None})
    assert ask(fake_service.policy(prices=PRICES), TURN).usage.dollars > 0
    assert "estimated" in capsys.readouterr().err


def test_each_role_has_its_own_policy(fake_service, evaluate):
    fake_service.answer = lambda seen: '{"edits": []}' if seen.body["model"] == "big" else LOOK
    settings = {"method.experience.consolidator": "model", "stages.evaluate.learn": True}
    settings["roles.consolidator"] = fake_service.policy("anthropic", model="big", max_tokens=99)
    summary = evaluate(fake_service.policy(), **settings).summary
    assert summary.calls == {"actor": 4, "consolidator": 5}
    assert {(seen.path, seen.body["model"], seen.body.get("max_tokens")) for seen in fake_service.seen} == {
        ("/v1/chat/completions", MODEL, None),
        ("/v1/messages", "big", 99),
    }


def test_an_episode_does_not_wait_for_anothers_reply(fake_service, evaluate):
    def answer(seen):
        if seen.number == 6:
            fake_service.closing.set()
        # The first reply is held until the other episode has made all its five calls.
        return LOOK if seen.number > 1 or fake_service.closing.wait(30) else error(500, "stuck")

    fake_service.answer = answer
    summary = evaluate(fake_service.policy(), workers=2, max_steps=5).summary
    assert (summary.episodes, summary.errors) == (2, 0)


def test_the_client_and_the_price_list_are_imported_on_first_use_only():
    code = (
        "import sys, evoh\n"
        "for name in ('openai', 'anthropic'): evoh.create('policy', name, model='m')\n"
        "sys.exit(bool({'genai_prices', 'aiohttp'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("check", "name"), [(check_openai, "OPENAI_API_KEY"), (check_anthropic, "ANTHROPIC_API_KEY")])
@pytest.mark.parametrize(("key", "ok"), [("", None), ("made-up-secret\n", True), ("made-up-secret here", False)])
def test_doctor_looks_at_keys_without_showing_them(monkeypatch, check, name, key, ok):
    monkeypatch.setenv(name, key)
    diagnosis = check()
    assert diagnosis.ok is ok
    assert name in diagnosis.detail
    assert "secret" not in repr(diagnosis)
