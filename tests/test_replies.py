import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoh
from evoh import Decision, Reply, read_reply, split_thinking, write_reply
from evoh_devkit.checks import toy


@pytest.mark.parametrize(
    ("text", "thought", "action"),
    [
        ("<think>why</think><action>go</action>", "why", "go"),
        ("<THINK>\nwhy\n</THINK>\n\n<Action> go \n</Action>\n", "why", "go"),
        ("prefilled</think><action>go</action>", "prefilled", "go"),
        ("<action>go</action>", "", "go"),
        ("Sure. <action>go</action> Good luck!", "Sure.", "go"),
        ("<think>unclosed <action>go</action>", "unclosed", "go"),
        ("<think>not <action>a</action></think><action>b</action>", "not <action>a</action>", "b"),
        ("<think>not <action>a</action> but <action>b</action>", "not <action>a</action> but", "b"),
        ("<think>use <action> tags</think><action>b</action>", "use <action> tags", "b"),
        ("<think>only <action>a</action></think>", "only <action>a</action>", ""),
        ("<think>maybe <action>a</action> or perh", "maybe <action>a</action> or perh", ""),
        ("<think>x</think><action>a</action>You win.<think>y</think><action>b</action>", "x", "a"),
        ("<think>x</think><action>go to", "x", ""),
        ("<think>x</think><action> </action>", "x", ""),
        ("go to desk 1", "go to desk 1", ""),
        ("", "", ""),
    ],
)
def test_reads(text, thought, action):
    assert read_reply(Reply(text)) == Decision(thought, action)


@pytest.mark.parametrize("start", ["", "<think>"])
@pytest.mark.parametrize("end", ["", "\n", " or perh"])
def test_a_cut_off_thought_does_not_act_on_what_it_quotes(start, end):
    assert read_reply(Reply(f"{start}maybe <action>a</action>{end}", finish="length")).action == ""


def test_reasoning_returned_apart_is_the_thought():
    assert read_reply(Reply("<action>go</action>", reasoning="why")) == Decision("why", "go")


def test_the_first_action_counts_whether_or_not_the_service_takes_the_reasoning_out():
    answer = "<action>look</action>You see a mug.<action>take mug</action>"
    assert read_reply(Reply(answer, reasoning="why")) == Decision("why", "look")
    assert read_reply(Reply(f"<think>why</think>{answer}")) == Decision("why", "look")


@pytest.mark.parametrize("finish", ["stop", "length"])
@pytest.mark.parametrize("start", ["", "\n", "<think>a</think>", "a</think>"])
@pytest.mark.parametrize("between", ["", "You see a mug.", "You see a mug.<think>b</think>", "<think>b "])
@pytest.mark.parametrize("end", ["", " You ca"])
def test_the_first_action_runs_in_every_form(start, between, end, finish):
    text = f"{start}<action>look</action>{between}<action>inventory</action>{end}"
    assert read_reply(Reply(text, finish=finish)).action == "look"


@pytest.mark.parametrize("start", ["", "Sure. ", "<think>a</think>"])
@pytest.mark.parametrize(
    ("written", "action"),
    [
        ("write form.xml <action>save</action>", "write form.xml <action>save</action>"),
        ("<action>a</action> and <action>b</action>", "<action>a</action> and <action>b</action>"),
        ("grep <action> form.xml", ""),
        ("grep </action> form.xml", ""),
        ("\n    if a:\n        b()\n", "    if a:\n        b()"),
        ("\n  look\n", "look"),
    ],
)
def test_an_action_arrives_whole_or_not_at_all(start, written, action):
    assert read_reply(Reply(f"{start}<action>{written}</action>")).action == action


def test_an_action_that_is_cut_off_does_not_run_a_part_of_itself():
    decision = read_reply(Reply("<action>write form.xml <action>save</action>", finish="length"))
    assert (decision.action, "cut off" in decision.problem) == ("", True)


def test_the_model_is_told_when_its_action_is_too_long(fake_service, tmp_path):
    fake_service.answer = lambda seen: f"<action>{'x' * 10_001}</action>"
    games = {"env": f"{toy.__file__}:ToyWorld", "method": "react", "limit": 1, "max_steps": 2}
    evoh.evaluate(games, policy=fake_service.policy(), out=tmp_path, report=False)
    assert "10,001 characters, and the limit is 10,000" in fake_service.seen[1].text


@pytest.mark.parametrize(
    ("thinking", "answer"),
    [
        ("<think>a</think>", "b</think>c"),
        ("a</THINK>", "b"),
        (" <think>a", ""),
        ("", "b <think>"),
        ("", "<action>b</action><think>c</think>"),
    ],
)
def test_thinking_is_split_from_the_answer(thinking, answer):
    assert split_thinking(thinking + answer) == (thinking, answer)


pieces = st.sampled_from(["<think>", "</think>", "<action>", "</action>", "go", " ", "\n", "<", "é"])
plain = st.text(st.characters(exclude_characters="<"), max_size=30).map(str.strip)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(pieces, max_size=12).map("".join))
def test_any_text_gives_an_action_that_stands_in_it_with_no_single_tag(text):
    action = read_reply(Reply(text)).action
    assert action in text
    assert action.count("<action>") == action.count("</action>")
    assert "".join(split_thinking(text)) == text


@settings(derandomize=True, deadline=None)
@given(plain, plain)
def test_what_is_written_reads_back(thought, action):
    assert read_reply(Reply(write_reply(Decision(thought, action)))) == Decision(thought, action)
