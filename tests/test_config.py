import pytest
import yaml

import evoh
from evoh.toolkit import plan


def written(result):
    return yaml.safe_load((result.folder / "config.yaml").read_text())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("limt=3", "Did you mean 'limit'"),
        ("env.sise=3", "Did you mean 'size'"),
        ("policy=scriptd", "Did you mean 'scripted'"),
        ("split=vald", "Did you mean 'valid'"),
        ("split=holdout", "holdout=N"),
        ("task=valid/9", "Unknown task"),
        ({"task": "train/1", "split": "valid"}, "is in 'train'"),
        ("extends=quickstart", "belongs in a file"),
        ("memory=~nobody-at-all/bank.json", "nobody-at-all"),
        ({"method.online": True, "repeats": 2}, "games that it has learned from"),
        ("roles.actor.model=dearer", "needs its own policy"),
        ({"task": "train/1", "holdout": 6, "split": "train"}, "is in 'holdout'"),
        ("limit=0", "limit cannot be 0"),
        ("limit=many", "limit cannot be 'many'"),
        ("env.size=1.5", "env.size cannot be 1.5"),
        ("limit", "KEY=VALUE"),
        ("max_dollars=", "has no value"),
        ("max_dollars= ", "has no value"),
        ("max_dollars=#5", "cannot be"),
        ("max_dollars=! ", "cannot be"),
        ("max_dollars=$5", "cannot be"),
        ("max_dollars=1:30", "cannot be"),
        ("max_dollars=nan", "cannot be"),
        ("max_dollars=off", "cannot be"),
        ("memory=", "has no value"),
        ("limit=[1", "brackets"),
        ("seed=${nowhere}", "nowhere"),
        ("memory=nowhere.json", "nowhere.json"),
        ("env=nowhere.py:Thing", "nowhere.py"),
        ("roles.actr=scripted", "Did you mean 'actor'"),
        ("reward.success.wieght=1", "Did you mean 'weight'"),
        ("reward.success.schedule=cosin", "Did you mean 'cosine'"),
        ("reward.success=3", "reward.success.weight=NUMBER"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(corridor, tmp_path, override, message):
    with pytest.raises(evoh.InputError, match=message):
        evoh.evaluate(*corridor, override)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("reward.efficency=null", "Did you mean 'efficiency'"),
        ("stages.gpro=null", "Did you mean 'grpo'"),
        ("stages.grpo.reward.efficency=null", "Did you mean 'efficiency'"),
        ("grpo.updates=5", "stages.grpo.KEY"),
    ],
)
def test_a_misspelt_ablation_is_refused(override, message):
    with pytest.raises(evoh.InputError, match=message):
        evoh.run("quickstart", override)


def test_a_misspelt_ablation_in_a_file_or_a_row_is_refused():
    ablation = {"extends": "quickstart", "reward": {"efficency": None}}
    with pytest.raises(evoh.InputError, match="Did you mean 'efficiency'"):
        evoh.run(ablation)
    with pytest.raises(evoh.InputError, match="Did you mean 'efficiency'"):
        evoh.compare({"splits": ["valid_seen"], "rows": {"mine": ablation}})


def test_a_role_that_names_no_policy_changes_the_options_of_the_actors(corridor, toy):
    musing = [f"method={toy('Musing')}", "method.online=true", "roles.muse.replies=[hm]"]
    result = evoh.run({"stages": {"evaluate": {"policy.longest_prompt": 99}}}, *corridor, *musing)
    assert result.summary.won == 6
    assert {call.reply.text for call in evoh.StageFolder(result.folder).calls} == {"hm"}
    assert evoh.run(result.folder / "config.yaml").summary == result.summary


@pytest.mark.parametrize(
    "setting",
    [
        "roles.judge=scripted",
        "stages.evaluate.roles.judge=scripted",
        "stages.evaluate.out=elsewhere",
        "stages.evaluate.trackers={}",
        "stages.short.limit=1",
        "memory=.",
    ],
)
@pytest.mark.parametrize("place", ["argument", "file", "mapping"])
def test_a_setting_that_can_have_no_effect_is_refused(corridor, toy, tmp_path, monkeypatch, setting, place):
    monkeypatch.chdir(tmp_path)
    experiment = {"stages": {"evaluate": {"method": "react"}, "short": {"name": toy("Idle")}}}
    key, value = setting.split("=")
    experiment |= {} if place == "argument" else {key: yaml.safe_load(value)}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(experiment))
    with pytest.raises(evoh.InputError, match=rf"{key}`? has no effect"):
        evoh.run(experiment if place == "mapping" else "mine.yaml", *corridor, *[setting][: place == "argument"])


def test_a_consolidators_model_is_refused_beside_rules_unless_an_ablation_or_a_base_leaves_it(tmp_path):
    (tmp_path / "idle.yaml").write_text("roles: {consolidator: scripted}\nstages: {collect: {}}")
    (tmp_path / "used.yaml").write_text("extends: idle.yaml\nmethod.experience.consolidator: model")
    (tmp_path / "own.yaml").write_text("extends: used.yaml\nroles.consolidator: scripted")
    (tmp_path / "other.yaml").write_text("extends: idle.yaml")
    with pytest.raises(evoh.InputError, match=r"roles\.consolidator has no effect"):
        plan(tmp_path / "idle.yaml", "env.games=generated", "stages.collect.limit=2")
    for name, ablation in (("own", {"method.experience": None}), ("other", {})):
        assert plan(tmp_path / f"{name}.yaml", "env.games=generated", ablation).stages[0].roles == ("teacher",)


@pytest.mark.parametrize(
    ("stages", "setting"),
    [({"evaluate": {"limit": 2}}, "limit=3"), ({"collect": {}}, "limit=3"), ({"evaluate": {}}, "shared=all")],
)
def test_an_override_that_reaches_no_stage_is_refused(corridor, stages, setting):
    with pytest.raises(evoh.InputError, match="has no effect"):
        evoh.run({"stages": stages}, *corridor, setting)


def test_a_rows_own_role_that_nothing_calls_is_refused(toy, tmp_path):
    row = {"env": toy("Corridor"), "method": toy("Diary"), "policy": toy("Say"), "roles.judge": toy("Say")}
    with pytest.raises(evoh.InputError, match=r"Row mine: roles\.judge has no effect"):
        evoh.compare({"splits": ["valid"], "rows": {"mine": row}}, out=tmp_path)


def test_a_stage_may_be_taken_out_without_its_settings(corridor):
    assert plan({"stages": {"collect": {}, "evaluate": {}}}, *corridor, "limit=3", "stages.evaluate=null").stages


def test_what_learned_from_an_outside_agent_does_not_play_the_default_environment(tmp_path):
    (tmp_path / "stage.json").write_text('{"stage": "sessions", "key": "sessions", "identity": {}}')
    (tmp_path / "episodes.jsonl").touch()
    stages = {"sft": {"episodes": str(tmp_path)}, "grpo": {"weights": "sft"}}
    experiment = {"policy": "transformers", "stages": stages}
    with pytest.raises(evoh.InputError, match="grpo would play alfworld"):
        plan(experiment)
    assert [stage.name for stage in plan(experiment, "env=probe").stages] == ["sft", "grpo"]


@pytest.mark.parametrize(
    ("splits", "holdout", "expected"),
    [
        (["Train", "test"], 0, "test"),
        (["training", "TRAIN_easy", "small-train", "trainval", "miniTrain", "constrained"], 0, "constrained"),
        (["train"], 2, "holdout"),
        (["train", "train_hard"], 0, None),
    ],
)
def test_training_data_is_never_evaluated_by_default(corridor, splits, holdout, expected):
    settings = [*corridor, {"env.splits": splits, "holdout": holdout}]
    if expected is None:
        with pytest.raises(evoh.InputError, match="only training data"):
            plan(None, *settings)
        assert evoh.evaluate(*settings, split="train").summary.split == "train"
    else:
        assert plan(None, *settings).stages[0].settings.split == expected


def test_a_tilde_that_names_no_user_is_plain_text(corridor):
    assert evoh.evaluate(*corridor, "policy.model=~vendor/latest").summary.won == 6


def test_a_name_and_its_options_may_come_in_any_order(corridor):
    assert evoh.evaluate("env.size=2", *corridor).summary.episodes == 2


def test_an_experiment_extends_another_and_naming_a_new_component_drops_the_old_options(corridor, toy, tmp_path):
    (tmp_path / "base.yaml").write_text("policy: {name: scripted, teacher: nobody}\nseed: 3\nmax_steps: 9\n")
    (tmp_path / "mine.yaml").write_text("extends: base.yaml\nmax_steps: ${seed}\nenv.size: 2\n")
    config = written(evoh.run(tmp_path / "mine.yaml", *corridor))
    assert (config["seed"], config["max_steps"], config["policy"]["name"]) == (3, 3, toy("Say"))


def test_the_written_config_runs_the_same_experiment(corridor, tmp_path):
    first = evoh.evaluate(*corridor, "env.size=4", "seed=5")
    again = evoh.run(first.folder / "config.yaml", out=tmp_path / "again")
    assert (again.folder / "episodes.jsonl").read_bytes() == (first.folder / "episodes.jsonl").read_bytes()
    assert evoh.StageFolder(again.folder).record().identity == evoh.StageFolder(first.folder).record().identity


TEXT = "# café\nlimit: 2\ntimeout: 1e-1\nroles:\nreward:\nstages:\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
    ],
)
def test_files_as_people_save_them(corridor, tmp_path, monkeypatch, content):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mön essai.YML").write_bytes(content)
    config = written(evoh.run("~/mön essai.YML", *corridor, "out=~/résultats #1: a"))
    assert (config["limit"], config["timeout"]) == (2, 0.1)
    assert (tmp_path / "résultats #1: a" / "summary.json").exists()


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{n}: &{n} [{f'*{p},' * 9}]\n" for p, n in zip("abcdefg", "bcdefgh", strict=True)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("cp1252"), "not UTF-8"),
        (b"env:\n\tsize: 2\n", "not tabs"),
        (b"limit: 1\nlimit: 2\n", "duplicate key limit"),
        (b"max_dollars:\n", "max_dollars has no value on line 1"),
        (b"stages:\n  collect:\n  evaluate: {}\n", "stages.collect has no value on line 2"),
        (b"reward.success:\n", "reward.success has no value"),
        (b"a: &a [*a]\n", "expansion"),
        (b"- limit\n", "key: value"),
        (b"Limit: 2\n", "Did you mean 'limit'"),
        (b"extends: bad.yaml\n", "circle"),
        (b"version: 2\n", "Upgrade evoh"),
        (b"seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (b"a: " + b"[" * 500 + b"]" * 500, "levels deep"),
        (b"#" * 1_000_001, "limit of 1,000,000 bytes"),
        (BOMB.encode(), "expansion"),
        (b"stages: {'../out': {name: evaluate}}", "stage name"),
        (b"stages: {collect: {split: valid}}", "Only `train`"),
        (b"stages: {collect: {}, evaluate: {memory: colect}}", "Did you mean 'collect'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(corridor, tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(evoh.InputError, match=message):
        evoh.run(tmp_path / "bad.yaml", *corridor)
