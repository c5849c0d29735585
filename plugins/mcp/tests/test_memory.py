"""The service in this process: bad calls, expiry, settings, and the folder of sessions."""

import base64
import importlib
import json
import random
import re
import runpy
import shutil
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import evoh
from evoh_bpe import Stores
from evoh_mcp import Memory, service
from evoh_mcp.calls import HOST_CALLS, MAX_RESULT_CHARACTERS
from evoh_memory.bank import load_bank

ROOT = Path(__file__).parents[3]
LESSON = "Invoices are kept in the basement."


@pytest.fixture
def memory(tmp_path):
    with Memory(tmp_path) as opened:
        yield opened


def teach(memory, prompts=False, **options):
    episode = memory.begin("Find the invoices.", task="invoices")
    if prompts:
        episode.record_model_call("user: Find the invoices.", "find and note")
    episode.watch_tool("find", {"what": "invoices"}, "They lie in the basement.")
    episode.call_tool("note", {"insight": LESSON})
    episode.end(won=True, **options)


def knows(episode):
    return LESSON in episode.call_tool("recall", {"query": "invoices"})


def test_the_docs_show_the_examples_and_what_the_first_one_prints(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs" / "own-agent.md").read_text()
    for example in (ROOT / "examples" / "own_agent").glob("*.py"):
        assert f"```python\n{example.read_text()}```" in page, example.name
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "own_agent" / "first_lesson.py"))
    assert capsys.readouterr().out in page


def test_an_open_episode_sees_what_another_process_has_learned_and_a_person_has_removed(memory, cli, tmp_path):
    waiting = memory.begin("Wait.")
    with Memory(tmp_path) as other:
        teach(other)
    memory.begin("Catch up.").end(won=False)
    assert knows(waiting)
    cli("bank", "remove", tmp_path, load_bank(tmp_path).general[0].id)
    teach(memory)
    assert not knows(waiting)


def test_episodes_wait_for_a_full_batch_even_across_a_restart(tmp_path):
    for expected in (False, True):
        with Memory(tmp_path, batch=2) as memory:
            teach(memory)
            assert knows(memory.begin("Again.")) == expected


def test_a_batch_that_two_processes_fill_is_learned_without_anyone_asking(tmp_path):
    with Memory(tmp_path, batch=2) as first, Memory(tmp_path, batch=2) as second:
        teach(first, wait=False)
        teach(second, wait=False)
        deadline = time.monotonic() + 300
        while not load_bank(tmp_path).lessons():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        assert LESSON in (tmp_path / "bank.json").read_text()


def test_a_frozen_bank_is_left_as_it_is(tmp_path):
    with Memory(tmp_path, learn=False) as memory:
        teach(memory)
    with Memory(tmp_path) as memory:
        memory.begin("Catch up.").end(won=False)
        assert not knows(memory.begin("Again."))


def test_a_damaged_bank_stops_learning_but_loses_no_episode(memory, tmp_path):
    whole = (tmp_path / "bank.json").read_text()
    (tmp_path / "bank.json").write_text("{")
    episode = memory.begin("Find the invoices.")
    episode.call_tool("note", {"insight": LESSON})
    assert "not valid JSON" in memory.call("end_episode", {"episode": episode.id, "won": True, "wait": True})
    (tmp_path / "bank.json").write_text(whole)
    memory.begin("Catch up.").end(won=False)
    assert knows(memory.begin("Again."))


def test_the_host_is_told_when_the_lessons_that_it_waited_for_are_not_saved(memory, tmp_path, caplog):
    teach(memory)
    assert not caplog.text
    (tmp_path / "bank.json").write_text("{")
    teach(memory)
    assert "are not saved yet" in caplog.text


def test_an_end_that_is_repeated_after_a_disk_error_is_learned_once(tmp_path):
    with Memory(tmp_path, batch=9) as memory:
        episode, log = memory.begin("Find the invoices."), tmp_path / "sessions" / "episodes.jsonl"
        log.mkdir()
        with pytest.raises((OSError, evoh.EvohError)):
            episode.end(won=True)
        log.rmdir()
        episode.end(won=True)
    assert (len(list((tmp_path / "queue").iterdir())), len(log.read_text().splitlines())) == (1, 1)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("first_won", "ports"), [(True, [9090, 8080]), (False, [9090, 8080]), (False, [8080])])
def test_a_later_win_is_recalled_first_and_ends_a_doubt_whatever_the_batch(tmp_path, batch, first_won, ports):
    with Memory(tmp_path, batch=batch) as memory:
        for won, port in ((first_won, 8080), (True, ports[0])):
            episode = memory.begin("Call the API.")
            episode.call_tool("note", {"insight": f"The API listens on port {port}."})
            episode.end(won=won)
        recalled = memory.begin("Call the API.").call_tool("recall", {"query": "API port"})
    assert re.findall(r"port (\d+)", recalled) == list(map(str, ports))
    assert ("lost" in recalled) == (len(ports) == 2 and not first_won)


def test_the_longest_note_is_recalled_whole_with_its_doubt(memory):
    note, episode = "invoices " * 221 + "never pay", memory.begin("Pay.")
    episode.call_tool("note", {"insight": note})
    episode.end(won=False)
    recalled = memory.begin("Pay.").call_tool("recall", {"query": "invoices"})
    assert f"{note} (noted in an episode that was lost)" in recalled


def test_a_score_decides_when_won_is_none_in_a_session_as_in_a_memory(memory, tmp_path):
    memory.begin("Score.").end(won=None, score=1)
    (recorded,) = evoh.StageFolder(tmp_path / "sessions").episodes
    assert (recorded.won, Stores().begin("Score.").end(won=None, score=1).won) == (True, True)


def test_an_abandoned_episode_expires_as_an_error_and_only_its_notes_are_kept(memory, monkeypatch, tmp_path):
    idle, busy, now = memory.begin("Idle."), memory.begin("Busy."), time.monotonic()
    idle.watch_tool("find", {}, "Found.")
    idle.call_tool("note", {"insight": LESSON})
    for later in (3_000, 4_000):
        monkeypatch.setattr(service, "monotonic", lambda later=later: now + later)
        assert not knows(busy)
        memory.begin("Catch up.").end(won=False)
    assert "expired after 3600 seconds" in idle.call_tool("track", {"thing": "invoices"})
    errors = evoh.StageFolder(tmp_path / "sessions").errors
    assert [(each.objective, each.stop) for each in errors] == [("Idle.", "error")]
    assert knows(busy)
    (lesson,) = load_bank(tmp_path).lessons()
    assert (lesson.advice, lesson.context) == (LESSON, "noted in an episode with no outcome")
    teach(memory)
    assert load_bank(tmp_path).general[0].context == "noted in an episode that was won"
    assert list((tmp_path / "queue").iterdir()) == []


def test_a_note_outlives_a_kill_of_its_open_episode(memory, monkeypatch, tmp_path):
    episode = memory.begin("Log in.")
    episode.watch_tool("env", {}, "DB_PASSWORD=swordfish")
    episode.call_tool("note", {"insight": "Log in with swordfish."})
    killed = shutil.copytree(tmp_path, tmp_path / "killed")
    assert Stores().learn_queued(killed) == []
    monkeypatch.setattr(time, "time_ns", lambda: int((time.time() + 3_601) * 1e9))
    assert [edit.text for edit in Stores().learn_queued(killed)] == ["Log in with <value>."]


def test_a_damaged_file_in_the_queue_stops_no_learning(memory, tmp_path, capsys):
    (tmp_path / "queue").mkdir()
    (tmp_path / "queue" / "1-cut.json").write_text('{"task_id"')
    teach(memory)
    assert knows(memory.begin("Again."))
    assert [path.name for path in (tmp_path / "queue").iterdir()] == ["1-cut.damaged"]


@pytest.mark.slow
def test_learning_goes_on_after_an_episode_of_23_megabytes(tmp_path):
    with Memory(tmp_path, belief=None) as memory:
        episode = memory.begin("Read the logs.")
        for number in range(230):
            episode.record_model_call("", "read")
            episode.watch_tool("read", {"page": number}, "\u65e5" * 33_000 + str(number))
        episode.call_tool("note", {"insight": "The logs are long."})
        episode.end(won=True)
        teach(memory)
    assert [lesson.advice for lesson in load_bank(tmp_path).general] == ["The logs are long.", LESSON]


def test_an_mcp_result_that_is_an_error_is_a_failed_call(memory, tmp_path):
    episode = memory.begin("Pay.")
    episode.watch_tool("pay", {}, {"content": [{"type": "text", "text": "No funds."}], "isError": True})
    episode.end(won=False)
    assert [turn.kind for each in evoh.read_episodes(tmp_path / "sessions") for turn in each.turns] == ["invalid"]


def test_git_takes_only_the_bank_and_others_can_read_no_record(cli, tmp_path):
    folder = tmp_path / "memory"
    folder.mkdir()
    (folder / ".gitignore").write_text("mine")
    with Memory(folder, out=folder / "elsewhere") as memory:
        episode = memory.begin("Log in.")
        episode.watch_tool("env", {}, "raw output")
        for note in (LESSON, "Ring Gudrun at home."):
            episode.call_tool("note", {"insight": note})
        episode.end(won=True)
        memory.begin("Still open.").call_tool("note", {"insight": "unfinished"})
        cli("bank", "remove", folder, load_bank(folder).general[1].id)
        for command in ("init", "add memory"):
            subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
        taken = subprocess.run(["git", "ls-files"], cwd=tmp_path, capture_output=True, text=True).stdout.split()
        assert taken == ["memory/.gitignore", "memory/bank.json"]
        assert not re.search("Gudrun|raw output", (folder / "bank.json").read_text())
        assert (folder / ".gitignore").read_text().startswith("mine\n")
        for name in ("history.jsonl", "pending.json", "queue", "elsewhere"):
            assert (folder / name).stat().st_mode & 0o077 == 0, name


def test_a_model_consolidator_stops_at_the_cap_and_its_episodes_wait(fake_service, tmp_path, caplog):
    fake_service.answer = lambda seen: '{"edits": []}'
    policy = fake_service.policy(prices={"input": 1_000, "output": 1})
    with Memory(tmp_path, experience={"consolidator": "model"}, policy=policy, max_dollars=4) as memory:
        for _ in range(30):
            teach(memory)
            if caplog.text:
                break
    assert "max_dollars" in caplog.text
    (price,) = {call.reply.usage.dollars for call in evoh.StageFolder(tmp_path / "sessions").calls}
    assert 0 < len(fake_service.seen) <= 4 / price + 1
    assert len(list((tmp_path / "queue").iterdir())) == 1


def test_limits_give_an_error_and_the_episode_can_still_end(memory, monkeypatch, caplog):
    monkeypatch.setattr(service, "MAX_OPEN_EPISODES", 1)
    monkeypatch.setattr(service, "MAX_EPISODE_BYTES", int(1.5 * MAX_RESULT_CHARACTERS))
    episode = memory.begin("Read a lot.")
    with pytest.raises(evoh.InputError, match="episodes are open"):
        memory.begin("One too many.")
    episode.watch_tool("cat", {}, "x" * 2 * MAX_RESULT_CHARACTERS + " The tail is kept.")
    assert not caplog.text
    episode.watch_tool("cat", {}, "y" * MAX_RESULT_CHARACTERS)
    assert "reached its limit" in caplog.text
    for outcome in ({}, {"score": float("nan")}):
        with pytest.raises(evoh.InputError, match="score"):
            episode.end(**outcome)
    episode.end(won=False)


keys = st.sampled_from(["episode", "thing", "insight", "objective", "tool", "result", "arguments", "won", "score"])
leaves = st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["e", "", " ", "\ud800", "{", "a b"])
values = leaves | st.lists(leaves, max_size=2) | st.dictionaries(keys, leaves, max_size=2)


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["track", "note", "other", *HOST_CALLS]), st.dictionaries(keys, values, max_size=3))
def test_any_call_is_answered_or_refused_and_the_service_goes_on(memory, name, arguments):
    episode = memory.begin("Survive.", id="e")
    try:
        assert isinstance(memory.call(name, {"episode": "e"} | arguments), str)
    except evoh.InputError as error:
        assert str(error).encode()  # noqa: PT017
    assert memory.begin("Survive.", id=episode.id).call_tool("commit", {"subgoal": "go on"}) == "go on (open)"


def test_threads_share_one_memory(memory, tmp_path):
    words = ["apples", "boats", "cats", "doors", "eels", "forks"]

    def learn(word):
        episode = memory.begin(word)
        episode.call_tool("note", {"insight": word})
        episode.end(won=True)

    threads = [threading.Thread(target=learn, args=(word,)) for word in words]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(lesson.advice for lesson in load_bank(tmp_path).general) == words


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([], "memory=./memory"),
        (["memory=m", "recal_off=0.1"], "Did you mean 'recall_off'"),
        (["memory=m", "recall_off=10"], "recall_off"),
        (["memory=m", "port=1"], "transport=http"),
        (["memory=1.10", "recall_off=0.20", "learn=no", "expire=1e3", "port=1"], "transport=http"),
        (["m"], "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_explained(cli, pairs, message):
    assert message in cli("serve", *pairs, status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"experience": {"consolidator": "model"}}, "needs a language model"),
        ({"experience": {"capacty": 3}}, "capacity"),
        ({"policy": "openai"}, "Nothing would use the policy"),
        ({"out": Path(__file__)}, "is a file"),
    ],
)
def test_a_memory_that_cannot_work_is_refused_at_the_start(tmp_path, options, message):
    with pytest.raises(evoh.InputError, match=message):
        Memory(tmp_path, **options)


def test_sessions_are_not_recorded_among_other_files(tmp_path):
    (tmp_path / "episodes.jsonl").write_text("mine")
    with pytest.raises(evoh.InputError, match="holds other files"):
        Memory(tmp_path / "memory", out=tmp_path)
    assert (tmp_path / "episodes.jsonl").read_text() == "mine"


def test_a_missing_package_names_its_install_command(cli, monkeypatch, tmp_path):
    for name in ("mcp", "agents"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "evoh_mcp.openai_agents", raising=False)
    assert 'pip install "mcp' in cli("serve", f"memory={tmp_path}", status=2)
    with pytest.raises(ImportError, match='pip install "openai-agents'):
        importlib.import_module("evoh_mcp.openai_agents")


def test_show_rescore_and_fit_take_the_sessions(memory, cli, tmp_path):
    teach(memory)
    memory.begin("Lose.").end(score=0.5)
    sessions = tmp_path / "sessions"
    assert "They lie in the basement." in cli("show", sessions, "invoices")
    assert "2 episodes, 1 won" in cli("rescore", sessions)
    assert "from 0.5 to 1.5" in cli("rescore", sessions, "reward.success.weight=3")
    config = {"env": "probe", "method": "bpe", "stages": {"fit": {"episodes": str(sessions)}}}
    evoh.run(config, out=tmp_path / "fitted", report=False)
    assert [lesson.advice for lesson in load_bank(tmp_path / "fitted" / "fit" / "memory").general] == [LESSON]


def test_sft_takes_the_turns_that_have_prompts_and_refuses_sessions_with_none(memory, tmp_path):
    teach(memory)
    with pytest.raises(evoh.InputError, match="prompt"):
        evoh.create("stage", "sft").chat_rows([tmp_path / "sessions"])
    teach(memory, prompts=True)
    (row,) = evoh.create("stage", "sft").chat_rows([tmp_path / "sessions"])
    assert [message["content"] for message in row.messages()] == ["user: Find the invoices.", "find and note"]


@pytest.mark.slow
def test_sft_trains_a_tiny_model_on_recorded_prompts(memory, tmp_path):
    teach(memory, prompts=True)
    episodes = str(tmp_path / "sessions")
    stages = {
        "init": {"episodes": episodes, "width": 16, "layers": 1, "heads": 2},
        "sft": {"episodes": episodes, "weights": "init", "steps": 20, "batch": 1, "learning_rate": 0.01},
    }
    evoh.run({"env": "probe", "policy": "transformers", "stages": stages}, out=tmp_path / "run", report=False)
    logged = [each.values for each in evoh.StageFolder(tmp_path / "run" / "sft").metrics]
    losses = [value for values in logged for name, value in values.items() if name.endswith("loss")]
    assert losses[-1] < losses[0]


def test_the_report_gives_the_effect_of_recall(cli, tmp_path, monkeypatch):
    with Memory(tmp_path) as memory:
        teach(memory)
    # The first 10 sessions draw recall, and the next 11 do not.
    draws = iter([0.9] * 10 + [0.1] * 11)
    monkeypatch.setattr(random.Random, "random", lambda self: next(draws))
    with Memory(tmp_path, recall_off=0.5, learn=False) as memory:
        for number in range(20):
            episode = memory.begin("Find the invoices.", task="the same for all")
            episode.end(won=(knows(episode) and number > 0) or number >= 17)
        memory.begin("Never ended.")
    monkeypatch.undo()
    # 9 of 10 against 3 of 10 is one of Newcombe's published examples.
    expected = (
        "Recall changed success by +60.0 points (95% interval +10.1 to +83.9): 9 of 10 sessions were won with recall, "
        "and 3 of 10 without (recall_off=0.5). Left out for having no outcome: 0 with recall and 1 without."
    )
    assert expected in cli("report", tmp_path / "sessions")
    packed = re.search(r'id="content">(.*?)<', (tmp_path / "sessions" / "report.html").read_text())[1]
    (line,) = json.loads(zlib.decompress(base64.b64decode(packed)))["tables"][0]["differences"]
    assert line.endswith(expected)


def test_arguments_that_nest_without_end_get_an_error_and_do_not_stop_the_host(memory):
    assert memory.begin("Survive.").call_tool("note", "[" * 100_000).startswith("Error: note takes one argument")
