import pytest

import evoh
from evoh_webshop.belief import ShopBelief


@pytest.fixture
def shopper(visit):
    """Plays commands while a belief store watches, and gives the store and its findings."""

    def play(*actions, capacity=64):
        shop, first = visit(rules="corrected")
        belief = ShopBelief(capacity).open(evoh.Briefing(evoh.Task("test/0", "test"), first, shop.describe()))
        belief.watch("", first)
        return belief, [finding for action in actions for finding in belief.watch(action, shop.step(action))]

    return play


@pytest.mark.parametrize(
    ("clicks", "expected"),
    [
        (["a1", "large"], "Chosen: size: large. Still to choose: black7."),
        (["a1", "red | white", "features", "< prev", "black7"], "Chosen: color: black7. Still to choose: large."),
        (["a1", "large", "< prev", "a1"], "Chosen: nothing. Still to choose: black7, large."),
        (["a2"], "Chosen: nothing. Not offered: black7, large."),
        (["a1", "large", "back to search"], "No product is open, so no option is chosen."),
    ],
)
def test_belief_follows_the_shops_own_choices(shopper, clicks, expected):
    belief, _ = shopper("search[mug]", *(f"click[{name}]" for name in clicks))
    assert belief.act("track", "options").text == expected


def test_belief_compares_prices_with_the_ceiling(shopper):
    belief, _ = shopper("search[mug]", "search[stool]")
    ranged, within, over = belief.act("track", "candidates").text.splitlines()
    assert ranged.startswith("a2: Tin Mug, $5.00 to $1200.00 (possibly over the limit")
    assert within.startswith("a1: Stone Mug, $8.50 (within the limit")
    assert over.startswith("a3: Oak Stool, $100.00 (over the limit")
    assert over.endswith("from search[stool]")
    assert belief.act("track", "Stone").text == within


def test_belief_forgets_the_oldest_products(shopper):
    belief, _ = shopper("search[mug]", "search[stool]", capacity=1)
    assert belief.act("track", "mug").text == "No product seen matches mug."
    assert belief.act("track", "oak").text.startswith("a3")


def test_only_a_win_becomes_a_search_prior(shopper):
    opening = ("search[stone, mug]", "click[a1]", "click[large]")
    assert shopper(*opening, "click[buy now]")[1] == []
    findings = shopper(*opening, "click[black7]", "click[buy now]")[1]
    assert findings == [evoh.Finding('"mugs"', "the results of search[stone mug]")]


@pytest.mark.parametrize(
    ("method", "harness"),
    [
        ("react", set()),
        ("bpe", {"recall", "commit", "track"}),
        ({"name": "bpe", "prefix": "/"}, {"/recall", "/commit", "/track"}),
    ],
)
def test_the_teacher_shops_through_the_loop_with_no_invalid_turn(tmp_path, method, harness):
    env = {"name": "webshop", "shop": "generated"}
    evoh.evaluate(env=env, method=method, policy="scripted", max_steps=20, out=tmp_path / "run")
    episodes = list(evoh.read_episodes(tmp_path / "run"))
    turns = [turn for episode in episodes for turn in episode.turns]
    assert sum(episode.won for episode in episodes) >= 45
    assert {episode.stop for episode in episodes} <= {"won", "ended"}
    assert all(turn.kind != "invalid" for turn in turns)
    assert {turn.verb for turn in turns if turn.kind == "harness"} - {"note", "/note"} == harness


def test_the_teachers_slips_are_refused_and_change_no_purchase(tmp_path):
    def play(slip_rate):
        policy = {"name": "scripted", "teacher": {"name": "webshop", "slip_rate": slip_rate}}
        out = tmp_path / f"slips-{slip_rate}"
        env = {"name": "webshop", "shop": "generated"}
        evoh.evaluate(env=env, method="react", policy=policy, limit=10, max_steps=70, out=out)
        return [turn for episode in evoh.read_episodes(out) for turn in episode.turns]

    careful, slipping = play(0), play(0.3)
    assert len(slipping) > len(careful)
    assert [turn.action for turn in slipping if turn.kind != "invalid"] == [turn.action for turn in careful]


def test_the_tiny_experiments_prompt_holds_no_page_even_after_a_refusal(tmp_path):
    stages = dict.fromkeys(["init", "sft", "grpo", "evaluate-teacher", "evaluate-sft", "evaluate"])
    stages["collect"] = {"limit": 40}
    settings = {"extends": "webshop-cpu", "env.shop": "generated", "holdout": 0, "report": False, "stages": stages}
    evoh.write_json(tmp_path / "collect.yaml", settings)
    evoh.run(tmp_path / "collect.yaml", out=tmp_path / "run")
    turns = [turn for episode in evoh.read_episodes(tmp_path / "run" / "collect") for turn in episode.turns]
    assert any("(invalid)" in turn.prompt.text for turn in turns)
    assert any('" is often at the results of search[' in turn.prompt.text for turn in turns)
    assert not any("[SEP]" in turn.prompt.text for turn in turns)
