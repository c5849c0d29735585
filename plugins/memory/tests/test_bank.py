import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evoh import InputError
from evoh_memory.bank import load_bank, save_bank

SKILL = {"skill_id": "gen_001", "title": "Café", "principle": "Look first.", "when_to_apply": "Always."}
MISTAKE = {"mistake_id": "err_001", "description": "Loops", "why_it_happens": "Haste", "how_to_avoid": "Move on."}
SKILLRL = {
    "general_skills": [SKILL],
    "task_specific_skills": {"heat": [SKILL | {"skill_id": "hea_001", "origin": ["kept"]}]},
    "common_mistakes": [MISTAKE],
    "metadata": {"source": "elsewhere"},
}
FULL = SKILLRL | {
    "general_skills": [SKILL | {"usage_count": 4}],
    "search_priorities": {"egg": ["fridge", "countertop"]},
    "notes": ["a note"],
    "meta": {"updates": 3},
}


@pytest.mark.parametrize("data", [SKILLRL, FULL])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bank_loads_and_saves_without_loss(tmp_path, data, encoding):
    (tmp_path / "in.json").write_text(json.dumps(data, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    bank = load_bank(tmp_path / "in.json")
    assert (bank.mistakes[0].advice, bank.mistakes[0].context) == ("Move on.", "Haste")
    save_bank(bank, tmp_path)
    assert json.loads((tmp_path / "bank.json").read_text("utf-8")) == data


def test_skills_by_query_type_are_loaded_and_saved_under_that_name(tmp_path):
    data = {"general_skills": [], "query_type_skills": {"comparison": [SKILL]}, "common_mistakes": []}
    (tmp_path / "in.json").write_text(json.dumps(data))
    bank = load_bank(tmp_path / "in.json")
    assert [lesson.advice for lesson in bank.lessons("task_specific_skills")] == ["Look first."]
    save_bank(bank, tmp_path)
    assert json.loads((tmp_path / "bank.json").read_text("utf-8")) == data


def test_an_unknown_section_with_entries_is_named(tmp_path, capsys):
    extra = {"tool_skills": {"grep": [SKILL]}, "author": "a lab", "drafts": [], "metadata": {"counts": {"won": 1}}}
    (tmp_path / "bank.json").write_text(json.dumps(SKILLRL | extra))
    load_bank(tmp_path)
    assert "has entries under 'tool_skills', which no agent" in " ".join(capsys.readouterr().err.split())


def test_sections_may_be_missing_or_null(tmp_path):
    (tmp_path / "bank.json").write_text('{"general_skills": null, "search_priorities": {"egg": ["fridge"]}}')
    assert load_bank(tmp_path).priors == {"egg": ["fridge"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"general_skills": [],}', "line 1"),
        ("[]", "Expected `object`"),
        ('{"General_Skills": [], "notes": []}', "Did you mean 'general_skills'"),
        ('{"genral_skills": [], "notes": []}', "Did you mean 'general_skills'"),
        ('{"episodes": 3}', "Unknown section"),
        ('{"notes": [], "notes": []}', "'notes' stands twice"),
        ('{"general_skills": [{"skill_id": "a", "title": "b"}]}', r"general_skills\[0\] has no 'principle'"),
        ('{"search_priorities": {"egg": "fridge"}}', "in search_priorities"),
        (json.dumps({"general_skills": [SKILL, SKILL]}), "two entries have the id 'gen_001'"),
        ('{"meta": {"version": 9}}', "Upgrade evoh"),
        ('{"notes": ["\\ud800"]}', "surrogate"),
        pytest.param("[" * 100_000, "not a usable", id="deep"),
    ],
)
def test_a_broken_bank_is_named_with_the_cause(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(InputError, match=f"mine.json.*{message}"):
        load_bank(tmp_path / "mine.json")


def test_a_bank_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "bank.json").open("wb") as file:
        file.truncate(500_000_001)
    with pytest.raises(InputError, match="larger than the limit"):
        load_bank(tmp_path)


keys = st.sampled_from([*FULL, *SKILL, "usage_count"])
values = st.recursive(
    st.none() | st.integers(0, 3) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner),
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(keys, values, max_size=3))
def test_any_json_is_refused_or_survives_a_round_trip(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "property.json"
    path.write_text(json.dumps(data))
    try:
        bank = load_bank(path)
    except InputError:
        return
    save_bank(bank, path)
    assert load_bank(path) == bank
