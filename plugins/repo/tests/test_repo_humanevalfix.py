"""HumanEvalFix's file, and its 164 tasks if HUMANEVALFIX_DATA names it."""

import functools
import hashlib
import http.server
import lzma
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import evoh
from evoh_repo import humanevalfix
from evoh_repo.commands import download
from evoh_repo.environment import Repository
from evoh_repo.sandbox import Limits

needs_data = pytest.mark.skipif(not os.environ.get("HUMANEVALFIX_DATA"), reason="HUMANEVALFIX_DATA is not set")


def test_a_download_is_saved_only_with_the_right_checksum(functions, tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    target = tmp_path / "cache/tasks.jsonl"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{functions.name}"
        with pytest.raises(evoh.InputError, match="SHA-256"):
            download(url, str(target))
        with pytest.raises(evoh.InputError, match=r"404.*--from"):
            download(f"{url}.gone", str(target))
        assert not target.exists()
        monkeypatch.setattr(humanevalfix, "SHA256", hashlib.sha256(functions.read_bytes()).hexdigest())
        download(url, str(target))
        server.shutdown()
    assert target.read_bytes() == functions.read_bytes()


def test_missing_and_damaged_data_name_the_fix(functions, tmp_path):
    (tmp_path / "cut.jsonl").write_bytes(functions.read_bytes()[:-30])
    (tmp_path / "cut.xz").write_bytes(lzma.compress(functions.read_bytes())[:-30])
    (tmp_path / "empty.jsonl").touch()
    for name in ("missing.jsonl", "cut.jsonl", "cut.xz", "empty.jsonl"):
        with pytest.raises(evoh.InputError, match=f"{name}.*evoh data humanevalfix"):
            Repository(data=tmp_path / name).describe()


@needs_data
def test_the_splits_share_no_function_and_no_task_shows_its_solution():
    environment, names = Repository(), {"train": [], "test": []}
    rows = {row.task_id: row for row in humanevalfix.read_rows(humanevalfix.data_file(None))}
    for split, found in names.items():
        for task in environment.tasks(split):
            row = rows[task.id.replace(split, "Python")]
            found.append(row.entry_point)
            shown = environment.reset(task, 0).objective + environment.step('read {"path": "test_solution.py"}').text
            assert row.canonical_solution.strip() not in shown, task.id
    assert (len(names["train"]), len(names["test"])) == (81, 83)
    assert not set(names["train"]) & set(names["test"])


@needs_data
@pytest.mark.slow
def test_every_reference_fix_wins_and_every_untouched_bug_loses():
    def play(task):
        fixed, untouched = Repository(train_share=0), Repository(train_share=0, limits=Limits(seconds=3))
        *_, won = [fixed.step(action).won for action in fixed.reset(task, 0).oracle]
        untouched.reset(task, 0)
        return won, untouched.step("submit")

    with ThreadPoolExecutor(2) as pool:
        wins, ends = zip(*pool.map(play, Repository(train_share=0).tasks("test")), strict=True)
    assert Counter(wins) == {True: 164}
    assert Counter((end.won, end.ended) for end in ends) == {(False, True): 164}
    reasons = Counter(end.text for end in ends)
    assert reasons["The tests fail."] >= 155  # Three hang. The tight limit must not be what fails the rest.
