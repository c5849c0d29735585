"""The page in Chromium on a phone, on a desktop and on paper, with the screens that a quickstart never shows."""

import json
import shlex

import pytest

import evoh

pytestmark = pytest.mark.slow
WIDTHS = (390, 1280)
A4_INSIDE_MARGINS = 718

# What sticks out of the window, or is cut off by a box that gives no way to see the rest. Paper cannot scroll.
LOST = """
const paper = matchMedia("print").matches;
const scrolls = (node) => !paper && ["auto", "scroll"].includes(getComputedStyle(node).overflowX);
const reachable = (node) => node && (scrolls(node) || reachable(node.parentElement));
return [...document.querySelectorAll("main *:not(svg *, option)")].filter((node) => {
  if (!node.checkVisibility()) return false;
  const clipped = paper && getComputedStyle(node).overflowY !== "visible" && node.scrollHeight > node.clientHeight + 1;
  const outside = node.getBoundingClientRect().right > document.documentElement.clientWidth + 1;
  return clipped || (outside && !reachable(node.parentElement));
}).map((node) => node.outerHTML.slice(0, 100));
"""


def check_fits(page, path, route):
    for width in WIDTHS:
        page.open(path, route, width)
        assert page.run(LOST) == [], width
    on_paper(page, path, route)
    assert page.run(LOST) == []
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})


def on_paper(page, path, route):
    page.open(path, route, A4_INSIDE_MARGINS)
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})


def test_a_comparison_with_seeds_costs_and_published_figures(page, records):
    path = records.page(records.comparison())
    check_fits(page, path, "results")
    shown = page.cells()
    assert {("ReAct [partial]", "published", "47.9"), ("ReAct [partial]", "errors", "1")} < shown
    assert {("λ = 0.5", "by seed", "66.7 75.0 83.3"), ("λ = 0.5", "dollars", "0.0450")} < shown
    on_paper(page, path, "results")
    assert page.run("return [...document.querySelectorAll('.on-paper td')].every((td) => td.checkVisibility())")
    assert page.cells(".on-paper") == shown


def test_a_table_shows_all_its_rows_in_a_short_window_and_scrolls_sideways_behind_their_names(page, records):
    runs = [records.evaluation(f"row{n}", [records.episode("g", ["go"])], method=f"m{n}") for n in range(15)]
    path, last = records.page(*runs), ".figures tr:nth-child(15) td"
    for width in (1280, 390):
        page.open(path, width=width, height=400)
        box = page.find(".figures")
        assert page.run("return arguments[0].scrollHeight - arguments[0].clientHeight", box) == 0
        page.middle(f"{last}:first-child", "end")
        assert page.in_sight(".figures th:first-child")[0] == (width == 1280)
    page.run("arguments[0].scrollTo(9999, 0)", box)
    assert page.run("return arguments[0].scrollLeft", box) > 0
    assert page.in_sight(f"{last}:first-child")[0]
    assert page.in_sight(f"{last}:last-child")[0]


@pytest.mark.parametrize("width", WIDTHS)
def test_charts_answer_touch_and_keys_and_name_every_equal_point(page, records, width):
    page.open(records.page(records.comparison(), records.training("rl")), width=width)
    chart = "[data-name=success-against-harness-calls-test]"
    page.touch(f"{chart} .plot .marker[fill='#d55e00']")
    page.until(lambda: "λ = 0.575.0 [" in "".join(page.texts(f"{chart} .readout:not([hidden])")))
    assert "A twin with a long name75.0 [" in page.texts(f"{chart} .readout")[0]
    page.run("location.hash = 'training'")
    page.run("arguments[0].focus()", page.find("[data-name=grpo-success] .plot > svg"))
    page.press("ARROW_RIGHT")
    page.shows("[data-name=grpo-success] .readout b", "2", "40.0")


def test_training_play_is_not_shown_as_a_test_score(page, records):
    page.open(records.page(records.recipe()))
    assert page.texts(".stage small") == [
        "done",
        "training play: 4 episodes, 2 won",
        "4 episodes, 1 won",
        "4 episodes, 3 won",
    ]
    assert "minus evaluate-sft on test: success +50.0" in page.texts(".paired-difference")[0]
    assert page.run("return [fixed(10.25, 1), fixed(0.375, 2), fixed(2.675, 2)]") == [
        f"{10.25:.1f}",
        f"{0.375:.2f}",
        f"{2.675:.2f}",
    ]


def test_a_group_is_one_table(page, records):
    path = records.page(records.recipe())
    page.open(path, "episode?id=recipe/grpo/train/a~u1~r1")
    page.find(".toolbar a[href^='#group']").click()
    page.shows("#group .figures td:first-child", "repeat 0", "repeat 1", "repeat 2")
    minus = "\N{MINUS SIGN}"
    expected = {"spam": f"{minus}1.000", f"Reward {minus} mean": f"{minus}4.000", "Advantage": f"{minus}0.658"}
    assert {("repeat 1", *cell) for cell in expected.items()} < page.cells()
    check_fits(page, path, page.driver.current_url.split("#")[1])


@pytest.mark.parametrize("width", WIDTHS)
def test_two_plays_open_at_their_first_difference_and_keys_act_on_both(page, records, width):
    start = [records.turn("look", result="A line.\n" * 60)] * 30
    endings = {"a": ["go", "go", "go"], "b": ["wait", "wait", "track egg"], "c": ["go", "go", "go"]}
    runs = [records.evaluation(name, [records.episode("g", start + end)], method=name) for name, end in endings.items()]
    path = records.page(*runs)
    page.open(path, "episode?id=a/evaluate/g~r0&vs=b/evaluate/g~r0", width)
    assert page.texts(".difference") == ["First difference at turn 31"]
    assert page.in_sight(".difference button") == [True]
    assert page.texts(".action") == ["go", "wait"]
    page.press("h")
    page.shows(".action", "go", "track egg")
    page.press("HOME")
    page.shows(".action", "look", "look")
    page.press("p")
    assert len(page.texts("[data-fold=prompt][open]")) == 2
    assert page.in_sight("[data-fold=prompt]")[0]
    page.open(path, "episode?id=a/evaluate/g~r0&vs=c/evaluate/g~r0", width)
    assert page.texts(".difference") == ["Both plays took the same actions."]


@pytest.mark.parametrize("width", WIDTHS)
def test_back_from_an_episode_keeps_the_place_in_the_list(page, records, width):
    page.open(
        records.page(records.evaluation("a", [records.episode(f"g{n}", ["go"]) for n in range(150)])), "episodes", width
    )
    page.run("arguments[0].click()", page.find(".more"))
    link = "#episode-list tr:nth-child(130) a"
    for go_back in (page.driver.back, lambda: page.press("ESCAPE")):
        page.run("arguments[0].scrollIntoView({block: 'center'}); arguments[0].click()", page.find(link))
        page.shows(".objective", "solve g129")
        go_back()
        page.until(lambda: page.in_sight(link) == [True])


def test_changing_the_stage_keeps_the_bank_entry_and_a_bad_link_says_so(page, records):
    path = records.page(records.training("a"))
    page.open(path, "bank?entry=gen_1")
    page.choose("stage", "grpo")
    page.shows("#bank-entry .recalls", "3")
    for route, named in {
        "episodes?stage=gpro": 'stage "gpro"',
        "episodes?colour=red": 'colour "red"',
        "bank?category=none": 'category "none"',
        "episode?id=a/evaluate/test/egg~r0&turn=9": 'turn "9"',
        "episode?id=a/evaluate/test/egg~r0&vs=gone": 'vs "gone"',
        "tables": 'view "tables"',
    }.items():
        page.open(path, route)
        (warning,) = page.texts(".bad-link")
        assert named in warning
        assert page.texts(".empty") == []


def test_a_shared_stage_is_listed_once(page, records):
    first, second = records.training("a"), records.run("b", method="other", stages={"grpo": {}})
    (second / "grpo").symlink_to(first / "grpo")
    path = records.page(first, second)
    for route in ("episodes?stage=grpo", "episodes?run=b"):
        page.open(path, route)
        assert page.texts(".status") == ["3 episodes, 3 won"]


def test_episodes_with_errors(page, records):
    error = f"The service answered 500: {'x' * 400}"
    failed = records.episode("g", ["look", "", "track egg"], won=False, stop="error", error=error)
    path = records.page(records.evaluation("a", [failed]))
    for route in ("results", "episodes", "episode?id=a/evaluate/g~r0~errors"):
        check_fits(page, path, route)
    assert page.texts(".pane > .notice") == [error]
    page.open(path)
    assert {("a", "success, %", "failed"), ("a", "errors", "1")} < page.cells()


class Consolidator(evoh.Policy):
    async def reply(self, request):
        advice = {"op": "add", "category": "general_skills", "title": "Search", "text": "Open things first. " * 12}
        edits = [advice | {"context": "always", "episodes": [2]}, {"op": "remove", "id": "gone", "episodes": [1]}]
        return evoh.Reply(json.dumps({"edits": edits}))


class Plugin:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"test-consolidator": Consolidator}


def test_a_model_consolidators_edits(page, records):
    config = {"env": {"name": "alfworld", "games": "generated"}, "stages": {"collect": {"limit": 4}}}
    config |= {"method.experience.consolidator": "model", "roles.consolidator": "test-consolidator"}
    with evoh.use_plugin(Plugin()):
        folder = evoh.run(config, out=records.root / "run", report=False).folder
    path = records.page(folder)
    for route in ("bank", "bank?show=edits"):
        check_fits(page, path, route)
    assert "rejected remove" in page.texts(".badge")
    page.open(path, "bank?show=edits&text=Open+things")
    link = page.find(".evidence a")
    task = link.text
    link.click()
    page.until(lambda: task in "".join(page.texts(".task")))


def test_a_report_over_its_budget_pages_through_a_long_episode(page, records, cli):
    path = records.page(records.long_episode(turns=600, result_bytes=4000), megabytes=0.6)
    assert path.stat().st_size <= 600_000
    route = "episode?id=long/evaluate/migrate~r0"
    check_fits(page, path, f"{route}&turn=300")
    page.open(path, route)
    assert (len(page.texts(".turns button")), len(page.texts("[data-part=Result] p")[0])) == (50, 4006)
    page.press("h")
    page.shows(".action", "track rows")
    page.find(".pager button:last-child").click()
    page.shows(".turn-number", "Turn 151 of 600")
    assert page.texts(".stores .text") == ["1. copy all rows"]
    assert "characters left out" in page.texts("[data-part=Result] p")[0]
    status, printed = cli(*shlex.split(page.texts(".shortened pre")[0])[1:])
    assert (status, printed.count("row 151 "), "row 152 " in printed) == (0, 1, False)
    page.open(path, "episodes?text=row+433+")
    assert page.texts(".status") == ["1 episode, 1 won"]


def test_a_sweep(page, records):
    path = records.page(records.horizon(seeds=2, games=6))
    check_fits(page, path, "results")
    page.open(path)
    chart = "[data-name=success-by-env-chores-seen]"
    assert page.texts(f"{chart} .legend button") == ["Harness", "No harness", "Full history"]
    assert (len(page.texts(f"{chart} .whisker")), len(page.texts(f"{chart} .seed"))) == (12, 24)
    page.run("arguments[0].focus()", page.find(f"{chart} .plot > svg"))
    page.press("END")
    chores, success = page.texts(f"{chart} .readout b")
    assert (chores, success[:6]) == ("8", "58.3 [")
    assert ("Full history, env.chores=8", "success, %", success) in page.cells()
    assert page.texts(f"{chart} .readout small") == ["seeds: 50.0, 66.7"]
    page.go("training")
    assert page.texts("[data-name=grpo-calls-by-use-harness] .legend button") == ["not used", "used"]


def test_a_group_of_equal_rewards(page, records):
    tied = [records.episode("a", ["go"], update=1, repeat=n, rewards={"success": 10.0}, advantage=0.0) for n in (0, 1)]
    path = records.page(records.stage(records.run("a"), "grpo", tied))
    check_fits(page, path, "group?id=a/grpo/a~u1~r0")
    assert {text for _, column, text in page.cells() if column in ("Advantage", "Reward \N{MINUS SIGN} mean")} == {
        "0.000"
    }


def test_several_native_calls_in_one_reply(page, records):
    calls = evoh.ToolCall("ring", '{"n": 1}', "a"), evoh.ToolCall("track", '{"query": "bell"}', "b")
    prompt = evoh.Prompt("", "Rules.", (evoh.Message("user", "Start."),), (evoh.Tool("ring", "Rings."),))
    turns = [
        records.turn('ring {"n": 1}', prompt=prompt, reply=evoh.Reply("Both.", tool_calls=calls)),
        records.turn("track [bell]", prompt=evoh.Prompt(""), reply=evoh.Reply(""), call_index=1),
    ]
    path = records.page(records.evaluation("a", [records.episode("g", turns)]))
    check_fits(page, path, "episode?id=a/evaluate/g~r0&turn=2")
    assert page.texts(".pane-head span:not([class])") == ["2 turns", "1 harness call"]
    assert page.texts("[data-fold=prompt] pre") == ["(Call 2 of the reply at turn 1.)", 'track {"query": "bell"}']


@pytest.mark.parametrize("turns", [3, 120])
def test_a_change_of_objective(page, records, turns):
    played = ["look", records.turn("put mug", new_objective="heat an egg"), *["look"] * (turns - 2)]
    page.open(
        records.page(records.evaluation("a", [records.episode("g", played)])), "episode?id=a/evaluate/g~r0&turn=2"
    )
    assert page.texts("button:has(.next-objective) .words") == ["put mug"]
    assert (page.texts("[data-part='New objective'] p"), page.texts("[data-part='Objective now']")) == (
        ["heat an egg"],
        [],
    )
    page.press("END")
    page.shows("[data-part='Objective now'] p", "heat an egg")


def test_a_report_with_no_room_says_what_it_left_out(page, records):
    path = records.page(records.training("a"), megabytes=0)
    for route in ("episodes", "episode?id=a/evaluate/test/egg~r0", "training"):
        check_fits(page, path, route)
    page.open(path, "episodes", 390)
    assert page.in_sight("#left-out") == [True]
