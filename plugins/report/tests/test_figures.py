"""The figures in a report, against values worked out by hand."""

import json
import random
import re

import pytest

import evoh
from evoh import StageFolder, Summary, Usage


def test_the_table_gives_bounds_where_episodes_failed(records):
    row = records.content(records.training("a"))["cells"]["a [partial]"]
    assert (row["won"], row["errors"], row["success, %"][:12]) == ("2/4", "1", "50.0 to 75.0")
    assert (row["pick"], row["heat"], row["turns"], row["harness"]) == ("1/2", "1/2", "4.0", "0.67")
    assert (row["tokens"], row["dollars"]) == ("400", "0.0400")


def test_cost_is_what_the_summary_says_was_paid(records):
    folder = records.evaluation("a", [records.episode(task, ["look"]) for task in "ab"])
    evoh.write_json(folder / "summary.json", Summary(usage={"judge": Usage(1000, dollars=3.0)}, learned=True))
    row = records.content(folder)["cells"]["a [learns]"]
    assert (row["tokens"], row["dollars"]) == ("500", "1.5000")


def test_a_model_with_no_prices_is_not_drawn_as_free(records):
    def run(name, usage):
        turn = records.turn("look", reply=evoh.Reply("", usage=usage))
        return records.evaluation(name, [records.episode("a", [turn])], method=name)

    content = records.content(run("priced", Usage(100, dollars=0.5)), run("unpriced", Usage(100, unpriced=1)))
    assert list(content["charts"]["success-against-dollars-test"]) == ["priced"]
    assert "unknown: unpriced." in content["whole_charts"]["success-against-dollars-test"]["caption"]
    assert content["cells"]["unpriced"]["dollars"] == "unknown"


def test_seeds_are_pooled_and_do_not_narrow_the_interval_when_they_agree(records):
    episodes = [records.episode(f"game{number}", ["look"], won=number < 6) for number in range(10)]
    seeds = [records.evaluation(f"base-seed{seed}", episodes, seed=seed, workers=seed + 1) for seed in range(3)]
    cells = records.content(*seeds, records.evaluation("other", episodes, method="react"))["cells"]
    assert (cells["base"]["won"], cells["base"]["by seed"]) == ("18/30", "60.0 60.0 60.0")
    assert cells["base"]["success, %"] == cells["other"]["success, %"] == "60.0 [27.4, 86.3]"


def test_a_rerun_of_one_seed_is_not_pooled(records):
    runs = [records.evaluation(f"{name}/run", [records.episode("a", ["look"])]) for name in ("monday", "friday")]
    assert list(records.content(*runs, runs[0])["cells"]) == ["monday/run", "friday/run"]


def test_failures_are_sorted_by_cause(records):
    episodes = [
        records.episode("won", ["look"] * 20),
        records.episode("wandering", [f"go to shelf {number}" for number in range(20)], won=False),
        records.episode("circling", ["open box", *["go to a", "Go  to b"] * 10], won=False),
        records.episode("babbling", ["look", "", "", ""], won=False),
        records.episode("burnt", ["eat coal"], won=False, stop="ended"),
        *[records.episode("down", [], won=False, stop="error")] * 2,
        records.episode("won", [], won=False, stop="error"),
    ]
    chart = records.content(records.evaluation("a", episodes))["charts"]["failures"]
    assert list(chart) == ["out of steps", "loop", "invalid replies", "lost", "error"]
    assert [series["y"][0] for series in chart.values()] == pytest.approx([100 / 6] * 5)


def test_harness_calls_do_not_count_as_length(records):
    plays = {"a": ["track x"] * 4 + ["go"] * 5, "b": ["recall x"] * 2 + ["go"], "c": ["go"] * 11}
    charts = records.content(records.evaluation("a", [records.episode(*play) for play in plays.items()]))["charts"]
    series = charts["harness-calls-by-episode-length-test"]["a"]
    assert (series["x"], series["y"]) == ([0, 2], [3, 0])
    # Two games with 4 and 2 calls: 3 plus or minus Student's 12.706 standard errors of 1, cut at 0.
    assert (series["low"], series["high"]) == ([0, None], [pytest.approx(15.7062), None])
    assert series["episodes"] == [2, 1]
    assert {name: each["y"] for name, each in charts["harness-calls-by-split"].items()} == {
        "recall": [2 / 3],
        "track": [4 / 3],
    }


def test_training_curves(records):
    charts = records.content(records.training("a"))["charts"]
    assert charts["grpo-success"]["a"]["y"] == [20, 40, 90]
    assert {name: each["y"] for name, each in charts["grpo-calls-by-action"].items()} == {
        "all calls": [4, 3, 2],
        "note": [3, 2, 0],
        "recall": [1, 1, 1],
    }
    assert list(charts["grpo-reward-terms"]) == ["spam", "success"]
    assert list(charts["grpo-reward-minor-terms"]) == ["spam"]
    assert {name: each["y"] for name, each in charts["grpo-bank-edits"].items()} == {
        "add": [2, 2, 2],
        "remove": [0, 0, 1],
        "update": [0, 1, 1],
    }
    assert {"grpo-kl", "grpo-entropy", "grpo-bank-size", "grpo-metric-reward-spam-raw"} < set(charts)


def test_seeds_make_a_band_and_variants_share_axes(records):
    runs = [
        records.training("rl-0"),
        records.training("rl-1", success=(0.22, 0.8), seed=1),
        records.training("plain", method="react"),
    ]
    chart = records.content(*runs)["charts"]["grpo-success"]
    assert (chart["rl"]["y"], chart["rl"]["seeds"]) == ([pytest.approx(21), 60, 90], [[20, 22], [40, 80], [90, None]])
    # 21 plus or minus Student's 12.706 standard errors of 1. The next is cut at 0 and 100, and one seed has none.
    assert chart["rl"]["low"] == [pytest.approx(8.294, abs=1e-3), 0, None]
    assert chart["rl"]["high"] == [pytest.approx(33.706, abs=1e-3), 100, None]
    assert chart["plain"]["low"] == []
    assert chart["plain"]["style"] != chart["rl"]["style"]


@pytest.mark.parametrize("label", ["used-calls", "useful"])
def test_calls_are_split_by_whether_their_answer_was_used(records, label):
    folder = records.run("a", reward={label: {"name": "used-calls", "weight": 0}})
    metrics = [{"harness_calls": calls, f"reward/{label}/raw": used} for calls, used in ((5, 1), (3, 2.5))]
    chart = records.content(records.stage(folder, "grpo", metrics=metrics))["charts"]["grpo-calls-by-use"]
    assert {name: each["y"] for name, each in chart.items()} == {"used": [1, 2.5], "not used": [4, 0.5]}


def test_smoothing_is_a_centred_mean_that_leaves_counts_alone(records):
    charts = records.content(records.training("a"), smooth=3)["charts"]
    assert charts["grpo-success"]["a"]["y"] == pytest.approx([30, 50, 65])
    assert charts["grpo-bank-edits"]["remove"]["y"] == [0, 0, 1]


def test_a_memory_with_no_bank_file_is_worked_out_from_the_edits_that_it_inherits(records):
    trained, evaluated = (source["bank"] for source in records.content(records.training("a"))["sources"])
    entry = {"id": "gen_1", "category": "general_skills", "title": "Search", "text": "Look in the fridge first."}
    assert evaluated["entries"] == [entry | {"context": "", "usage": None}]
    assert (trained["recalls"], evaluated["recalls"], evaluated["parent"]) == ({"gen_1": 3}, {"gen_1": 1}, 0)
    assert trained["notes"] == [{"text": "eggs hide", "count": 3, "episode": 0, "turn": 2}]


def test_edits_of_a_search_prior_add_and_remove_single_places(records):
    changes = [("add", "egg", "sink, sofa"), ("add", "egg", "fridge"), ("remove", "egg", "sofa")]
    changes += [("add", "cup", "desk"), ("remove", "cup", "desk")]
    edits = [evoh.Edit(op, "search_priorities", f"prior:{thing}", text) for op, thing, text in changes]
    (source,) = records.content(records.stage(records.run("a"), "grpo", edits=edits, done=False))["sources"]
    assert [(each["id"], each["text"]) for each in source["bank"]["entries"]] == [("prior:egg", "sink, fridge")]


def test_a_bank_file_is_read(records):
    folder = records.evaluation("a", [])
    (folder / "memory").mkdir()
    skill = {"skill_id": "heat_1", "title": "Heat", "principle": "Use the microwave."}
    bank = {"task_specific_skills": {"heat": [skill]}, "search_priorities": {"egg": ["fridge", "sink"]}}
    (folder / "memory" / "bank.json").write_text(json.dumps(bank))
    entries = records.content(folder)["sources"][0]["bank"]["entries"]
    assert [(each["id"], each["text"]) for each in entries] == [
        ("heat_1", "Use the microwave."),
        ("prior:egg", "fridge, sink"),
    ]


def test_a_killed_run_is_reported_as_far_as_it_got(records):
    folder = records.evaluation("a", [records.episode("a", ["look"])], done=False)
    with (folder / "episodes.jsonl").open("a") as file:
        file.write('{"task_id": "b", "tur')
    content = records.content(folder)
    assert (content["cells"]["a [partial]"]["won"], content["faults"]) == ("1/1", [])


def test_a_damaged_line_is_named_and_the_rest_is_shown(records):
    folder = records.training("a")
    with (folder / "grpo" / "metrics.jsonl").open("a") as file:
        file.write("not json\n")
    content = records.content(folder)
    assert "metrics.jsonl is damaged at line 4" in content["faults"][0]
    assert len(content["charts"]["grpo-success"]["a"]["y"]) == 3


def test_a_small_page_keeps_the_evaluation_whole_and_samples_every_update(records):
    noise = random.Random(0)

    def heavy(task, **fields):
        return records.episode(task, [records.turn("look", result=noise.randbytes(2000).hex())], **fields)

    folder = records.run("a", stages={"grpo": {}, "evaluate": {}})
    records.stage(folder / "grpo", "grpo", [heavy(f"t{number}", update=number // 20) for number in range(200)])
    records.stage(folder / "evaluate", episodes=[heavy(f"e{number}") for number in range(10)])
    page = records.page(folder, megabytes=0.2)
    assert 190_000 < page.stat().st_size <= 200_000
    kept = [line.split()[:2] for line in re.search(r'id="records">([^<]*)<', page.read_text())[1].splitlines()]
    assert sum(source == "1" for source, _ in kept) == 10
    assert {int(index) // 20 for source, index in kept if source == "0"} == set(range(10))


def test_a_file_that_is_rewritten_meanwhile_never_shows_the_wrong_episode(records):
    from evoh_report.page import write_page
    from evoh_report.study import read_study

    episodes = [records.episode(task, ["look"] * count) for task, count in (("a", 1), ("b", 5), ("c", 2))]
    folder = records.evaluation("a", episodes, done=False)
    study = read_study([folder])
    StageFolder(folder).episodes.rewrite(reversed(episodes))
    assert write_page(study, folder / "report.html") == 3
