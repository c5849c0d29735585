"""The shipped experiments, with their models replaced."""

import pytest

import evoh

FAKES = {"env": "doors", "split": "test", "policy": "fake", "max_steps": 2, "report": False}


@pytest.mark.parametrize(
    ("experiment", "overrides"),
    [("react-few-shot", []), ("expel", ["method.retriever=bm25"]), ("memp-offline", ["method.retriever=bm25"])],
)
def test_a_frozen_experiment_builds_a_memory_and_reads_it(studio, experiment, overrides):
    summary = evoh.run(experiment, *overrides, **FAKES, out=studio.folder / "run").summaries["evaluate"]
    assert (summary.memory_reads, summary.learned, summary.warnings) == (8, False, [])


def test_skillrl_distils_a_bank_and_shows_it_to_the_teacher(studio):
    untrained = ["stages.sft=null", "stages.grpo=null", "stages.evaluate=null", "holdout=2"]
    roles = {"teacher": "scripted", "extractor": "stand-in"}
    summaries = evoh.run("skillrl", *untrained, **FAKES, roles=roles, out=studio.folder / "run").summaries
    assert (summaries["explore"].memory_reads, summaries["collect"].memory_reads) == (0, 6)
