"""Distilling the consolidator: the stage `agreement` and the shipped experiment."""

import json
from dataclasses import dataclass

import pytest

import evoh

TEACHER = [
    {"op": "update", "id": "prior:egg", "places": ["fridge", "sink"]},
    {"op": "add", "category": "general_skills", "text": "Open closed doors first."},
    {"op": "remove", "id": "gen_009"},
    {"op": "merge", "id": "gen_007", "merged": ["gen_008"]},
    {"op": "skip", "text": "Known."},
]


@dataclass
class Says(evoh.Policy):
    text: str

    async def reply(self, request):
        if self.text == "down":
            raise evoh.EpisodeError("The service is down.")
        return evoh.Reply(self.text)


class Plugin:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"says": Says}


def says(edits):
    return {"name": "says", "text": edits if isinstance(edits, str) else json.dumps({"edits": edits})}


@pytest.fixture
def agreement(tmp_path):
    def run(student, consolidator="model"):
        config = {
            "env": {"games": "generated", "valid_games": 2},
            "method.experience.consolidator": consolidator,
            "roles.consolidator": says(TEACHER),
            "stages.evaluate": {"learn": True, "memory": tmp_path / "bank.json", "batch": 1},
            "stages.agreement": {"episodes": "evaluate", "roles.consolidator": says(student)},
        }
        skill = {"skill_id": "gen_001", "title": "Look", "principle": "Look around."}
        evoh.write_json(tmp_path / "bank.json", {"general_skills": [skill]})
        with evoh.use_plugin(Plugin()):
            evoh.run(config, out=tmp_path / "run", report=False)
        return json.loads((tmp_path / "run/agreement/agreement.json").read_text())

    return run


def test_agreement_counts_decisions_and_contents_apart(agreement):
    student = [
        {"op": "update", "id": "prior:Egg", "places": ["sink", "fridge"]},  # The decision, with another content.
        {"op": "add", "category": "general_skills", "text": "First open the closed doors!"},  # Both.
        {"op": "add", "category": "general_skills", "text": "Open closed doors first."},  # A repeat earns nothing.
        {"op": "skip", "text": "Known."},
    ]
    result = agreement(student)
    assert (result["calls"], result["teacher_edits"], result["malformed"]) == (2, 8, 0)
    assert [result["decisions"][key] for key in ("precision", "recall", "f1")] == pytest.approx([2 / 3, 2 / 4, 4 / 7])
    assert result["edits"]["f1"] == pytest.approx(2 / 7)


@pytest.mark.parametrize(("student", "f1", "malformed"), [(TEACHER, 1, 0), ([], 0, 0), ("No idea.", 0, 2)])
def test_a_copy_agrees_fully_and_silence_not_at_all(agreement, student, f1, malformed):
    result = agreement(student)
    assert (result["edits"]["f1"], result["malformed"]) == (f1, malformed)


def test_a_failed_call_is_no_disagreement(agreement):
    with pytest.raises(evoh.EvohError, match="The service is down"):
        agreement("down")


def test_without_a_model_teacher_it_says_what_to_set(agreement):
    with pytest.raises(evoh.InputError, match="consolidator=model"):
        agreement([], consolidator="rules")


@pytest.mark.slow
def test_the_small_experiment_teaches_a_tiny_model_the_form_of_a_reply(tmp_path):
    pytest.importorskip("trl")
    sizes = ["stages.collect.limit=60", "stages.reference.limit=12", "stages.sft.steps=40", "stages.init.width=32"]
    evoh.run("distil-consolidator-small", *sizes, out=tmp_path, report=False)
    before, after = (
        json.loads((tmp_path / name / "agreement.json").read_text()) for name in ("agreement-untrained", "agreement")
    )
    assert after["malformed"] < before["malformed"] == before["calls"] == 12
