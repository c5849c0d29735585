import json
import random

import msgspec
import pytest

import evoh
from evoh import Message, Prompt, Reply, Tool, ToolCall

PAY = Tool(
    "pay",
    "Pays a bill.",
    {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]},
)
TOOLS = (PAY, Tool("leave"))


def test_any_arguments_survive_the_text_form():
    rng = random.Random(0)
    for _ in range(100):
        arguments = {"text": "".join(rng.choices('a {}"\\\n\t\u2028é', k=rng.randrange(12))), "n": [rng.random(), None]}
        action = ToolCall("leave", json.dumps(arguments, indent=rng.choice([None, 2]))).action
        assert "\n" not in action
        assert evoh.read_call(action, TOOLS) == ("leave", arguments)


@pytest.mark.parametrize("action", ["leave", " leave {} ", "leave{}"])
def test_a_call_may_leave_out_empty_arguments(action):
    assert evoh.read_call(action, TOOLS) == ("leave", {})


@pytest.mark.parametrize(
    ("action", "complaint"),
    [
        ("pai {}", "Did you mean 'pay'"),
        ("", "could not be read.*Choices: pay, leave"),
        ('pay {"cents": 1', "one JSON object"),
        ("pay [1]", "one JSON object"),
        ('pay {"cents": NaN}', "one JSON object"),
        ('pay {"cents": "\\ud800"}', "one JSON object"),
        pytest.param('pay {"cents": ' + "[" * 100_000, "one JSON object", id="deep"),
        ("pay", "'cents' is a required property"),
        ('pay {"cents": "1"}', "at cents: '1' is not of type 'integer'"),
    ],
)
def test_a_bad_call_is_explained_to_the_agent(action, complaint):
    with pytest.raises(ValueError, match=complaint):
        evoh.read_call(action, TOOLS)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Tool("two words"),
        lambda: Tool("pay", "", {"cents": "integer"}),
        lambda: evoh.EnvironmentInfo(("test",), tools=(PAY, PAY)),
    ],
)
def test_a_tool_that_no_service_would_take_is_refused(declare):
    with pytest.raises(evoh.InputError):
        declare()


def test_plain_prompts_and_replies_are_stored_as_before():
    assert msgspec.json.encode([Prompt("a", "b"), Reply("c")]) == b'[{"text":"a","system":"b"},{"text":"c"}]'


def test_the_worst_case_covers_messages_blocks_and_tools():
    class Silent(evoh.Policy):
        async def reply(self, request):
            return Reply("")

    said = Message("assistant", "a" * 2000, "b" * 2000, (ToolCall("pay", "c" * 2000),), ({"signature": "d" * 2000},))
    prompt = Prompt("", messages=(said,), tools=(Tool("pay", "e" * 2000),))
    assert Silent().worst_case(evoh.Request(prompt)).input_tokens > 10_000
