"""Two servers can give one model name to different weights, so their results and replies are never shared."""

import threading

import pytest

import evoh
from evoh_devkit.checks import toy
from plugins.llm.tests.fake_service import FakeService, error
from tests.test_run_folders import as_released

GAMES = {"env": f"{toy.__file__}:ToyWorld", "method": f"{toy.__file__}:PlainMethod", "limit": 2, "max_steps": 2}
TWO_STAGES = {"collect": {}, "evaluate": {"memory": "collect"}}


@pytest.fixture
def other_service():
    with FakeService() as service:
        threading.Thread(target=service.serve_forever, args=(0.005,), daemon=True).start()
        yield service
        service.shutdown()


def compare(out, rows, **settings):
    design = {"rows": rows, "settings": GAMES | settings, "splits": ["test"], "report": False}
    return evoh.compare(design, out=out)


@pytest.mark.parametrize("cached", [False, True])
def test_rows_that_differ_only_in_their_server_each_get_its_result(fake_service, other_service, tmp_path, cached):
    rows = {"a": fake_service, "b": other_service, "a-again": fake_service}
    cache = str(tmp_path / "cache") if cached else None
    compare(tmp_path / "out", {name: {"policy": each.policy()} for name, each in rows.items()}, cache=cache)
    assert (len(fake_service.seen), len(other_service.seen)) == (4, 4)


def test_a_stage_that_follows_another_servers_stage_is_not_shared(fake_service, other_service, tmp_path):
    teachers = {"a": fake_service.policy(), "b": other_service.policy()}
    rows = {name: {"stages": TWO_STAGES, "roles": {"teacher": each}} for name, each in teachers.items()}
    compare(tmp_path, rows, policy="scripted", method="bpe")
    assert len({(tmp_path / "rows" / name / "seed-0/evaluate-test").resolve() for name in rows}) == 2


@pytest.mark.parametrize("selector", ["api_key_env", "OPENAI_BASE_URL"])
def test_so_does_anything_else_that_selects_a_server(fake_service, other_service, tmp_path, monkeypatch, selector):
    run = GAMES | {"stages": {"play": {"name": "evaluate"}}, "shared": str(tmp_path / "shared"), "report": False}
    for name, service in (("A", fake_service), ("B", other_service)):
        monkeypatch.setenv("OPENAI_BASE_URL", service.policy()["base_url"])
        policy = fake_service.policy(**{"api_key_env": name} if selector == "api_key_env" else {"base_url": None})
        evoh.run(run, policy=policy, out=tmp_path / name)
    assert len(fake_service.seen) + len(other_service.seen) == 8


def test_a_row_resumes_when_its_server_has_moved(fake_service, other_service, tmp_path):
    fake_service.answer = lambda seen: error(402, "no credit") if seen.number > 3 else "<action>look</action>"
    assert compare(tmp_path, {"a": {"policy": fake_service.policy()}}, workers=1).unfinished
    with pytest.raises(evoh.InputError, match=r"(?s)the server of actor.*changed=keep"):
        compare(tmp_path, {"a": {"policy": other_service.policy()}}, workers=1)
    assert not compare(tmp_path, {"a": {"policy": other_service.policy()}}, workers=1, changed="keep").unfinished
    assert not compare(tmp_path, {"a": {"policy": other_service.policy()}}, workers=1).unfinished
    assert len(other_service.seen) == 1


@pytest.mark.parametrize("older", [False, True])
def test_a_second_server_never_gets_the_first_ones_result(fake_service, other_service, tmp_path, monkeypatch, older):
    monkeypatch.chdir(tmp_path)
    folder = evoh.evaluate(GAMES, policy=fake_service.policy(), report=False).folder
    if older:
        as_released(folder)
    with pytest.raises(evoh.InputError, match="the server of actor"):
        evoh.evaluate(GAMES, policy=other_service.policy(), report=False)
    evoh.evaluate(GAMES, policy=other_service.policy(), report=False, changed="redo")
    assert (len(fake_service.seen), len(other_service.seen)) == (4, 4)


def test_a_shared_stage_that_was_stored_without_its_server_is_reused(fake_service, tmp_path, monkeypatch):
    run = GAMES | {"stages": {"play": {"name": "evaluate"}}, "shared": str(tmp_path / "shared"), "report": False}
    evoh.run(run, policy=fake_service.policy(), out=tmp_path / "first")
    stage = (tmp_path / "first/play").resolve()
    stage.rename(stage.with_name(evoh.StageFolder(stage).record().key))
    # It is only linked, so it needs no key or client.
    monkeypatch.setattr("evoh_llm.options.is_installed", lambda: False)
    evoh.run(run, policy=fake_service.policy(), out=tmp_path / "second")
    assert len(fake_service.seen) == 4


def test_a_stage_that_another_server_has_finished_is_named_before_it_is_bought_again(
    fake_service, other_service, tmp_path, capsys
):
    compare(tmp_path, {"a": {"policy": fake_service.policy()}, "b": {"policy": other_service.policy()}})
    said = capsys.readouterr().err
    assert said.index("[2/2]") < said.index("is not reused") < said.rindex("running")
