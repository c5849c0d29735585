"""`answer-worth`, with a policy whose chances are known."""

import asyncio
import math

import pytest

import evoh
from evoh.testing import check_reward, make_episode

ANSWER = "The parcel is in the red box."


class Reader:
    """Gives any reply with a chance of 0.9 if its prompt says "red", and otherwise of 0.3."""

    def __init__(self):
        self.prompts = []

    async def log_probability(self, role, prompt, reply):
        self.prompts.append(prompt)
        return math.log(0.9 if "red" in prompt.whole_text else 0.3)


def paid(*steps, won=True, **options):
    """Each step is a prompt, an action, and for a harness call its answer and the view that it changes."""
    episode = make_episode(*((step[1], "harness" if step[2:] else "environment") for step in steps), won=won)
    for turn, (prompt, _, *answer) in zip(episode.turns, steps, strict=True):
        turn.prompt = evoh.Prompt(prompt) if isinstance(prompt, str) else prompt
        turn.result, turn.changes = (answer or ["Done."])[0], dict.fromkeys(["progress"] * len(answer[1:]), *answer[1:])
    reader = Reader()
    work = evoh.Reward({"answer-worth": options}).score_groups([[[episode]]], evoh.TrainingProgress(), lambda _: reader)
    return asyncio.run(work)[0][0].terms["answer-worth"].turns, reader.prompts


def test_a_call_earns_the_share_of_a_commands_chance_that_its_answer_gave():
    steps = [("Boxes.", "track parcel", ANSWER), (f"Boxes.\nResult: {ANSWER}\nCommands: open", "open red")]
    turns, asked = paid(*steps)
    assert turns == pytest.approx((2 / 3, 0))
    assert evoh.Prompt("Boxes.\nCommands: open") in asked
    assert paid(*steps, won=False) == ((0, 0), [])


def test_an_answer_that_was_in_view_or_was_given_before_earns_nothing():
    assert paid((ANSWER, "track parcel", ANSWER), (f"{ANSWER}\nResult: {ANSWER}", "open red"))[0] == (0, 0)
    shown = f"Boxes.\nResult: {ANSWER}"
    turns, _ = paid(("Boxes.", "track parcel", ANSWER), (shown, "track parcel", ANSWER), (shown, "open red"))
    assert turns == pytest.approx((2 / 3, 0, 0))


def test_a_commit_is_paid_for_its_own_change_however_late_that_is_used():
    first, second = "return red", "return red, then rest"
    steps = [
        ("Job.", "commit return red", "Added.", first),
        (f"Plan: {first}", "commit rest", "Added.", second),
        *[(f"Plan: {second}", "sweep")] * 3,
    ]
    turns, asked = paid(*steps)
    assert turns == pytest.approx((2 / 3, 0, 0, 0, 0))
    assert evoh.Prompt(f"Plan: {first}") in asked
    late = [steps[0], ("Job.", "sweep"), (f"Plan: {first}", "return red")]
    assert (paid(*late, within=1)[0][0], paid(*late, within=2)[0][0]) == (0, pytest.approx(2 / 3))


def test_in_a_conversation_the_tools_message_stays_without_its_answer():
    asked = (
        evoh.Message("user", "Boxes."),
        evoh.Message("assistant", "", tool_calls=(evoh.ToolCall("track", "{}", "1"),)),
    )
    later = evoh.Prompt("", messages=(*asked, evoh.Message("tool", ANSWER, call_id="1")))
    turns, prompts = paid((evoh.Prompt("", messages=asked[:1]), "track", ANSWER), (later, "open red"))
    assert turns == pytest.approx((2 / 3, 0))
    assert prompts[-1].messages == (*asked, evoh.Message("tool", "(nothing)", call_id="1"))


def test_it_passes_the_checker():
    assert "finite" in check_reward("answer-worth").passed
