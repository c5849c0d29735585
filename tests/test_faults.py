import asyncio
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import evoh


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def survivors(pids):
    for _ in range(1200):
        if not (left := [pid for pid in set(pids.read_text().split()) if alive(pid)]):
            break
        time.sleep(0.05)
    return left


@pytest.mark.parametrize(
    ("fault", "isolated", "message"),
    [
        ("raise", False, "the floor gave way (raised in your local file"),
        ("raise", True, "the floor gave way"),
        ("die", True, "died on the command 'forward'"),
        pytest.param("hang", True, "hung on the command 'forward'", marks=pytest.mark.slow),
    ],
)
def test_a_faulty_adapter_costs_one_episode_which_is_retried(corridor, tmp_path, fault, isolated, message):
    trigger, pids = tmp_path / "trigger", tmp_path / "pids"
    trigger.touch()
    settings = {"env": {"fault": fault, "isolated": isolated, "trigger": trigger, "pids": pids}, "workers": 1}
    result = evoh.evaluate(*corridor, settings, timeout=15 if fault == "hang" else 120)
    assert (result.summary.episodes, result.summary.won, result.summary.errors) == (5, 5, 1)
    assert (result.summary.success, result.summary.bounds) == (None, (5 / 6, 1))
    assert message in result.summary.warnings[0]
    assert result.unfinished
    if isolated:
        assert survivors(pids) == []
    trigger.unlink()
    pids.unlink()
    result = evoh.evaluate(*corridor, settings)
    assert (result.summary.won, result.summary.errors, result.unfinished) == (6, 0, {})
    assert len(pids.read_text().split()) == 1


def test_a_retried_episode_gets_the_memory_of_its_batch(corridor, tmp_path):
    trigger = tmp_path / "trigger"
    settings = {"env": {"fault": "raise", "trigger": trigger}, "method": {"online": True, "batch": 1}}

    def memory_of_the_faulty_game(result):
        return next(e.retrieved for e in evoh.read_episodes(result.folder) if e.task_id == "valid/2")

    clean = evoh.evaluate(*corridor, settings, out=tmp_path / "clean")
    trigger.touch()
    assert evoh.evaluate(*corridor, settings).summary.errors == 1
    trigger.unlink()
    assert memory_of_the_faulty_game(evoh.evaluate(*corridor, settings)) == memory_of_the_faulty_game(clean)


@pytest.mark.parametrize(("batch", "replies"), [(1, 0), (1, 9), (1, 23), (6, 14)])
def test_after_an_outage_a_learning_method_ends_as_if_there_had_been_none(corridor, tmp_path, batch, replies):
    settings = {"env.size": 12, "method": {"online": True, "batch": batch}, "workers": 1}
    clean = evoh.evaluate(*corridor, settings, out=tmp_path / "clean").folder
    assert evoh.evaluate(*corridor, settings, {"policy.down_after": replies}).unfinished
    resumed = evoh.evaluate(*corridor, settings).folder
    for name in ("episodes.jsonl", "edits.jsonl", "memory/diary.json"):
        assert (resumed / name).read_bytes() == (clean / name).read_bytes()


def test_calls_of_an_interrupted_round_of_learning_count_once(corridor, toy):
    settings = {"method": {"name": toy("Musing"), "online": True}, "roles.muse": toy("Say")}
    with pytest.raises(evoh.EpisodeError):
        evoh.evaluate(*corridor, settings, "roles.muse.down_after=3")
    assert evoh.evaluate(*corridor, settings).summary.calls["muse"] == 6


def test_a_stage_may_be_allowed_to_go_on_past_a_game_that_always_fails(corridor, tmp_path):
    arguments = [{"stages": {"evaluate": {}}}, *corridor, {"env": {"fault": "raise", "trigger": tmp_path}}]
    assert "stages.evaluate.max_errors=1" in evoh.run(*arguments).unfinished["evaluate"]
    result = evoh.run(*arguments, "stages.evaluate.max_errors=1")
    assert (result.unfinished, result.summary.errors, result.summary.episodes) == ({}, 1, 5)


def test_later_stages_wait_for_one_with_errors(corridor):
    stages = {"collect": {"policy": {"longest_prompt": 1}}, "evaluate": {"memory": "collect"}, "alone": "evaluate"}
    result = evoh.run({"stages": stages}, *corridor)
    assert list(result.unfinished) == ["collect", "evaluate"]
    assert result.summaries["alone"].won == 6


def test_workers_are_recycled(corridor, tmp_path):
    evoh.evaluate(*corridor, "env.isolated=true", "env.recycle_after=3", f"env.pids={tmp_path / 'pids'}", workers=1)
    pids = (tmp_path / "pids").read_text().split()
    assert [pids.count(pid) for pid in set(pids)] == [3, 3]
    assert str(os.getpid()) not in pids


def test_a_killed_run_leaves_no_worker_behind(corridor, tmp_path):
    pids = tmp_path / "pids"
    faults = ["env.isolated=true", "env.fault=hang", f"env.trigger={tmp_path}", f"env.pids={pids}", "task=valid/2"]
    with subprocess.Popen([sys.executable, "-m", "evoh", "eval", *corridor, *faults]) as run:
        while run.poll() is None and (not pids.exists() or len(pids.read_text().split()) < 2):
            time.sleep(0.05)
        run.kill()
    assert survivors(pids) == []


def test_a_full_disk_keeps_what_was_finished(corridor, evoh_command, tmp_path):
    def cap_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    full = evoh_command("eval", *corridor, "env.size=20", preexec_fn=cap_file_size)
    assert (full.returncode, "The disk is full" in full.stderr, "Traceback" in full.stderr) == (1, True, False)
    kept = [json.loads(line) for line in (tmp_path / "run" / "episodes.jsonl").read_text().splitlines()]
    assert 0 < len(kept) < 20
    assert evoh.evaluate(*corridor, "env.size=20", f"env.pids={tmp_path / 'resets'}").summary.episodes == 20
    assert len((tmp_path / "resets").read_text().split()) == 20 - len(kept)


def test_the_order_of_replies_changes_nothing(corridor, tmp_path):
    settings = {"env.size": 24, "method.online": True, "method.batch": 8, "policy.pause": 0.004}
    runs = [evoh.evaluate(*corridor, settings, workers=n, out=tmp_path / str(n)).folder for n in (1, 16)]
    for name in ("episodes.jsonl", "edits.jsonl", "memory/diary.json"):
        assert (runs[0] / name).read_bytes() == (runs[1] / name).read_bytes()


@pytest.mark.parametrize(("where", "reached"), [("callback", ["start", "end"]), ("coroutine", ["start"])])
def test_an_interrupt_stops_an_episode_at_once_but_never_tears_the_event_loops_own_work(corridor, where, reached):
    marks = []

    def interrupted():
        marks.append("start")
        signal.raise_signal(signal.SIGINT)
        marks.append("end")

    class Interrupted(evoh.Policy):
        async def reply(self, request):
            asyncio.get_running_loop().call_soon(interrupted) if where == "callback" else interrupted()
            await asyncio.Event().wait()

    class Plugin:
        @evoh.hookimpl
        def evoh_policies(self):
            return {"interrupted": Interrupted}

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with evoh.use_plugin(Plugin()), pytest.raises(KeyboardInterrupt):
            evoh.evaluate(*corridor, policy="interrupted", workers=1)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert marks == reached
