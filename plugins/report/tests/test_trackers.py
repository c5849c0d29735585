"""The trackers, checked by reading back the files that they write."""

import json
import struct
import sys

import pytest

import evoh
from evoh import Metrics

COLLECT = {
    "env": {"name": "alfworld", "games": "generated"},
    "stages": {"demos": {"name": "collect", "limit": 4, "batch": 2}},
    "report": False,
}


def scalars(folder):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = accumulator.EventAccumulator(str(folder)).Reload()
    return {tag: {each.step: each.value for each in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def test_trackers_are_off_unless_named(tmp_path):
    evoh.run(COLLECT, out=tmp_path)
    assert (tmp_path / "demos" / "metrics.jsonl").exists()
    assert not [*tmp_path.rglob("tensorboard"), *tmp_path.rglob("wandb")]


def test_tensorboard_gets_what_the_run_logged(tmp_path):
    pytest.importorskip("tensorboard")
    summary = evoh.run(COLLECT, "trackers.tensorboard=true", out=tmp_path).summary
    logged = list(evoh.StageFolder(tmp_path / "demos").metrics)
    steps = scalars(tmp_path / "demos/tensorboard/steps")
    assert steps == {name: {line.step: line.values[name] for line in logged} for name in logged[0].values}
    assert scalars(tmp_path / "demos/tensorboard/episodes")["episodes/turns"][4] == summary.turns


def test_tensorboard_carries_on_after_a_resume(records):
    pytest.importorskip("tensorboard")
    folder = records.evaluation("a", [])
    for task, won, losses in (("a", False, {1: 9, 2: 8, 3: 7}), ("b", True, {2: 5})):
        tracker = evoh.create("tracker", "tensorboard")
        evoh.StageFolder(folder).episodes.append(episode := records.episode(task, ["look"], won=won))
        tracker.evoh_episode_finished(folder, episode)
        for step, loss in losses.items():
            tracker.evoh_metrics_logged(folder, Metrics(step, {"loss": loss}))
        tracker.evoh_run_finished()
    assert scalars(folder / "tensorboard/steps") == {"loss": {1: 9, 2: 5}}
    assert scalars(folder / "tensorboard/episodes")["episodes/success"] == {1: 0, 2: 0.5}


def test_a_tracker_that_fails_warns_once_and_the_run_goes_on(tmp_path, capsys):
    pytest.importorskip("tensorboard")
    (tmp_path / "demos").mkdir()
    (tmp_path / "demos" / "tensorboard").write_text("a file where its folder would be")
    assert evoh.run(COLLECT, "trackers.tensorboard=true", out=tmp_path).summary.episodes == 4
    assert capsys.readouterr().err.count("the tracker 'tensorboard' is off") == 1


def test_a_missing_package_stops_the_run_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(evoh.InputError, match="pip install wandb"):
        evoh.run(COLLECT, "trackers.wandb=true", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def wandb_history(path):
    """A .wandb file is a 7-byte header and records in LevelDB's log format, whose blocks hold 32 kB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, parts = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        parts, at = parts + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            record, parts = Record.FromString(parts), b""
            if items := record.history.item:
                yield {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_wandb_gets_what_the_run_logged_offline(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    try:
        summary = evoh.run(COLLECT, "trackers.wandb.project=test", out=tmp_path / "run").summary
    finally:
        wandb.teardown()
    assert "is off from here" not in capsys.readouterr().err
    (file,) = (tmp_path / "run/demos/wandb").glob("offline-run-*/*.wandb")
    history = list(wandb_history(file))
    logged = list(evoh.StageFolder(tmp_path / "run/demos").metrics)
    sent = [(row["step"], {name: row[name] for name in logged[0].values}) for row in history if "step" in row]
    assert sent == [(line.step, line.values) for line in logged]
    assert [row["episodes/turns"] for row in history if row.get("episode") == 4] == [summary.turns]
