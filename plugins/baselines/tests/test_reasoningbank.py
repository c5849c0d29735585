import pytest

from evoh_baselines.reasoningbank import Item, read_items

BANK = {"name": "reasoningbank", "retriever": "bm25"}


def items(*titles):
    return "\n\n".join(f"# Memory Item\n## Title {t}\n## Description\nAbout {t}.\n## Content\nDo {t}." for t in titles)


def test_the_bank_starts_empty_and_only_grows(studio):
    studio.answer("reasoningbank/success", items("same"))
    studio.answer("reasoningbank/failure", items("same"))
    first = {"name": "collect", "role": "actor", "limit": 3}
    stages = {"first": first, "later": {"name": "evaluate", "memory": "first", "limit": 2}}
    run = studio.run(BANK, stages)
    assert [len(episode.retrieved) for episode in run["first"].episodes] == [0, 1, 1]
    before, after = studio.memory(run["first"]), studio.memory(run["later"])
    assert (len(before), len(after), after[:3]) == (3, 5, before)


def test_the_judge_chooses_the_instruction_and_the_environment_the_score(studio):
    studio.answer("judge", {"success": False, "rationale": "Not convinced."})
    run = studio.run(BANK, limit=1)
    assert "Not convinced." in studio.prompts("reasoningbank/failure")[0]
    assert not studio.prompts("reasoningbank/success")
    assert "Hmm." not in studio.prompts("judge")[0]
    assert (run.summary().won, studio.memory(run)[0]["success"]) == (1, False)


def test_true_labels_replace_the_judge(studio):
    studio.run(BANK | {"labels": "environment"}, limit=1)
    assert [request.purpose for request in studio.requests] == ["act", "reasoningbank/success"]


def test_all_items_shown_come_from_the_nearest_past_task(studio):
    def record(name, query, *titles):
        made = [{"title": title, "description": "HIDDEN", "content": "Do it."} for title in titles]
        return {"id": name, "task_id": name, "query": query, "success": True, "actions": [], "items": made}

    memory = [record("a", "open blue door", "red door"), record("b", "open red door", "First", "Second")]
    studio.act("push")
    run = studio.run(BANK, memory=studio.memory_file("reasoningbank", memory), task="test/0", max_steps=2)
    assert next(iter(run.episodes)).retrieved == ["b"]
    for prompt in studio.prompts("act"):
        assert "applies.\n- First: Do it.\n- Second: Do it.\n" in prompt
        assert "- red door" not in prompt


def test_at_most_three_whole_items_are_read():
    assert read_items("## Title\nNo content\n" + items(*"abcd")) == tuple(
        Item(t, f"About {t}.", f"Do {t}.") for t in "abc"
    )
    with pytest.raises(ValueError, match="no memory item"):
        read_items("## Content\nNo title")
