import pytest

import evoh


@pytest.mark.slow
def test_sft_teaches_how_to_call_and_grpo_teaches_when(tmp_path):
    pytest.importorskip("trl")
    evoh.run("probe-short", "policy.threads=1", out=tmp_path, report=False)
    before, after = (list(evoh.StageFolder(tmp_path / stage).episodes) for stage in ("evaluate-sft", "evaluate"))

    def calls(episodes, family):
        counts = [episode.harness_calls for episode in episodes if episode.family == family]
        return sum(counts) / len(counts)

    assert sum(episode.won for episode in before) <= 0.9 * len(before)
    assert calls(before, "in-view") > 0.5
    assert sum(episode.won for episode in after) >= 0.98 * len(after)
    assert calls(after, "in-view") <= 0.1
    assert calls(after, "needs-store") == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_a_tiny_model_learns_when_to_call_through_native_tool_calls(tmp_path):
    pytest.importorskip("trl")
    evoh.run("probe-tools", "policy.threads=1", out=tmp_path, report=False)
    before, after = (list(evoh.StageFolder(tmp_path / stage).episodes) for stage in ("evaluate-sft", "evaluate"))

    assert sum(episode.harness_calls for episode in before) / len(before) > 1.2
    # Without its store, a policy can expect 62.5%.
    assert sum(episode.won for episode in after) >= 0.9 * len(after)
    assert sum(episode.harness_calls for episode in after) / len(after) < 0.9
    valid = [turn for episode in after for turn in episode.turns if turn.kind != "invalid" and not turn.call_index]
    assert all(turn.reply.tool_calls for turn in valid)
    assert any(message.role == "tool" for turn in valid for message in turn.prompt.messages)
