"""Reading the page in Chromium: by touch, mouse and keys, and with the same figures in every view."""

import re

import pytest

import evoh

pytestmark = pytest.mark.slow
PARETO = "[data-name=success-against-harness-calls-test]"


def rows(records, *plays):
    """A page with a row for each pair of wins in 10 games and harness calls in each game."""
    runs = []
    for number, (wins, calls) in enumerate(plays):
        episodes = [records.episode(f"g{n}", ["track x"] * calls + ["go"], n < wins) for n in range(10)]
        runs.append(records.evaluation(f"row {number}", episodes, method=f"m{number}"))
    return records.page(*runs)


def overlap(one, other):
    across = min(one["right"], other["right"]) > max(one["left"], other["left"])
    return across and min(one["bottom"], other["bottom"]) > max(one["top"], other["top"])


def check_counts(page):
    """Each row of the table against its runs' cards, their lists of episodes, their banks and the charts."""
    table = {(re.sub(r" \[\w+\]", "", row), column): text for row, column, text in page.cells()}
    script = """return [...document.querySelectorAll(".run")].map((run) => {
        const stage = run.querySelector(".stage:last-child");
        return [run.querySelector("h3").textContent, stage.querySelector("small").textContent, stage.hash];
    })"""
    names = dict.fromkeys(re.sub(r" \[\w+\]", "", row) for row in page.texts(".figures td:first-child"))
    names = [row for row in names if table[row, "won"] != "-"]
    runs, failed = page.run(script), page.texts("[data-name=failures] .bar-name + text")
    seeds = len(runs) // len(names)
    for number, row in enumerate(names):
        played = won = errors = readers = 0
        for _, card, link in runs[number * seeds : (number + 1) * seeds]:
            page.go(link)
            assert page.texts(".status") == [card]
            counts = re.match(r"(\d+) episodes, (\d+) won(?:, (\d+) error)?", card).groups(0)
            played, won, errors = played + int(counts[0]), won + int(counts[1]), errors + int(counts[2])
            if table.get((row, "memory"), "-") != "-":
                run, stage = re.fullmatch(r"#episodes\?run=(.*)&stage=(.*)", link).groups()
                page.go(f"bank?stage={run}/{stage}")
                readers += int(re.search(rf"(\d+) of {counts[0]} episodes read", page.texts(".status")[0])[1])
                assert max(map(int, page.texts(".recalls"))) <= readers
        assert (f"{won}/{played}", str(errors or "-")) == (table[row, "won"], table.get((row, "errors"), "-"))
        assert failed[number] == f"{100 * (played - won) / played:.1f}"
        assert table.get((row, "memory"), "-").endswith(("-", f" {readers} r"))


def test_counts_agree_with_the_table_over_seeds_and_errors(page, records):
    page.open(records.page(records.comparison()))
    check_counts(page)


def test_unscored_attempts_are_counted_apart(page, records):
    only = {"only_rows": ["react", "ace", "ace-emptied"], "out": records.root / "table"}
    page.open(evoh.compare("table-probe", "env.test_games=45", **only).folder / "report.html")
    card = page.texts(".stage small")[-1]
    attempts = int(re.search(r"· (\d+) unscored attempts", card)[1])
    check_counts(page)
    assert set(page.texts(".recalls")) == {"0"}
    assert 0 < max(map(int, page.texts("[data-column='In unscored attempts']"))) <= attempts
    page.go("episodes?run=ace-emptied/seed-0&kind=unscored+attempt")
    assert len(page.texts("#episode-list tbody tr")) == attempts


def test_a_swipe_scrolls_and_leaves_no_values_behind(page, records):
    page.open(rows(records, (3, 0), (8, 2)), width=390)
    charts = [f"[data-name={name}] .plot > svg" for name in ("failures", "success-against-turns-test")]
    for chart in charts:
        start = page.middle(chart)["y"]
        page.touch(chart, swipe=120)
        page.until(lambda chart=chart, start=start: page.box(chart)["y"] + page.box(chart)["height"] / 2 < start - 50)
    assert page.texts(".readout:not([hidden])") == []
    for chart in charts:
        page.touch(chart)
        page.until(lambda chart=chart: page.texts(f"{chart} + .readout:not([hidden])"))
        assert len(page.texts(".readout:not([hidden])")) == 1


@pytest.mark.parametrize(("width", "block"), [(1280, "center"), (1280, "start"), (390, "center")])
def test_the_values_of_a_pile_cover_neither_it_nor_the_legend(page, records, width, block):
    page.open(rows(records, *[(10, 2)] * 8, (3, 0), (5, 4)), width=width)
    pile = f"{PARETO} .plot .marker"
    page.point_at(pile, block)
    page.until(lambda: len(page.texts(f"{PARETO} .readout:not([hidden]) b")) == 9)
    box = page.box(f"{PARETO} .readout")
    assert [overlap(box, page.box(each)) for each in (pile, f"{PARETO} .legend")] == [False, False]
    assert 0 <= box["left"] < box["right"] <= width
    assert 0 <= box["top"] < box["bottom"] <= 800


def test_hiding_a_row_redraws_the_front(page, records):
    page.open(rows(records, (3, 0), (6, 1), (5, 2), (9, 40)))
    script = """const front = document.querySelector(arguments[0] + " .front");
        const at = (marker) => new DOMPoint(marker.transform.baseVal[0].matrix.e, marker.transform.baseVal[0].matrix.f);
        front.style.strokeDasharray = "none";
        const markers = [...document.querySelectorAll(arguments[0] + " .plot .marker")];
        return markers.map((each) => front.isPointInStroke(at(each)))"""
    assert page.run(script, PARETO) == [True, True, False, True]
    for hidden in (4, 2):
        page.run("arguments[0].click()", page.find(f"{PARETO} .legend button:nth-child({hidden})"))
    assert page.run(script, PARETO) == [True, True]
    assert page.box(f"{PARETO} .front")["right"] <= page.box(f"{PARETO} .plot")["right"]


def test_charts_give_the_digits_of_the_table_and_the_size_of_each_bin(page, records):
    def run(name, total):
        plays = [records.episode(f"g{n}", ["track x"] * (3 + (n < total - 42)), difficulty=n // 10) for n in range(14)]
        return records.evaluation(name, plays, method=name)

    page.open(records.page(run("a", 50), run("b", 51)))
    assert {("a", "harness", "3.57"), ("b", "harness", "3.64")} < page.cells()
    assert page.texts("[data-name=harness-calls-by-split] .bar-name + text") == ["3.57", "3.64"]
    assert page.texts("[data-name=harness-calls-by-difficulty-test] .count") == ["10 games", "4 games"]
    page.point_at(f"{PARETO} .plot .marker")
    page.until(lambda: page.texts(f"{PARETO} .readout b")[:1] == ["3.57"])


def test_equal_curves_all_show(page, records):
    metrics = [
        {"harness_calls": 3 * each} | dict.fromkeys(("calls/note", "calls/recall", "calls/track"), each)
        for each in (1, 1)
    ]
    page.open(records.page(records.stage(records.run("a"), "grpo", metrics=metrics)), "training")
    chart = "[data-name=grpo-calls-by-action]"
    middle = page.middle(f"{chart} .plot .line[stroke-width='7.8']")
    script = """const [x, y] = arguments;
        return [0, 1, 2, 3, 4].map((by) => document.elementFromPoint(x, y + by).getAttribute("stroke"))"""
    keys = page.run(
        f"return [...document.querySelectorAll('{chart} .legend .line')].map((key) => key.getAttribute('stroke'))"
    )
    assert set(page.run(script, middle["x"], middle["y"])) - {None} == set(keys[1:])


def test_all_evidence_can_be_opened(page, records):
    episodes = [records.episode(f"g{n}", ["go"]) for n in range(8)]
    edit = evoh.Edit("add", "general_skills", "gen_1", "Go.", evidence=tuple(each.task_id for each in episodes), step=1)
    page.open(records.page(records.stage(records.run("a"), "collect", episodes, edits=[edit])), "bank?show=edits")
    assert page.texts("summary") == ["and 2 more"]
    page.find("summary").click()
    page.find("details li:last-child a").click()
    page.shows(".objective", "solve g7")


def test_arrows_step_through_turns_after_the_compare_menu_is_closed(page, records):
    runs = [records.evaluation(name, [records.episode("g", ["look", "go"])], method=name) for name in "ab"]
    page.open(records.page(*runs), "episode?id=a/evaluate/g~r0")
    page.find("select[name=compare]").click()
    page.press("ESCAPE")
    page.press("ARROW_RIGHT")
    page.shows(".turn-number", "Turn 2 of 2")


def test_tab_goes_on_from_show_more(page, records):
    folder = records.evaluation("a", [records.episode(f"g{n}", ["go"]) for n in range(150)])
    page.open(records.page(folder), "episodes")
    page.find(".more").click()
    page.press("TAB")
    assert page.texts(":focus") == ["solve g100"]


def test_back_finds_hidden_curves_open_sections_and_the_place(page, records):
    page.open(records.page(records.training("a")), "training", height=500)
    key, last = "[data-name=grpo-calls-by-action] .legend button", "details figure"
    page.run("arguments[0].click()", page.find(key))
    page.run("arguments[0].click()", page.find("section > details > summary"))
    place = page.middle(last)
    page.go("episodes")
    page.back()
    assert page.texts(f"{key}[aria-pressed=false]") == ["all calls"]
    assert len(page.texts("[data-name=grpo-calls-by-action] .plot .line")) == 2
    box = page.box(last)
    assert box["y"] + box["height"] / 2 == pytest.approx(place["y"], abs=2)


def test_a_link_with_a_text_search_shows_its_turn_before_the_search_ends(page, records):
    episodes = [records.episode(f"g{n}", ["look", "take egg" if n != 1 else "go"]) for n in range(3)]
    page.open(records.page(records.evaluation("a", episodes)), "bank")
    hold = """const search = searchableText, held = new Promise((resolve) => (window.release = resolve));
        searchableText = (episode) => held.then(() => search(episode));"""
    page.run(hold)
    page.go("episode?id=a/evaluate/g0~r0&turn=2&text=egg")
    assert (page.texts(".action"), page.texts(".toolbar a[href*='id=']")) == (["take egg"], [])
    page.press("]")
    page.run("release()")
    page.shows(".objective", "solve g2")
