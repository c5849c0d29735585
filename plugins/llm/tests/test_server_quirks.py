"""A server's quirk is never scored as the model's mistake, and an option that it ignores never passes in silence."""

import asyncio
import datetime
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json

import evoh
from evoh import Prompt, Request
from evoh_llm.doctor import check_models
from evoh_llm.faults import Kind, classify
from evoh_llm.retirement import retirement_notice
from plugins.llm.tests.fake_service import LOOK, PRICES, Raw, error, said

TURN = Request(Prompt("the turn", "the rules"))
ONE_LINE = Request(Prompt("> "), stop=("\n",))
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def nested(message, **more):
    return {"error": {"message": message, **more}}


def tgi(message):
    return {"error": f"Input validation error: {message}", "error_type": "validation"}


def sglang(message):
    return {"object": "error", "message": message, "type": "BadRequestError", "code": 400}


def completion(finish="stop", usage=USAGE, **message):
    return Raw(200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage})


ANSWERS = {
    "vLLM": [
        (400, nested("This model's maximum context length is 2048 tokens. However, you"), Kind.PROMPT_TOO_LONG),
        (400, nested("The prompt is longer than the maximum model length of 2048."), Kind.PROMPT_TOO_LONG),
        (400, nested("max_completion_tokens=4096 cannot be greater than max_model_len=2048."), Kind.MAX_TOKENS),
        (400, nested("System role not supported"), Kind.NO_SYSTEM_ROLE),
        (200, {"choices": [{"message": {"content": "<act"}, "finish_reason": "abort"}]}, Kind.BROKEN),
    ],
    "SGLang": [
        (400, sglang("The input (9000 tokens) is longer than the model's context length"), Kind.PROMPT_TOO_LONG),
        (400, sglang("Requested token count exceeds the model's maximum context length"), Kind.PROMPT_TOO_LONG),
        (400, sglang("is too large: 9000.This model supports at most 8192 completion tokens."), Kind.MAX_TOKENS),
        (500, sglang("Internal server error: Conversation roles must alternate user/assistant"), Kind.NO_SYSTEM_ROLE),
    ],
    "TGI": [
        (422, tgi("`inputs` must have less than 4096 tokens. Given: 5000"), Kind.PROMPT_TOO_LONG),
        (422, tgi("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000"), Kind.PROMPT_TOO_LONG),
        (422, tgi("`max_new_tokens` must be <= 1024. Given: 4096"), Kind.MAX_TOKENS),
        (424, {"error": "Request failed during generation: CUDA out of memory"}, Kind.BROKEN),
        (429, {"error": "Model is overloaded", "error_type": "overloaded"}, Kind.BUSY),
    ],
    "llama.cpp": [
        (400, nested("too big", type="exceed_context_size_error"), Kind.PROMPT_TOO_LONG),
        (503, nested("Loading model", type="unavailable_error"), Kind.BUSY),
        (501, nested("This server does not do that", type="not_supported_error"), Kind.REJECTED),
    ],
    "Ollama": [(404, nested("model 'qwen' not found", type="api_error", code=None), Kind.NO_MODEL)],
    "OpenRouter": [
        (200, {"choices": None, "error": {"code": 429, "message": "slow down"}}, Kind.BUSY),
        (200, {"choices": [{"message": {"content": "<act"}, "error": {"code": 502, "message": "down"}}]}, Kind.BROKEN),
        (200, nested("Provider error", code=400, metadata={"raw": "prompt is too long"}), Kind.PROMPT_TOO_LONG),
        (403, nested("This model requires moderation. Your input was flagged", code=403), Kind.FILTERED),
        (402, nested("Wait", metadata={"limit_source": "openrouter_in_flight_budget"}), Kind.BUSY),
        (402, nested("Insufficient credits", code=402), Kind.NO_CREDIT),
    ],
    "Anthropic": [
        (400, nested("You have reached your specified API usage limits."), Kind.NO_CREDIT),
        (429, nested("Over.", details={"error_code": "enforced_spend_limit_reached"}), Kind.NO_CREDIT),
        (429, nested("Slower.", details={"error_code": "ramp_limit_exceeded"}), Kind.BUSY),
        (503, nested("Later.", details={"error_code": "linked_organization_billing_unavailable"}), Kind.BUSY),
        (200, nested("Overloaded", type="overloaded_error"), Kind.BUSY),
    ],
    "OpenAI": [
        (429, nested("Over quota", code="insufficient_quota"), Kind.NO_CREDIT),
        (400, nested("'messages[0].role' does not support 'system' with this model."), Kind.NO_SYSTEM_ROLE),
    ],
    "Mistral": [
        (400, sglang("Prompt contains 40000 tokens, too large for model with 32768 maximum"), Kind.PROMPT_TOO_LONG),
        (422, {"object": "error", "message": {"detail": [{"loc": ["a"], "input": "context size"}]}}, Kind.REJECTED),
    ],
    "DeepSeek": [
        (200, {"choices": [{"message": {}, "finish_reason": "insufficient_system_resource"}]}, Kind.BUSY),
        (400, nested("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"), Kind.MAX_TOKENS),
        (400, nested("The `reasoning_content` in the thinking mode must be passed back."), Kind.STALE_THINKING),
    ],
    "Gemini": [
        (400, [nested("API key not valid. Please pass a valid API key.", code=400)], Kind.BAD_KEY),
        (400, [nested("Function call is missing a thought_signature in functionCall parts.")], Kind.STALE_THINKING),
        (400, [nested("Unknown name \"ref\" at 'tools[0].function_declarations[0].parameters'")], Kind.BAD_TOOLS),
    ],
    "FastAPI": [(422, {"detail": [{"loc": ["top_k"], "msg": "Extra", "input": "a context window"}]}, Kind.REJECTED)],
}


@pytest.mark.parametrize("server", ANSWERS)
def test_each_servers_words_are_understood(server):
    kinds = [classify(status, json.encode(body)).kind for status, body, _ in ANSWERS[server]]
    assert kinds == [kind for *_, kind in ANSWERS[server]]


def test_a_reply_that_talks_of_errors_is_no_fault():
    body = completion(content="error: prompt is too long").body | {"error": None}
    assert classify(200, json.encode(body)) is None


keys = st.sampled_from(["error", "message", "code", "choices", "detail", "metadata", "object", "finish_reason"])
leaves = st.sampled_from([None, "", "error", 429, True, 1.5])
bodies = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3))


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([200, 301, 400, 500]), bodies)
def test_any_body_is_classified_and_a_bad_status_is_always_a_fault(status, body):
    assert classify(status, json.encode(body)) or status == 200


def test_a_rate_limit_inside_status_200_is_retried(fake_service, ask):
    busy = Raw(200, {"choices": None, "error": {"code": 429, "message": "slow down"}})
    fake_service.answer = lambda seen: busy if seen.number == 1 else LOOK
    assert ask(fake_service.policy(retries=1)).text == LOOK


@pytest.mark.parametrize(("status", "tries", "minutes"), [(529, 16, 6), (500, 6, 0.1)])
def test_an_overload_is_waited_out_for_minutes(fake_service, ask, monkeypatch, status, tries, minutes):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    fake_service.answer = lambda seen: Raw(status, nested("no"), headers={})
    with pytest.raises(evoh.EpisodeError, match=f"after {tries - 1} retries"):
        ask(fake_service.policy(retries=None))
    assert len(fake_service.seen) == tries
    assert sum(waits) > 60 * minutes


def test_a_spending_limit_is_not_retried_and_stops_the_run(fake_service, evaluate):
    fake_service.answer = lambda seen: error(429, "Over.", details={"error_code": "enforced_spend_limit_reached"})
    with pytest.raises(evoh.EvohError, match="spending limit"):
        evaluate(fake_service.policy("anthropic", retries=3))
    assert len(fake_service.seen) == 1


def test_a_reply_limit_beyond_the_context_names_max_tokens(fake_service, evaluate):
    fake_service.answer = lambda seen: error(
        400, "max_completion_tokens=4096 cannot be greater than max_model_len=2048"
    )
    with pytest.raises(evoh.InputError, match="Lower the policy's max_tokens"):
        evaluate(fake_service.policy(max_tokens=4096))


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_an_answer_that_is_filed_as_reasoning_is_read_only_if_thinking_is_off(fake_service, ask, field):
    fake_service.answer = lambda seen: completion(content=None, **{field: "Why not. <action>look</action>"})
    assert evoh.read_reply(ask(fake_service.policy(thinking=False))) == evoh.Decision("Why not.", "look")
    with pytest.raises(evoh.InputError, match="reasoning parser"):
        ask(fake_service.policy())


def test_a_model_that_only_thinks_has_failed_its_turn_once_the_server_has_given_an_answer(fake_service, ask):
    draft = completion(content=None, reasoning="Perhaps <action>inventory</action>")
    fake_service.answer = lambda seen: LOOK if seen.number == 1 else draft
    assert evoh.read_reply(ask(fake_service.policy(), TURN, TURN)).action == ""


def test_an_action_quoted_in_unfinished_reasoning_is_not_read(fake_service, ask):
    fake_service.answer = lambda seen: completion("length", content=None, reasoning="Maybe <action>look</action>")
    assert evoh.read_reply(ask(fake_service.policy())).action == ""


def thinker(seen):
    """Thinks whatever it is told, and obeys stop strings and a short limit."""
    if seen.body.get("max_tokens", 999) < 50:
        return completion("length", content="<think>\nHm")
    return completion(content="<think>" if "stop" in seen.body else "<think>\nHm.\n</think>\n\nlook\nYou see")


@pytest.mark.parametrize(
    ("options", "calls"), [({}, 2), ({"thinking": True, "preferences": True}, 2), ({"thinking": False}, 3)]
)
def test_no_stop_string_cuts_thinking(fake_service, ask, options, calls):
    fake_service.answer = thinker
    assert ask(fake_service.policy(**options), ONE_LINE, ONE_LINE).text == "<think>\nHm.\n</think>\n\nlook"
    assert len(fake_service.seen) == calls


def test_a_methods_short_limit_does_not_cut_thinking(fake_service, ask):
    fake_service.answer = thinker
    reply = ask(fake_service.policy(), Request(Prompt("Yes or no?"), "judge", temperature=0.0, max_tokens=8))
    assert (reply.finish, fake_service.seen[-1].body["temperature"]) == ("stop", 0)


def test_a_reply_that_runs_on_after_its_stop_string_is_not_cut_off(fake_service, ask):
    fake_service.answer = lambda seen: completion("length", content="look\nYou see a")
    reply = ask(fake_service.policy(max_tokens=10), ONE_LINE)
    assert (reply.text, reply.finish) == ("look", "stop")


@pytest.mark.parametrize("status", [400, 500])
def test_a_refused_system_message_is_folded_into_the_user_message(fake_service, ask, status):
    refusal = error(status, "System role not supported")
    fake_service.answer = lambda seen: refusal if len(seen.body["messages"]) > 1 else LOOK
    assert ask(fake_service.policy(), TURN, TURN).text == LOOK
    assert [seen.text for seen in fake_service.seen] == ["the turn"] + ["the rules\n\nthe turn"] * 2


def test_the_timeout_covers_a_reply_that_trickles(fake_service, ask, sdk):
    fake_service.answer = lambda seen: Raw(200, (b" " for _ in iter(lambda: fake_service.closing.wait(0.02), True)))
    with pytest.raises(evoh.EpisodeError, match="no reply within 1 s"):
        ask(fake_service.policy(sdk, timeout=1))


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_with_no_end_meets_a_stated_limit(fake_service, ask, sdk, status):
    fake_service.answer = lambda seen: Raw(status, (b" " * 65536 for _ in itertools.count()))
    with pytest.raises(evoh.EpisodeError, match="more than 16 MB"):
        ask(fake_service.policy(sdk, retries=2))
    assert len(fake_service.seen) == 1


@pytest.mark.parametrize(
    ("options", "answer", "words"),
    [
        ({"thinking": False}, completion(content=LOOK, reasoning="Hm."), "in every spelling"),
        ({"max_tokens": 500}, completion("length", content="<think>Hm"), "the server's own limit"),
        ({"max_tokens": 5}, completion(content=LOOK), "longer than max_tokens"),
    ],
)
def test_what_a_server_does_on_its_own_is_named(fake_service, ask, capsys, options, answer, words):
    fake_service.answer = lambda seen: answer
    ask(fake_service.policy(**options), Request(Prompt("word " * 8000)))
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "full", "limit"),
    [
        ("anthropic", "model_context_window_exceeded", 500),
        ("openai", "length", 500),
        ("openai", "length", None),
        ("openai", "model_length", 100),
    ],
)
def test_a_reply_that_runs_out_of_context_sheds_history(fake_service, evaluate, name, full, limit):
    fake_service.answer = lambda seen: said(seen, "<think>Hm", full) if "Recent actions" in seen.text else LOOK
    summary = evaluate(fake_service.policy(name, max_tokens=limit)).summary
    assert (summary.shed_prompts, summary.malformed) == (2, {})


def test_refusals_show_their_category_and_stop_the_run_when_they_repeat(fake_service, evaluate, capsys):
    refusal = {"content": [], "stop_reason": "refusal", "stop_details": {"category": "reasoning_extraction"}}
    fake_service.answer = lambda seen: LOOK if seen.number == 3 else Raw(200, refusal)
    with pytest.raises(evoh.EvohError, match="5 calls of the actor in a row: category reasoning_extraction"):
        evaluate(fake_service.policy("anthropic"), max_steps=20)
    assert len(fake_service.seen) == 8
    assert "reasoning_extraction" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (USAGE | {"total_tokens": 2110, "completion_tokens_details": {"reasoning_tokens": 2000}}, (100, 2010)),
        (USAGE | {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 8}}, (100, 10)),
        ({"prompt_tokens": 100}, (100, len(LOOK) // 3)),
        ({"prompt_tokens": 100.0, "completion_tokens": "10"}, (100, 10)),
    ],
)
def test_every_billed_token_is_counted_once(fake_service, ask, usage, tokens):
    fake_service.answer = lambda seen: completion(content=LOOK, usage=usage)
    dollars = pytest.approx((tokens[0] * 5 + tokens[1] * 50) / 1e6)
    assert ask(fake_service.policy(prices=PRICES)).usage == evoh.Usage(tokens[0], 0, 0, tokens[1], dollars)


@pytest.mark.parametrize("option", ["temperature", "top_p"])
def test_anthropics_own_api_is_not_sent_sampling_options(monkeypatch, option):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    with pytest.raises(evoh.InputError, match=f"takes no {option}"):
        evoh.create("policy", "anthropic", model="m", **{option: 0.4}).check()
    evoh.create("policy", "anthropic", model="m", base_url="http://127.0.0.1:1", **{option: 0.4}).check()


@pytest.mark.parametrize(
    ("model", "notice"),
    [
        ("gpt-5", "gpt-5 was retired on 2026-12-11."),
        ("claude-opus-4-5-20251101", "claude-opus-4-5-20251101 will be retired on 2027-01-22."),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-05-13 was retired on 2026-10-23."),
        ("gpt-4.1-2025-04-14", "gpt-4.1-2025-04-14 will be retired on 2027-01-14."),
        ("gpt-5.1", None),
        ("gpt-5.5", None),
    ],
)
def test_retirement_is_announced_when_it_is_past_or_near(model, notice):
    assert (
        retirement_notice(model, today=datetime.date(2026, 12, 1) if not notice else datetime.date(2026, 12, 27))
        == notice
    )


def test_a_retired_model_is_a_warning_only_at_its_makers_api():
    assert "gpt-5 was retired" in evoh.create("policy", "openai", model="gpt-5").warnings()[0]
    assert not evoh.create("policy", "openai", model="gpt-5", base_url="http://127.0.0.1:1/v1").warnings()
    assert check_models().ok
