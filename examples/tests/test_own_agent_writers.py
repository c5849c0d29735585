"""Several writers on one memory folder, some of which die halfway."""

import itertools
import multiprocessing
import multiprocessing.connection
import os
import random
import shutil
import string
from pathlib import Path

import pytest

import evoh
from evoh_bpe import Stores
from evoh_memory.bank import load_bank
from evoh_memory.folder import SharedFolder

CAPACITY = 40


def episode(note):
    session = Stores().begin("a task")
    session.call(f"note {note}")
    return session.end(won=True)


def lessons(folder):
    return [lesson.advice for lesson in load_bank(folder).general]


def opened(folder, **options):
    stores = Stores(experience=evoh.create("store", "experience", **options))
    if folder.exists():
        stores.load(folder)
    return stores


def learn_and_save(folder, note, **options):
    stores = opened(folder, **options)
    stores.learn(episode(note))
    stores.save(folder)


@pytest.mark.parametrize("seeded", [False, True])
def test_two_writers_that_loaded_together_keep_each_others_lessons(tmp_path, seeded):
    folder = tmp_path / "memory"
    if seeded:
        Stores().save(folder)
    one, other = opened(folder), opened(folder)
    for stores, note in ((one, "apples"), (other, "boats"), (one, "cats"), (other, "doors")):
        stores.learn(episode(note))
        stores.save(folder)
        stores.save(folder)
    assert lessons(folder) == ["apples", "boats", "cats", "doors"]
    assert load_bank(folder).meta["updates"] == 4


def test_a_backup_on_the_side_loses_no_lesson_of_another_writer(tmp_path):
    folder, backup = tmp_path / "memory", tmp_path / "backup"
    learn_and_save(folder, "apples")
    learn_and_save(backup, "stale")
    stores = opened(folder)
    stores.learn(episode("boats"))
    stores.save(backup)
    learn_and_save(folder, "cats")
    stores.save(folder)
    assert (lessons(backup), lessons(folder)) == (["apples", "boats"], ["apples", "cats", "boats"])


def test_a_hand_edit_between_load_and_save_is_kept(tmp_path):
    learn_and_save(tmp_path, "apples")
    stores = opened(tmp_path)
    (tmp_path / "bank.json").write_text((tmp_path / "bank.json").read_text().replace("apples", "apricots"))
    stores.learn(episode("boats"))
    stores.save(tmp_path)
    assert lessons(tmp_path) == ["apricots", "boats"]


class Killed(BaseException):
    pass


def test_a_kill_at_any_file_operation_neither_loses_nor_repeats_a_queued_episode(tmp_path, monkeypatch):
    learn_and_save(tmp_path / "start", "apples")
    SharedFolder(tmp_path / "start").enqueue(episode("boats"))
    for survived in itertools.count():
        folder = Path(shutil.copytree(tmp_path / "start", tmp_path / str(survived)))
        countdown = iter(range(survived))

        def dying(operation, countdown=countdown):
            def wrapped(*arguments, **options):
                if next(countdown, None) is None:
                    raise Killed
                return operation(*arguments, **options)

            return wrapped

        with monkeypatch.context() as patch:
            for name in ("replace", "rename", "unlink", "mkdir"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            try:
                Stores().learn_queued(folder)
                break
            except Killed:
                pass
        assert lessons(folder) in (["apples"], ["apples", "boats"])
        Stores().learn_queued(folder)
        assert (lessons(folder), load_bank(folder).meta["updates"]) == (["apples", "boats"], 2)
        assert (len(SharedFolder(folder).history()), SharedFolder(folder).queued()) == (2, [])
    assert survived > 10


def write_forever(folder, seed, acknowledgements):
    rng = random.Random(seed)
    while True:
        note = " ".join("".join(rng.choices(string.ascii_lowercase, k=12)) for _ in range(3))
        learn_and_save(folder, note, capacity=CAPACITY)
        acknowledgements.send(note)


def read_to_end(pipe):
    try:
        while True:
            yield pipe.recv()
    except EOFError:
        pipe.close()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="starts its many writers by forking")
def test_eight_writers_that_are_killed_at_random_lose_no_acknowledged_lesson(tmp_path):
    folder, rng, seeds = tmp_path / "memory", random.Random(0), itertools.count()
    context = multiprocessing.get_context("fork")
    writers, acknowledged, kills = {}, [], 0

    def start():
        ours, theirs = context.Pipe(duplex=False)
        writers[ours] = context.Process(target=write_forever, args=(folder, next(seeds), theirs))
        writers[ours].start()
        theirs.close()

    def kill(pipe):
        process = writers.pop(pipe)
        process.kill()
        process.join()
        acknowledged.extend(read_to_end(pipe))
        return process.exitcode

    try:
        for _ in range(8):
            start()
        while len(acknowledged) < 4 * CAPACITY or kills < 30:
            # A writer that fails by itself closes its pipe, and `recv` then fails the test.
            ready = multiprocessing.connection.wait(list(writers), timeout=rng.uniform(0, 0.05))
            acknowledged += [pipe.recv() for pipe in ready]
            # Half of the kills hit a writer that has just saved, since it is the likeliest to hold the lock again.
            multiprocessing.connection.wait([], timeout=rng.uniform(0, 0.01))
            assert kill(rng.choice(ready if ready and rng.random() < 0.5 else list(writers))) == -9
            kills += 1
            start()
    finally:
        for pipe in list(writers):
            kill(pipe)
    learn_and_save(folder, "the last", capacity=CAPACITY)

    assert set(acknowledged) <= set(lessons(folder))
    edits = [edit for change in SharedFolder(folder).history() for edit in change.edits]
    assert [edit.text for edit in edits] == lessons(folder)
