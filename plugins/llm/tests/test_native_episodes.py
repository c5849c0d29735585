"""Whole episodes with native calls, through the loop and against a service that is as strict as the hosted ones."""

import json

import pytest

import evoh
from plugins.llm.tests import tool_worlds
from plugins.llm.tests.fake_service import INPUT_TOKENS, PRICES, Raw, Thought, Use, error, said

NATIVE = {"env": f"{tool_worlds.__file__}:Sums", "limit": 1, "max_steps": 12, "method.prompt.calls": "native"}
CONVERSATION = NATIVE | {"method.prompt.layout": "conversation"}


def add(n, **more):
    return Use("add", json.dumps({"n": n}), **more)


def thinking(sdk):
    return {"thinking": 1024} if sdk == "anthropic" else {}


def turns_of(result):
    [episode] = evoh.read_episodes(result.folder)
    return episode.turns


def lengths(fake_service):
    """How many of the model's own replies each request repeated."""
    return [sum(each["role"] == "assistant" for each in seen.body["messages"]) for seen in fake_service.seen]


@pytest.mark.parametrize("stream", [False, True])
def test_an_episode_with_several_calls_mistakes_and_harness_actions(fake_service, evaluate, sdk, stream):
    length = "length" if sdk == "openai" else "max_tokens"
    script = [
        lambda seen: [Thought("Plan."), Use("commit", '{"subgoal": "add"}', "0"), add(1, id="0")],
        lambda seen: [Thought(), "Oops.", Use("add.more", '{"n": 9}', "0"), Use("add", '{"n": ', "1")],
        lambda seen: said(seen, [Thought("Long."), add(2), add(9)], length, output_tokens=4096),
        lambda seen: [Thought("No call.")] if sdk == "anthropic" else "No call.",
        lambda seen: [Thought("Last."), add(3, id="")],
    ]
    fake_service.answer = lambda seen: script[seen.number - 1](seen)
    result = evaluate(fake_service.policy(sdk, stream=stream, **thinking(sdk)), **CONVERSATION)
    assert (result.summary.won, result.summary.calls, fake_service.objections) == (1, {"actor": 5}, [])
    kinds = "harness environment invalid invalid environment invalid invalid environment"
    assert [turn.kind for turn in turns_of(result)] == kinds.split()
    assert lengths(fake_service) == [0, 1, 2, 3, 4]
    assert "Total 1." in fake_service.seen[1].text


def test_a_prompt_for_each_turn_sends_nothing_back(fake_service, evaluate, sdk):
    fake_service.answer = lambda seen: [Thought("So."), add(1), add(2)]
    assert evaluate(fake_service.policy(sdk, **thinking(sdk)), **NATIVE).summary.won == 1
    assert lengths(fake_service) == [0, 0]


def test_a_conversation_in_text_keeps_its_signed_thinking(fake_service, evaluate):
    fake_service.answer = lambda seen: [Thought("So."), '<action>add {"n": 2}</action>']
    settings = CONVERSATION | {"method.prompt.calls": "text"}
    assert evaluate(fake_service.policy("anthropic", thinking=1024), **settings).summary.won == 1
    assert [block["type"] for block in fake_service.seen[2].body["messages"][3]["content"]] == ["thinking", "text"]


def test_no_signed_thinking_outlives_a_compaction(fake_service, evaluate, sdk):
    fake_service.answer = lambda seen: [Thought("x" * 1000), add(1)]
    settings = CONVERSATION | {"method.prompt.compact_at": 2500}
    assert evaluate(fake_service.policy(sdk, **thinking(sdk)), **settings).summary.won == 1
    assert (lengths(fake_service), fake_service.objections) == ([0, 1, 2, 0, 1, 2], [])


def test_refused_signatures_restart_the_conversation_and_not_the_episode(fake_service, evaluate, capsys):
    stale = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    fake_service.answer = lambda seen: stale if seen.number == 3 else [Thought("So."), add(1)]
    summary = evaluate(fake_service.policy("anthropic", thinking=1024), **CONVERSATION).summary
    assert (summary.won, summary.shed_prompts, lengths(fake_service)) == (1, 1, [0, 1, 2, 0, 1, 2, 3])
    assert "refused the signed thinking" in capsys.readouterr().err


def test_calls_and_signatures_come_back_from_the_reply_files(fake_service, evaluate, sdk, tmp_path):
    policy = fake_service.policy(sdk, prices=PRICES, **thinking(sdk))
    fake_service.answer = lambda seen: [Thought("So."), Thought(), add(1, id=""), add(1, id="")]
    # Each call costs 1.1 cents, so the third is not made.
    with pytest.raises(evoh.EvohError, match="max_dollars"):
        evaluate(policy, **CONVERSATION, max_dollars=0.02)
    assert lengths(fake_service) == [0, 1]

    resumed = evaluate(policy, **CONVERSATION, max_dollars=1)
    assert (resumed.summary.won, lengths(fake_service), fake_service.objections) == (1, [0, 1, 2], [])

    places = {"out": tmp_path / "again", "cache": resumed.folder, "report": False}
    again = evoh.evaluate({"method": "bpe"}, CONVERSATION, policy=policy, **places)
    assert len(fake_service.seen) == 3
    assert [turn.prompt for turn in turns_of(again)] == [turn.prompt for turn in turns_of(resumed)]


def deaf(seen):
    """As llama.cpp answers if the chat template has no tools."""
    answer = said(seen, "I would add six.")
    answer.body["usage"]["input_tokens" if seen.is_anthropic else "prompt_tokens"] = INPUT_TOKENS
    return answer


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (error(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'), "Turn"),
        (error(500, "tools param requires --jinja flag"), "Turn tool calls on"),
        (error(400, "registry.ollama.ai/library/small does not support tools"), "Turn tool calls on"),
        (error(404, "No endpoints found that support tool use."), "Turn tool calls on"),
        (error(400, "Invalid schema for function 'add': array schema missing items"), "Correct the tool"),
        ('<tool_call>\n{"name": "add", "arguments": {"n": 6}}\n</tool_call>', "left the model's tool call in"),
        ("<tool_call>\n<function=add>\n<parameter=n>\n6\n</parameter>\n</function>\n</tool_call>", "left the model's"),
        (deaf, "does not show the tools"),
    ],
)
def test_a_server_without_tools_stops_the_run_and_costs_no_episode(fake_service, evaluate, answer, advice):
    fake_service.answer = answer if callable(answer) else lambda seen: answer
    with pytest.raises(evoh.InputError, match=advice) as caught:
        evaluate(fake_service.policy(), **CONVERSATION)
    assert "method.prompt.calls=text" in str(caught.value)

    fake_service.answer = lambda seen: [add(6)]
    assert len(turns_of(evaluate(fake_service.policy(), **CONVERSATION))) == 1


def test_a_model_that_calls_no_tool_loses_and_the_server_is_checked_once(fake_service, evaluate, sdk):
    fake_service.answer = lambda seen: '<tool_call>{"name": "add", "arguments": {"n": </tool_call>'
    policy = fake_service.policy(sdk, prices=PRICES, **thinking(sdk))
    summary = evaluate(policy, **NATIVE | {"max_steps": 3}).summary
    assert (summary.episodes, summary.won, summary.invalid_turns, fake_service.objections) == (1, 0, 3, [])
    assert ["tools" in seen.body for seen in fake_service.seen] == [True, False, True, True]
    assert summary.usage["actor"].dollars == pytest.approx(3 * 0.011 + 0.01)


def test_a_call_that_the_server_cannot_read_is_an_invalid_turn(fake_service, evaluate):
    unread = Raw(500, {"error": {"message": "Failed to parse input at pos 3: add(prompt is too long)"}})
    fake_service.answer = lambda seen: unread if seen.number == 2 else [add(3)]
    result = evaluate(fake_service.policy(), **CONVERSATION)
    assert [turn.kind for turn in turns_of(result)] == ["environment", "invalid", "environment"]
