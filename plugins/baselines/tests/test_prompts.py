"""What every method's prompt promises: the current objective, and settings that are obeyed or refused."""

from dataclasses import dataclass, field

import pytest

import evoh
from evoh_memory import PromptStyle, StyledAgent

ERRANDS = ("fetch the apple", "water the fern", "wind the clock")
BM25 = {"retriever": "bm25"}
STYLED = {
    "bpe": {},
    "react": {},
    "reasoningbank": BM25,
    "skillrl": {},
    "skillos": {},
    "memp": BM25,
    "dynamic-cheatsheet": {},
    "ace": {},
}
LAYOUTS = {
    "turn": {},
    "native": {"calls": "native"},
    "conversation": {"layout": "conversation"},
    "native conversation": {"layout": "conversation", "calls": "native"},
    "compacted": {"layout": "conversation", "compact_at": 1},
}
EVERY_PROMPT = {
    f"{name}, {layout}": {"name": name, "prompt": prompt} | options
    for name, options in STYLED.items()
    for layout, prompt in LAYOUTS.items()
} | {"few-shot": {"name": "react", "form": "few-shot"}, "expel": {"name": "expel"} | BM25}


class Errands(evoh.Environment):
    """Every second step finishes an errand and brings the next. Only the objective names it."""

    def describe(self):
        return evoh.EnvironmentInfo(("train", "test"), "Run errands.", isolated=False)

    def tasks(self, split):
        return [evoh.Task(f"{split}/0", split)]

    def reset(self, task, seed):
        self.steps = 0
        return evoh.Observation("A hall.", ERRANDS[0])

    def step(self, action):
        self.steps += 1
        if self.steps == 2 * len(ERRANDS):
            return evoh.Observation("All done.", won=True, ended=True)
        return evoh.Observation(f"Step {self.steps}.", "" if self.steps % 2 else ERRANDS[self.steps // 2])


class Counter(StyledAgent):
    """`add N` changes a section, and answers with other words."""

    total = 0

    def sections(self):
        return [("Total", str(self.total))]

    def answer(self, verb, argument):
        self.total += int(argument)
        return evoh.Handled(evoh.StoreReply("Added."))


@dataclass
class Counting(evoh.Method):
    prompt: PromptStyle = field(default_factory=PromptStyle)
    verb: str = "add"

    async def begin(self, briefing, models):
        return Counter(briefing, self.prompt, verbs=[evoh.Verb(self.verb, "number", "adds to the total.")])


class Plugin:
    @evoh.hookimpl
    def evoh_environments(self):
        return {"errands": Errands}

    @evoh.hookimpl
    def evoh_methods(self):
        return {"counting": Counting}


@pytest.fixture
def play(studio):
    studio.fake.supports_messages = studio.fake.supports_tools = True
    studio.answer("act", lambda request: request.situation.reply(evoh.Decision("", "work")))

    def episode(method, max_steps=6):
        (played,) = studio.run(method, env="errands", max_steps=max_steps).episodes
        return played

    with evoh.use_plugin(Plugin()):
        yield episode


def last_named(prompt):
    text = "\n".join(message.text for message in prompt.all_messages)
    return max((errand for errand in ERRANDS if errand in text), key=text.rfind)


# The methods that share ReAct's agent add little to it, so the quick tests leave them out.
@pytest.mark.parametrize(
    "method",
    [
        pytest.param(method, id=label, marks=() if method["name"] in ("bpe", "react", "expel") else pytest.mark.slow)
        for label, method in EVERY_PROMPT.items()
    ],
)
def test_the_last_objective_in_a_prompt_is_the_current_one(play, method):
    assert [last_named(turn.prompt) for turn in play(method).turns] == [each for each in ERRANDS for _ in range(2)]


@pytest.mark.parametrize("method", ["few-shot", "react, turn", "react, conversation"])
def test_the_objective_outlasts_the_turn_that_brought_it(studio, play, method):
    def with_no_history(request):
        if request.situation.view.history:
            raise evoh.PromptTooLong("too long")
        return request.situation.reply(evoh.Decision("", "work"))

    studio.answer("act", with_no_history)
    assert [last_named(turn.prompt) for turn in play(EVERY_PROMPT[method]).turns[1::2]] == list(ERRANDS)


def test_a_judge_is_told_every_objective(studio, play):
    play("skillos")
    assert "<task>\nfetch the apple\nThen: water the fern\nThen: wind the clock\n</task>" in studio.prompts("judge")[0]


def test_a_methods_own_action_is_described_and_answered(studio, play):
    studio.act("Add [2]", "work")
    first, second = play("counting", max_steps=2).turns
    assert "- add [number]: adds to the total." in first.prompt.system
    assert (first.kind, first.result, second.kind) == ("harness", "Added.", "environment")
    assert "Total: 2" in second.prompt.text


def test_a_conversation_repeats_a_section_only_when_it_has_changed(studio, play):
    add, work = evoh.ToolCall("add", '{"number": "2"}'), evoh.ToolCall("act", '{"command": "add 5"}')
    studio.answer("act", evoh.Reply("", tool_calls=(add, work)), evoh.Reply("", tool_calls=(work,)))
    turns = play({"name": "counting", "prompt": LAYOUTS["native conversation"]}, max_steps=4).turns
    assert [turn.kind for turn in turns] == ["harness", "environment", "environment", "environment"]
    assert ["Total: 2" in turn.prompt.messages[-1].text for turn in turns[2:]] == [True, False]


def test_an_action_cannot_take_the_name_of_a_tool(play):
    with pytest.raises(evoh.InputError, match="has a tool named 'act'"):
        play({"name": "counting", "verb": "act", "prompt": {"calls": "native"}})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("react", {"form": "few-shot", "prompt": {"calls": "native"}}, "prompt.calls has no effect with form=few-shot"),
        ("react", {"form": "few-shot", "prompt": {"layout": "conversation"}}, "prompt.layout has no effect"),
        ("react", {"form": "few-shot", "prompt": {"history": 2}}, "prompt.history has no effect"),
        ("react", {"examples": 4}, "examples has no effect without form=few-shot"),
        ("dynamic-cheatsheet", {"top_k": 1}, "top_k has no effect without variant=retrieval"),
        ("dynamic-cheatsheet", BM25, "retriever has no effect"),
        ("ace", BM25, "retriever has no effect without merge_above"),
        ("ace", {"validation_games": 8}, "without validate_every"),
        ("memp", BM25 | {"min_cosine": 0.5}, "min_cosine has no effect"),
        ("skillrl", BM25, "without retrieval=similarity"),
        ("skillrl", {"evolve_every": None, "weak_below": 0.9}, "weak_below has no effect without evolve_every"),
    ],
)
def test_a_setting_that_nothing_would_read_is_refused(name, options, message):
    with pytest.raises(evoh.InputError, match=message):
        evoh.create("method", name, **options)


def test_the_control_trains_on_the_streams_of_its_method(studio):
    method = {"name": "no-retrieval", "of": {"name": "skillos", "stream_length": 3}}
    assert len(list(studio.run(method, {"streams": {"rollouts": 1}})["streams"].episodes)) == 3
