"""A run records the commit of each hub model, and can be pinned to one. The hub here is a cache, with no network."""

import shutil

import pytest

import evoh

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a model's folder into the cache as a commit of lab/tiny, and makes that the latest."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def add(folder, commit):
        model = tmp_path / "hub/models--lab--tiny"
        shutil.copytree(folder, model / "snapshots" / commit)
        (model / "refs").mkdir(exist_ok=True)
        (model / "refs/main").write_text(commit)

    return add


def test_a_run_keeps_its_models_revision_and_a_pin_plays_that_one(workshop, publish, tmp_path):
    def replies(out, *settings):
        stage = workshop.run(tmp_path / out, {"play": {"name": "evaluate", "limit": 2}}, *settings)["play"]
        return stage.record(), [turn.reply.text for episode in stage.episodes for turn in episode.turns]

    publish(f"{workshop.sft}/weights", FIRST)
    record, first = replies("run", "policy.model=lab/tiny")
    assert record.origin.models == {"lab/tiny": FIRST}
    assert {"evoh", "torch", "transformers", "trl"} <= record.versions.keys()

    publish(f"{workshop.init}/weights", SECOND)
    with pytest.raises(evoh.InputError, match="the model lab/tiny"):
        replies("run", "policy.model=lab/tiny")
    assert replies("latest", "policy.model=lab/tiny")[1] != first
    record, pinned = replies("pinned", "policy.model=lab/tiny", f"policy.revision={FIRST}")
    assert (record.origin.models, pinned) == ({"lab/tiny": FIRST}, first)
    with pytest.raises(evoh.InputError, match="Cannot get the revision 'v2'"):
        replies("unknown", "policy.model=lab/tiny", "policy.revision=v2")
    with pytest.raises(evoh.InputError, match="is a folder"):
        replies("folder", f"policy.model={workshop.sft}/weights", f"policy.revision={FIRST}")
