"""What SFT imitates of an episode. Apart from the last tests, no model is involved."""

import json
import random

import pytest
import torch

import evoh

CHAT = [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]


def rows_of(*sources, **options):
    return [row.messages() for row in evoh.create("stage", "sft", **options).chat_rows(sources)]


def episodes_file(folder, *turns):
    """Each turn is its prompt, its reply, and the action that ran."""
    facts = {"kind": "environment", "observation": "", "result": "", "well_formed": True, "admissible": True}
    played = [
        evoh.Turn(
            prompt=evoh.Prompt(prompt),
            reply=evoh.Reply(reply),
            action=action,
            repaired=action not in reply,
            had_effect=True,
            **facts,
        )
        for prompt, reply, action in turns
    ]
    evoh.StageFolder(folder).episodes.append(evoh.Episode(task_id="t", split="train", won=True, turns=played))
    return folder / "episodes.jsonl"


@pytest.mark.parametrize(
    ("reply", "target"),
    [
        ("<think>a</think><action>go to 1</action>", "<think>a</think><action>go to 1</action>"),
        ("<think>a</think>\n<action> go to 1 </action>\nA key.", "<think>a</think>\n<action> go to 1 </action>"),
        (
            "<think>a</think><action>go to 1</action>A key.<action>take</action>",
            "<think>a</think><action>go to 1</action>",
        ),
        ("a</think><action>GO  to 1</action>", "a</think><action>go to 1</action>"),
        (
            "<think><action>go to 1</action>?</think><action>go to 1</action>!",
            "<think><action>go to 1</action>?</think><action>go to 1</action>",
        ),
        ("<action>go to 1</action>A key.<think>b</think><action>take</action>", "<action>go to 1</action>"),
        ("So: <action>look</action>A door.<action>go to 1</action>", "So: <action>go to 1</action>"),
        ("> go to 1\nA key.\n> take", "> go to 1"),
        ("<think>\na\n</think>\n\nGo To 1\nA key.", "<think>\na\n</think>\n\ngo to 1"),
        ("Thought: go to 1\nAction: go to 1\nObservation: a key", "Thought: go to 1\nAction: go to 1"),
        ('{\n"action": "Go to 1"\n}', '{\n"action": "go to 1"\n}'),
        ("```\ngo to 1\n```", "```\ngo to 1\n```"),
    ],
)
def test_the_target_ends_with_the_action_that_ran(tmp_path, reply, target):
    ((_, assistant),) = rows_of(episodes_file(tmp_path, ("Q", reply, "go to 1")))
    assert assistant == {"role": "assistant", "content": target}


def test_a_target_reads_back_as_the_action_that_ran(tmp_path):
    rng = random.Random(0)
    pieces = [
        "<think>",
        "</think>",
        "<action>",
        "</action>",
        "<action>a(</action>",
        "<action>b\\1</action>",
        "\n",
        "c ",
    ]
    replies = ["".join(rng.choices(pieces, k=rng.randrange(1, 8))) for _ in range(800)]
    turns = [("Q", reply, action) for reply in replies if (action := evoh.read_reply(evoh.Reply(reply)).action)]
    assert len(turns) > 200
    for (_, _, action), (_, assistant) in zip(turns, rows_of(episodes_file(tmp_path, *turns)), strict=True):
        assert evoh.read_reply(evoh.Reply(assistant["content"])).action == action


def test_turns_recorded_without_a_prompt_are_left_out(tmp_path):
    with pytest.raises(evoh.InputError, match="recorded without their prompts"):
        rows_of(episodes_file(tmp_path, ("", "look", "look"), (" ", "look", "look")))
    assert len(rows_of(episodes_file(tmp_path, ("Q", "look", "look")))) == 1


def test_calls_after_one_whose_outcome_is_unknown_are_not_imitated(tmp_path):
    calls = (evoh.ToolCall("write", "{}", "a"), evoh.ToolCall("write", "{broken", "b"))
    facts = {
        "action": "",
        "observation": "",
        "result": "",
        "well_formed": True,
        "admissible": True,
        "had_effect": False,
    }
    prompt, reply = evoh.Prompt("Q", tools=(evoh.Tool("write"),)), evoh.Reply("", tool_calls=calls)
    turns = [
        evoh.Turn(prompt=prompt, reply=reply, kind="environment", outcome_unknown=True, **facts),
        evoh.Turn(prompt=evoh.Prompt(""), reply=evoh.Reply(""), kind="thought", call_index=1, **facts),
    ]
    evoh.StageFolder(tmp_path).episodes.append(evoh.Episode(task_id="t", split="train", won=True, turns=turns))
    ((_, assistant),) = rows_of(tmp_path)
    assert [call["id"] for call in assistant["tool_calls"]] == ["a"]


def test_exported_rows_train_the_same_weights_as_their_episodes(workshop, tmp_path, weights_of):
    lines = [json.dumps({"messages": messages}) for messages in rows_of(workshop.collect)]
    (exported := tmp_path / "chat.jsonl").write_text("\n".join(lines))
    sft = {"name": "sft", "weights": workshop.init, "steps": 2, "warmup": 0}
    run = workshop.run(
        tmp_path / "run", {"a": sft | {"episodes": workshop.collect}, "b": sft | {"episodes": str(exported)}}
    )
    torch.testing.assert_close(weights_of(run["a"]), weights_of(run["b"]), atol=0, rtol=0)


def test_a_chat_file_without_tools_has_a_row_in_the_batch_for_each_reply(workshop, tmp_path):
    """Each reply's prompt extends the reply before, so the ids alone would join the three into one row."""
    (path := tmp_path / "chat.jsonl").write_text(json.dumps({"messages": CHAT[1:] * 3}))
    stage = {"episodes": str(path), "weights": workshop.init, "batch": 1}
    sizes, *steps = workshop.run(tmp_path / "run", {"sft": stage})["sft"].metrics
    assert (sizes.values["rows"], [line.step for line in steps]) == (3, [1, 2, 3])


def test_sft_does_not_train_on_what_a_teacher_invented(workshop, tmp_path):
    """The teacher shouts its action, invents the answer, and acts on that."""

    def reply_tokens(name, teacher):
        stages = {"collect": {"limit": 6}, "sft": {"episodes": "collect", "weights": workshop.init, "steps": 1}}
        settings = {"roles": {"teacher": {"name": workshop.toy("Talker"), **teacher}}, "repair": True}
        run = workshop.run(tmp_path / name, stages, settings, "policy.max_tokens=200")
        return next(iter(run["sft"].metrics)).values["reply_tokens"]

    assert reply_tokens("rambling", {"rambles": True}) == reply_tokens("plain", {})
