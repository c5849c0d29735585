"""The page in headless Chromium."""

import shlex

import pytest

import evoh

pytestmark = pytest.mark.slow


def test_results_and_training_are_drawn(page, records):
    page.open(records.page(records.training("rl-0"), records.training("rl-1", success=(0.1, 0.2, 0.3), seed=1)))
    assert page.texts(".figures tbody td")[:3] == ["rl [partial]", "tiny", "4/8"]
    assert page.texts("[data-name=failures] .legend button") == ["loop", "error"]
    page.find("#tabs a[href='#training']").click()
    page.shows("[data-name=grpo-calls-by-action] .legend button", "all calls", "note", "recall")
    assert len(page.texts("[data-name=grpo-success] .band")) == 1
    page.find("[data-name=grpo-calls-by-action] .legend button").click()
    assert len(page.texts("[data-name=grpo-calls-by-action] .plot .line")) == 2
    page.find("section > details > summary").click()
    page.shows("details figure h3", "reward/spam/raw")


def test_filtering(page, records):
    path, listed = records.page(records.training("a")), "#episode-list tbody a"
    page.open(path, "episodes")
    page.shows(".status", "7 episodes, 5 won, 1 error")
    page.choose("stage", "evaluate")
    page.choose("family", "heat")
    page.shows(listed, "solve test/mug", "solve test/pan")
    page.choose("outcome", "loop")
    page.shows(listed, "solve test/pan")
    page.open(path, page.driver.current_url.split("#")[1])
    page.shows(listed, "solve test/pan")
    page.open(path, "episodes")
    page.find("input[name=text]").send_keys("HEAT MUG")
    page.shows(listed, "solve test/mug")
    page.find("input[name=text]").send_keys(" twice")
    page.shows(".empty strong", "No episode fits")


def test_stepping_shows_each_turn_and_its_link_comes_back_to_it(page, records):
    path = records.page(records.training("a"))
    page.open(path, "episodes?stage=evaluate")
    page.find("#episode-list tbody a").click()
    page.shows(".action", "commit find egg")
    assert page.texts(".reasoning") == ["Plan first."]
    assert page.texts(".stores p") == ["Empty so far.", "1. find egg", "Nothing so far."]
    page.press("h")
    page.shows(".action", "recall egg")
    assert page.texts(".stores .text") == ["egg 1 in fridge 1", "1. find egg", "Look in the fridge first."]
    for key in ("p", "ARROW_RIGHT", "ARROW_RIGHT"):
        page.press(key)
    page.shows(".stores .new", "egg 1 held")
    assert page.find("[data-part=Prompt] pre").text == "Prompt before take egg 1"
    page.press("ARROW_LEFT")
    page.open(path, page.driver.current_url.split("#")[1])
    page.shows(".turn-number", "Turn 3 of 4")
    page.press("]")
    page.shows(".objective", "solve test/mug")
    page.press("ESCAPE")
    page.shows(".status", "4 episodes, 2 won, 1 error")


def test_a_trained_episode_has_its_reward_by_term(page, records):
    page.open(records.page(records.training("a")), "episode?id=a/grpo/train/a~u2~r0")
    assert page.texts(".reward > *") == ["Reward 9.900", "success +10.000", "spam \N{MINUS SIGN}0.100"]
    page.press("END")
    page.shows(".detail .facts > span:not([class])", "spam \N{MINUS SIGN}0.100")


def test_two_runs_of_one_game_step_together(page, records):
    other = records.evaluation("b", [records.episode("test/egg", ["commit find egg", "look"], won=False)])
    page.open(records.page(records.training("a"), other), "episode?id=a/evaluate/test/egg~r0")
    page.choose("compare", "b · evaluate")
    page.shows(".pane .badge", "won", "out of steps")
    assert page.texts("button:has(.parting) .words") == ["go to fridge 1", "look"]
    page.shows(".action", "go to fridge 1", "look")
    page.press("END")
    page.shows(".detail .notice", "This episode ended at turn 2.")


def test_the_bank_leads_from_an_entry_to_the_note_that_made_it(page, records):
    page.open(records.page(records.training("a")), "episode?id=a/evaluate/test/egg~r0&turn=3")
    page.find(".chip").click()
    page.shows(".recalls", "4")
    assert page.texts("#bank-entry .badge") == ["rejected remove", "update", "add"]
    page.find(".evidence a").click()
    page.shows(".action", "note eggs hide")


def test_a_left_out_episode_comes_with_a_command_that_prints_it(page, records, cli):
    path = records.page(records.training("a b's"), megabytes=0)
    page.open(path, "episodes?update=2&turns=left+out")
    assert "3 of 3 in grpo; 4 of 4 in evaluate" in page.texts("#left-out")[0]
    page.find(".left-out a").click()
    status, printed = cli(*shlex.split(page.find(".empty pre").text)[1:])
    assert status == 0
    assert "train/a · pick · update 2" in printed


def test_hostile_text_is_shown_and_not_run(page, records):
    path = records.page(records.hostile_run())

    def check():
        assert evoh.printable(records.hostile) in page.texts("main")[0]
        assert page.texts("img, main script") == []
        assert page.driver.execute_script("return window.ran") is None

    for route in ("results", "training", "bank", "bank?show=edits", "bank?show=notes", "episodes"):
        page.open(path, route)
        check()
    assert page.texts(".subject") == ["<img src=x onerror=ran=1>$script"]
    page.find("#episode-list tbody a").click()
    page.shows(".action", evoh.printable(records.hostile))
    check()


def test_empty_views_say_why(page, records):
    path = records.page(records.run("a"))
    for route, title in {
        "results": "No evaluation has played an episode yet",
        "training": "Nothing was trained here",
        "episodes": "No episodes yet",
        "episode?id=gone": "This report has no such episode",
        "bank": "No memory was kept here",
    }.items():
        page.open(path, route)
        assert page.texts(".empty strong") == [title]
