"""The adapter in real Chromium. A missing browser fails these tests, and does not skip them."""

import json
import socket
import sys
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pytest

import evoh
from evoh.testing import check_environment
from evoh_browser import miniwob, webarena
from evoh_browser.pages import read_page

pytestmark = pytest.mark.slow
# These pages do not animate, and a busy machine must not make an action time out.
QUICK = {"settle": 0, "patience": 100}


def browser(**options):
    return closing(evoh.create("environment", "browser", **QUICK | options))


def until(game, seen, text):
    """A tab or a redirect may arrive after the look at the page."""
    for _ in range(20):
        seen = seen if text in seen.text else game.step("noop()")
    return seen


def bid(seen, name):
    return next(node.bid for node in read_page(seen.text).nodes if node.name == name and node.bid)


@pytest.fixture
def one_seed(monkeypatch):
    """Each family has one task in each split."""
    monkeypatch.setattr(miniwob, "SEEDS", {split: seeds[:1] for split, seeds in miniwob.SEEDS.items()})


@pytest.mark.usefixtures("one_seed")
def test_the_teacher_wins_seven_different_tasks_through_the_loop(tmp_path):
    evoh.evaluate(env={"name": "browser"} | QUICK, processes=1, timeout=600, report=False, out=tmp_path)
    episodes = list(evoh.read_episodes(tmp_path / "episodes.jsonl"))
    assert [(each.stop, sum(turn.score for turn in each.turns)) for each in episodes] == [("won", 1)] * 7
    assert len({each.family for each in episodes}) == 7
    assert not evoh.create("teacher", "miniwob").privileged
    (login,) = [each for each in episodes if each.family == "login-user"]
    assert [turn.kind for turn in login.turns] == ["harness", "environment", "environment", "harness", "environment"]
    assert repr(login.objective.split('"')[1]) in login.turns[3].result


@pytest.mark.usefixtures("one_seed")
def test_it_passes_the_authors_checks():
    check_environment("browser", families=[], unseen="click-button", **QUICK)  # One task, as each reset takes a while.


def test_a_wrong_answer_loses_and_a_wrong_id_changes_nothing():
    with browser(families="enter-text") as game:
        first = game.reset(game.tasks("train")[0], 0)
        refused = [game.step(action) for action in ("click('9999')", "read(2)", "go_back()", "send_msg_to_user('')")]
        assert not any(each.accepted for each in refused)
        not_a_field = game.step(f"fill({bid(first, 'Submit')!r}, 'x')")
        assert not_a_field.text.startswith("The action failed")
        assert (not_a_field.accepted, not_a_field.had_effect) == (True, False)
        lost = game.step(f"click({bid(first, 'Submit')!r})")
        assert (lost.ended, lost.won, lost.score) == (True, False, 0)


@pytest.mark.parametrize("partial_wins", [False, True])
def test_a_partly_right_answer_wins_only_by_browsergyms_rule(partial_wins):
    with browser(families="click-checkboxes", partial_wins=partial_wins) as game:
        first = game.reset(game.tasks("train")[0], 0)
        boxes = read_page(first.text).with_role("checkbox")
        missed = sum(box.name in first.objective.replace(",", "").split() for box in boxes)
        assert 0 < missed < len(boxes) / 2
        last = game.step(f"click({bid(first, 'Submit')!r})")
        assert (last.ended, last.won, last.score) == (True, partial_wins, pytest.approx(1 - 2 * missed / len(boxes)))


def test_a_dead_browser_is_an_error_and_the_next_episode_gets_a_new_one(tmp_path):
    noted, program = tmp_path / "id", tmp_path / "chromium"
    program.write_text(f'#!/bin/sh\necho $$ > "{noted}"\nexec chromium "$@"\n')
    program.chmod(0o755)
    with browser(families="enter-text", chromium=str(program)) as game:
        task = game.tasks("train")[0]
        first = game.reset(task, 0)
        started = psutil.Process(int(noted.read_text()))
        assert "--disable-background-networking" in " ".join(started.cmdline())
        for process in (started, *started.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with pytest.raises(evoh.EpisodeError, match=r"Chromium died.*Run again"):
            game.step(f"click({bid(first, 'Submit')!r})")
        assert game.reset(task, 0) == first


def test_a_browser_that_cannot_start_stops_the_run(tmp_path):
    program = tmp_path / "chromium"
    program.write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o755)
    with browser(chromium=str(program)) as game, pytest.raises(evoh.InputError, match=r"did not start.*--version"):
        game.reset(game.tasks("train")[0], 0)


HOME = """<title>Home</title><a href="/next">next</a> <a href="/next" target="_blank">next in a tab</a>
<a href="OUT/">link</a> <a href="OUT/" target="_blank">tab</a> <a href="/redirect">redirect</a>
<a href="/redirect" target="_blank">redirect in a tab</a> <a href="FILE">file</a> <a href="/down">down</a>
<form action="OUT/" method="post"><button>form</button></form> <input type="file" aria-label="upload">
<button onclick="window.open('OUT/')">popup</button> <img src="OUT/image" alt=""> <link rel="preconnect" href="OUT">
<button onclick="fetch('OUT/'); fetch('/redirect'); new WebSocket('OUT'.replace('http', 'ws'))">script</button>"""
ENTRIES = [
    {"task_id": n, "intent_template_id": n // 2, "sites": ["map"], "eval": {"reference_answers": {grader: "x"}}}
    for n, grader in enumerate(["exact_match"] * 40 + ["fuzzy_match"])
]


@contextmanager
def serving(home, outside):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response({"/redirect": 302, "/down": 502}.get(self.path, 200))
            self.send_header("Content-Type", "text/html")
            self.send_header("Location", outside)
            self.end_headers()
            self.wfile.write((home if self.path == "/" else "<title>Next</title>" + "<p>row</p>" * 200).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def arena(tmp_path_factory):
    """WebArena's package and sites are too large for a test. One small site and one task stand in for them."""
    folder = tmp_path_factory.mktemp("arena")
    (folder / "private.txt").write_text("private words")
    (folder / "tasks.json").write_text(json.dumps(ENTRIES))

    helpers = SimpleNamespace(generate_from_openai_chat_completion=None)

    class StandIn:
        def __init__(self, seed, task_id):
            self.viewport, self.config_file = {"width": 800, "height": 600}, folder / "rules.json"
            self.config, self.task_id = {"sites": ["map"], "eval": {"eval_types": ["string_match"]}}, task_id

        def setup(self, page):
            self.config_file.write_text("""{"url": "func:reddit_get_post_url('__last_url__')"}""")
            page.goto(site)
            if self.task_id == 1:
                page.get_by_label("Password").fill("word", timeout=1)  # The page has no such field.
            return "Say 42.", {}

        def evaluator(self, answer, page):
            assert answer != "the shop refuses"
            if answer == "the browser goes":
                page.context.close()
            if self.task_id == 40:
                messages = [{"role": "system", "content": "Grade."}, {"role": "user", "content": f"Is {answer} 42?"}]
                return float(helpers.generate_from_openai_chat_completion(messages=messages, model="old") == "correct")
            return float(answer == "42")

        def validate(self, page, chat):
            """As BrowserGym's does, this turns failures into 0."""
            if chat[0]["message"] == "a tab strays":
                return 0, True, "", {"error": "Unauthorized url"}
            try:
                return self.evaluator(answer=chat[0]["message"], page=page), True, "", {}
            except AssertionError:
                return 0.0, True, "", {}

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        listener.setblocking(False)
        outside, file = f"http://127.0.0.1:{listener.getsockname()[1]}", (folder / "private.txt").as_uri()
        with serving(HOME.replace("OUT", outside).replace("FILE", file), outside) as server:
            site = f"http://127.0.0.1:{server.server_port}/"
            for name in webarena.ADDRESSES:
                patch.setenv(name, site.rstrip("/"))
            patch.setitem(sys.modules, "browsergym.webarena.task", SimpleNamespace(GenericWebArenaTask=StandIn))
            patch.setitem(sys.modules, "webarena.evaluation_harness.helper_functions", helpers)
            patch.setattr(webarena, "_task_file", lambda: folder / "tasks.json")
            yield SimpleNamespace(site=site, outside=outside, file=file, listener=listener, folder=folder)


def test_nothing_leaves_the_sites_or_reads_a_local_file(arena):
    with browser(suite="webarena", settle=0.2) as game:
        seen = game.reset(game.tasks("test")[0], 0)
        for url in (arena.outside, arena.file, f"view-source:{arena.site}", "javascript:0", "chrome://version"):
            assert not game.step(f"goto({url!r})").accepted
        for name in ("link", "form", "script", "file", "upload", "redirect", "tab", "popup", "redirect in a tab"):
            seen = until(game, game.step(f"click({bid(seen, name)!r})"), "RootWebArea 'Home'")
            assert (name, read_page(seen.text).url, read_page(seen.text).title) == (name, arena.site, "Home")
        seen = game.step(f"goto('{arena.site}redirect')")
        assert seen.text.startswith("That leads away from the task's sites, so it was blocked.")
        assert read_page(until(game, seen, "RootWebArea 'Home'").text).url == arena.site
    with pytest.raises(BlockingIOError):  # Not even a connection was opened.
        arena.listener.accept()


def test_pages_tabs_and_answers_on_the_sites_work(arena):
    with browser(suite="webarena", characters=2_000) as game:
        home = game.reset(game.tasks("test")[0], 0)
        assert (arena.folder / "rules.json").read_text() == """{"url": "func:reddit_get_post_url(page.url)"}"""
        parts = [game.step(f"click({bid(home, 'next')!r})"), *(game.step(f"read({n})") for n in (2, 3, 4, 5))]
        assert sum(part.text.count("'row'") for part in parts) == 200
        seen = game.step(f"click({bid(game.step('go_back()'), 'next in a tab')!r})")
        assert read_page(until(game, seen, "Tabs: 0 'Home', 1 'Next'. This is tab 1.").text).title == "Next"
        assert read_page(game.step("tab_focus(0)").text).title == "Home"
        won = game.step("send_msg_to_user('42')")
        assert (won.won, won.ended, won.score) == (True, True, 1)


def test_a_grader_that_fails_is_an_error_and_not_a_loss(arena):
    faults = {"the shop refuses": "grader failed", "a tab strays": "did not grade", "the browser goes": "Chromium died"}
    with browser(suite="webarena") as game:
        game.reset(game.tasks("test")[0], 0)
        for answer, message in faults.items():
            with pytest.raises(evoh.EpisodeError, match=message):
                game.step(f"send_msg_to_user({answer!r})")


class Answerer(evoh.Policy):
    async def reply(self, request):
        if request.role == "judge":
            return evoh.Reply("correct", usage=evoh.Usage(dollars=0.25))
        return request.situation.reply(evoh.Decision("I know.", "send_msg_to_user('six sevens')"))


class Offer:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"answerer": Answerer}


def test_the_judge_is_a_role_whose_calls_are_recorded_and_paid_for(arena, tmp_path):
    env = {"name": "browser", "suite": "webarena", "judged": True} | QUICK
    settings = {"env": env, "method": "react", "policy": "answerer", "task": "test/40", "timeout": 600, "report": False}
    with evoh.use_plugin(Offer()):
        with pytest.raises(evoh.InputError, match=r"roles\.judge"):
            evoh.evaluate(**settings, out=tmp_path / "unjudged")
        evoh.evaluate(**settings, roles={"judge": "answerer"}, out=tmp_path / "run")
    (episode,) = evoh.read_episodes(tmp_path / "run/episodes.jsonl")
    (call,) = episode.calls
    assert (episode.stop, call.role, call.reply.usage.dollars) == ("won", "judge", 0.25)
    assert call.prompt == evoh.Prompt("Is six sevens 42?", system="Grade.")


def test_a_site_without_its_login_form_is_named(arena):
    with browser(suite="webarena") as game, pytest.raises(evoh.EpisodeError, match=r"could not log in.*WA_MAP"):
        game.reset(game.tasks("test")[1], 0)


def test_a_site_that_is_down_is_an_error_and_not_a_loss(arena):
    with browser(suite="webarena") as game:
        home = game.reset(game.tasks("test")[0], 0)
        with pytest.raises(evoh.EpisodeError, match=r"is down: .*/down gave the status 502. Start it"):
            game.step(f"click({bid(home, 'down')!r})")


def test_webarena_is_split_by_template_and_leaves_out_judged_tasks(arena):
    with browser(suite="webarena") as whole, browser(suite="webarena", train_share=0.5) as halves:
        assert (whole.describe().splits, len(whole.tasks("test"))) == (("test",), 40)
        assert (whole.describe().repeatable, whole.describe().concurrent) == (False, False)
        train, test = ({int(task.id.split("/")[1]) // 2 for task in halves.tasks(s)} for s in halves.describe().splits)
        assert (train | test, train & test) == (set(range(20)), set())
