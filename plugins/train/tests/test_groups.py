"""Which games GRPO plays, and which of their groups it trains on."""

from collections import defaultdict

import pytest

import evoh


def groups_of(trained):
    groups = defaultdict(list)
    for episode in trained.episodes:
        groups[episode.update, episode.task_id].append(episode)
    return list(groups.values())


def test_unshuffled_games_come_in_the_order_of_their_ids(workshop, tmp_path):
    trained = workshop.grpo(tmp_path, "holdout=0", shuffle=False, group=2)
    assert [group[0].task_id for group in groups_of(trained)] == [f"train/{n}" for n in (0, 1, 10, 11, 12, 13)]


@pytest.mark.parametrize("redraws", [0, 8])
def test_groups_with_no_win_are_left_out_and_can_be_replaced(workshop, tmp_path, redraws):
    options = {"updates": 1, "games": 6, "group": 2, "skip_lost_groups": True, "redraws": redraws}
    trained = workshop.grpo(tmp_path, "max_steps=1", "holdout=0", **options)
    (metrics,) = (line.values for line in trained.metrics)
    episodes = list(trained.episodes)
    groups = list(zip(episodes[::2], episodes[1::2], strict=True))
    with_a_win = [group for group in groups if any(episode.won for episode in group)]
    assert 0 < len(with_a_win) < len(groups)
    assert len(with_a_win if redraws else groups) == 6
    assert metrics["rows"] == 2 * len(with_a_win)
    assert metrics["lost_groups"] == pytest.approx(1 - len(with_a_win) / len(groups))
    assert metrics["success"] == pytest.approx(sum(episode.won for episode in episodes) / len(episodes))


def test_redraws_need_something_to_replace(workshop, tmp_path):
    with pytest.raises(evoh.InputError, match="Set skip_lost_groups or skip_flat_groups"):
        workshop.grpo(tmp_path, redraws=1)
