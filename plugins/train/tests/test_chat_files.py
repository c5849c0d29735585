"""Training files in the forms that TRL, LLaMA-Factory, ms-swift and OpenAI document."""

import json
import lzma
import os
import random
from pathlib import Path

import pytest

import evoh

SYSTEM, ASKED, ANSWERED = CHAT = [
    {"role": "system", "content": "S"},
    {"role": "user", "content": "Q"},
    {"role": "assistant", "content": "A"},
]
AGAIN = [{"role": "user", "content": "Q2"}, {"role": "assistant", "content": "A2"}]
TOOL = {
    "name": "air",
    "description": "Air.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
WRAPPED = {"type": "function", "function": TOOL}
OSLO, LIMA = ({"name": "air", "arguments": {"city": city}} for city in ("Oslo", "Lima"))


@pytest.fixture
def rows(tmp_path):
    def read(*records, saved=None, **options):
        path = tmp_path / "data.json"
        path.write_bytes(saved or "".join(f"{json.dumps(record)}\n" for record in records).encode())
        return evoh.create("stage", "sft", **options).chat_rows([path])

    return read


def share_gpt(*turns):
    return [{"from": role, "value": value if isinstance(value, str) else json.dumps(value)} for role, value in turns]


def with_parts(message, key, **more):
    return message | {"content": [{"type": "text", key: message["content"]}]} | more


@pytest.mark.parametrize(
    "record",
    [
        {"messages": CHAT},
        {"messages": CHAT, "task_id": "t", "split": "train", "source": "web", "images": [], "chosen": None},
        {"messages": CHAT, "turns": 1, "tools": "[]", "parallel_tool_calls": False},
        {"messages": [SYSTEM | {"role": "developer"}, ASKED, ANSWERED | {"refusal": None, "weight": 1}]},
        {"messages": [with_parts(message, "text") for message in CHAT]},
        {"messages": [with_parts(each, "value", loss_weight=float(each is ANSWERED)) for each in CHAT]},
        {"messages": json.dumps(CHAT)},
        {"prompt": CHAT[:2], "completion": CHAT[2:]},
        {"system": "S", "prompt": "Q", "completion": "A"},
        {"system": "S", "conversations": share_gpt(("human", "Q"), ("gpt", "A")), "task_id": 1},
        {"system": "S", "conversation": [{"human": "Q", "assistant": "A"}]},
        {"system": "S", "instruction": "Q", "input": "", "output": "A"},
        {"system": "S", "query": "Q", "response": "A", "history": []},
    ],
)
def test_each_form_gives_the_same_rows_however_it_is_saved(rows, record):
    line = json.dumps(record)
    texts = [
        f"{line}\n{line}",
        f"\ufeff{line}\r\n\r\n{line}\r\n",
        f"[{line}, {line}]",
        json.dumps([record] * 2, indent=2),
    ]
    for text in (*texts, json.dumps(record, indent=2) * 2):
        assert [row.messages() for row in rows(saved=text.encode())] == [CHAT, CHAT]


@pytest.mark.parametrize(
    ("record", "imitated"),
    [
        ({"messages": CHAT + AGAIN}, [CHAT, CHAT + AGAIN]),
        ({"system": "S", "instruction": "Q2", "output": "A2", "history": [["Q", "A"]]}, [CHAT, CHAT + AGAIN]),
        ({"system": "S", "query": "Q2", "response": "A2", "history": [["Q", "A"]]}, [CHAT, CHAT + AGAIN]),
        ({"prompt": [*CHAT, AGAIN[0]], "completion": AGAIN[1:]}, [CHAT + AGAIN]),
    ],
)
def test_each_reply_of_a_conversation_is_a_row(rows, record, imitated):
    assert [row.messages() for row in rows(record)] == imitated


@pytest.mark.parametrize(
    "mark",
    [
        {"weight": 0},
        {"weight": "0"},
        {"loss": False},
        {"loss_mask": 0},
        {"loss_weight": 0.0},
        {"loss_scale": 0},
        {"train": "False"},
    ],
)
def test_a_marked_reply_is_only_context(rows, mark):
    marked = [SYSTEM, ASKED, ANSWERED | mark, *AGAIN]
    conversations = [{"from": each.pop("role"), "value": each.pop("content")} | each for each in map(dict, marked)]
    records = {"messages": marked}, {"conversations": conversations}, {"prompt": marked[:2], "completion": marked[2:]}
    assert [row.messages() for row in rows(*records)] == [CHAT + AGAIN] * 3


def test_a_lost_conversation_is_left_out_like_a_lost_episode(rows):
    records = [{"messages": CHAT, "reward": 1.0}, {"messages": AGAIN, "reward": 0.0}, {"messages": AGAIN, "won": False}]
    assert [row.reply for row in rows(*records)] == ["A"]
    assert [row.reply for row in rows(*records, {"messages": CHAT, "reward": 0.4}, wins_only=False)] == [
        "A",
        "A2",
        "A2",
        "A",
    ]


def in_openais_form(call, **more):
    return {"type": "function", "function": call | {"arguments": json.dumps(call["arguments"])}} | more


@pytest.mark.parametrize(
    "record",
    [
        {
            "tools": [WRAPPED],
            "messages": [
                ASKED,
                {
                    "role": "assistant",
                    "content": None,
                    "reasoning_content": "Why.",
                    "tool_calls": [in_openais_form(OSLO, id="a"), in_openais_form(LIMA, id="b")],
                },
                {"role": "tool", "tool_call_id": "a", "content": "1"},
                {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "2"}]},
                ANSWERED,
            ],
        },
        {
            "tools": [{"type": "function", "function": TOOL | {"return": {"type": "string"}}}],
            "messages": [
                ASKED,
                {"role": "assistant", "thinking": "Why.", "tool_calls": [{"function": OSLO}, {"function": LIMA}]},
                {"role": "tool", "name": "air", "content": 1},
                {"role": "tool", "name": "air", "content": "2"},
                ANSWERED,
            ],
        },
        {
            "tools": json.dumps([TOOL]),
            "conversations": share_gpt(
                ("human", "Q"),
                ("function_call", f"<think>\nWhy.\n</think>\n\n{json.dumps([OSLO, LIMA])}"),
                ("observation", "1"),
                ("observation", "2"),
                ("gpt", "A"),
            ),
        },
        {
            "tools": json.dumps([WRAPPED]),
            "messages": [
                ASKED,
                {"role": "assistant", "content": "<think>Why.</think>"},
                *({"role": "tool_call", "content": json.dumps(call)} for call in (OSLO, LIMA)),
                *({"role": "tool_response", "content": result} for result in "12"),
                ANSWERED,
            ],
        },
        {
            "functions": [TOOL],
            "messages": [
                ASKED,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "reasoning", "value": "Why."},
                        {"type": "tool_call", "value": json.dumps(OSLO)},
                    ],
                },
                {"role": "assistant", "function_call": in_openais_form(LIMA)["function"]},
                *({"role": "function", "name": "air", "content": result} for result in "12"),
                ANSWERED,
            ],
        },
    ],
    ids=["OpenAI", "TRL", "LLaMA-Factory", "ms-swift", "parts and functions"],
)
def test_each_form_of_tool_calls_gives_the_same_rows(rows, record):
    calling, answering = rows(record)
    assert (calling.reply, calling.tools) == ("<think>Why.</think>", (evoh.Tool(**TOOL),))
    assert [call.action for call in calling.tool_calls] == ['air {"city": "Oslo"}', 'air {"city": "Lima"}']
    first, second = (call.id for call in calling.tool_calls)
    assert [(each.content, each.call_id) for each in answering.prompt[2:]] == [("1", first), ("2", second)]
    assert (answering.reply, first != second) == ("A", True)


def test_tools_that_are_not_listed_are_offered_as_the_file_calls_them(rows):
    calls = [OSLO, {"name": "air", "arguments": {"city": None, "days": 2}}, {"name": "time", "arguments": {}}]
    found = rows(*({"messages": [ASKED, {"role": "assistant", "tool_calls": [call]}]} for call in calls))
    properties = {"city": {"anyOf": [{"type": "null"}, {"type": "string"}]}, "days": {"type": "integer"}}
    offered = (evoh.Tool("air", "", {"type": "object", "properties": properties}), evoh.Tool("time"))
    assert [row.tools for row in found] == [offered] * 3


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"text": "Q A"}, "form is unknown, with the keys text"),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, "'chosen' suggests preference data"),
        ({"messages": CHAT, "rejected_response": "B"}, "'rejected_response' suggests preference data"),
        ({"input": {"messages": CHAT}, "preferred_output": [ANSWERED]}, "preference data"),
        ({"messages": CHAT, "label": False}, "'label'"),
        ({"prompt": "Q", "completions": ["A"], "labels": [True]}, "'labels'"),
        ({"messages": CHAT, "images": ["a.png"]}, "'images' suggests more than text"),
        ({"messages": CHAT, "chat_template_kwargs": {"enable_thinking": False}}, "'chat_template_kwargs'"),
        ({"messages": CHAT, "sampleWeight": 0}, "'sampleWeight'"),
        ({"messages": CHAT, "system_prompt": "S"}, "'system_prompt'"),
        ({"prompt": "Q", "completion": "A", "history": [["Q", "A"]]}, "'history'"),
        ({"messages": CHAT, "reward": 0.4}, "its reward is 0.4.*wins_only=false"),
        ({"prompt": "Q"}, "lacks 'completion'"),
        ({"messages": [ASKED]}, "no message of the assistant"),
        ({"messages": [ANSWERED]}, "no message of the user"),
        ({"messages": [ASKED, ANSWERED | {"masked": True}]}, "the key 'masked'"),
        ({"messages": [ASKED, ANSWERED | {"loss_scale": 2.0}]}, "loss_scale is 2.0"),
        ({"messages": [ASKED | {"loss_weight": 1}, ANSWERED]}, "the user is marked to be learned"),
        ({"messages": [ASKED, ANSWERED | {"loss": False}, ANSWERED]}, "only a part of one reply"),
        ({"messages": [ASKED | {"content": [{"type": "image_url", "image_url": {}}]}, ANSWERED]}, "'image_url'"),
        ({"messages": [ASKED, {"role": "critic", "content": "A"}]}, "the role 'critic'"),
        ({"messages": [ASKED, {"role": "assistant", "tool_calls": [{"name": "f", "args": {"a": 1}}]}]}, "'args'"),
        ({"messages": [*CHAT, {"role": "tool", "content": "1"}]}, "answers no call"),
        ({"messages": CHAT, "tools": [{"name": "f", "parameters": {"city": "str"}}]}, "not a JSON schema"),
        ("a,b", "not a JSON object"),
    ],
)
def test_what_could_change_the_lesson_is_refused_with_its_line(rows, record, cause):
    with pytest.raises(evoh.InputError, match=f"line 2 of .*{cause}"):
        rows({"messages": CHAT}, record)
    with pytest.raises(evoh.InputError, match=f"line 4 of .*{cause}"):
        rows(saved=f"[\n{json.dumps({'messages': CHAT})},\n\n{json.dumps(record)}\n]".encode())


def test_a_file_that_is_cut_short_is_refused(rows):
    line = json.dumps({"messages": CHAT})
    for text in (f"{line}\n{line[:-9]}", f"[{line},\n{line[:-1]}", f"[{line},\n{line}"):
        with pytest.raises(evoh.InputError, match="Cannot train on line"):
            rows(saved=text.encode())


def test_any_record_gives_rows_or_a_refusal(rows):
    rng = random.Random(0)
    keys = ["messages", "role", "content", "from", "value", "tool_calls", "name", "tools", "type", "thinking", "query"]
    leaves = ["user", "assistant", "tool", "tool_call", "text", "\ud800", "{}", 1, None, CHAT, OSLO, ASKED, ANSWERED]

    def value(depth):
        if depth and rng.random() < 0.3:
            return [value(depth - 1) for _ in range(rng.randrange(3))]
        if depth and rng.random() < 0.4:
            return {key: value(depth - 1) for key in rng.sample(keys, 2)}
        return rng.choice(leaves)

    outcomes = []
    for _ in range(400):
        reply, record = (base | {rng.choice(keys): value(2)} for base in (ANSWERED, {}))
        try:
            found = rows({"messages": [ASKED, reply]} | (record if rng.random() < 0.4 else {}))
            outcomes.append(bool(json.dumps([row.record() for row in found], ensure_ascii=False).encode()))
        except evoh.InputError:
            outcomes.append(False)
    assert 50 < sum(outcomes) < 350


@pytest.mark.parametrize(
    ("record", "cause"), [({"text": "Q A"}, "form is unknown"), ({"messages": CHAT, "split": "valid_seen"}, "`train`")]
)
def test_a_file_is_refused_before_anything_runs(tmp_path, record, cause):
    (path := tmp_path / "data.jsonl").write_text(json.dumps(record))
    config = {"env": "alfworld", "method": "bpe", "policy": {"name": "transformers", "model": "any"}}
    with pytest.raises(evoh.InputError, match=cause) as refusal:
        evoh.run(config | {"stages": {"sft": {"episodes": str(path)}}}, out=str(tmp_path / "run"))
    assert "delete" not in str(refusal.value).lower()
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("AIRLINE_EPISODES"), reason="needs AIRLINE_EPISODES")
def test_real_tool_calling_episodes_train(workshop, tmp_path):
    """GPT-4o on tau-bench's airline tasks, in Qwen3's template."""
    from plugins.train.tests.formats import save_model, template, tokenizer_for

    text = lzma.decompress(Path(os.environ["AIRLINE_EPISODES"]).read_bytes())
    (path := tmp_path / "airline.jsonl").write_bytes(text)
    records = [json.loads(line) for line in text.splitlines()]
    messages = [message for record in records for message in record["messages"]]
    lines = {line for message in messages for line in (message["content"] or "").splitlines()}
    model = save_model(
        tmp_path / "model", tokenizer_for(template("qwen3"), sorted(lines), 1500, r" ?\w+|\n"), width=16, layers=1
    )
    stage = {"episodes": str(path), "wins_only": False, "steps": 12, "batch": 1, "learning_rate": 3e-2}
    policy = {"policy": {"model": model, "max_tokens": 2048}}
    sizes, first, *_, last = workshop.run(tmp_path / "run", {"sft": stage}, policy)["sft"].metrics
    taught = sizes.values["rows"] + sizes.values.get("calls_joined", 0)
    assert (len(records), taught) == (200, sum(message["role"] == "assistant" for message in messages))
    assert last.values["loss"] < first.values["loss"]
