"""Every role plays with the weights that the config promises it, or the run is refused."""

from dataclasses import dataclass

import pytest

import evoh


@dataclass
class Echo(evoh.Policy):
    """Says which weights it has, and at which temperature it was asked."""

    temperature: float = 1.0
    style: str = ""
    weights: str = "untrained"
    finish: str = "stop"
    action: str = "<action>forward</action>"

    def use_weights(self, folder):
        self.weights = folder.parent.name

    async def reply(self, request):
        temperature = self.temperature if request.temperature is None else request.temperature
        return evoh.Reply(f"{self.weights} {temperature} {self.action}", finish=self.finish)


@dataclass
class Train(evoh.Stage):
    """Puts a live model in its role's place, and asks a judge."""

    role: str = "actor"
    makes = ("weights",)

    def roles(self, method):
        return (self.role, "judge")

    def run(self, job):
        job.folder.weights.mkdir()
        job.use_policy(self.role, Echo(weights="live"))
        job.run(job.models.ask("judge", evoh.Prompt("Well?"), str))


class Plugin:
    @evoh.hookimpl
    def evoh_policies(self):
        return {"echo": Echo}

    @evoh.hookimpl
    def evoh_stages(self):
        return {"train": Train}


@pytest.fixture
def run(corridor):
    with evoh.use_plugin(Plugin()):
        yield lambda stages, *overrides: evoh.run({"stages": stages}, *corridor, "policy=echo", *overrides)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"train": {}, "collect": {"weights": "train"}}, r"calls only 'teacher'.*stages.collect.role=actor"),
        ({"train": {"role": "curator"}, "evaluate": {"weights": "train"}}, "trained for the role 'curator'"),
        ({"train": {}, "more": {"name": "train"}, "evaluate": {"weights": ["train", "more"]}}, "two models"),
    ],
)
def test_weights_that_no_role_would_use_are_refused(run, stages, message):
    with pytest.raises(evoh.InputError, match=message):
        run(stages)


@pytest.mark.parametrize("fix", ["stages.collect.role=actor", "roles.teacher.temperature=0.5"])
def test_a_collection_can_play_with_trained_weights(run, fix):
    folder = run({"train": {}, "collect": {"weights": "train"}}, fix).folder
    assert {each.turns[0].reply.text.split()[0] for each in evoh.read_episodes(folder / "collect")} == {"train"}


@pytest.mark.parametrize(("overrides", "answer"), [((), "live 1.0"), (("roles.judge.temperature=0.2",), "live 0.2")])
def test_a_role_that_sets_a_sampling_option_still_gets_the_live_model(run, overrides, answer):
    folder = run({"train": {}}, *overrides).folder
    assert next(iter(evoh.StageFolder(folder / "train").calls)).reply.text.startswith(answer)


def test_a_role_that_the_live_model_cannot_serve_is_refused(run):
    with pytest.raises(evoh.InputError, match=r"roles.judge.style.*roles.judge.name"):
        run({"train": {}}, "roles.judge.style=terse")


@pytest.mark.parametrize(
    ("finish", "action", "share", "warns"),
    [("stop", "<act", 0, False), ("length", "<act", 1, True), ("length", "</think><action>forward</action>", 1, False)],
)
def test_the_summary_gives_the_share_of_replies_that_were_cut_off(run, finish, action, share, warns):
    summary = run({"evaluate": {}}, {"policy": {"finish": finish, "action": action}, "max_steps": 3}).summary
    assert summary.truncated_share == share
    assert any("max_tokens" in warning for warning in summary.warnings) == warns
