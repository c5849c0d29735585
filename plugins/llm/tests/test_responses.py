"""The Responses API at the wire. The scripted service holds both directions to the SDK's own types."""

import itertools
import json

import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

import evoh
from evoh import Message, Prompt, Request, Tool, Usage
from plugins.llm.tests import tool_worlds
from plugins.llm.tests.fake_responses import Said, fits, response
from plugins.llm.tests.fake_service import LOOK, Raw, Thought, Use, error

ADD = Tool("add", "Adds.", tool_worlds.NUMBER)
TURN = Request(Prompt("the turn", "the rules"))
EPISODE = {"env": f"{tool_worlds.__file__}:Sums", "limit": 1, "max_steps": 12}
EPISODE |= {"method.prompt": {"calls": "native", "layout": "conversation"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
whole_or_streamed = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def gpt(fake_service):
    return lambda **options: fake_service.policy(**{"model": "gpt-6-sol", "api": "responses"} | options)


def cut_off(seen, parts, reason="max_output_tokens"):
    return response(seen, parts, status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("options", "url"),
    [
        ({"model": "gpt-6.3-astra"}, "https://api.openai.com/v1/responses"),
        ({"model": "gpt-5.4-mini"}, "https://api.openai.com/v1/responses"),
        ({"model": "gpt-4.1"}, "https://api.openai.com/v1/chat/completions"),
        ({"model": "gpt-6-sol", "send_seed": True}, "https://api.openai.com/v1/chat/completions"),
        ({"model": "gpt-6-sol", "base_url": "http://localhost:1/v1"}, "http://localhost:1/v1/chat/completions"),
    ],
)
def test_recent_models_use_it_at_openai(options, url):
    assert evoh.create("policy", "openai", **options).findings() == [f"It is called at {url}."]


def test_a_request_stores_nothing_and_caches_only_its_fixed_part(fake_service, ask, gpt):
    fake_service.answer = lambda seen: [Use("add")]
    turns = [Request(Prompt(text, "the rules", tools=(ADD,))) for text in ("one", "two")]
    ask(gpt(effort="low", max_tokens=99), *turns, TURN)
    first, second, other = (seen.body for seen in fake_service.seen)
    assert first["prompt_cache_key"] == second["prompt_cache_key"] != other["prompt_cache_key"]
    assert first == {
        "model": "gpt-6-sol",
        "input": [
            {"role": "system", "content": [{"type": "input_text", "text": "the rules"} | BREAKPOINT]},
            {"role": "user", "content": "one"},
        ],
        "tools": [
            {"type": "function", "name": "add", "description": "Adds.", "parameters": ADD.parameters, "strict": False}
        ],
        "store": False,
        "prompt_cache_options": {"mode": "explicit"},
        "prompt_cache_key": first["prompt_cache_key"],
        "max_output_tokens": 99,
        "reasoning": {"effort": "low"},
    }


@pytest.mark.parametrize(
    "change", [{"max_tokens": 9}, {"reasoning": {"effort": "hgih"}}, {"input": [{"role": "tool"}]}]
)
def test_the_check_of_types_can_fail(change):
    body = {"model": "m", "input": [{"role": "user", "content": "Hi"}]}
    assert fits(body, ResponseCreateParamsNonStreaming)
    assert not fits(body | change, ResponseCreateParamsNonStreaming)


@pytest.mark.parametrize(("model", "marked"), [("gpt-5.6-terra", True), ("openai/gpt-6-sol", True), ("gpt-5.5", False)])
def test_chat_completions_has_the_breakpoint_too_where_the_model_takes_it(fake_service, ask, model, marked):
    ask(fake_service.policy(model=model), TURN)
    body = fake_service.seen[0].body
    assert body["messages"][0]["content"] == (
        [{"type": "text", "text": "the rules"} | BREAKPOINT] if marked else "the rules"
    )
    assert body.get("prompt_cache_options") == ({"mode": "explicit"} if marked else None)


def test_a_gateway_that_refuses_breakpoints_is_asked_without_them(fake_service, ask, gpt):
    refusal = error(400, "Unknown parameter: 'input[0].content[0].prompt_cache_breakpoint'.")
    fake_service.answer = lambda seen: refusal if "prompt_cache" in json.dumps(seen.body) else LOOK
    assert ask(gpt(), TURN, TURN).text == LOOK
    assert len(fake_service.seen) == 3


@whole_or_streamed
def test_cached_tokens_are_priced_apart(fake_service, ask, gpt, stream):
    fake_service.answer = lambda seen: response(seen, LOOK, cached=600, written=100)
    reply = ask(gpt(stream=stream, prices={"input": 2, "output": 10, "cached": 0.5, "cache_write": 4}), TURN)
    assert reply == evoh.Reply(LOOK, usage=Usage(300, 600, 100, 100, pytest.approx(0.0023)))


@whole_or_streamed
def test_an_episode_gives_back_reasoning_phases_and_calls_whatever_the_model_wrote(fake_service, evaluate, gpt, stream):
    script = [
        lambda seen: [
            Thought("Plan."),
            Said("Adding.", "commentary"),
            Use("add", '{"n": 1}', "x"),
            Use("add", '{"n": 2}', "x"),
        ],
        lambda seen: [Thought(), Use("add.more", '{"n": ')],
        lambda seen: cut_off(seen, [Thought("On and on")]),
        lambda seen: cut_off(seen, ["Well.", Thought("On and on")]),
        lambda seen: [{"type": "reasoning", "id": "rs_unsent", "summary": []}, Use("add", '{"n": 1}')],
        lambda seen: [Use("add", '{"n": 2}')],
    ]
    fake_service.answer = lambda seen: script[seen.number - 1](seen)
    summary = evaluate(gpt(stream=stream, max_tokens=101), **EPISODE).summary
    assert (summary.won, summary.invalid_turns, fake_service.objections) == (1, 3, [])

    sent = [seen.body["input"] for seen in fake_service.seen]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))
    assert sent[1][2:4] == response(fake_service.seen[0], script[0](None)).body["output"][:2]
    assert {seen.body["prompt_cache_options"]["mode"] for seen in fake_service.seen} == {"implicit"}


def test_an_action_that_is_drafted_before_the_final_answer_does_not_run(fake_service, ask, gpt):
    fake_service.answer = lambda seen: [Said("<action>inventory</action>", "commentary"), "<action>look</action>"]
    opening = Prompt("", messages=(Message("user", "Go."),))
    reply = ask(gpt(), Request(opening))
    assert evoh.read_reply(reply).action == "look"
    ask(gpt(), Request(Prompt("Again.", messages=(*opening.messages, reply.message))))
    assert [item.get("phase") for item in fake_service.seen[1].body["input"]] == [
        None,
        "commentary",
        "final_answer",
        None,
    ]


@whole_or_streamed
def test_refusals_and_failures_are_told_apart(fake_service, ask, gpt, stream):
    declined = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    declined["content"] = [{"type": "refusal", "refusal": "No."}]
    for answer in (lambda seen: [declined], lambda seen: cut_off(seen, "I", "content_filter")):
        fake_service.answer = answer
        assert ask(gpt(stream=stream)).finish == "refusal"
    failure = {"code": "server_error", "message": "It broke."}
    fake_service.answer = lambda seen: response(seen, [], status="failed", error=failure)
    with pytest.raises(evoh.EpisodeError, match="It broke"):
        ask(gpt(stream=stream))


@pytest.mark.parametrize(
    "ending", ["", 'data: {"type": "error", "code": "rate_limit_exceeded", "message": "Slow."}\n\n']
)
def test_a_stream_that_breaks_off_is_asked_for_again(fake_service, ask, gpt, ending, monkeypatch):
    monkeypatch.setattr("evoh_llm.service.FIRST_WAIT", 0)
    start = Raw(
        200, 'data: {"type": "response.created", "response": {}}\n\n' + ending, {"content-type": "text/event-stream"}
    )
    fake_service.answer = lambda seen: start if seen.number == 1 else LOOK
    assert ask(gpt(stream=True, retries=1)).text == LOOK


def test_reasoning_that_another_account_encrypted_restarts_the_conversation(fake_service, evaluate, gpt):
    stale = error(400, "The encrypted content for item rs_1_0 could not be verified.", code="invalid_encrypted_content")
    fake_service.answer = lambda seen: stale if seen.number == 2 else [Thought(), Use("add", '{"n": 3}')]
    summary = evaluate(gpt(), **EPISODE).summary
    assert (summary.won, summary.shed_prompts) == (1, 1)


def test_a_gateway_that_asks_for_it_gets_it_unless_the_user_chose(fake_service, ask, gpt):
    words = "Function tools with reasoning_effort are not supported for gpt-6-sol in /v1/chat/completions. "
    refusal = error(400, words + "To use function tools, use /v1/responses or set reasoning_effort to 'none'.")
    fake_service.answer = lambda seen: refusal if "messages" in seen.body else [Use("add")]
    request = Request(Prompt("Go.", tools=(ADD,)))
    assert ask(gpt(api=None), request, request).tool_calls
    assert [seen.path for seen in fake_service.seen] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    with pytest.raises(evoh.InputError, match="api to responses"):
        ask(gpt(api="chat"), request)
