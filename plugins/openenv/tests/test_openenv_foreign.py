"""Servers whose habits are not those of ours, faked at the wire."""

import json
import threading
from contextlib import closing, contextmanager

import pytest
from websockets.sync.server import serve

import evoh

SCHEMA = {"action": {"properties": {"move": {"type": "string"}}}, "observation": {}}
START = {"observation": {"text": "Start."}}


def describe(connection, request):
    if request.path == "/ws":
        return None
    return connection.respond(200, json.dumps(SCHEMA)) if request.path == "/schema" else connection.respond(404, "")


def play(connection):
    """An action is the JSON of its own answer. The answer to `late` is sent only when the next message comes."""
    for message in map(json.loads, connection):
        if message["type"] == "close":
            return
        move = message["data"].get("move")
        if move == "late":
            next(iter(connection), None)
            move = '{"observation": {"text": "Late."}}'
        connection.send(json.dumps({"type": "observation", "data": json.loads(move) if move else START}))


@pytest.fixture(scope="module")
def url():
    with serve(play, "127.0.0.1", 0, process_request=describe) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"


@contextmanager
def started(url, **options):
    with closing(evoh.create("environment", "openenv", url=url, **options)) as game:
        game.reset(game.tasks("train")[0], 0)
        yield game


def answer(game, reward=None, done=False, **observation):
    return game.step(json.dumps({"observation": observation, "reward": reward, "done": done}))


def test_an_episode_that_got_no_reward_at_all_is_an_error_and_not_a_loss(url):
    with started(url, win_score=1) as game:
        answer(game, reward=0)
        lost = answer(game, done=True)
        assert (lost.ended, lost.won) == (True, False)
        game.reset(game.tasks("train")[0], 0)
        with pytest.raises(evoh.EpisodeError, match="without any reward"):
            answer(game, done=True)


def test_an_offer_that_was_not_accepted_is_still_a_valid_turn(url):
    with started(url, win_score=1) as game:
        assert answer(game, text="No deal.", accepted=False).accepted


def test_a_zero_is_shown(url):
    with started(url, win_score=1, text="text") as game:
        assert answer(game, text=0).text == "0"


def test_a_verdict_inside_an_object_is_kept_from_the_agent(url):
    with started(url, won="info.right") as game:
        assert answer(game, info={"right": True, "left": 2}, metadata={"key": 1}).text == '{"info": {"left": 2}}'


def test_a_late_answer_is_not_taken_for_the_next_tasks_start(url, monkeypatch):
    with started(url, win_score=1) as game:
        with monkeypatch.context() as patch:
            patch.setattr(game._remote, "timeout", 0.01)  # For this step alone, as a busy machine may need longer.
            with pytest.raises(evoh.EpisodeError, match="gave no answer"):
                game.step("late")
        assert game.reset(game.tasks("train")[0], 0).text == "Start."


def test_a_token_may_end_in_a_newline(url):
    with started(url, win_score=1, token="word\n") as game:
        assert answer(game, text="In.").text == "In."
