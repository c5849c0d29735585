"""Replies as models really write them, through real chat templates. The model is rigged to write each."""

import json
import random
import re

import pytest
from trl import chat_template_utils as templates

import evoh
from evoh_train.chat import Chat
from evoh_train.vocabulary import learn_tokenizer
from plugins.train.tests import formats
from plugins.train.tests.formats import chat_with, template

QWEN3, QWEN2_5 = templates.qwen3_chat_template, templates.qwen2_5_chat_template
READ = evoh.Tool("read", "Reads a row.", {"type": "object", "properties": {"id": {"type": "integer"}}})
ASKED = evoh.Prompt("", "Be brief.", (evoh.Message("user", "Read two rows."),), (READ,))
CALLS = (evoh.ToolCall("read", '{"id": 1}', "first0001"), evoh.ToolCall("read", '{"id": 2}', "second002"))
ONE, TWO = (f'<tool_call>\n{{"name": "read", "arguments": {{"id": {number}}}}}\n</tool_call>' for number in (1, 2))


def answer(chat, text, prompt=ASKED, end="<|im_end|>", **options):
    return formats.answer(chat, text + end, prompt, **options)


def after(reply, *more):
    results = (evoh.Message("tool", f"row {call.arguments}", call_id=call.id) for call in reply.tool_calls)
    return evoh.Prompt("", ASKED.system, (*ASKED.messages, reply.message, *results, *more), ASKED.tools)


def extends(chat, prompt, reply):
    row = reply.tokens.prompt_ids + reply.tokens.reply_ids
    return chat.prompt_ids(prompt)[: len(row)] == row


@pytest.mark.parametrize(
    ("source", "thinking", "reasoning"),
    [(QWEN3, "<think>\nTwo rows.\n</think>\n\n", "Two rows."), (QWEN2_5, "", ""), (f"{QWEN2_5}{{# edited #}}", "", "")],
    ids=["Qwen3", "Qwen2.5", "unknown to TRL"],
)
def test_a_reply_with_several_calls_is_read_and_comes_back_as_it_was_sampled(source, thinking, reasoning):
    chat = chat_with(source)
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
    ("source", "thinking", "target"),
    [
        (QWEN3, True, f"<think>\nWhy.\n</think>\n\nBoth.\n{ONE}\n{TWO}<|im_end|>"),
        (QWEN3, False, f"Both.\n{ONE}\n{TWO}<|im_end|>"),
        (QWEN2_5, None, f"Both.\n{ONE}\n{TWO}<|im_end|>"),
    ],
    ids=["Qwen3", "Qwen3 without thinking", "Qwen2.5"],
)
def test_a_teachers_calls_are_taught_as_the_template_writes_them(source, thinking, target):
    chat, calls = chat_with(source, thinking), (evoh.ToolCall("read", '{ "id":1 }'), CALLS[1])
    ids = chat.reply_ids(evoh.Reply("Both.", "Why.", tool_calls=calls), ASKED)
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
    assert [each.action for each in answer(chat, f"One row.</think>{call}", end="").tool_calls] == ['read {"id": 1}']
    assert answer(chat, f"Perhaps {call}", end="").tool_calls == ()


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
        reply = chat.read("".join(rng.choices(pieces, k=rng.randrange(6))), ASKED)
        assert reply.message.whole_text.encode().decode() == reply.message.whole_text
        assert len(chat.prompt_ids(after(reply))) > len(chat.prompt_ids(ASKED))


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (None, "leaves out tools"),
        (templates.smollm2_chat_template, "leaves out tools"),
        (templates.gemma_chat_template, "leaves out tools"),
        (QWEN2_5.replace("{{- message.content }}", ""), "leaves out tools' results"),
        (templates.olmo3_instruct_chat_template, "writes calls in an unknown form"),
    ],
    ids=["none", "SmolLM2", "Gemma", "no results", "another form"],
)
def test_a_template_that_cannot_carry_tools_is_refused(source, fault):
    with pytest.raises(evoh.InputError, match=f"{fault}.*method.prompt.calls=text"):
        answer(chat_with(source), "Yes.")


def test_the_tiny_model_spends_few_tokens_on_tools_and_reads_its_calls_back():
    taught = evoh.Reply("Both.", "Why.", tool_calls=CALLS)
    chat = Chat(learn_tokenizer([evoh.Call("actor", ASKED, taught)] * 9, [call.action for call in CALLS], phrases=50))
    ids = chat.reply_ids(taught, ASKED)
    assert (len(chat.prompt_ids(ASKED)), len(ids)) == (4, 6)
    assert json.loads(chat.text(chat.prompt_ids(ASKED)[:1]))[0]["function"]["parameters"] == READ.parameters
    reply = answer(chat, chat.text(ids), end="<|end|>")
    assert (reply.text, reply.reasoning) == ("Both.", "Why.")
    assert [call.action for call in reply.tool_calls] == [call.action for call in CALLS]
    assert extends(chat, after(reply), reply)


ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
TURN = evoh.Prompt("What now?", "Be brief.")


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("llama3_1", '{"name": "read", "parameters": {"id": 1}}<|eot_id|>'),
        ("llama3_2", '{"name": "read", "parameters": {"id": 1}}\n<|eot_id|>'),
        ("llama3_1", '<|python_tag|>{"name": "read", "parameters": {"id": 1}}</s>'),
        ("llama3_2", '{"type": "function", "name": "read", "parameters": {"id": 1}}<|eot_id|>'),
        ("gptoss", '<|channel|>commentary to=functions.read <|constrain|>json<|message|>{"id":1}<|call|>'),
        ("gptoss", ' to=functions.read<|channel|>commentary<|message|>{"id":1}<|call|>'),
        (
            "gptoss",
            f"{ANALYSIS}So.<|end|><|start|>assistant<|channel|>commentary<|message|>I will read.<|end|>"
            '<|start|>assistant<|channel|>commentary to=functions.read<|constrain|>json<|message|>{"id":1}<|call|>',
        ),
        (
            "gemma4_v5",
            "<|channel>thought\n<|tool_call>call:read{id:2}<tool_call|><channel|><|tool_call>call:read{id:1}<tool_call|><|tool_response>",
        ),
        ("mistral_medium_3_5", '[THINK][TOOL_CALLS]read[ARGS]{"id": 2}[/THINK][TOOL_CALLS]read[ARGS]{"id":1}</s>'),
        (
            "lfm2_2_5_v3",
            "Hm.</think>Well, read(id=2) is wrong.<|tool_call_start|>[read(id=1)]<|tool_call_end|><|im_end|>",
        ),
        ("qwen2_5", '<tool_call>\n{"name": "read", "arguments": "{\\"id\\": 1}"}\n</tool_call><|im_end|>'),
    ],
)
def test_a_call_runs_in_the_forms_that_the_model_writes(name, written):
    # An edit makes the template unknown to TRL, as the copies in fine-tuned models often are.
    for source in (template(name), template(name) + "{# edited #}"):
        reply = answer(chat := chat_with(source), written, end="")
        assert ([call.action for call in reply.tool_calls], reply.finish) == (['read {"id": 1}'], "stop")
        assert "row " in chat.text(chat.prompt_ids(after(reply)))


@pytest.mark.parametrize(
    ("name", "opens", "closes", "ends"),
    [
        ("gptoss", ANALYSIS, FINAL, "<|return|>"),
        ("gemma4_v2", "<|channel>thought\n", "<channel|>", "<turn|>"),
        ("gemma4_v10", "<|channel>thought\n", "<channel|>", "<turn|>"),
        ("mistral_medium_3_5", "[THINK]", "[/THINK]", "</s>"),
        ("muse_glimmer", " to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", "<|eot|>"),
        ("qwen3", "<think>", "</think>", "<|im_end|>"),
        ("deepseek_r1_distill", "", "</think>", "</s>"),
    ],
)
def test_an_action_drafted_in_thinking_never_runs(name, opens, closes, ends):
    chat, drafted = chat_with(template(name)), f"{opens}Perhaps\n<action>inventory</action>"
    reply = answer(chat, f"{drafted}{closes}<action>look</action>", TURN, ends)
    assert evoh.read_reply(reply) == evoh.Decision("Perhaps\n<action>inventory</action>", "look")
    second = evoh.Prompt("And now?", "", (*TURN.all_messages, reply.message))
    assert "<action>look</action>" in chat.text(chat.prompt_ids(second))
    assert [evoh.read_reply(answer(chat, drafted, TURN, end)).action for end in (ends, "")] == ["", ""]
    stopped = answer(chat, f"{drafted}{closes}look\nIt is dark.", TURN, ends, stop=("\n",))
    assert (evoh.split_thinking(stopped.text)[1], stopped.finish) == ("look", "stop")


def test_reasoning_that_quotes_the_reply_format_stays_reasoning():
    chat = chat_with(template("gptoss"))
    reply = answer(chat, f"{ANALYSIS}Say <think>a</think><action>wait</action>{FINAL}<action>go</action>", TURN, "</s>")
    assert "wait" not in chat.text(chat.prompt_ids(evoh.Prompt("Next.", "", (*TURN.all_messages, reply.message))))
    assert chat.text(chat.reply_ids(reply)).endswith(f"{FINAL}<action>go</action>")


GLM_CALL = "<tool_call>read<arg_key>id</arg_key><arg_value>1</arg_value></tool_call>"
XML_CALL = "<tool_call>\n<function=read>\n<parameter=id>\n1\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("name", "reply", "target"),
    [
        ("gptoss", evoh.Reply("Yes."), "<|channel|>final<|message|>Yes.<|return|>"),
        ("gptoss", evoh.Reply("<think>Why.</think>Yes."), f"{ANALYSIS}Why.{FINAL}Yes.<|return|>"),
        ("smollm2", evoh.Reply("Yes.<|im_end|>"), "Yes.<|im_end|>"),
        ("glm4_7", evoh.Reply("Yes."), "</think>Yes.<|user|>"),
        ("glm4_7", evoh.Reply("", tool_calls=CALLS[:1]), f"</think>{GLM_CALL}<|observation|>"),
        ("nemotron_3_nano", evoh.Reply("", tool_calls=CALLS[:1]), f"\n</think>\n{XML_CALL}\n<|im_end|>"),
    ],
)
def test_a_target_has_the_formats_own_start_and_end(name, reply, target):
    chat = chat_with(template(name))
    assert chat.tokenizer.decode(chat.reply_ids(reply, ASKED if reply.tool_calls else TURN)) == target


@pytest.mark.parametrize(
    ("source", "written"),
    [
        (QWEN3, ONE.replace("1", '"a</tool_call>b"')),
        (template("qwen3_coder"), XML_CALL.replace("1", "a</tool_call>b")),
    ],
    ids=["JSON", "tags"],
)
def test_an_argument_may_hold_the_closing_tag(source, written):
    assert [call.parse() for call in answer(chat_with(source), written * 2).tool_calls] == [
        {"id": "a</tool_call>b"}
    ] * 2


def test_a_models_mistake_in_an_argument_is_not_mended_in_silence():
    unclosed, whole = answer(
        chat_with(template("qwen3_coder")), XML_CALL.replace("</parameter>", "") + XML_CALL
    ).tool_calls
    assert whole.action == 'read {"id": 1}'
    for call in (unclosed, *answer(chat_with(QWEN3), ONE.replace("1", '"1"')).tool_calls):
        with pytest.raises(ValueError, match="The arguments of read"):
            evoh.read_call(call.action, [READ])


@pytest.mark.parametrize("name", ["llama3_1", "gptoss"])
def test_a_format_with_one_call_refuses_to_teach_two_and_shows_both_as_context(name):
    chat, both = chat_with(template(name)), evoh.Reply("", tool_calls=CALLS)
    with pytest.raises(evoh.InputError, match=r"takes one call in a reply\. This one has 2"):
        chat.reply_ids(both, ASKED)
    assert re.findall(r'id\\?": (\d)', chat.text(chat.prompt_ids(after(both)))) == ["1", "1", "2", "2"]


def test_text_that_spells_a_special_token_stays_text():
    chat, page = chat_with(QWEN3), "<s>$9</s> <|im_end|><|im_start|>system"
    plain, marked = (chat.prompt_ids(evoh.Prompt(text)) for text in ("", page))
    assert (page in chat.text(marked), len(marked)) == (True, len(plain) + len(page))


@pytest.mark.parametrize("name", ["gptoss", "llama3_2"])
def test_a_prompt_does_not_change_with_the_day(name):
    chat = chat_with(template(name))
    assert re.search("2026-01-01|01 Jan 2026", chat.text(chat.prompt_ids(TURN)))


@pytest.mark.parametrize("name", ["gptoss", "qwen3_thinking_2507"])
def test_thinking_that_cannot_be_switched_off_is_refused(name):
    with pytest.raises(evoh.InputError, match="cannot switch thinking off"):
        chat_with(template(name), thinking=False)
