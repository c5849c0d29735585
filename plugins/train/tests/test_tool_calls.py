"""Native calls through real chat templates. The sampler is a stand-in that writes a given text."""

import asyncio
import json
import random

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from trl import chat_template_utils as templates

import evoh
from evoh_train.chat import Chat
from evoh_train.messages import Message, messages_of
from evoh_train.serving import Server
from evoh_train.vocabulary import learn_tokenizer

QWEN3, QWEN2_5 = templates.qwen3_chat_template, templates.qwen2_5_chat_template
READ = evoh.Tool("read", "Reads a row.", {"type": "object", "properties": {"id": {"type": "integer"}}})
ASKED = evoh.Prompt("", "Be brief.", (evoh.Message("user", "Read two rows."),), (READ,))
CALLS = (evoh.ToolCall("read", '{"id": 1}', "first0001"), evoh.ToolCall("read", '{"id": 2}', "second002"))
ONE, TWO = (f'<tool_call>\n{{"name": "read", "arguments": {{"id": {number}}}}}\n</tool_call>' for number in (1, 2))


def chat_with(template, thinking=None):
    """Each byte is a token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, eos_token="<|im_end|>")
    return Chat(tokenizer, thinking)


def answer(chat, text, prompt=ASKED, end="<|im_end|>"):
    ids = tuple(chat.tokenizer.encode(text + end))
    server = Server(chat, lambda draws: [evoh.Tokens(draws[0].prompt_ids, ids)], 1.0, 999, 9999)
    return asyncio.run(server.reply(evoh.Request(prompt)))


def after(reply, *more):
    results = (evoh.Message("tool", f"row {call.arguments}", call_id=call.id) for call in reply.tool_calls)
    return evoh.Prompt("", ASKED.system, (*ASKED.messages, reply.message, *results, *more), ASKED.tools)


def extends(chat, prompt, reply):
    row = reply.tokens.prompt_ids + reply.tokens.reply_ids
    return chat.prompt_ids(prompt)[: len(row)] == row


@pytest.mark.parametrize(
    ("template", "thinking", "reasoning"),
    [(QWEN3, "<think>\nTwo rows.\n</think>\n\n", "Two rows."), (QWEN2_5, "", ""), (f"{QWEN2_5}{{# edited #}}", "", "")],
    ids=["Qwen3", "Qwen2.5", "unknown to TRL"],
)
def test_a_reply_with_several_calls_is_read_and_comes_back_as_it_was_sampled(template, thinking, reasoning):
    chat = chat_with(template)
    reply = answer(chat, f"{thinking}Both.\n{ONE}\n{TWO}")
    assert (reply.text, reply.reasoning, reply.finish) == ("Both.", reasoning, "stop")
    assert [call.action for call in reply.tool_calls] == ['read {"id": 1}', 'read {"id": 2}']
    assert '"description": "Reads a row."' in chat.tokenizer.decode(reply.tokens.prompt_ids)
    assert extends(chat, after(reply), reply)
    assert '<tool_response>\nrow {"id": 2}\n</tool_response>' in chat.tokenizer.decode(chat.prompt_ids(after(reply)))


def test_qwen3_drops_earlier_thinking_once_the_user_speaks():
    chat = chat_with(QWEN3)
    reply = answer(chat, "<think>\nNo need.\n</think>\n\nDone.")
    prompt = after(reply, evoh.Message("user", "Call a tool."))
    assert "No need." not in chat.tokenizer.decode(chat.prompt_ids(prompt))
    assert not extends(chat, prompt, reply)


def test_arguments_in_tags_take_the_types_of_their_schema():
    written = "<tool_call>\n<function=read>\n<parameter=id>\n7\n</parameter>\n</function>\n</tool_call>"
    reply = answer(chat_with(templates.qwen3_5_think_chat_template), f"One row.\n</think>\n\n{written}")
    assert (reply.reasoning, [call.action for call in reply.tool_calls]) == ("One row.", ['read {"id": 7}'])


@pytest.mark.parametrize(
    ("template", "thinking", "target"),
    [
        (QWEN3, True, f"<think>\nWhy.\n</think>\n\nBoth.\n{ONE}\n{TWO}<|im_end|>"),
        (QWEN3, False, f"Both.\n{ONE}\n{TWO}<|im_end|>"),
        (QWEN2_5, None, f"Both.\n{ONE}\n{TWO}<|im_end|>"),
    ],
    ids=["Qwen3", "Qwen3 without thinking", "Qwen2.5"],
)
def test_a_teachers_calls_are_taught_as_the_template_writes_them(template, thinking, target):
    chat, calls = chat_with(template, thinking), (evoh.ToolCall("read", '{ "id":1 }'), CALLS[1])
    ids = chat.tool_reply_ids(messages_of(ASKED), Message("assistant", "<think>Why.</think>Both.", calls), ASKED.tools)
    assert chat.tokenizer.decode(ids) == target


@pytest.mark.parametrize(
    "broken",
    ['{"name": "read", "arguments": {"id": }}', '{"arguments": {}}', '{"name": "read", "arguments": [1]}', "7", ""],
)
def test_a_malformed_call_spoils_only_itself(broken):
    chat = chat_with(QWEN3)
    reply = answer(chat, f"{ONE}\n<tool_call>{broken}</tool_call>\n{TWO}")
    first, second, third = reply.tool_calls
    assert (first.action, third.action) == ('read {"id": 1}', 'read {"id": 2}')
    with pytest.raises(ValueError, match=r"JSON object|tool"):
        evoh.read_call(second.action, [READ])
    assert chat.tokenizer.decode(chat.prompt_ids(after(reply))).count("<tool_response>") == 3


def test_a_call_that_is_only_thought_of_or_cut_off_does_not_run():
    chat = chat_with(QWEN3)
    assert answer(chat, f"<think>Perhaps {ONE}</think>No.").tool_calls == ()
    assert answer(chat, f"<think>Perhaps {ONE}", end="").tool_calls == ()
    cut = answer(chat, f"{ONE}\n{TWO[:-20]}", end="")
    assert (cut.finish, [call.name for call in cut.tool_calls]) == ("length", ["read", ""])


@pytest.mark.parametrize("thinking", [True, False])
def test_a_call_drafted_in_thinking_that_has_no_opening_tag_runs_once(thinking):
    reply = answer(chat_with(QWEN3, thinking), f"Perhaps {ONE}\n</think>\n\nYes.\n{ONE}")
    assert (reply.reasoning, reply.text, len(reply.tool_calls)) == (f"Perhaps {ONE}", "Yes.", 1)
    quoting = '<tool_call>{"name": "read", "arguments": {"id": "</think>"}}</tool_call>'
    assert answer(chat_with(QWEN3, thinking), quoting).tool_calls[0].parse() == {"id": "</think>"}


def test_a_template_that_opens_the_thinking_is_accepted_and_runs_no_call_before_it_closes():
    chat = chat_with(templates.glm4_7_chat_template)
    call = "<tool_call>read<arg_key>id</arg_key><arg_value>1</arg_value></tool_call>"
    assert [each.action for each in answer(chat, f"One row.</think>{call}").tool_calls] == ['read {"id": 1}']
    assert answer(chat, f"Perhaps {call}").tool_calls == ()


@pytest.mark.parametrize("template", [templates.qwen3_5_think_chat_template, templates.glm4_7_chat_template], ids="QG")
def test_an_argument_in_tags_keeps_its_whitespace(template):
    chat = chat_with(template, thinking=False)
    tools = [evoh.Tool("write", "", {"type": "object", "properties": {"text": {"type": "string"}}})]
    for text in ("    return 1\n", "\n\nx \n\n", " ", ""):
        taught = Message("assistant", "", (evoh.ToolCall("write", json.dumps({"text": text})),))
        written = chat.text(chat.tool_reply_ids(messages_of(ASKED), taught, tools))
        assert [call.parse() for call in chat.read_tool_reply(written, tools).tool_calls] == [{"text": text}]


def test_a_model_that_does_not_think_is_not_shown_its_teachers_thinking():
    thoughtful, plain = (after(evoh.Reply("Both.", reasoning, tool_calls=CALLS)) for reasoning in ("Why.", ""))
    thinker, other = chat_with(QWEN3, thinking=True), chat_with(QWEN3, thinking=False)
    assert other.prompt_ids(thoughtful) == other.prompt_ids(plain)
    assert "Why." in thinker.text(thinker.prompt_ids(thoughtful))


def test_any_sampled_text_can_be_recorded_and_shown_again():
    rng, chat = random.Random(0), chat_with(QWEN3)
    odd = '<tool_call>{"name": "\\ud800", "arguments": {"a": "\\ud800", "b": NaN}}'
    pieces = [ONE, odd, "<tool_call>", "</tool_call>", "<think>", "</think>", '{"name": 1}', "null", "é", "\n"]
    for _ in range(150):
        reply = chat.read_tool_reply("".join(rng.choices(pieces, k=rng.randrange(6))), [READ])
        assert reply.message.whole_text.encode().decode() == reply.message.whole_text
        assert len(chat.prompt_ids(after(reply))) > len(chat.prompt_ids(ASKED))


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        (None, "leaves out tools"),
        (templates.smollm2_chat_template, "leaves out tools"),
        (templates.gemma_chat_template, "refuses messages"),
        (QWEN2_5.replace("{{- message.content }}", ""), "leaves out tools' results"),
        (QWEN2_5.replace("tool_call>", "invoke>"), "writes calls in an unknown form"),
    ],
    ids=["none", "SmolLM2", "Gemma", "no results", "another form"],
)
def test_a_template_that_cannot_carry_tools_is_refused(template, fault):
    with pytest.raises(evoh.InputError, match=f"{fault}.*method.prompt.calls=text"):
        answer(chat_with(template), "Yes.")


def test_the_tiny_model_spends_few_tokens_on_tools_and_reads_its_calls_back():
    taught = evoh.Reply("Both.", "Why.", tool_calls=CALLS)
    chat = Chat(learn_tokenizer([evoh.Call("actor", ASKED, taught)] * 9, [call.action for call in CALLS], phrases=50))
    ids = chat.tool_reply_ids(messages_of(ASKED), messages_of(after(taught))[2], ASKED.tools)
    assert (len(chat.prompt_ids(ASKED)), len(ids)) == (4, 6)
    assert json.loads(chat.text(chat.prompt_ids(ASKED)[:1]))[0]["function"]["parameters"] == READ.parameters
    reply = answer(chat, chat.text(ids), end="<|end|>")
    assert (reply.text, reply.reasoning) == ("Both.", "Why.")
    assert [call.action for call in reply.tool_calls] == [call.action for call in CALLS]
    assert extends(chat, after(reply), reply)
