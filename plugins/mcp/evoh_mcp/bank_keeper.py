"""Consolidates ended episodes, and keeps a copy of the bank that calls can read while it does."""

import threading
from pathlib import Path

import evoh
from evoh import Prompt, Store
from evoh.toolkit import open_policy
from evoh_bpe import Stores
from evoh_mcp.recording import Recorder
from evoh_mcp.settings import Settings, build
from evoh_memory.folder import Revision, SharedFolder

ROLE = "consolidator"
REPLY_TOKENS = 8192
EPISODES_PER_ROUND = 32


class BankKeeper:
    def __init__(self, settings: Settings, memory: Path, recorder: Recorder) -> None:
        self._settings, self._recorder = settings, recorder
        self.folder = SharedFolder(memory.resolve())
        self._working = threading.Lock()
        self._revision: Revision | None = None
        self.latest: Store = build("store", settings.experience, "experience")
        """The bank as last read. It never learns, and `load` swaps its contents at once, so reading needs no lock."""
        self._check_model()
        learner = build("store", settings.experience, "experience")
        self._learner = Stores(belief=None, progress=None, experience=learner, model=self.ask)
        if not self.folder.has_memory():
            Stores().save(self.folder.path)
        self.folder.protect()
        self._read_if_changed()

    def catch_up(self) -> None:
        """Consolidate while a batch is waiting, and pick up what other processes and people have changed."""
        batch = self._settings.batch
        with self._working:
            self._read_if_changed()
            while self._settings.learn and len(self.folder.queued()) >= batch:
                self._recorder.add_edits(self._learner.learn_queued(self.folder.path, max(batch, EPISODES_PER_ROUND)))
                self._read_if_changed()

    def _read_if_changed(self) -> None:
        revision = self.folder.revision()
        if revision != self._revision:
            self.latest.load(self.folder.path)
            self._revision = revision

    def _check_model(self) -> None:
        policy = self._settings.policy
        if self.latest.roles and policy is None:
            raise evoh.InputError("This consolidator needs a language model. Set policy=NAME and policy.model=MODEL.")
        if policy is not None:
            if not self.latest.roles:
                raise evoh.InputError("Nothing would use the policy. Set experience.consolidator=model too.")
            built, cap = build("policy", policy), self._settings.max_dollars
            built.check()
            if cap is not None and built.price(evoh.Usage()) is None:
                raise evoh.InputError("max_dollars needs the model's prices. Set policy.prices.")

    async def ask(self, prompt: Prompt) -> str:
        # A policy for each call, since its connections belong to one event loop and each round has its own.
        settings = self._settings
        async with open_policy(settings.policy, self._recorder.folder, settings.max_dollars) as ask:
            reply = await ask(evoh.Request(prompt, purpose="consolidate", max_tokens=REPLY_TOKENS))
        self._recorder.add_call(evoh.Call(ROLE, prompt, reply, "consolidate"))
        if reply.finish != "stop":
            raise evoh.EpisodeError(f"The consolidator's reply ended with {reply.finish!r}.")
        return reply.text
