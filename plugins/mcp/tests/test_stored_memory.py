"""A memory folder and a session that the second release wrote."""

import json
import shutil
from pathlib import Path

import evoh
from evoh_bpe import Stores
from evoh_mcp import Memory
from evoh_memory.bank import load_bank

STORED = Path(__file__).with_name("stored")


def test_a_folder_opens_with_its_bank_queue_removals_history_and_sessions(cli, tmp_path):
    folder = shutil.copytree(STORED / "memory", tmp_path / "memory")
    with Memory(folder) as memory:
        episode = memory.begin("Tidy up.")
        episode.call_tool("note", {"insight": "Shred every receipt."})
        episode.end(won=True)
    kept = ["Invoices are kept in the basement.", "The archive closes at noon."]
    assert [lesson.advice for lesson in load_bank(folder).general] == kept
    assert "receipt" not in (folder / "bank.json").read_text()
    for change in (6, 4):
        cli("bank", "revert", folder, change)
    bank = load_bank(folder)
    assert (bank.general[-1].advice, bank.priors) == ("Shred every receipt.", {"mug": ["shelf", "drawer"]})
    first, *others = evoh.read_episodes(folder / "sessions")
    assert (first.turns[0].prompt.text, len(others)) == ("user: Find the invoices.", 3)


def test_a_session_resumes():
    session = Stores().resume(json.loads((STORED / "session.json").read_text()))
    assert session.call("track INV1 folder") == "INV1: folder=basement (step 1: find)"
    assert session.state() == "Plan: read it (open)"
