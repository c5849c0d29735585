from pathlib import Path

import pytest
import trl
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

import evoh
from evoh_train.chat import Chat
from evoh_train.vocabulary import closing_ids, learn_tokenizer

SYSTEM = "You are in a kitchen. Write one command each turn, and nothing else."
THINGS, PLACES = ("mug", "egg", "pen", "pencil"), ("shelf", "desk", "drawer")
COMMANDS = [f"take {thing} 1 from {place} {number}" for thing in THINGS for place in PLACES for number in (1, 2)]
CALLS = [
    evoh.Call(
        "actor",
        evoh.Prompt(f"On the {place} {number}, you see a {thing} 1.\nPlaces: {place} 1-9\nWanted:[{thing}]", SYSTEM),
        evoh.Reply(f"<think></think><action>{command}</action>"),
    )
    for command in COMMANDS
    for _, thing, _, _, place, number in [command.split()]
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    learn_tokenizer(CALLS, COMMANDS, phrases=50).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


def test_fixed_text_merges_and_arguments_stay_whole(tokenizer):
    ids = Chat(tokenizer).prompt_ids(CALLS[-1].prompt)
    expected = [f"{SYSTEM}\n", "On the", " drawer", " 2", ", you see a", " pencil", " 1", ".\nPlaces:", " drawer"]
    expected += [" 1", "-9", "\nWanted:[", " pencil", "]", "<|reply|>"]
    assert [tokenizer.decode([each]) for each in ids] == expected
    assert ids[5] == ids[12]


def test_a_reply_ends_with_its_closing_tag(tokenizer):
    ids = Chat(tokenizer, end_ids=closing_ids(tokenizer, CALLS)).reply_ids(CALLS[0].reply)
    expected = ["<think></think><action>take", " mug", " 1", " from", " shelf", " 1", "</action>"]
    assert [tokenizer.decode([each]) for each in ids] == expected
    assert Chat(tokenizer).reply_ids(CALLS[0].reply) == (*ids, tokenizer.eos_token_id)


PARTS = st.sampled_from(["\ufdd0", "!", " ", "mug", "pen", "-9", "\n", ", you see a", "<0x41>", "Ġ", f"{SYSTEM}\n"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(PARTS | st.text(max_size=3)).map("".join))
@example("\ufdd0 mug\ufdd0!pen")
def test_any_text_survives(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("system", ["Café", "中\ufdd0 x"])
def test_a_system_prompt_in_any_script_survives(system):
    calls = [evoh.Call("actor", evoh.Prompt("go", system), evoh.Reply("go"))] * 2
    chat = Chat(learn_tokenizer(calls, ["go"], phrases=0))
    assert chat.text(chat.prompt_ids(calls[0].prompt)) == f"{system}\ngo<|reply|>"


@pytest.mark.parametrize(
    ("template", "thinking", "opening", "reply"),
    [
        ("qwen3", None, "", "<plan>p</plan><think>why</think><action>go</action>"),
        ("qwen3", True, "", "<plan>p</plan><think>why</think><action>go</action>"),
        ("qwen3", False, "<think>\n\n</think>\n\n", "<action>go</action>"),
        ("qwen3_thinking_2507", None, "<think>\n", "<plan>p</plan><think>why</think><action>go</action>"),
    ],
)
def test_the_qwen3_templates_that_trl_ships(folder, template, thinking, opening, reply):
    """The template itself would delete the plan, reformat the block, or add a second one."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = (Path(trl.__file__).parent / "chat_templates" / f"{template}.jinja").read_text()
    chat = Chat(tokenizer, thinking)
    prompt = "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.decode(chat.prompt_ids(evoh.Prompt("U", "S"))) == prompt + opening
    written = evoh.Reply("<plan>p</plan><think>why</think><action>go</action>")
    assert tokenizer.decode(chat.reply_ids(written)) == f"{reply}<|im_end|>"
    ids = chat.reply_ids(evoh.Reply("<action>go</action>", reasoning="why"))
    whole = opening + tokenizer.decode(ids)
    assert (whole.count("<think>"), whole.count("</think>"), "why" in whole) == (1, 1, thinking is not False)


def test_init_loads_in_plain_transformers(workshop):
    folder = Path(workshop.init, "weights")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert (model.config.model_type, model.config.hidden_size, model.config.vocab_size) == ("qwen3", 32, len(tokenizer))
    prompt = next(evoh.read_episodes(workshop.collect)).turns[0].prompt
    messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.text}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert tuple(ids) == Chat(tokenizer).prompt_ids(prompt)
    assert len(ids) < 30


@pytest.mark.parametrize(
    "on_system", ["{{ raise_exception('System role not supported') }}", ""], ids=["refused", "dropped"]
)
def test_a_template_without_a_system_role_gets_that_text_from_the_user(on_system):
    tokenizer = learn_tokenizer(CALLS, [], phrases=0)
    each = "{% if m.role == 'system' %}" + on_system + "{% else %}[{{ m.content }}]{% endif %}"
    tokenizer.chat_template = "{% for m in messages %}" + each + "{% endfor %}"
    chat = Chat(tokenizer)
    assert chat.text(chat.prompt_ids(evoh.Prompt("Go.", "Be brief."))) == "[Be brief.\n\nGo.]"
    tokenizer.chat_template = "{{ raise_exception('Images only') }}"
    with pytest.raises(evoh.InputError, match=r"chat template .* Images only"):
        Chat(tokenizer)
