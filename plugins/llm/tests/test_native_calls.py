"""Tool calls and conversations at the wire, one request at a time."""

import asyncio
import copy
import itertools
import json

import pytest
from msgspec.structs import replace

import evoh
from evoh import Message, Prompt, Request, Tool, ToolCall, Usage
from plugins.llm.tests.api_rules import anthropic_objection, openai_objection, unmarked
from plugins.llm.tests.fake_service import PRICES, Raw, Thought, Use, error, said
from plugins.llm.tests.fake_streams import as_events

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
ADD = Tool("add", "Adds.", SCHEMA)
OPENING = Prompt("", "the rules", (Message("user", "Go."),), (ADD,))
MARK = {"cache_control": {"type": "ephemeral"}}
STREAM = {"content-type": "text/event-stream"}
whole_or_streamed = pytest.mark.parametrize("stream", [False, True])


def after(prompt, reply):
    """The next prompt of a conversation."""
    results = [Message("tool", f"Result {n}.", call_id=call.id) for n, call in enumerate(reply.tool_calls)]
    return replace(prompt, messages=(*prompt.messages, reply.message, *(results or [Message("user", "Again.")])))


@pytest.fixture
def converse(fake_service):
    """Plays the scripted replies and one more. Gives the scripted ones as they were read, and the last request."""

    def play(sdk, *script, **options):
        answers, config = iter([*script, [Use("add")]]), fake_service.policy(sdk, **options)

        def answer(seen):
            scripted = next(answers)
            return scripted(seen) if callable(scripted) else scripted

        async def each():
            policy, prompt, replies = evoh.create("policy", config.pop("name"), **config), OPENING, []
            try:
                for _ in range(len(script) + 1):
                    replies.append(await policy.reply(Request(prompt)))
                    prompt = after(prompt, replies[-1])
            finally:
                await policy.close()
            return replies

        fake_service.answer = answer
        return asyncio.run(each())[:-1], fake_service.seen[-1].body

    return play


@whole_or_streamed
def test_openai_gets_its_calls_and_reasoning_back(converse, stream):
    script = [Thought("Two sums."), "Adding.", Use("add", '{"n": 1}', "a"), Use("add", '{"n":  2}', "functions.add:1")]
    [reply], body = converse("openai", script, stream=stream)
    assert (reply.text, reply.reasoning, reply.finish) == ("Adding.", "Two sums.", "stop")
    assert reply.usage == Usage(1200, output_tokens=100)
    assert body["tools"] == [
        {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}
    ]
    calls = [
        {"id": "a", "type": "function", "function": {"name": "add", "arguments": '{"n": 1}'}},
        {"id": "functions.add:1", "type": "function", "function": {"name": "add", "arguments": '{"n":  2}'}},
    ]
    assert body["messages"] == [
        {"role": "system", "content": "the rules"},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "Adding.", "tool_calls": calls, "reasoning_content": "Two sums."},
        {"role": "tool", "content": "Result 0.", "tool_call_id": "a"},
        {"role": "tool", "content": "Result 1.", "tool_call_id": "functions.add:1"},
    ]


@whole_or_streamed
def test_anthropic_gets_its_thinking_back_unchanged_and_in_order(fake_service, converse, stream):
    script = [Thought("One."), Thought(), "First, ", Use("add", '{"n": 1}', "a"), Thought("Two."), "then.", Use("add")]
    [reply], body = converse("anthropic", script, thinking=1024, stream=stream)
    assert (reply.text, reply.reasoning, reply.finish) == ("First, then.", "One.Two.", "stop")
    assert reply.usage == Usage(1200, output_tokens=100)
    assert body["tools"] == [{"name": "add", "description": "Adds.", "input_schema": SCHEMA}]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": "Result 0."},
        {"type": "tool_result", "tool_use_id": "call_1_6", "content": "Result 1."} | MARK,
    ]
    assert body["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "Go."} | MARK]},
        {"role": "assistant", "content": said(fake_service.seen[0], script).body["content"]},
        {"role": "user", "content": results},
    ]


@pytest.mark.parametrize(
    ("sdk", "damage"),
    [
        ("anthropic", lambda body: body["messages"][1]["content"].pop(0)),
        ("anthropic", lambda body: body["messages"][1]["content"][0].update(thinking="Other.")),
        ("anthropic", lambda body: body["messages"][0]["content"][0].update(text="A summary.")),
        ("anthropic", lambda body: body["tools"][0].update(description="Other.")),
        ("anthropic", lambda body: body["messages"][2]["content"][0].update(tool_use_id="other")),
        ("openai", lambda body: body["messages"].pop()),
        ("openai", lambda body: body["messages"][3].update(tool_call_id="other")),
    ],
)
def test_the_fake_service_notices_damage(converse, sdk, damage):
    _, body = converse(sdk, [Thought("So."), Use("add")], **{"thinking": 1024} if sdk == "anthropic" else {})
    damage(damaged := copy.deepcopy(body))
    assert (anthropic_objection if sdk == "anthropic" else openai_objection)(damaged)


@whole_or_streamed
def test_whatever_the_model_wrote_the_conversation_goes_on_from_the_same_start(fake_service, converse, sdk, stream):
    length = "length" if sdk == "openai" else "max_tokens"
    replies, _ = converse(
        sdk,
        [Use("add", '{"n": 1}', "0"), Use("add", '{"n": 2}', "0")],
        [Use("add", "{}", "0"), Use("add", "", ""), Use("add", "{}", "r00000002"), Use("add", "{}", "a.b:1")],
        [Thought("Hm."), "\n\n", Use("multi_tool_use.parallel" * 4), Use(""), Use("add", "[1]")],
        lambda seen: said(seen, [Thought("So."), Use("add", '{"n": 1')], length),
        lambda seen: said(seen, [Thought("On and on")], length),
        lambda seen: said(seen, ["Well.", Thought("On and on")], length),
        lambda seen: said(seen, [" "]),
        stream=stream,
    )
    assert not fake_service.objections
    assert (replies[3].finish, replies[3].tool_calls[0].arguments) == ("length", '{"n": 1')
    assert replies[1].tool_calls[1].parse() == {}
    sent = [unmarked(seen.body["messages"]) for seen in fake_service.seen]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))
    assert "invalid_json" in json.dumps(sent[-1])


def test_results_keep_to_their_calls_when_ids_repeat(converse):
    _, body = converse("openai", *[[Use("add", '{"n": 0}', "x"), Use("add", '{"n": 1}', "x")]] * 2)
    results = {each["tool_call_id"]: each["content"] for each in body["messages"] if each["role"] == "tool"}
    calls = [call for each in body["messages"] for call in each.get("tool_calls", ())]
    assert [results[call["id"]] for call in calls] == ["Result 0.", "Result 1."] * 2


def test_a_call_that_fills_max_tokens_counts_as_cut_off_whatever_the_server_says(converse, sdk):
    [reply], _ = converse(sdk, [Use("add", '{"n": 12}')], max_tokens=100)
    assert (reply.finish, evoh.read_reply(reply).action) == ("length", "")


def test_anthropic_marks_the_ends_of_this_request_and_the_last_for_its_cache(fake_service, converse, ask):
    _, body = converse("anthropic", [Use("add")], [Use("add")] * 30)
    marked = [
        n for n, message in enumerate(body["messages"]) for block in message["content"] if "cache_control" in block
    ]
    assert marked == [2, 4]
    assert "cache_control" in body["system"][0]

    fake_service.answer = lambda seen: [Use("add")]
    ask(fake_service.policy("anthropic"), Request(replace(OPENING, system="", text="Only now.")))
    body = fake_service.seen[-1].body
    assert "cache_control" in body["tools"][0]
    assert body["messages"][0]["content"] == [
        {"type": "text", "text": "Go."} | MARK,
        {"type": "text", "text": "Only now."},
    ]


def test_a_plain_prompts_reply_keeps_no_signature(fake_service, ask, sdk):
    fake_service.answer = lambda seen: [Thought("So."), "Yes."]
    assert ask(fake_service.policy(sdk)) == evoh.Reply("Yes.", "So.", usage=Usage(1000, output_tokens=100))


def test_another_policys_blocks_and_reasoning_are_not_sent(fake_service, ask, sdk):
    fake_service.answer = lambda seen: [Use("add")]
    reply = evoh.Reply("Hi.", "Private.", tool_calls=(ToolCall("add", id="a"),), blocks=({"raw": "Private."},))
    ask(fake_service.policy(sdk), Request(after(OPENING, reply)))
    assert "Private" not in json.dumps(fake_service.seen[0].body)


def test_a_gateways_signatures_go_back_where_they_stood(converse):
    call = {"id": "a", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    details = [{"type": "reasoning.text", "index": 0, "text": "So it is.", "signature": "s1"}]
    message = {"role": "assistant", "content": "", "reasoning": "So it is.", "reasoning_details": details}
    message["tool_calls"] = [call | {"extra_content": {"google": {"thought_signature": "s2"}}}, call | {"id": "b"}]
    _, body = converse("openai", Raw(200, {"choices": [{"message": message}]}))
    assert body["messages"][2] == message

    # Streamed, the reasoning comes in pieces, and this server gives its calls no index.
    pieces = [{"text": "So it"}, {"text": " is."}, {"text": "", "signature": "s1"}]
    deltas = [
        {"reasoning": piece["text"], "reasoning_details": [{"type": "reasoning.text", "index": 0} | piece]}
        for piece in pieces
    ] + [{"tool_calls": [each]} for each in message["tool_calls"]]
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]
    events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    _, body = converse("openai", Raw(200, events, STREAM), stream=True)
    assert body["messages"][2] == message


@pytest.mark.parametrize("ending", ["", 'data: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'])
def test_a_stream_that_breaks_off_is_asked_for_again(fake_service, ask, sdk, ending, monkeypatch):
    monkeypatch.setattr("evoh_llm.service.FIRST_WAIT", 0)

    def answer(seen):
        events = as_events(said(seen, [Use("add", '{"n": 123}')]).body)
        start = events[: events.rindex("data:", 0, events.index('"123"'))]
        return Raw(200, start + ending, STREAM) if seen.number == 1 else [Use("add", '{"n": 4}')]

    fake_service.answer = answer
    reply = ask(fake_service.policy(sdk, stream=True, retries=1), Request(OPENING))
    assert [call.action for call in reply.tool_calls] == ['add {"n": 4}']


def test_a_key_that_is_streamed_in_pieces_is_still_removed(fake_service, ask, sdk, monkeypatch):
    monkeypatch.setenv(f"{sdk.upper()}_API_KEY", "made-up-key-0123456789")
    fake_service.answer = lambda seen: "It is made-up-key-0123456789."
    assert ask(fake_service.policy(sdk, stream=True, api_key_env=f"{sdk.upper()}_API_KEY")).text == "It is [key]."


def test_what_the_apis_refuse_at_the_top_of_a_schema_moves_to_the_description(fake_service, ask, sdk):
    fake_service.answer = lambda seen: [Use("find")]
    tool = Tool("find", "Finds.", {"type": "object", "anyOf": [{"required": ["id"]}, {"required": ["name"]}]})
    ask(fake_service.policy(sdk), Request(Prompt("Go.", tools=(tool,))))
    [sent] = fake_service.seen[0].body["tools"]
    assert '{"anyOf": [{"required": ["id"]}' in sent.get("function", sent)["description"]
    assert "anyOf" in tool.parameters


def test_a_forced_call_is_asked_for_only_where_there_are_tools(fake_service, ask, sdk):
    choice = "required" if sdk == "openai" else {"type": "any"}
    fake_service.answer = lambda seen: [Use("add")] if "tools" in seen.body else "Yes."
    ask(fake_service.policy(sdk, extra_body={"tool_choice": choice}), Request(OPENING), Request(Prompt("Judge.")))
    assert [seen.body.get("tool_choice") for seen in fake_service.seen] == [choice, None]


def test_settings_that_cannot_work_with_tools_are_refused_without_a_call(fake_service, ask):
    forced = evoh.create("policy", "anthropic", model="m", thinking=2000, extra_body={"tool_choice": {"type": "any"}})
    with pytest.raises(evoh.InputError, match="cannot force a tool call"):
        forced.check()
    with pytest.raises(evoh.InputError, match=r"extra_body\.tools"):
        ask(fake_service.policy(extra_body={"tools": []}), Request(OPENING))
    assert not fake_service.seen


def test_a_server_that_refuses_its_own_reasoning_is_asked_without_it(fake_service, ask, capsys):
    refusal = error(400, "'messages.2' : property 'reasoning_content' is unsupported")
    fake_service.answer = lambda seen: refusal if seen.number == 2 else [Thought("So."), Use("add")]
    first = ask(fake_service.policy(), Request(OPENING))
    ask(fake_service.policy(), Request(after(OPENING, first)))
    assert ["reasoning_content" in seen.body["messages"][2] for seen in fake_service.seen[1:]] == [True, False]
    assert "no longer sent back" in capsys.readouterr().err


def test_without_a_system_role_the_instructions_open_the_conversation(fake_service, ask):
    refusal = error(400, "System role not supported")
    fake_service.answer = lambda seen: refusal if seen.number == 1 else [Use("add")]
    ask(fake_service.policy(), Request(after(OPENING, evoh.Reply("Hi."))))
    body = fake_service.seen[1].body
    assert [message["content"] for message in body["messages"]] == ["the rules\n\nGo.", "Hi.", "Again."]
    assert body["tools"]


def test_the_worst_case_covers_every_byte_that_is_sent_at_the_highest_price(fake_service, ask, sdk):
    call = ToolCall("add", json.dumps({"text": "é" * 3000}, ensure_ascii=False), "a")
    reply = evoh.Reply("b" * 3000, tool_calls=(call, ToolCall("add", "\0" * 3000, "b")))
    request = Request(after(replace(OPENING, tools=(Tool("add", "d" * 9000),)), reply))
    fake_service.answer = lambda seen: [Use("add")]
    ask(fake_service.policy(sdk), request)
    policy = evoh.create("policy", sdk, model="m", max_tokens=10, prices=PRICES | {"cache_write": 8})
    sent = int(fake_service.seen[0].headers["content-length"])
    assert policy.price(policy.worst_case(request)) >= 0.95 * sent * 8 / 1e6
