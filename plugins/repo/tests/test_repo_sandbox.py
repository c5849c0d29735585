"""What code can do in the sandbox. Every target is a file or a server that the test made."""

import json
import socket
import uuid
from pathlib import Path

import psutil
import pytest

import evoh
from evoh_repo.commands import check_sandbox
from evoh_repo.environment import Repository
from evoh_repo.sandbox import Limits

FORKS = """import os, time
for _ in range(30):
    try:
        if not os.fork():
            break
    except OSError:
        break
time.sleep(600)
"""
HOARDS = "import os, time\nos.fork()\nos.fork()\nheld = b'x' * (30 << 20)\ntime.sleep(600)"


@pytest.mark.parametrize(
    ("code", "limits", "limit"),
    [
        ("while True: pass", Limits(seconds=0.2), "time"),
        ("import os, time\nos.close(1)\nos.close(2)\ntime.sleep(600)", Limits(seconds=0.2), "time"),
        ("while True: print('x' * 9999)", Limits(output_mb=2), "output"),
        (FORKS, Limits(processes=8), "processes"),
        (HOARDS, Limits(memory_mb=64), "memory"),
    ],
    ids=["loop", "sleep", "flood", "forks", "memory"],
)
def test_code_is_stopped_at_a_limit_and_the_episode_goes_on(function, code, limits, limit):
    game = function(limits=limits)
    text = game.run(code)
    assert text.startswith(f"The tests were stopped at the limit on {limit}.")
    assert len(text) < 8200
    assert game("list").text == "solution.py\ntest_solution.py"


class Hanger(evoh.Policy):
    async def reply(self, request):
        action = ['write {"path": "solution.py", "text": "import time; time.sleep(600)"}', "submit"]
        return request.situation.reply(evoh.Decision("Done.", action[len(request.situation.view.history)]))


class Offer:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"hanger": Hanger}


@pytest.mark.slow
def test_a_solution_that_hangs_loses_even_if_its_limit_is_past_the_timeout(functions, tmp_path):
    env = {"name": "repo", "data": str(functions), "train_share": 0, "limits": {"seconds": 2}}
    with evoh.use_plugin(Offer()):
        evoh.evaluate(env=env, method="react", policy="hanger", timeout=1, report=False, out=tmp_path / "run")
    (episode,) = evoh.read_episodes(tmp_path / "run/episodes.jsonl")
    assert (episode.stop, episode.turns[-1].result) == ("ended", "The tests were stopped at the limit on time.")


def test_a_limit_that_stops_the_reference_fix_too_is_an_error(function, functions):
    functions.write_text(json.dumps(json.loads(functions.read_text()) | {"test": "while True: print('x' * 9999)"}))
    with pytest.raises(evoh.EpisodeError, match="Even the reference fix"):
        function(limits=Limits(output_mb=1)).submit({})


def test_code_writes_only_to_small_folders_that_are_discarded(function, tmp_path):
    (tmp_path / "shown").mkdir()
    game = function(limits=Limits(disk_mb=1), mounts=(tmp_path / "shown",))
    outside = [str(tmp_path / "escaped"), str(tmp_path / "shown/escaped")]
    text = game.run(f"""import errno, os
for path in ["/task/big", "/tmp/big", "/dev/shm/big", "/big", "/dev/big", *{outside}]:
    try:
        with open(path, "wb") as file:
            file.write(bytes(1_500_000))
    except OSError as error:
        print(errno.errorcode[error.errno])
""")
    assert text.split("\n")[1:6] == ["ENOSPC", "ENOSPC", "ENOSPC", "EROFS", "EROFS"]
    assert text.endswith("EROFS")
    assert not any(Path(path).exists() for path in outside)
    assert "big" not in game("list").text


def test_code_sees_no_home_variable_hidden_test_or_server(function, functions, tmp_path, monkeypatch):
    (secret := tmp_path / "home/key").parent.mkdir()
    secret.write_text("hunter2")
    monkeypatch.setenv("HOME", str(secret.parent))
    monkeypatch.setenv("SOME_KEY", "hunter2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = function().run(f"""import os, socket
print(os.path.exists({str(secret)!r}), os.path.exists({str(functions)!r}), sorted(os.listdir()))
print(socket.socket().connect_ex({server.getsockname()}) != 0, "hunter2" in str(os.environ))
""")
    assert text == "The tests pass.\nFalse False ['solution.py', 'test_solution.py']\nTrue False"


def test_no_process_outlives_the_tests(function):
    mark = uuid.uuid4().hex
    code = f"import os\nos.posix_spawn('/bin/sh', ['sh', '-c', 'sleep 60; : {mark}'], {{}}, setsid=True)"
    assert function().run(code) == "The tests pass."
    assert not [each for each in psutil.process_iter(["cmdline"]) if mark in " ".join(each.info["cmdline"] or ())]


def test_a_link_that_code_makes_leads_the_tools_nowhere(function, tmp_path):
    (target := tmp_path / "target").write_text("mine")
    game = function()
    assert game.run(f"import os\nos.symlink({str(target)!r}, 'link')") == "The tests pass."
    assert not game("read", path="link").accepted
    assert game("write", path="link", text="theirs").accepted
    assert target.read_text() == "mine"


def test_a_mount_that_would_show_the_hidden_tests_or_the_home_is_refused(task_file, tmp_path, monkeypatch):
    with pytest.raises(evoh.InputError, match=r"could read .*hidden"):
        Repository(task_file=task_file(), mounts=(tmp_path / "hidden",)).describe()
    (tmp_path / "users/me").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "users/me"))
    with pytest.raises(evoh.InputError, match=r"could read .*users/me"):
        Repository(task_file=task_file(), mounts=(tmp_path / "users",)).describe()


def test_without_a_working_sandbox_it_refuses_and_a_fault_is_no_loss(function, tmp_path, monkeypatch):
    game = function()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(evoh.InputError, match="apt install bubblewrap"):
        game.environment.describe()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(evoh.InputError, match=r"No permissions.*user namespaces"):
        game.environment.describe()
    assert check_sandbox().ok is None
    with pytest.raises(evoh.EpisodeError, match="No permissions"):
        game("submit")
    monkeypatch.undo()
    assert check_sandbox().ok


def test_a_solution_cannot_reach_into_the_processes_that_grade_it(function):
    """It is a right solution only if every way in is shut."""
    code = """import os, signal
os.kill(1, signal.SIGKILL)
os.kill(1, signal.SIGINT)
factor = 2
for path in [f"/proc/{pid}/{part}" for pid in (1, os.getppid()) for part in ("mem", "fd/0", "fd/1")]:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        factor = 0
    except PermissionError:
        pass
double = lambda x: factor * x
"""
    assert function().submit({"solution.py": code}).won
