import evoh

RETRIEVAL = {"name": "dynamic-cheatsheet", "variant": "retrieval", "retriever": "bm25"}


def sheets_shown(studio):
    return [prompt.partition("Your cheatsheet:\n")[2].partition("\nObservation")[0] for prompt in studio.prompts("act")]


def test_each_task_sees_exactly_the_last_tagged_text(studio):
    replies = [
        "Here: <cheatsheet>One.</cheatsheet> Bye.",
        "No tags.",
        evoh.Reply("<cheatsheet>Two, cut o", finish="length"),
        "<cheatsheet></cheatsheet>",
    ]
    studio.answer("cheatsheet/rewrite", *replies)
    run = studio.run("dynamic-cheatsheet", limit=5)
    assert sheets_shown(studio) == ["", "One.", "One.", "Two, cut o", "Two, cut o"]
    assert "<old_sheet>\nOne.\n" in studio.prompts("cheatsheet/rewrite")[1]
    assert (run.summary().malformed, run.summary().memory_writes) == ({"curator": 3}, 2)


def test_the_curator_is_told_the_same_of_a_win_and_a_loss_apart_from_the_transcript(studio):
    for action in ("pull", "push"):
        studio.act(action)
        studio.run("dynamic-cheatsheet", limit=1)
    won, lost = (request.prompt for request in studio.requests if request.role == "curator")
    assert won.system == lost.system
    assert won.text.replace("pull\nIt opens.", "") == lost.text.replace("push\nIt holds, try 1.", "")


def test_the_retrieval_variant_curates_before_acting_from_the_three_nearest_attempts(studio):
    studio.act("push")
    studio.answer("cheatsheet/synthesise", *(f"<cheatsheet>Sheet {n}</cheatsheet>" for n in range(5)))
    studio.run(RETRIEVAL, limit=5)
    assert [request.role for request in studio.requests] == ["curator", "actor"] * 5
    assert sheets_shown(studio) == [f"Sheet {n}" for n in range(5)]
    prompts = studio.prompts("cheatsheet/synthesise")
    assert [prompt.count("> push") for prompt in prompts] == [0, 1, 2, 3, 3]
    assert "Sheet 3" in prompts[4]


def test_without_tags_the_raw_attempts_are_shown_and_the_sheet_stays(studio):
    studio.answer("cheatsheet/synthesise", "<cheatsheet>Kept.</cheatsheet>", "No tags.")
    run = studio.run(RETRIEVAL, limit=2)
    assert sheets_shown(studio)[1].endswith("> pull\nIt opens.")
    assert studio.memory(run)["sheet"] == "Kept."


def test_a_text_file_is_a_starting_sheet(studio, tmp_path):
    (tmp_path / "sheet.txt").write_text("Pull.\n")
    studio.run("dynamic-cheatsheet", memory=tmp_path / "sheet.txt", limit=1)
    assert sheets_shown(studio) == ["Pull."]
