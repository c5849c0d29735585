"""Run folders written record by record, so that every figure in a report can be worked out by hand."""

import base64
import json
import re
import zlib

import pytest
import yaml

import evoh
from evoh import Edit, Episode, Metrics, Prompt, Reply, StageFolder, StoreReply, Turn, Usage
from evoh_report.page import write_page
from evoh_report.study import read_study

HARNESS_VERBS = ("recall", "commit", "track", "note")


class Records:
    hostile = '</script><img src=x onerror="window.ran=1"><!-- [bold]$\\frac{a$ \x1b[2J'

    def __init__(self, root):
        self.root = root

    def turn(self, action, **fields):
        kind = "invalid" if not action else "harness" if action.split()[0] in HARNESS_VERBS else "environment"
        defaults = {
            "prompt": Prompt(f"Prompt before {action}", "The instructions."),
            "reply": Reply(f"<action>{action}</action>", usage=Usage(90, 0, 0, 10, 0.01)),
            "kind": kind,
            "observation": "You are in a kitchen.",
            "result": f"Result of {action}",
            "well_formed": bool(action),
            "admissible": bool(action),
            "had_effect": bool(action),
        }
        return Turn(action=action, **defaults | fields)

    def episode(self, task, actions, won=True, **fields):
        turns = [self.turn(each) if isinstance(each, str) else each for each in actions]
        defaults = {"split": "test", "family": "pick", "objective": f"solve {task}"}
        return Episode(
            task_id=task, won=won, turns=turns, **defaults | {"stop": "won" if won else "out_of_steps"} | fields
        )

    def run(self, name, **config):
        folder = self.root / name
        folder.mkdir(parents=True)
        (folder / "config.yaml").write_text(yaml.safe_dump({"method": "bpe", "seed": 0} | config, sort_keys=False))
        return folder

    def stage(self, folder, component="evaluate", episodes=(), metrics=(), edits=(), done=True, memory=None):
        folder.mkdir(exist_ok=True)
        identity = {"inputs": {"memory": [memory]}} if memory else {}
        evoh.write_json(
            folder / "stage.json", {"stage": component, "key": folder.name, "identity": identity, "done": done}
        )
        stage = StageFolder(folder)
        for episode in episodes:
            (stage.errors if episode.stop == "error" else stage.episodes).append(episode)
        for step, values in enumerate(metrics, start=1):
            stage.metrics.append(Metrics(step, values))
        for edit in edits:
            stage.edits.append(edit)
        return folder

    def evaluation(self, name, episodes, done=True, **config):
        return self.stage(self.run(name, **config), episodes=episodes, done=done)

    def training(self, name, success=(0.2, 0.4, 0.9), **config):
        """GRPO, then an evaluation with its memory: two wins, a loop and an error."""
        folder = self.run(name, stages={"grpo": {}, "evaluate": {}}, **config)
        metrics = [
            {"success": share, "reward": 10 * share, "harness_calls": 4.0 - step, "calls/recall": 1.0}
            | ({"calls/note": 3.0 - step} if step < 2 else {})
            | {"reward/success/contribution": 10 * share, "reward/spam/contribution": -0.1, "reward/spam/raw": 1.0}
            | {"kl": 0.01 * step, "entropy": 0.5, "memory/general_skills": 1.0}
            for step, share in enumerate(success)
        ]
        note = self.turn("note eggs hide", store_reply=StoreReply("Noted.", note="eggs hide"))
        rewards = {"success": 10.0, "spam": -0.1}
        played = [
            self.episode("train/a", ["look", note], split="train", update=update, rewards=rewards, retrieved=["gen_1"])
            for update in (1, 2, 3)
        ]
        edits = [
            Edit("add", "general_skills", "gen_1", "Look first.", {"title": "Search"}, evidence=("eggs hide",), step=1),
            Edit("add", "general_skills", "gen_2", "Hurry.", evidence=("train/a",), step=1),
            Edit("update", "general_skills", "gen_1", "Look in the fridge first.", step=2),
            Edit("remove", "general_skills", "gen_1", rejected="it has been recalled 3 times", step=3),
            Edit("remove", "general_skills", "gen_2", step=3),
        ]
        self.stage(folder / "grpo", "grpo", played, metrics, edits)
        egg = [
            self.turn("commit find egg", thought="Plan first.", changes={"progress": "1. find egg"}),
            self.turn("go to fridge 1", changes={"belief": "egg 1 in fridge 1"}),
            self.turn("recall egg", store_reply=StoreReply("Look in the fridge first.", retrieved=("gen_1",))),
            self.turn("take egg 1", changes={"belief": "egg 1 held"}),
        ]
        scored = [
            self.episode("test/egg", egg, retrieved=["gen_1"]),
            self.episode("test/mug", ["take mug 1", "heat mug 1"], family="heat"),
            self.episode("test/pan", ["look"] * 6, won=False, family="heat"),
            self.episode("test/cup", [], won=False, stop="error", error="The service is down."),
        ]
        self.stage(folder / "evaluate", episodes=scored, memory="grpo")
        return folder

    def hostile_run(self):
        """Every text that a model, an environment or a user controls is the same hostile one."""
        text = self.hostile
        reply = StoreReply(text, retrieved=(text,), note=text)
        fields = {"prompt": Prompt(text, text), "reply": Reply(text, text), "thought": text, "observation": text}
        turn = self.turn(text, kind="harness", result=text, store_reply=reply, changes={text: text}, **fields)
        episodes = [
            self.episode(text + task, [turn], family=family, split=text, objective=text, rewards={text: 1.0})
            for task, family in (("1", text), ("2", "=1+1"), ("3", "__proto__"))
        ]
        folder = self.run("<img src=x onerror=ran=1>$script", method=text)
        edits = [Edit("add", text, text, text, {"title": text}, evidence=(text,), step=1)]
        return self.stage(folder, episodes=episodes, metrics=[{f"memory/{text}": 1, text: 2}], edits=edits)

    def page(self, *folders, **options):
        path = self.root / f"report-{len(list(self.root.glob('*.html')))}.html"
        write_page(read_study(folders), path, **options)
        return path

    def content(self, *folders, **options):
        """What a page holds, with its charts by name."""
        packed = re.search(r'id="content">([^<]*)<', self.page(*folders, **options).read_text())[1]
        content = json.loads(zlib.decompress(base64.b64decode(packed)))
        sections = content["result_sections"] + content["training_sections"]
        charts = (chart for section in sections for chart in section["charts"])
        return content | {"charts": {each["name"]: {s["name"]: s for s in each["series"]} for each in charts}}


@pytest.fixture
def records(tmp_path):
    return Records(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command in this process, and return its exit status and all that it printed."""
    from evoh.cli.main import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return run
