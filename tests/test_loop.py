import pytest

import evoh


@pytest.fixture
def play(corridor):
    def play(*actions, raw=False, **settings):
        replies = [action if raw else f"<action>{action}</action>" for action in actions]
        result = evoh.evaluate(*corridor, {"task": "valid/1", "policy.replies": replies} | settings)
        return next(evoh.read_episodes(result.folder))

    return play


def test_well_formed_admissible_and_effective_are_separate_facts(play):
    texts = ["hello", "<action>fly</action>", "<action>wait</action>", "<action>forward</action>"]
    episode = play(*texts, raw=True)
    assert [(t.kind, t.well_formed, t.admissible, t.had_effect) for t in episode.turns] == [
        ("invalid", False, False, False),
        ("invalid", True, False, False),
        ("environment", True, True, False),
        ("environment", True, True, True),
        ("environment", True, True, True),
    ]
    assert [turn.observation for turn in episode.turns] == ["2 to go"] * 4 + ["1 to go"]
    assert episode.turns[1].result == "Eh?"
    assert (episode.won, episode.stop, episode.score) == (True, "won", 1)


@pytest.mark.parametrize(("action", "stop", "turns"), [("jump", "ended", 1), ("wait", "out_of_steps", 4)])
def test_an_end_is_not_a_win(play, action, stop, turns):
    episode = play(action, max_steps=4)
    assert (episode.won, episode.stop, len(episode.turns)) == (False, stop, turns)


@pytest.mark.parametrize(
    ("actions", "turns", "stop"),
    [
        (("forward", "fly", "fly", "forward"), 3, "out_of_steps"),
        (("fly", "swim", "wait", "wait", "swim", "forward"), 7, "won"),
    ],
)
def test_only_a_repeated_invalid_action_is_a_loop_to_stop_on(play, actions, turns, stop):
    episode = play(*actions, stop_on_loop=True)
    assert (len(episode.turns), episode.stop) == (turns, stop)


def test_a_win_on_the_last_step_counts(play):
    assert play("forward", max_steps=2).won


def test_without_a_list_the_environment_decides_what_is_valid(play):
    episode = play("fly", "forward", **{"env.listed": False})
    assert [turn.kind for turn in episode.turns] == ["invalid", "environment", "environment"]


@pytest.mark.parametrize("repair", [False, True])
def test_repair_is_opt_in_and_on_record(play, repair):
    episode = play("FORWARD", repair=repair, max_steps=2)
    assert episode.won is repair
    assert episode.turns[0].repaired is repair


def test_a_long_prompt_loses_old_history_and_never_the_task(play):
    episode = play("wait", "wait", "wait", "wait", "forward", **{"policy.longest_prompt": 36})
    assert [turn.shed for turn in episode.turns] == [0, 0, 0, 2, 2, 3]
    assert episode.turns[-1].prompt.text == "Reach the end.|wait,forward|1 to go"


def test_a_prompt_that_cannot_fit_is_an_error_and_not_a_loss(corridor):
    summary = evoh.evaluate(*corridor, "policy.longest_prompt=5").summary
    assert (summary.episodes, summary.errors, summary.success) == (0, 6, None)


@pytest.mark.parametrize(("teacher", "won"), [("Peeker", 0), ("PrivilegedPeeker", 6)])
def test_only_a_privileged_teacher_sees_the_oracle(corridor, toy, teacher, won):
    assert evoh.evaluate(*corridor, "policy=scripted", f"policy.teacher={toy(teacher)}").summary.won == won


def test_the_summary_adds_up(corridor):
    summary = evoh.evaluate(*corridor, "max_steps=2").summary
    assert (summary.episodes, summary.won, summary.errors, summary.games) == (6, 4, 0, 6)
    assert summary.turns == pytest.approx((1 + 2 + 2) / 3)
    assert {name: (each.won, each.episodes) for name, each in summary.families.items()} == {
        "even": (2, 3),
        "odd": (2, 3),
    }
    assert summary.usage == {"actor": evoh.Usage(30, output_tokens=20)}


STUMBLER = """
import evoh

class Stumbler(evoh.Teacher):
    def decide(self, view):
        if view.observation == "3 to go":
            raise IndexError("off the plan")
        return evoh.Decision("", "forward")
"""


def test_a_teacher_that_crashes_costs_one_game_which_is_counted_and_never_a_demonstration(corridor, tmp_path):
    (file := tmp_path / "stumbler.py").write_text(STUMBLER)
    policy = {"policy": {"name": "scripted", "teacher": f"{file}:Stumbler"}}
    result = evoh.run({"stages": {"collect": {}}}, *corridor, policy, "env.size=4", "method.batch=4")
    assert (result.summary.won, result.summary.errors) == (3, 1)
    stage = evoh.open_run(result.folder)["collect"]
    assert sorted(each.task_id for each in stage.episodes) == ["train/0", "train/1", "train/3"]
    assert [(each.task_id, "off the plan" in each.error) for each in stage.errors] == [("train/2", True)] * 3


def test_a_model_that_invents_the_next_observation_gets_one_action_a_turn(corridor):
    reply = "<think>On.</think><action>forward</action>\nYou see a gap.\n<think>Over it.</think><action>jump</action>"
    (episode,) = evoh.read_episodes(evoh.evaluate(*corridor, {"policy.replies": [reply]}, task="valid/1").folder)
    assert [(turn.action, turn.result) for turn in episode.turns] == [("forward", "1 to go"), ("forward", "0 to go")]


def test_a_privileged_player_is_marked_and_a_labeller_is_recorded_but_not_played(corridor, toy):
    class Labelled(evoh.Stage):
        def roles(self, method):
            return ("actor", "teacher")

        def run(self, job):
            job.log_episode(job.run(job.play(job.tasks("valid")[0], labeller="teacher")))

    class Plugin:
        evoh_stages = evoh.hookimpl(lambda self: {"labelled": Labelled})

    actor, teacher = ({"name": "scripted", "teacher": toy(name)} for name in ("Peeker", "PrivilegedPeeker"))
    with evoh.use_plugin(Plugin()):
        stages = {"plain": {"name": "evaluate"}, "labelled": {}}
        run = evoh.open_run(evoh.run({"stages": stages}, *corridor, policy=actor, roles={"teacher": teacher}).folder)
    [episode] = run["labelled"].episodes
    [turn], [label] = episode.turns, episode.calls
    assert (turn.action, evoh.read_reply(label.reply).action) == ("jump", "forward")
    assert (label.purpose, label.prompt, label.malformed) == (evoh.LABEL, turn.prompt, False)
    assert (episode.privileged, any(each.privileged for each in run["plain"].episodes)) == (True, False)
