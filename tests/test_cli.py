import json


def test_eval_prints_a_table_and_writes_the_run_folder(corridor, evoh_command, tmp_path):
    done = evoh_command("eval", *corridor, "max_steps=2")
    assert done.returncode == 0
    row = next(line.split() for line in done.stdout.splitlines() if line.startswith("evaluate"))
    assert row[:4] == ["evaluate", "valid", "4/6", "66.7"]
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["episodes"], summary["won"], summary["errors"]) == (6, 4, 0)
    lines = [json.loads(line) for line in (tmp_path / "run" / "episodes.jsonl").read_text().splitlines()]
    assert {line["task_id"]: (line["won"], len(line["turns"])) for line in lines}["valid/2"] == (False, 2)


def test_exit_statuses_come_without_a_traceback(corridor, evoh_command, toy, tmp_path):
    for arguments, status, message in [
        (["eval", "--max-steps", "3"], 2, "Write max_steps=VALUE"),
        (["evl"], 2, "Did you mean 'eval'"),
        (["run", "recipie"], 2, "Did you mean 'recipe'"),
        (["eval", *corridor, "policy.longest_prompt=1"], 1, "6 episodes ended in an error"),
        (["eval", *corridor, f"method={toy('Clumsy')}", "out=b"], 1, "KeyError: 'missing' (raised in your local file"),
    ]:
        done = evoh_command(*arguments)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (status, True, False), (
            done.stderr
        )


def test_play_answers_each_command_until_the_game_is_won(corridor, evoh_command, tmp_path):
    done = evoh_command("play", *corridor, "task=valid/1", "--json", input="fly\nforward\nforward\nwait\n")
    states = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(state["observation"], state["won"]) for state in states] == [
        ("2 to go", False),
        ("Eh?", False),
        ("1 to go", False),
        ("0 to go", True),
    ]
    assert states[1]["actions"] == ["forward", "jump", "wait"]
    assert list(tmp_path.iterdir()) == []


def test_play_offers_the_harness_and_shows_control_characters_as_text(evoh_command):
    done = evoh_command("play", "env.games=generated", input="commit find \x1b[2J it\ntrack world\n")
    assert done.returncode == 0
    assert "find \\x1b[2J it (open)" in done.stdout
    assert "Searched: nowhere." in done.stdout
