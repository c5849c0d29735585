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
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^\p{L}+$"}, "Zoë", "Z03"),
        ({"pattern": r"^(?<year>\d{4})\u{1F95A}$"}, "2026🥚", "2026"),
        ({"pattern": r"(?i)^(?P<word>\w+)\Z"}, "Zoë", "Z o"),
        ({"pattern": "^(", "type": "string"}, "any", 1),
        ({"$ref": "#/definitions/name"}, "Zoë", "Z03"),
        ({"$ref": "#"}, {"x": {"name": "Zoë"}}, {"x": {"name": "Z03"}}),
        ({"type": "string", "$ref": "#/components/schemas/Gone"}, "any", 1),
        ({"type": "string", "$ref": "https://schemas.invalid/name.json"}, "any", 1),
        ({"type": "object", "patternProperties": {r"^\p{L}+$": {}}}, {"é": 1}, 1),
        ({"items": [{"type": "string"}, {"type": "integer"}]}, ["a", 1], ["a", "b"]),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "string", "nullable": True}, None, 1),
    ],
)
def test_schemas_are_read_as_real_tools_publish_them(schema, good, bad):
    name = {"pattern": r"^\p{L}+$"}
    root = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "definitions": {"name": name}}
    tools = [Tool("put", "", root | {"properties": {"x": schema, "name": name}})]
    assert evoh.read_call(f"put {json.dumps({'x': good})}", tools) == ("put", {"x": good})
    with pytest.raises(ValueError, match="do not fit its schema at x"):
        evoh.read_call(f"put {json.dumps({'x': bad})}", tools)


def test_a_schema_that_is_valid_in_no_draft_leaves_the_call_to_the_tool():
    tools = [Tool("put", "", {"type": "object", "properties": {"x": {"type": "int", "required": True}}})]
    assert evoh.read_call('put {"x": 1}', tools) == ("put", {"x": 1})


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
