"""The official MCP client against `evoh serve`, and the checks on HTTP requests."""

import asyncio
import io
import json
import socket
import subprocess
import sys
import threading

import pytest

import evoh
from evoh_mcp import Memory
from evoh_mcp.calls import MAX_RESULT_CHARACTERS

TOKEN = "a-token-for-this-test"
LESSON = "Invoices are kept in the basement."


async def two_episodes(target, mode):
    import mcp

    async with mcp.Client(target, mode=mode) as client:

        async def call(name, error=False, **arguments):
            result = await client.call_tool(name, arguments)
            assert bool(result.is_error) == error, result.content
            return result.content[0].text

        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names >= {"track", "commit", "recall", "note", "begin_episode", "report_tool_result", "end_episode"}
        first = await call("begin_episode", objective="Find the invoices.")
        await call("report_tool_result", episode=first, tool="find", result="The invoices lie in the basement.")
        huge = "x" * (MAX_RESULT_CHARACTERS + 1)
        assert "100000" in await call("report_tool_result", error=True, episode=first, tool="find", result=huge)
        assert "is not open" in await call("track", error=True, episode="another", thing="invoices")
        assert '{"thing"' in await call("track", error=True, episode=first, thing=["invoices"])
        assert "'track'" in await call("trak", error=True)
        assert "basement" in await call("track", episode=first, thing="invoices")
        assert "look (open)" in await call("commit", episode=first, subgoal="look")
        await call("note", episode=first, insight=LESSON)
        await call("end_episode", episode=first, score=1, wait=True)
        second = await call("begin_episode", objective="Find them again.")
        assert LESSON in await call("recall", episode=second, query="invoices")
        # Only over stdio is the one open episode certain to be this client's.
        await call("recall", error=isinstance(target, str), query="invoices")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_official_client(transport, mode, serving, tmp_path):
    from mcp import StdioServerParameters

    memory = tmp_path / "new" / "memory"
    if transport == "stdio":
        arguments = ["-m", "evoh", "serve", f"memory={memory}"]
        target = StdioServerParameters(command=sys.executable, args=arguments, env={"OTEL_SDK_DISABLED": "true"})
        asyncio.run(two_episodes(target, mode))
    else:
        with serving(f"memory={memory}") as (url, _):
            asyncio.run(two_episodes(url, mode))
    (stage,) = evoh.open_run(memory / "sessions").values()
    assert [(each.won, each.score) for each in stage.episodes] == [(True, 1)]
    assert [each.objective for each in stage.errors] == ["Find them again."]


@pytest.mark.slow
def test_a_signal_stops_a_stdio_server_whose_client_is_still_there(tmp_path):
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    begin = {"name": "begin_episode", "arguments": {"objective": "Left open."}}
    command = [sys.executable, "-m", "evoh", "serve", f"memory={tmp_path}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for method, params in (("initialize", client), ("tools/call", begin)):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(f"not JSON\n{json.dumps(request)}", file=process.stdin, flush=True)
            assert "result" in next(each for each in map(json.loads, process.stdout) if each["id"] == method)
        process.terminate()
        assert process.wait(60) == 143
    assert [each.objective for each in evoh.StageFolder(tmp_path / "sessions").errors] == ["Left open."]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "example.invalid"])
@pytest.mark.parametrize("token", ["", "short"])
def test_an_address_beyond_loopback_needs_a_token(cli, monkeypatch, tmp_path, host, token):
    monkeypatch.setenv("EVOH_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    assert "EVOH_TOKEN" in cli("serve", f"memory={tmp_path}/m", "transport=http", f"host={host}", status=2)
    assert not (tmp_path / "m").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "token", "headers", "status"),
    [
        ("127.0.0.1", "", {}, 200),
        ("127.0.0.1", "", {"origin": "http://localhost:3000"}, 200),
        ("127.0.0.1", "", {"origin": "https://example.invalid"}, 403),
        ("127.0.0.1", "", {"origin": "null"}, 403),
        ("127.0.0.1", "", {"host": "example.invalid"}, 421),
        ("127.0.0.1", TOKEN, {}, 401),
        ("0.0.0.0", TOKEN, {}, 401),
        ("0.0.0.0", TOKEN, {"authorization": "Bearer another"}, 401),
        ("0.0.0.0", TOKEN, {"authorization": f"Bearer {TOKEN}", "host": "example.invalid"}, 200),
        ("0.0.0.0", TOKEN, {"authorization": f"Bearer {TOKEN}", "origin": "https://example.invalid"}, 403),
    ],
)
def test_origin_host_and_token_are_checked(cli, monkeypatch, tmp_path, host, token, headers, status):
    """The app that the command builds is called in this process. Whatever `host` says, only loopback is bound."""
    from starlette.testclient import TestClient

    from evoh_mcp import server

    statuses, create_server = [], socket.create_server

    def request(app, listener):
        with TestClient(app, "http://127.0.0.1:8765") as client:
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
            accept = {"accept": "application/json, text/event-stream"}
            statuses.append(client.post("/mcp", json=body, headers=accept | headers).status_code)

    monkeypatch.setenv("EVOH_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: create_server(("127.0.0.1", 0)))
    monkeypatch.setattr(server, "serve_http", request)
    cli("serve", f"memory={tmp_path}", "transport=http", f"host={host}")
    assert statuses == [status]


@pytest.mark.slow
def test_a_coding_agents_hooks_run_an_episode(serving, cli, monkeypatch, tmp_path):
    def hook(url, name, status=0, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "s1", "cwd": "/", **fields})
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(event.encode())))
        return cli("hook", url, status=status)

    with serving(f"memory={tmp_path}", EVOH_TOKEN=TOKEN) as (url, _):
        assert "EVOH_TOKEN" in hook(url, "UserPromptSubmit", prompt="Fix it.", status=1)
        monkeypatch.setenv("EVOH_TOKEN", TOKEN)
        context = json.loads(hook(url, "UserPromptSubmit", prompt="Fix it."))["hookSpecificOutput"]
        assert (context["hookEventName"], "is s1" in context["additionalContext"]) == ("UserPromptSubmit", True)
        hook(url, "PostToolUse", tool_name="Bash", tool_input={"command": "cat"}, tool_response="x \ud83d" * 10**6)
        hook(url, "PostToolUseFailure", tool_name="Bash", tool_input={"command": "make"}, error="The linker is gone.")
        hook(url, "UserPromptSubmit", prompt="Go on.")
        hook(url, "PostToolUse", tool_name="mcp__evoh__recall", tool_response="Not an observation.")
        hook(url, "PostToolUse", tool_name="mcp__git__commit", tool_response={"committed": True})
        episode = Memory(url).begin("It is open already.", id="s1")
        assert "gone" in episode.call_tool("track", {"thing": "linker"})
        episode.end(won=True)
        assert hook(url, "PostToolUse", tool_name="Bash", tool_response="After the end.") == ""
        hook(url, "UserPromptSubmit", prompt="Another task.")
        hook(url, "SessionEnd")
        (stage,) = evoh.open_run(tmp_path / "sessions").values()
        assert [each.objective for each in stage.errors] == ["Another task."]
    (episode,) = stage.episodes
    assert (episode.objective, [turn.verb for turn in episode.turns]) == (
        "Fix it.",
        ["bash", "bash", "mcp__git__commit", "track"],
    )
    assert "evoh serve" in hook(url, "SessionEnd", status=1)
    assert "as JSON" in hook(url, 3, status=1)


@pytest.mark.slow
def test_a_model_consolidates_in_the_background_and_a_kill_meanwhile_loses_nothing(serving, scripted_model, tmp_path):
    asked, answer = threading.Event(), threading.Event()

    def consolidator(request):
        asked.set()
        answer.wait()
        edits = [{"op": "add", "category": "general_skills", "text": f"Reworded: {LESSON}"}]
        return {"content": json.dumps({"edits": edits if LESSON in json.dumps(request) else []})}

    policy = ["policy.model=scripted", "policy=openai", f"policy.base_url={scripted_model(consolidator)}"]
    settings = [f"memory={tmp_path}", "experience.consolidator=model", *policy]
    try:
        with serving(*settings) as (url, process):
            episode = Memory(url).begin("Find the invoices.")
            episode.call_tool("note", {"insight": LESSON})
            episode.end(won=True, wait=False)
            assert asked.wait(120)
            assert LESSON not in Memory(url).begin("Meanwhile.").call_tool("recall", {"query": "invoices"})
            process.kill()
    finally:
        answer.set()
    with serving(*settings) as (url, _):
        Memory(url).begin("Wait for the queue.").end(won=False)
        assert f"Reworded: {LESSON}" in Memory(url).begin("Again.").call_tool("recall", {"query": "invoices"})
    assert {call.role for call in evoh.StageFolder(tmp_path / "sessions").calls} == {"consolidator"}
