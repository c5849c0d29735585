"""The tutorial's environment, store and teacher."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import evoh
from evoh.testing import check_environment, check_store

pytestmark = pytest.mark.usefixtures("migration")
TABLE = Path(__file__).parent.parent / "migration" / "table.yaml"
CUSTOMERS = evoh.Task("train/0", "train", "customers")


def play(*actions):
    """SOURCE and DECOY stand for the tables with and without the customers, COLUMN and VALUE for the objective's."""
    with closing(evoh.create("environment", "migration")) as environment:
        words = environment.reset(CUSTOMERS, 0).objective.split()
        decoy, source = sorted(("crm", "export"), key=lambda t: "customers" in environment.step(f"peek {t}").text)
        names = {"SOURCE": source, "DECOY": decoy, "COLUMN": words[5], "VALUE": words[-1]}
        return [environment.step(" ".join(names.get(word, word) for word in each.split(" "))) for each in actions]


def test_it_keeps_the_contracts():
    check_environment("migration")
    check_store("migration")


@pytest.mark.parametrize(
    ("actions", "verdict"),
    [
        (["copy SOURCE", "fill COLUMN with VALUE"], "All checks pass."),
        (["copy DECOY", "copy SOURCE", "fill COLUMN with oops", "copy SOURCE", "fill COLUMN with VALUE"], "All checks"),
        ([], "are not there"),
        (["copy DECOY", "fill COLUMN with VALUE"], "are not there"),
        (["copy SOURCE"], "values are missing"),
        (["copy SOURCE", "fill COLUMN with oops"], "a value is wrong"),
    ],
)
def test_only_a_right_migration_wins(actions, verdict):
    *_, checked, finished = play(*actions, "check", "finish")
    right = verdict.startswith("All")
    assert verdict in checked.text
    assert (checked.won, checked.ended) == (False, False)
    assert (finished.won, finished.ended, finished.score) == (right, True, right)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.sampled_from(["peek {}", "copy {}", "fill {} with x", "fill COLUMN with {}"]), st.text())
@example("fill COLUMN with {}", "x'; DROP TABLE contacts; --")
@example("fill COLUMN with {}", "\ud800\x00")
@example("peek {}", "sqlite_master")
@example("copy {}", "crm; DROP TABLE crm")
def test_a_models_text_never_becomes_sql(form, text):
    statements = set()

    class Watched(sqlite3.Connection):
        def execute(self, statement, *parameters):
            statements.add(statement)
            return super().execute(statement, *parameters)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite3, "connect", lambda path: Watched(path))
        play("copy SOURCE", "fill COLUMN with VALUE", "finish")
        usual = set(statements)
        *_, last = play("copy SOURCE", form.format(text), "copy SOURCE", "fill COLUMN with VALUE", "finish")
    assert statements == usual
    assert last.won


def test_the_bank_shortens_the_teachers_search(tmp_path):
    result = evoh.run(TABLE, out=tmp_path, report=False)
    bare, empty, learned = (result.summaries[name] for name in ("no-harness", "empty-memory", "evaluate"))
    assert [each.won for each in (bare, empty, learned)] == [50, 50, 50]
    assert [each.harness_calls for each in (bare, empty, learned)] == [0, 2, 2]
    # Each kind has two homes, so the priors leave at most two peeks, beside seven other turns.
    assert max(len(episode.turns) for episode in evoh.open_run(tmp_path)["evaluate"].episodes) == 9
    assert learned.turns < empty.turns == bare.turns + 2


@pytest.mark.parametrize("method", [{"mode": "always_on"}, {"experience": None}, {"progress": None}, {"name": "react"}])
def test_the_teacher_uses_only_what_is_on_offer(tmp_path, method):
    summary = evoh.evaluate(env="migration", method=method, limit=6, out=tmp_path, report=False).summary
    assert (summary.won, summary.invalid_turns) == (6, 0)
