"""Each way in which a service fails, at the wire and through a whole evaluation."""

import logging
import socket
import traceback

import pytest

import evoh
from plugins.llm.tests.fake_service import LOOK, MODEL, Raw, error, said

KEY = "made-up-key-0123456789"
TOO_LONG = [
    error(400, "prompt is too long: 250000 tokens > 200000 maximum"),
    error(400, "Your input exceeds the limit.", code="context_length_exceeded"),
    error(400, "This model's maximum context length is 8192 tokens."),
    error(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
    Raw(422, {"error": "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000"}),
    Raw(413, "<html>Too large</html>"),
]


@pytest.mark.parametrize("fault", [error(429, "slow down"), error(529, "overloaded"), error(503, "busy")])
def test_a_rate_limit_or_an_overload_is_retried(fake_service, evaluate, sdk, fault):
    fake_service.answer = lambda seen: fault if seen.number <= 2 else LOOK
    summary = evaluate(fake_service.policy(sdk, retries=2)).summary
    assert (summary.episodes, summary.errors, summary.calls, len(fake_service.seen)) == (2, 0, {"actor": 4}, 6)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda seen: error(429, "slow down"), "429: slow down"),
        (lambda seen: error(529, "overloaded"), "529: overloaded"),
        (lambda seen: error(400, "flagged by a filter"), "400: flagged"),
        (lambda seen: Raw(200, "<html>Please sign in</html>"), "not a reply: <html>Please sign in"),
        (lambda seen: Raw(200, {}), "not a reply"),
        (lambda seen: Raw(200, {"choices": [], "content": "text"}), "not a reply"),
        (lambda seen: said(seen, None, output_tokens=0), "empty reply"),
        (lambda seen: Raw(0), "broke"),
    ],
)
def test_a_failed_episode_is_an_error_that_the_same_command_retries(fake_service, evaluate, sdk, fault, words):
    fake_service.answer = lambda seen: fault(seen) if seen.number == 2 else LOOK
    result = evaluate(fake_service.policy(sdk))
    assert (result.summary.episodes, result.summary.errors) == (1, 1)
    assert result.unfinished
    assert any(words in warning for warning in result.summary.warnings)

    result = evaluate(fake_service.policy(sdk))
    assert (result.summary.episodes, result.summary.errors, result.unfinished) == (2, 0, {})
    assert len(fake_service.seen) == 5


def test_a_filtered_prompt_costs_one_episode_even_as_the_first_call(fake_service, evaluate, sdk):
    fake_service.answer = lambda seen: error(400, "Flagged.", code="invalid_prompt") if seen.number == 1 else LOOK
    summary = evaluate(fake_service.policy(sdk)).summary
    assert (summary.episodes, summary.errors) == (1, 1)


def test_a_timeout_is_an_error(fake_service, evaluate, sdk):
    fake_service.answer = lambda seen: fake_service.closing.wait(30) and Raw(0)
    summary = evaluate(fake_service.policy(sdk, timeout=2), limit=1).summary
    assert (summary.episodes, summary.errors) == (0, 1)
    assert "no reply within 2 s" in summary.warnings[0]


@pytest.mark.parametrize(
    ("text", "reasons", "finish"),
    [
        ("", {}, "stop"),
        ("I will not.", {"openai": "content_filter", "anthropic": "refusal"}, "refusal"),
        ("<think>Maybe <action>look</action>, or", {"openai": "length", "anthropic": "max_tokens"}, "length"),
    ],
)
def test_what_the_model_got_wrong_is_an_invalid_turn(fake_service, evaluate, sdk, capsys, text, reasons, finish):
    fake_service.answer = lambda seen: said(seen, text, reasons.get(sdk))
    result = evaluate(fake_service.policy(sdk, max_tokens=100))
    turns = [turn for episode in evoh.read_episodes(result.folder) for turn in episode.turns]
    assert [(turn.reply.finish, turn.well_formed) for turn in turns] == [(finish, False)] * 4
    assert (result.summary.errors, result.summary.malformed) == (0, {"actor": 4})
    assert capsys.readouterr().err.count(f"warning: {MODEL}") == (finish != "stop")


def test_openais_refusal_field(fake_service, ask):
    fake_service.answer = lambda seen: Raw(200, {"choices": [{"message": {"content": None, "refusal": "No."}}]})
    reply = ask(fake_service.policy())
    assert (reply.text, reply.finish) == ("No.", "refusal")


@pytest.mark.parametrize("fault", TOO_LONG)
def test_a_prompt_that_is_too_long_loses_history(fake_service, evaluate, sdk, fault):
    fake_service.answer = lambda seen: fault if "Recent actions" in seen.text else LOOK
    summary = evaluate(fake_service.policy(sdk)).summary
    assert (summary.errors, summary.shed_prompts) == (0, 2)


def test_a_prompt_that_can_never_fit_is_an_error(fake_service, evaluate, sdk):
    fake_service.answer = lambda seen: TOO_LONG[0]
    summary = evaluate(fake_service.policy(sdk)).summary
    assert (summary.episodes, summary.errors) == (0, 2)


@pytest.mark.parametrize(
    ("fault", "words", "status"),
    [
        (error(401, f"Incorrect key: {KEY[:12]}***"), "Put a valid key in MY_KEY", 2),
        (error(403, f"{KEY} is not allowed"), "may use this model", 2),
        (error(404, "no such model"), f"Did you mean '{MODEL}'", 2),
        (error(400, "The model `fake-modle` does not exist"), f"Choices: {MODEL}", 2),
        (error(400, "top_k is not supported"), "top_k is not supported", 2),
        (error(429, "over quota", code="insufficient_quota"), "out of credit", 1),
        (error(400, "Your credit balance is too low"), "out of credit", 1),
    ],
)
def test_a_wrong_key_or_model_stops_the_run_at_once(fake_service, evaluate, sdk, monkeypatch, fault, words, status):
    monkeypatch.setenv("MY_KEY", KEY)
    fake_service.answer = lambda seen: fault
    with pytest.raises(evoh.EvohError, match=words) as caught:
        evaluate(fake_service.policy(sdk, model="fake-modle", api_key_env="MY_KEY"))
    assert (caught.value.exit_status, len(fake_service.seen)) == (status, 1)
    assert KEY[:12] not in "".join(traceback.format_exception(caught.value))

    fake_service.answer = lambda seen: LOOK
    assert evaluate(fake_service.policy(sdk, model=MODEL if status == 2 else "fake-modle")).summary.episodes == 2


def test_a_wrong_path_names_base_url(fake_service, evaluate):
    policy = fake_service.policy()
    with pytest.raises(evoh.InputError, match="base_url: it ends in /v1"):
        evaluate(policy | {"base_url": policy["base_url"].removesuffix("/v1")})


def test_a_server_that_is_not_up_stops_the_run(fake_service, evaluate, sdk):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(evoh.EvohError, match="Start the server"):
            evaluate(fake_service.policy(sdk, base_url=f"http://127.0.0.1:{silent.getsockname()[1]}"))
    assert evaluate(fake_service.policy(sdk)).summary.episodes == 2


def test_the_hosted_api_needs_a_key(sdk):
    with pytest.raises(evoh.InputError, match=f"{sdk.upper()}_API_KEY"):
        evoh.create("policy", sdk, model="m").check()


def test_a_key_that_the_service_repeats_reaches_no_file_or_log(
    fake_service, evaluate, sdk, monkeypatch, capsys, caplog
):
    monkeypatch.setenv(f"{sdk.upper()}_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    answers = [error(500, f"bad {KEY}"), Raw(200, f"<html>{KEY}</html>"), f"{KEY} {LOOK}", LOOK]
    fake_service.answer = lambda seen: answers[seen.number - 1]
    result = evaluate(fake_service.policy(sdk, api_key_env=f"{sdk.upper()}_API_KEY"), limit=3)
    assert (result.summary.episodes, result.summary.errors) == (1, 2)
    assert KEY in str(fake_service.seen[0].headers)
    written = [path.read_text() for path in result.folder.rglob("*") if path.is_file()]
    assert not any(KEY in text for text in (*written, *capsys.readouterr(), caplog.text))


@pytest.mark.parametrize("option", ["api_key", "api_key_env", "base_url"])
def test_a_key_pasted_into_config_is_refused_before_anything_is_written(fake_service, evaluate, tmp_path, option):
    policy = fake_service.policy()
    policy[option] = policy["base_url"].replace("//", f"//me:{KEY}@") if option == "base_url" else KEY
    with pytest.raises(evoh.InputError, match="api_key_env") as caught:
        evaluate(policy)
    assert KEY not in str(caught.value)
    assert not (tmp_path / "run").exists()
