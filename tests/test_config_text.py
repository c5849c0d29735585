"""Text in a config stays as it was typed, and a config that could only hang is refused at once."""

import pytest
import yaml

import evoh


def stored(result):
    return yaml.safe_load((result.folder / "config.yaml").read_text())


@pytest.mark.parametrize("text", ["0613", "1.10", "1e5", "12:30", "0x1F", "1_000", "no", "2024"])
def test_an_option_that_takes_text_keeps_what_was_typed(corridor, tmp_path, text):
    names = [each for each in corridor if not each.startswith(("env", "policy"))]
    (tmp_path / "base.yaml").write_text("\n".join(each.replace("=", ": ") for each in corridor))
    (tmp_path / "mine.yaml").write_text(f"extends: base.yaml\npolicy.mood: {text}\nenv.trigger: ${{policy.mood}}\n")
    config = stored(evoh.run(tmp_path / "mine.yaml", *names, f"policy.model={text}", f"policy.replies=[{text}]"))
    policy = config["policy"]
    assert [policy["model"], policy["mood"], config["env"]["trigger"], *policy["replies"]] == [text] * 4


@pytest.mark.parametrize("text", ["#1", "&co"])
def test_yaml_punctuation_in_an_argument_is_text(corridor, text):
    assert stored(evoh.evaluate(*corridor, f"policy.model={text}"))["policy"]["model"] == text


def test_a_path_keeps_what_was_typed_and_numbers_and_flags_keep_their_meaning(corridor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = [
        "out=0613",
        "timeout=1e2",
        "max_steps=1_0",
        "seed=010",
        "limit=08",
        "repair=on",
        "report=off",
        "reward.success=off",
    ]
    result = evoh.evaluate(*corridor, *settings)
    config = stored(result)
    assert (result.folder.name, "success" in config["reward"]) == ("0613", False)
    assert repr([config[key] for key in ("timeout", "max_steps", "repair", "report")]) == "[100.0, 10, True, False]"
    assert (config["seed"], config["limit"]) == (10, 8)
    with pytest.raises(evoh.InputError, match="cache cannot be off"):
        evoh.evaluate(*corridor, "cache=off")


def test_rows_and_stages_may_be_named_like_flags_and_numbers(toy, tmp_path):
    (tmp_path / "table.yaml").write_text(f"""
        splits: [valid]
        reference: off
        settings: {{env: "{toy("Corridor")}", method: "{toy("Diary")}", policy: "{toy("Say")}"}}
        rows:
          on: {{stages: {{no: collect, evaluate: {{memory: no}}}}}}
          off: {{label: 1.10}}
          yes: {{grid: {{repair: [on, off], policy.model: [0613]}}}}
    """)
    table = evoh.compare(tmp_path / "table.yaml", out=tmp_path / "out", report=False).table
    assert [row.name for row in table.rows] == ["on", "off", "yes_true_0613", "yes_false_0613"]
    assert (table.reference, table.rows[1].label, table.rows[2].model) == ("off", "1.10", "0613")
    assert table.rows[0].cells["valid"].memory_reads == 6


DOUBLING = "".join(f"k{n}: ${{k{n + 1}}}${{k{n + 1}}}\n" for n in range(40)) + "k40: x\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("seed:\xa03", "no-break spaces"),
        ("# to do\n---\n", "is empty"),
        ("seed: " + "${a" * 300 + "}" * 300, "levels deep"),
        (DOUBLING, "expand too far"),
        ("".join(f"k{n}: ${{k{n + 1}}}\n" for n in range(400)), "expand too far"),
        ("seed: ${max_steps}\nmax_steps: ${seed}", "circle"),
        ("a." * 400 + "b: 1", "levels deep"),
        ("extends: 0.yaml", "more than 100 files"),
        ("seed: " + "9" * 5000, "not valid YAML"),
    ],
    ids=lambda value: value[:16],
)
def test_a_file_that_cannot_be_meant_is_refused(corridor, tmp_path, content, message):
    for number in range(24):
        (tmp_path / f"{number}.yaml").write_text(f"extends: [{number + 1}.yaml, {number + 1}.yaml]")
    (tmp_path / "24.yaml").write_text("seed: 1")
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(evoh.InputError, match=message):
        evoh.run(tmp_path / "bad.yaml", *corridor)


@pytest.mark.parametrize("override", ["a." * 400 + "b=1", {"a." * 400 + "b": 1}, "policy.model=caf\udce9"], ids=len)
def test_an_argument_that_cannot_be_meant_is_refused(corridor, override):
    with pytest.raises(evoh.InputError, match=r"levels deep|PYTHONUTF8"):
        evoh.evaluate(*corridor, override)


def test_episodes_whose_whole_numbers_gained_a_point_read_the_same(corridor, tmp_path):
    path = evoh.evaluate(*corridor).folder / "episodes.jsonl"
    (tmp_path / "exported.jsonl").write_text(path.read_text().replace('"max_steps":70', '"max_steps":70.0'))
    assert "70.0" in (tmp_path / "exported.jsonl").read_text()
    assert list(evoh.read_episodes(tmp_path / "exported.jsonl")) == list(evoh.read_episodes(path))
