"""`evoh bank`, and that a person's corrections outlast later learning."""

import json
import random
import string

import pytest

import evoh
from evoh_bpe import Stores
from evoh_memory.bank import load_bank

WRONG, RIGHT = "always reboot the router before any deploy", "check the cable first"


def won(note="", *commands):
    session = Stores().begin("deploy")
    for command in commands:
        session.watch(command, "Done.")
    if note:
        session.call(f"note {note}")
    return session.end(won=True)


def learn(folder, *episodes, capacity=80):
    stores = Stores(experience=evoh.create("store", "experience", capacity=capacity, paper_rules=True))
    stores.load(folder)
    for episode in episodes:
        stores.learn(episode)
    stores.save(folder)


def general(folder):
    return [lesson.advice for lesson in load_bank(folder).general]


@pytest.fixture
def bank(cli, tmp_path):
    learn(tmp_path, won(WRONG), won("backups run nightly"))
    return lambda command, *arguments, **options: cli("bank", command, tmp_path, *arguments, **options)


def test_list_search_and_show(bank):
    assert bank("list") == f"gen_001  general_skills  {WRONG}\ngen_002  general_skills  backups run nightly\n"
    assert bank("list", "--category", "common_mistakes") == ""
    assert [item["id"] for item in json.loads(bank("search", "nightly backups", "--json"))] == ["gen_002"]
    assert "source: deploy" in bank("show", "gen_001")
    bank("add", "one\ngen_009  forged \x1b[2J")
    assert (len(bank("list").splitlines()), "\x1b" in bank("list")) == (3, False)


def test_corrections_outlast_two_hundred_episodes_in_a_small_bank(bank, tmp_path):
    bank("edit", "gen_001", RIGHT)
    bank("pin", "gen_002")
    bank("add", "ask before deleting anything")
    rng, episodes = random.Random(0), []
    for _ in range(50):
        noise = "".join(rng.choices(string.ascii_lowercase, k=12))
        episodes += map(won, [noise, WRONG, f"{WRONG.upper()}.", "backups run nightly now"])
    learn(tmp_path, *episodes, capacity=2)
    assert general(tmp_path)[:3] == [RIGHT, "backups run nightly", "ask before deleting anything"]
    assert (len(general(tmp_path)), "router" in bank("list")) == (5, False)
    authors = [line.split("  ")[2].partition(":")[0] for line in bank("history").splitlines()]
    assert authors == ["consolidator", "person", "person", "person", "consolidator"]
    bank("unpin", "gen_002")
    learn(tmp_path, won("zebras"), capacity=2)
    assert "backups run nightly" not in general(tmp_path)


def test_a_removed_recipe_stays_out_until_the_removal_is_reverted(bank, tmp_path):
    learn(tmp_path, won("", "build app", "ship app"))
    (recipe,) = load_bank(tmp_path).lessons("task_specific_skills")
    bank("remove", recipe.id)
    learn(tmp_path, won("", "build site", "ship site"))
    assert load_bank(tmp_path).lessons("task_specific_skills") == []
    bank("revert", 3)
    assert (load_bank(tmp_path).lessons("task_specific_skills"), load_bank(tmp_path).removals) == ([recipe], [])


def test_corrections_hold_inside_a_run(cli, tmp_path):
    def collect(name, **settings):
        config = {"env": {"games": "generated"}, "stages": {"collect": {"limit": 6, "batch": 2, **settings}}}
        evoh.run(config, out=tmp_path / name, report=False)
        return tmp_path / name / "collect" / "memory"

    before = load_bank(collect("first"))
    (tmp_path / "bank").mkdir()
    (folder := tmp_path / "bank").joinpath("bank.json").write_bytes(
        (tmp_path / "first/collect/memory/bank.json").read_bytes()
    )
    (kept, gone, *_), recipe = before.priors, before.lessons("task_specific_skills")[0]
    cli("bank", "edit", folder, f"prior:{kept}", "Attic, cellar")
    cli("bank", "remove", folder, f"prior:{gone}")
    cli("bank", "remove", folder, recipe.id)
    after = load_bank(collect("second", memory=str(folder)))
    assert (after.priors[kept], gone in after.priors) == (["attic", "cellar"], False)
    assert (recipe.title, recipe.advice) not in [(each.title, each.advice) for each in after.lessons()]
    assert after.meta["updates"] > before.meta["updates"]


def test_diff_and_revert(bank, tmp_path):
    (original := tmp_path / "original.json").write_bytes((tmp_path / "bank.json").read_bytes())
    bank("edit", "gen_001", RIGHT)
    lines = [f"- gen_001  general_skills  {WRONG}", f"+ gen_001*  general_skills  {RIGHT}"]
    assert bank("diff").splitlines()[1:] == lines
    assert bank("diff", original).splitlines() == [f"- {lines[1][2:]}", f"+ {lines[0][2:]}"]
    assert "gen_001 changed again" in bank("revert", 1, status=2)
    bank("revert", 2)
    assert bank("diff", original) == ""
    bank("revert", 1)
    learn(tmp_path, won(WRONG))
    assert general(tmp_path) == []


def test_what_a_revert_brings_back_from_eviction_is_pinned(bank, tmp_path):
    learn(tmp_path, won("zebras"), capacity=2)
    bank("revert", 2)
    assert bank("list") == f"gen_002  general_skills  backups run nightly\ngen_001*  general_skills  {WRONG}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["remove", "gen_003"], "Did you mean"),
        (["edit", "gen_001"], "Give the new text"),
        (["edit", "gen_001", " "], "needs a text"),
        (["add", "x" * 2_001], "at most 2,000"),
        (["add", "x", "--category", "skills"], "Choices"),
        (["add", "x", "--category", "search_priorities"], "--title"),
        (["revert", "9"], "has no change 9"),
    ],
)
def test_a_wrong_command_changes_nothing(bank, tmp_path, arguments, message):
    before = [(tmp_path / name).read_bytes() for name in ("bank.json", "history.jsonl")]
    assert message in bank(*arguments, status=2)
    assert [(tmp_path / name).read_bytes() for name in ("bank.json", "history.jsonl")] == before


def test_a_missing_or_damaged_bank_is_never_overwritten(cli, tmp_path):
    assert "no bank" in cli("bank", "pin", tmp_path / "typo", "gen_001", status=2)
    assert not (tmp_path / "typo").exists()
    (tmp_path / "bank.json").write_text("{")
    assert "not valid JSON" in cli("bank", "add", tmp_path, "x", status=2)
    assert (tmp_path / "bank.json").read_text() == "{"


def test_what_a_person_writes_is_masked_and_can_be_found_in_any_script(bank):
    assert "+ own_001*  general_skills  发票寄给 <value>" in bank("add", "发票寄给 ann@example.org")
    assert bank("search", "发票").startswith("own_001*")


def test_a_quoted_tilde_is_the_home_folder_or_else_a_plain_name(bank, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "consolidator: learned from 2 episodes" in cli("bank", "show", "~", "gen_001")
    assert "no bank in ~no-such-user" in cli("bank", "history", "~no-such-user", status=2)
