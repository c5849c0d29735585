"""Ollama accepts what it cannot honour: it cuts a long prompt, and ignores the chat template's flag for thinking."""

import pytest

import evoh
from evoh import Message, Prompt, Request
from plugins.llm.tests import tool_worlds
from plugins.llm.tests.real_server import OLLAMAS_CONTEXT, ollama_server
from plugins.llm.tests.rigged_model import THOUGHT, make_model

pytestmark = pytest.mark.slow

GO = Request(Prompt("Go.", tools=tool_worlds.Buttons.tools))


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with ollama_server(folder, make_model(folder)) as server:
        yield server


def conversation(*tokens):
    """A letter is a token."""
    roles = ["user", "assistant"] * len(tokens)
    return Request(Prompt("", messages=tuple(Message(role, "a" * n) for role, n in zip(roles, tokens, strict=False))))


@pytest.mark.parametrize("stream", [False, True])
def test_calls_thinking_and_the_limit(ollama, ask, stream):
    reply = ask(ollama.policy(stream=stream), GO)
    assert ([call.name for call in reply.tool_calls], reply.reasoning.strip()) == (["press", "press"], THOUGHT)
    assert ask(ollama.policy(stream=stream, max_tokens=3), conversation(2)).usage.output_tokens == 3
    assert ask(ollama.policy(stream=stream, thinking=False), GO).reasoning == ""


def test_a_prompt_that_only_just_fits_passes(ollama, ask):
    assert ask(ollama.policy(), conversation(OLLAMAS_CONTEXT - 200)).text


@pytest.mark.parametrize(
    ("tokens", "stream"),
    [([OLLAMAS_CONTEXT + 100], False), ([300, 20, OLLAMAS_CONTEXT - 200], True)],
    ids=["cut", "dropped"],
)
def test_a_prompt_that_loses_a_little_is_too_long(ollama, ask, tokens, stream):
    with pytest.raises(evoh.PromptTooLong, match="cuts prompts"):
        ask(ollama.policy(stream=stream), conversation(*tokens))
