"""Each server's own way to take a request and to shape a reply, as its source or its users' logs show it."""

import json

import pytest

import evoh
from evoh import Message, Prompt, Request, Tool, ToolCall
from plugins.llm.tests.fake_service import LOOK, Raw, Thought, Use, error, said

TURN = Request(Prompt("the turn", "the rules"), seed=7)
WITH_TOOLS = Request(Prompt("", messages=(Message("user", "Go."),), tools=(Tool("add", "Adds."),)))
OFF = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
OFF |= {"presence_penalty": 0, "frequency_penalty": 0}
SHARED = {"model", "messages", "max_tokens", "temperature", "top_p", "stream", "stop", "tools", "reasoning_effort"}


def mistral(seen):
    extra = seen.body.keys() - SHARED - {"random_seed", "presence_penalty", "frequency_penalty"}
    detail = [
        {"type": "extra_forbidden", "loc": ["body", name], "msg": "Extra inputs are not permitted"}
        for name in sorted(extra)
    ]
    return Raw(422, {"object": "error", "message": {"detail": detail}, "code": None}) if extra else LOOK


def gemini(seen):
    extra = sorted(seen.body.keys() - SHARED - {"stream_options", "presence_penalty"})
    words = "\n".join(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in extra)
    return Raw(400, [{"error": {"code": 400, "message": words, "status": "INVALID_ARGUMENT"}}]) if extra else LOOK


def streamed(*deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return Raw(200, events, {"content-type": "text/event-stream"})


def whole(finish="stop", **message):
    return Raw(200, {"choices": [{"finish_reason": finish} | ({"message": message} if message else {})]})


def settings(seen):
    return {name: value for name, value in seen.body.items() if name not in ("model", "messages")}


def test_with_a_temperature_every_other_sampling_setting_is_sent(fake_service, ask):
    ask(fake_service.policy(temperature=0.4))
    ask(fake_service.policy(temperature=0.4, top_p=0.9, extra_body={"top_k": 20, "min_p": None}))
    ask(fake_service.policy(temperature=0.4, model="gpt-4.1"))
    plain, chosen, vendors = map(settings, fake_service.seen)
    assert plain == OFF | {"temperature": 0.4}
    assert chosen | {"min_p": 0} == plain | {"top_p": 0.9, "top_k": 20} != chosen
    assert vendors == {"temperature": 0.4}


def test_mistral_gets_each_option_in_its_own_spelling(fake_service, ask, capsys):
    fake_service.answer = mistral
    policy = fake_service.policy(max_tokens=200, temperature=0.4, send_seed=True, thinking=False, stream=True)
    assert ask(policy, TURN, TURN).text == LOOK
    sampling = {"temperature": 0.4, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
    spelt = {"max_tokens": 200, "random_seed": 7, "reasoning_effort": "none", "stream": True}
    assert settings(fake_service.seen[-2]) == settings(fake_service.seen[-1]) == sampling | spelt
    assert "takes no min_p" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"send_seed": True}, "send_seed"),
        ({"thinking": True}, "thinking"),
        ({"extra_body": {"top_k": 5}}, "extra_body.top_k"),
    ],
)
def test_an_option_that_gemini_takes_in_no_spelling_is_refused_by_its_own_name(fake_service, ask, options, named):
    fake_service.answer = gemini
    assert ask(fake_service.policy(temperature=0.4, thinking=False)).text == LOOK
    with pytest.raises(evoh.InputError, match=f"Correct the policy's {named}, or"):
        ask(fake_service.policy(temperature=0.4, **options))


def test_a_gateway_that_names_no_field_is_asked_without_those_that_nobody_set(fake_service, ask):
    fake_service.answer = lambda seen: (
        error(400, "Request contains an invalid argument.") if "top_k" in seen.body else LOOK
    )
    ask(fake_service.policy(temperature=0.4))
    assert settings(fake_service.seen[-1]) == {"temperature": 0.4}


@pytest.mark.parametrize(
    ("model", "refused", "sent"),
    [("m", "max_tokens", "max_completion_tokens"), ("gpt-4o", "max_completion_tokens", "max_tokens")],
)
def test_the_limit_goes_under_the_name_that_the_server_takes(fake_service, ask, model, refused, sent):
    refusal = error(400, f"Unsupported parameter: '{refused}' is not supported with this model. Use '{sent}' instead.")
    fake_service.answer = lambda seen: refusal if refused in seen.body else LOOK
    ask(fake_service.policy(model=model, max_tokens=200), TURN, TURN)
    assert [settings(seen) for seen in fake_service.seen] == [{refused: 200}, {sent: 200}, {sent: 200}]


@pytest.mark.parametrize(
    "off", [{"thinking": {"type": "disabled"}}, {"reasoning_effort": "none"}], ids=["DeepSeek", "Ollama"]
)
def test_thinking_is_turned_off_where_the_templates_flag_is_ignored(fake_service, ask, off):
    fake_service.answer = lambda seen: LOOK if off.items() <= seen.body.items() else [Thought("Hm."), LOOK]
    assert ask(fake_service.policy(thinking=False)).reasoning == ""


@pytest.mark.parametrize("takes", ["between_tools", None])
def test_claude_gets_its_own_form_of_no_thinking_or_the_option_is_refused(fake_service, ask, takes):
    def answer(seen):
        form = seen.body["thinking"]["type"]
        return LOOK if form == takes else error(400, f'"thinking.type.{form}" is not supported for this model.')

    fake_service.answer = answer
    if takes:
        assert ask(fake_service.policy("anthropic", thinking=False)).text == LOOK
    else:
        with pytest.raises(evoh.InputError, match="policy's thinking"):
            ask(fake_service.policy("anthropic", thinking=False))


DRAFT = "<action>inventory</action>"
THINKING_PART = {"type": "thinking", "thinking": [{"type": "text", "text": DRAFT}]}
GOOGLES_MARK = {"google": {"thought": True}}


@pytest.mark.parametrize(
    "answer",
    [
        whole(content=[THINKING_PART, {"type": "text", "text": "<action>look</action>"}]),
        streamed({"content": ""}, {"content": [THINKING_PART]}, {"content": "<action>lo"}, {"content": "ok</action>"}),
        whole(content=f"<thought>{DRAFT}</thought><action>look</action>", extra_content=GOOGLES_MARK),
        streamed(
            {"content": f"<thought>{DRAFT}", "extra_content": GOOGLES_MARK},
            {"content": "</thought><action>look</action>"},
        ),
    ],
    ids=["Mistral", "Mistral streamed", "Gemini", "Gemini streamed"],
)
def test_thinking_inside_the_content_is_kept_apart(fake_service, ask, answer):
    fake_service.answer = lambda seen: answer
    assert evoh.read_reply(ask(fake_service.policy())) == evoh.Decision(DRAFT, "look")


def test_mistral_gets_its_thinking_back_and_ids_that_it_takes(fake_service, ask):
    call = {"id": "call_0", "function": {"name": "add", "arguments": {"n": 1}}}
    refusal = error(400, "Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9.")
    fake_service.answer = lambda seen: (
        refusal if "call_0" in str(seen.body) else whole(content=[THINKING_PART], tool_calls=[call])
    )
    reply = ask(fake_service.policy(), WITH_TOOLS)
    ask(
        fake_service.policy(),
        Request(Prompt("", messages=(Message("user", "Go."), reply.message, Message("tool", "1", call_id="call_0")))),
    )
    _, asked, answered = fake_service.seen[-1].body["messages"]
    assert (asked["content"], answered["tool_call_id"]) == ([THINKING_PART], "r00000000")


@pytest.mark.parametrize(
    "marks", [{"id": ""}, {"id": "null", "index": 0}, {"index": 0}], ids=["Gemini", "Mistral", "Ollama"]
)
def test_whole_calls_that_are_streamed_under_one_index_stay_apart(fake_service, ask, marks):
    calls = [
        marks | {"function": {"name": "add", "arguments": each}} for each in ('{"n": 1}', {"n": 2}, '{"n": ', "3}", "")
    ]
    fake_service.answer = lambda seen: streamed(*({"tool_calls": [call]} for call in calls))
    assert [call.parse()["n"] for call in ask(fake_service.policy(), WITH_TOOLS).tool_calls] == [1, 2, 3]


def test_geminis_filters_are_a_refusal_or_a_malformed_call(fake_service, ask):
    fake_service.answer = lambda seen: whole("content_filter: PROHIBITED_CONTENT")
    assert ask(fake_service.policy()).finish == "refusal"
    malformed = whole("function_call_filter: MALFORMED_FUNCTION_CALL")
    fake_service.answer = lambda seen: [Use("add")] if seen.number == 2 else malformed
    assert ask(fake_service.policy(), WITH_TOOLS, WITH_TOOLS).tool_calls == (
        ToolCall("", "could not read the model's tool call."),
    )


def test_deepseeks_cache_hits_are_counted(fake_service, ask):
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 9,
        "prompt_cache_hit_tokens": 64,
        "prompt_cache_miss_tokens": 36,
    }
    fake_service.answer = lambda seen: Raw(200, "\n\n" + json.dumps(whole(content=LOOK).body | {"usage": usage}))
    usage = ask(fake_service.policy()).usage
    assert (usage.input_tokens, usage.cached_tokens) == (36, 64)


@pytest.mark.parametrize(
    "markup",
    [
        "<tool_call>add<arg_key>n</arg_key><arg_value>6</arg_value></tool_call>",
        '[TOOL_CALLS]add[ARGS]{"n": 6}',
        '[TOOL_CALLS] [{"name": "add", "arguments": {"n": 6}}]',
        '{"name": "add", "parameters": {"n": 6}}',
        'analysisSo.assistantcommentary to=functions.add json{"n": 6}',
        '<|tool_call_begin|>functions.add:0<|tool_call_argument_begin|>{"n": 6}',
        '<minimax:tool_call><invoke name="add"><parameter name="n">6</parameter></invoke>',
        '<\uff5ctool\u2581call\u2581begin\uff5c>add<\uff5ctool\u2581sep\uff5c>{"n": 6}',
        "<|tool_call>call:add{n:6}<tool_call|>",
        '<TOOLCALL>[{"name": "add", "arguments": {"n": 6}}]</TOOLCALL>',
    ],
)
def test_a_call_in_any_familys_markup_shows_that_the_server_has_no_parser(fake_service, ask, markup):
    fake_service.answer = lambda seen: markup
    with pytest.raises(evoh.InputError, match="left the model's tool call"):
        ask(fake_service.policy(), WITH_TOOLS)
    fake_service.answer = lambda seen: markup.replace("add", "invented")
    assert not ask(fake_service.policy(), WITH_TOOLS).tool_calls


def counting(count, **fields):
    """A server whose tokens are words. `count` gives the number that it reads of each message's."""

    def answer(seen):
        read = count([len(message["content"].split()) for message in seen.body["messages"]])
        return Raw(200, said(seen, LOOK).body | {"usage": {"prompt_tokens": read, "completion_tokens": 1}} | fields)

    return answer


def without_the_oldest(lengths):
    return next(sum(lengths[start:]) for start in range(len(lengths)) if sum(lengths[start:]) <= 4096)


def conversation(*lengths, word="go "):
    roles = ["user", "assistant"] * len(lengths)
    return Request(Prompt("", messages=tuple(Message(role, word * n) for role, n in zip(roles, lengths, strict=False))))


@pytest.mark.parametrize(
    ("server", "request_"),
    [
        (counting(lambda lengths: min(sum(lengths), 2048)), conversation(2060)),
        (counting(lambda lengths: min(sum(lengths), 2500)), conversation(6000)),
        (counting(without_the_oldest, system_fingerprint="fp_ollama"), conversation(300, 200, 3700)),
    ],
    ids=["slightly, at a round number", "by far", "as Ollama does"],
)
def test_a_prompt_that_the_server_cuts_is_too_long(fake_service, ask, server, request_):
    fake_service.answer = server
    with pytest.raises(evoh.PromptTooLong, match="cuts prompts"):
        ask(fake_service.policy(), request_)


@pytest.mark.parametrize("request_", [conversation(2048), conversation(3000, word="go" + " " * 40)])
def test_a_prompt_that_only_looks_cut_is_checked_once_and_passes(fake_service, ask, request_):
    fake_service.answer = counting(sum)
    assert ask(fake_service.policy(), request_, request_).text == LOOK
    assert [seen.body.get("max_tokens") for seen in fake_service.seen] == [None, 1, None]


def test_games_on_a_server_that_cuts_every_prompt_are_errors_and_not_losses(fake_service, evaluate):
    fake_service.answer = counting(lambda lengths: 2048)
    summary = evaluate(fake_service.policy()).summary
    assert (summary.episodes, summary.errors) == (0, 2)
