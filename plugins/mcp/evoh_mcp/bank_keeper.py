"""Consolidates ended episodes, and keeps a copy of the bank that calls can read while it does."""

import threading
from pathlib import Path

import evoh
from evoh import Briefing, Episode, Observation, Prompt, Store, StoreReply
from evoh_bpe import Stores
from evoh_mcp.recording import Recorder
from evoh_mcp.settings import Settings, build
from evoh_memory.folder import Revision, SharedFolder

ROLE = "consolidator"
REPLY_TOKENS = 8192
EPISODES_PER_ROUND = 32

_NO_TASK = Briefing(evoh.Task("", ""), Observation(""), evoh.EnvironmentInfo(splits=()))


class BankKeeper:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self._settings, self._recorder = settings, recorder
        self._folder = SharedFolder(Path(settings.memory).expanduser().resolve())
        self._working = threading.Lock()
        self._revision: Revision | None = None
        self.latest: Store = self._new_store()
        """The bank as last read. It is replaced and never changed, so reading it needs no lock."""
        self._check_model()
        if not self._folder.has_memory():
            Stores().save(self._folder.path)
        self._read_if_changed()

    def enqueue(self, episode: Episode) -> None:
        if self._settings.learn:
            self._folder.enqueue(episode)

    def catch_up(self) -> None:
        """Consolidate while a batch is waiting, and pick up what other processes and people have changed."""
        batch = self._settings.batch
        with self._working:
            self._read_if_changed()
            while self._settings.learn and len(self._folder.queued()) >= batch:
                stores = Stores(belief=None, progress=None, experience=self._new_store(), model=self._ask)
                self._recorder.add_edits(stores.learn_queued(self._folder.path, max(batch, EPISODES_PER_ROUND)))
                self._read_if_changed()

    def _read_if_changed(self) -> None:
        revision = self._folder.revision()
        if revision != self._revision:
            store = self._new_store()
            store.load(self._folder.path)
            # The first recall builds the index. Doing it here keeps that cost out of an agent's call.
            store.open(_NO_TASK).view()
            self.latest, self._revision = store, revision

    def _new_store(self) -> Store:
        store: Store = build("store", self._settings.experience, "experience")
        return store

    def _check_model(self) -> None:
        policy = self._settings.policy
        if self.latest.roles and policy is None:
            raise evoh.InputError("This consolidator needs a language model. Set policy=NAME and policy.model=MODEL.")
        if policy is not None:
            if not self.latest.roles:
                raise evoh.InputError("Nothing would use the policy. Set experience.consolidator=model too.")
            build("policy", policy).check()

    async def _ask(self, prompt: Prompt) -> str:
        # A policy for each call, since its connections belong to one event loop and each round has its own.
        policy: evoh.Policy = build("policy", self._settings.policy or "")
        try:
            reply = await policy.reply(evoh.Request(prompt, ROLE, "consolidate", max_tokens=REPLY_TOKENS))
        finally:
            await policy.close()
        self._recorder.add_call(evoh.Call(ROLE, prompt, reply, "consolidate"))
        if reply.finish != "stop":
            raise evoh.EpisodeError(f"The consolidator's reply ended with {reply.finish!r}.")
        return reply.text


class LatestExperience(Store):
    """Answers from the keeper's latest bank, so that an open episode sees new lessons and holds no old bank."""

    def __init__(self, keeper: BankKeeper, briefing: Briefing = _NO_TASK) -> None:
        self._keeper, self._briefing = keeper, briefing
        self.verbs = keeper.latest.verbs
        self.own_notes = getattr(keeper.latest, "own_notes", None)
        self._notes: list[tuple[str, str]] = []

    def open(self, briefing: Briefing) -> Store:
        return LatestExperience(self._keeper, briefing)

    def act(self, verb: str, argument: str) -> StoreReply:
        reply = self._opened().act(verb, argument)
        if reply.note:
            self._notes.append((verb, argument))
        return reply

    def view(self) -> StoreReply:
        return self._opened().view()

    def _opened(self) -> Store:
        store = self._keeper.latest.open(self._briefing)
        for verb, note in self._notes:
            store.act(verb, note)
        return store
