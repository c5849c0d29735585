"""What a released format version wrote must keep opening. A new version adds a folder to `stored`, and changes none."""

import json
import shutil
from pathlib import Path

import pytest

import evoh

STORED = Path(__file__).with_name("stored") / "v1"


@pytest.fixture
def run(tmp_path):
    return Path(shutil.copytree(STORED / "run", tmp_path / "run"))


def test_every_record_opens_whole(run):
    def within(stored, read):
        if isinstance(stored, dict):
            return all(
                within(value, read[key] if isinstance(read, dict) else getattr(read, key))
                for key, value in stored.items()
            )
        if isinstance(stored, list):
            return len(stored) == len(read) and all(map(within, stored, read))
        return stored == read

    stages = evoh.open_run(run)
    assert list(stages) == ["collect", "evaluate"]
    for log in (
        stages["collect"].episodes,
        stages["collect"].edits,
        stages["collect"].metrics,
        stages["evaluate"].episodes,
    ):
        lines = [json.loads(line) for line in log.path.read_text().splitlines()]
        assert lines
        assert within(lines, list(log))
    assert within(json.loads((run / "evaluate/summary.json").read_text()), stages["evaluate"].summary())


@pytest.mark.parametrize("config", ["experiment.yaml", "run/config.yaml"])
def test_the_run_resumes_from_either_config(run, config):
    episodes = run / "evaluate/episodes.jsonl"
    first = episodes.read_text().splitlines(keepends=True)[0]
    episodes.write_text(first)
    summary = evoh.run(STORED / config, out=run).summary
    assert (summary.episodes, summary.won) == (2, 2)
    assert next(evoh.read_episodes(episodes)) == next(evoh.read_episodes(STORED / "run/evaluate"))


def test_the_bank_loads_and_saves_whole(tmp_path):
    method = evoh.create("method", "bpe")
    method.load(STORED / "run/collect/memory")
    method.save(tmp_path)
    stored = json.loads((STORED / "run/collect/memory/bank.json").read_text())
    assert stored["search_priorities"]
    assert json.loads((tmp_path / "bank.json").read_text()) == stored
