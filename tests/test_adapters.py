"""Whatever an adapter hands over, and whatever happens to the terminal, results stay true and workers end."""

import os
import signal
import subprocess
import sys
import time

import pytest

import evoh

ADAPTERS = """
import os, re
import evoh

NAME = os.fsdecode(b"caf\\xe9.txt")

class Room(evoh.Environment):
    def __init__(self, isolated: bool = False, won: str = "False", act: str = "", task: str = "'one'"):
        self.isolated, self.won, self.act, self.task = isolated, won, act, task

    def describe(self):
        return evoh.EnvironmentInfo(("train", "valid"), isolated=self.isolated, resume="restart")

    def tasks(self, split):
        return [evoh.Task(eval(self.task), split)]

    def reset(self, task, seed):
        return evoh.Observation(f"You see {NAME}.", admissible=(f"open {NAME}",))

    def step(self, action):
        exec(self.act)
        return evoh.Observation("Done.", won=eval(self.won), ended=True)

class First(evoh.Policy):
    async def reply(self, request):
        return evoh.Reply(f"<action>{request.situation.view.admissible[0]}</action>")
"""


@pytest.fixture
def room(corridor, tmp_path):
    (tmp_path / "room.py").write_text(ADAPTERS)
    return [*corridor, f"env={tmp_path}/room.py:Room", f"policy={tmp_path}/room.py:First"]


@pytest.mark.parametrize(
    "won", ["'False'", "[False]", "0.2", "float('nan')", "self.describe", "__import__('numpy').zeros(2)"]
)
def test_a_flag_that_only_seems_true_names_the_adapter(room, won):
    with pytest.raises(evoh.InputError, match=r"room.py:Room' gave .* `won`, which takes True or False"):
        evoh.evaluate(*room, {"env.won": won})


@pytest.mark.parametrize(
    ("won", "wins"),
    [("1", 1), ("0.0", 0), ("None", 0), ("re.match('o', action)", 1), ("__import__('numpy').bool_(0)", 0)],
)
def test_a_flag_with_one_meaning_is_taken(room, won, wins):
    assert evoh.evaluate(*room, {"env.won": won}).summary.won == wins


@pytest.mark.parametrize("isolated", [False, True])
def test_an_undecodable_file_name_can_be_seen_and_opened(room, isolated):
    result = evoh.evaluate(*room, {"env": {"won": "action == 'open ' + NAME", "isolated": isolated}})
    (episode,) = evoh.read_episodes(result.folder)
    assert (episode.won, episode.turns[0].observation) == (True, "You see caf\\udce9.txt.")


def test_an_undecodable_name_in_an_exception_or_a_task_is_reported(room):
    assert "caf\\udce9.txt" in evoh.evaluate(*room, {"env.act": "raise ValueError(NAME)"}).summary.warnings[0]
    with pytest.raises(evoh.InputError, match="not valid Unicode"):
        evoh.evaluate(*room, {"env.task": "NAME"})


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [(signal.SIGHUP, 130), (signal.SIGKILL, -9)])
def test_a_worker_that_is_stuck_in_c_code_ends_with_the_run(room, tmp_path, how, status):
    started = tmp_path / "started"
    os.mkfifo(started)
    # PyDLL keeps the interpreter's lock, so no thread of the worker runs. The pipe closes when the worker ends.
    stuck = f"pipe = open('{started}', 'w'); print(os.environ['TMPDIR'], file=pipe, flush=True)"
    stuck += "; __import__('ctypes').PyDLL(None).sleep(60); print('survived', file=pipe, flush=True)"
    command = [sys.executable, "-m", "evoh", "eval", *room, "env.isolated=true", f'env.act="{stuck}"']

    def as_in_a_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with subprocess.Popen(command, preexec_fn=as_in_a_terminal) as run, started.open() as pipe:
        assert "evoh-worker-" in pipe.readline()
        time.sleep(0.2)
        run.send_signal(how)
        assert pipe.read() == ""
    assert run.returncode == status


@pytest.mark.parametrize(
    "streams", ["broken", pytest.param("closed", marks=pytest.mark.slow), pytest.param("full", marks=pytest.mark.slow)]
)
def test_a_run_finishes_when_nobody_reads_its_output(room, tmp_path, streams):
    def spoil():
        reader, writer = os.pipe()
        os.close(reader)
        for number in (1, 2):
            if streams == "closed":
                os.close(number)
            elif streams == "broken":
                os.dup2(writer, number)
        if streams == "full":
            os.dup2(os.open("/dev/full", os.O_WRONLY), 2)

    noisy = ["env.isolated=true", "env.won='True'", "env.act=print('noise', file=__import__('sys').stderr)"]
    assert subprocess.run([sys.executable, "-m", "evoh", "eval", *room, *noisy], preexec_fn=spoil).returncode == 0
    assert evoh.StageFolder(tmp_path / "run").summary().won == 1


@pytest.mark.slow
def test_commands_print_under_an_ascii_locale(room, evoh_command, tmp_path):
    (tmp_path / "room.py").write_text(ADAPTERS.replace("You see", "Voil\\xe0"))
    evoh.evaluate(*room)
    evoh.compare([tmp_path / "run"], note="voilà", out=tmp_path / "mine", report=False)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for arguments in (["show", "run"], ["play", *room], ["compare", "mine", "report=false"]):
        done = evoh_command(*arguments, env=ascii_only, input="é\n")
        assert (done.returncode, "oil\\xe0" in done.stdout) == (0, True), done.stderr
