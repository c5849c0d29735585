"""Each real framework runs the documented attachment, against a scripted model on loopback."""

import asyncio
import json
import re
import runpy
import uuid
from pathlib import Path

import pytest

import evoh
from evoh_mcp import Memory

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples" / "own_agent"
TASK, OWN_INSTRUCTIONS = "Which folder has the invoices?", "Be brief."


def find_invoices(year: int) -> dict:
    """Looks the invoices up."""
    return {"name": "invoices", "folder": "basement", "year": year}


class Clerk:
    """Knows only the conversation: it recalls, and without a lesson it looks up, tracks and notes what `track` said."""

    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        results = [json.dumps(each["content"]) for each in request["messages"] if each["role"] == "tool"]
        if not results:
            return self.call("recall", query="invoices")
        if lesson := re.search(r"Invoices are kept in the (\w+)", results[0]):
            return {"content": lesson[1]}
        if len(results) < 3:
            return self.call("find_invoices", year=2020) if len(results) == 1 else self.call("track", thing="invoices")
        folder = re.search(r"folder\W+(\w+)", results[2])[1]
        if len(results) == 3:
            return self.call("note", insight=f"Invoices are kept in the {folder}.")
        return {"content": folder}

    def call(self, name, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"content": None, "tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]}


def example(name):
    return runpy.run_path(str(EXAMPLES / f"with_{name}.py"))["solve"]


def is_right(answer):
    return answer == "basement"


def openai_agents_agent(url):
    from agents import Agent, OpenAIChatCompletionsModel, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=url, api_key="none"))
    return Agent(name="clerk", instructions=OWN_INSTRUCTIONS, model=model, tools=[function_tool(find_invoices)])


async def openai_agents(url, memory):
    await example("openai_agents")(openai_agents_agent(url), TASK, is_right, memory)


async def pydantic_ai(url, memory):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, instructions=OWN_INSTRUCTIONS, tools=[find_invoices])
    await example("pydantic_ai")(agent, TASK, is_right, memory)


def chat_openai(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="scripted", base_url=url, api_key="none", use_responses_api=False)


async def langchain(url, memory):
    await example("langchain")(chat_openai(url), [find_invoices], TASK, is_right, memory)


async def langchain_sync(url, memory):
    from langchain.agents import create_agent

    from evoh_mcp.langchain import MemoryMiddleware

    episode = memory.begin(TASK)
    middleware = [MemoryMiddleware(episode, prompts=True)]
    agent = create_agent(chat_openai(url), [find_invoices], system_prompt=OWN_INSTRUCTIONS, middleware=middleware)
    episode.end(won=is_right(agent.invoke({"messages": [("user", TASK)]})["messages"][-1].text))


@pytest.mark.parametrize("where", ["in process", "server"])
@pytest.mark.parametrize("solve", [openai_agents, pydantic_ai, langchain, langchain_sync])
def test_track_repeats_another_tool_and_the_second_episode_recalls(solve, where, scripted_model, request, tmp_path):
    url = scripted_model(clerk := Clerk())
    if where == "server":
        address, folder = request.getfixturevalue("shared_server")
        (folder / "bank.json").write_text("{}")
        memory = Memory(address)
        memory.begin("Make the server read the emptied bank.").end(won=False)
        (folder / "sessions" / "episodes.jsonl").unlink()
    else:
        memory, folder = Memory(tmp_path), tmp_path

    async def twice():
        await solve(url, memory)
        await solve(url, memory)

    with memory:
        asyncio.run(twice())
    first, second = evoh.read_episodes(folder / "sessions")

    assert [(turn.verb, turn.kind) for turn in first.turns] == [
        ("recall", "harness"),
        ("find_invoices", "environment"),
        ("track", "harness"),
        ("note", "harness"),
        ("reply", "thought"),
    ]
    assert json.loads(first.turns[1].result) == find_invoices(2020)
    assert "basement" in first.turns[2].result
    assert (first.won, second.won, [turn.verb for turn in second.turns]) == (True, True, ["recall", "reply"])
    assert "Invoices are kept in the basement." in second.turns[0].result

    # What is sent before the conversation never changes, so a service can cache it.
    (fixed,) = {
        json.dumps([each["tools"], [m for m in each["messages"] if m["role"] == "system"]]) for each in clerk.requests
    }
    assert "memory tools" in fixed
    assert solve is langchain or OWN_INSTRUCTIONS in fixed

    rows = evoh.create("stage", "sft").chat_rows([folder / "sessions"])
    assert len(rows) == len(clerk.requests) == 7
    for turn, sent in zip(first.turns, clerk.requests, strict=False):
        roles = [(each["role"], each.get("tool_call_id", "")) for each in sent["messages"] if each["role"] != "system"]
        assert [(each.role, each.call_id) for each in turn.prompt.all_messages] == roles
        assert solve is langchain or OWN_INSTRUCTIONS in turn.prompt.system
        assert {each.name for each in turn.prompt.tools} == {each["function"]["name"] for each in sent["tools"]}
    system, task, *_, result, reply = rows[2].messages()
    assert ("memory tools" in system["content"], task["content"], "basement" in result["content"]) == (True, TASK, True)
    assert [each.action for each in first.turns[2].reply.tool_calls] == ['track {"thing": "invoices"}']
    assert (result["role"], reply["tool_calls"][0]["function"]["name"]) == ("tool", "track")


def test_a_pydantic_ai_tool_that_fails_is_recorded_as_failed(scripted_model, tmp_path):
    from pydantic_ai import Agent, ToolFailed
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def pay() -> str:
        raise ToolFailed("No funds.")

    url = scripted_model(lambda sent: {"content": "no"} if len(sent["messages"]) > 2 else Clerk().call("pay"))
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none"))
    with Memory(tmp_path) as memory:
        asyncio.run(example("pydantic_ai")(Agent(model, tools=[pay]), TASK, is_right, memory))
    (episode,) = evoh.read_episodes(tmp_path / "sessions")
    assert (episode.turns[0].kind, episode.turns[0].result) == ("invalid", "No funds.")


def test_an_mcp_error_under_the_agents_sdk_is_recorded_as_failed(shared_server, scripted_model, tmp_path):
    from agents.mcp import MCPServerStreamableHttp

    failing = Clerk().call("end_episode", episode="none such", won=True)
    url = scripted_model(lambda sent: {"content": "no"} if len(sent["messages"]) > 2 else failing)

    async def main(memory):
        async with MCPServerStreamableHttp(
            {"url": shared_server[0]}, tool_filter={"allowed_tool_names": ["end_episode"]}
        ) as server:
            await example("openai_agents")(openai_agents_agent(url).clone(mcp_servers=[server]), TASK, is_right, memory)

    with Memory(tmp_path) as memory:
        asyncio.run(main(memory))
    (episode,) = evoh.read_episodes(tmp_path / "sessions")
    assert (episode.turns[0].kind, "is not open" in episode.turns[0].result) == ("invalid", True)


@pytest.fixture(scope="module")
def shared_server(serving, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    with serving(f"memory={folder}") as (url, _):
        yield url, folder


def test_a_framework_may_take_the_tools_over_mcp_with_the_episode_in_a_header(serving, scripted_model, tmp_path):
    from agents import Runner
    from agents.mcp import MCPServerStreamableHttp

    from evoh_mcp.openai_agents import Hooks

    model = scripted_model(Clerk())

    async def main(url):
        episode = Memory(url).begin(TASK)
        async with MCPServerStreamableHttp({"url": url, "headers": {"Evoh-Episode": episode.id}}) as server:
            agent = openai_agents_agent(model).clone(mcp_servers=[server])
            episode.end(won=is_right((await Runner.run(agent, TASK, hooks=Hooks(episode))).final_output))

    with serving(f"memory={tmp_path}") as (url, _):
        asyncio.run(main(url))
    (episode,) = evoh.read_episodes(tmp_path / "sessions")
    assert (episode.won, [turn.verb for turn in episode.turns]) == (True, ["recall", "find_invoices", "track", "note"])


def test_a_session_survives_a_langgraph_checkpoint():
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph

    from evoh_bpe import Stores

    def look(state):
        session = Stores().begin(TASK)
        session.watch_tool("find_invoices", {}, json.dumps(find_invoices(2020)))
        return {"session": session.to_dict()}

    def answer(state):
        return {"answer": Stores().resume(state["session"]).call_tool("track", {"thing": "invoices"}).text}

    graph = StateGraph(dict).add_sequence([look, answer]).add_edge(START, "look")
    graph, thread = graph.compile(InMemorySaver(), interrupt_before=["answer"]), {"configurable": {"thread_id": "1"}}
    assert "answer" not in graph.invoke({}, thread)
    assert "basement" in graph.invoke(None, thread)["answer"]


def test_a_tool_that_raised_in_the_agents_sdk_stays_out_of_the_recipe(tmp_path):
    import agents
    from agents.tool_context import ToolContext

    from evoh_mcp.openai_agents import Hooks

    @agents.function_tool
    def wipe() -> str:
        raise OSError("refused")

    @agents.function_tool
    def archive() -> str:
        return "Done."

    async def call(tool, hooks):
        context = ToolContext(None, tool_name=tool.name, tool_call_id="1", tool_arguments="{}")
        await hooks.on_tool_end(context, None, tool, await tool.on_invoke_tool(context, "{}"))

    with Memory(tmp_path) as memory:
        episode = memory.begin("Tidy up.")
        for tool in (wipe, archive):
            asyncio.run(call(tool, Hooks(episode)))
        episode.end(won=True)
        assert "Win by archive: archive (" in memory.begin("Tidy up.").call_tool("recall", {"query": "tidy"})
