import asyncio
import shutil

import filelock
import pytest

import evoh

STAGES = {"stages": {"collect": {"limit": 4}, "evaluate": {"memory": "collect"}}}


def ids(folder):
    return [episode.task_id for episode in evoh.read_episodes(folder)]


def test_memory_flows_between_stages_and_is_frozen_in_an_evaluation(corridor):
    folder = evoh.run(STAGES, *corridor).folder
    collected = ids(folder / "collect")
    assert [episode.retrieved for episode in evoh.read_episodes(folder / "collect")] == [
        [],
        [],
        collected[:2],
        collected[:2],
    ]
    assert [episode.retrieved for episode in evoh.read_episodes(folder / "evaluate")] == [collected] * 6
    assert list(evoh.open_run(folder)) == ["collect", "evaluate"]


def test_settings_for_evaluation_do_not_reach_training(corridor):
    folder = evoh.run({"stages": {"collect": {}, "evaluate": {}}}, *corridor, "split=valid", "limit=1").folder
    assert sorted(ids(folder / "collect")) == [f"train/{n}" for n in range(6)]
    assert len(ids(folder / "evaluate")) == 1


def test_holdout_is_taken_out_of_train(corridor):
    folder = evoh.run({"stages": {"collect": {}, "evaluate": {"split": ["holdout"]}}}, *corridor, "holdout=2").folder
    held, trained = ids(folder / "evaluate-holdout"), ids(folder / "collect")
    assert len(held) == 2
    assert sorted(held + trained) == [f"train/{n}" for n in range(6)]


def test_a_limit_picks_the_same_games_for_every_seed(corridor, tmp_path):
    one, other = (evoh.evaluate(*corridor, "env.size=50", limit=9, seed=s, out=tmp_path / str(s)) for s in (1, 2))
    assert ids(one.folder) != ids(other.folder)
    assert sorted(ids(one.folder)) == sorted(ids(other.folder))
    assert one.summary.games_hash == other.summary.games_hash


def test_a_config_that_changes_results_is_refused_with_the_difference(corridor):
    folder = evoh.evaluate(*corridor).folder
    before = (folder / "config.yaml").read_text()
    with pytest.raises(evoh.InputError, match=r"env\.size: the default -> 3\n  max_steps: 70 -> 5"):
        evoh.evaluate(*corridor, "max_steps=5", "env.size=3")
    assert (folder / "config.yaml").read_text() == before
    assert evoh.evaluate(*corridor, "workers=2", "timeout=9", "policy.pause=1", "env.size=6").summary.episodes == 6


def test_runs_share_the_stages_that_they_have_in_common(corridor, tmp_path):
    for name, replies in (("a", "[x]"), ("b", "[y]")):
        teacher = corridor[2].replace("policy=", "roles.teacher=")
        evoh.run(STAGES, *corridor, teacher, f"policy.replies={replies}", out=tmp_path / name, shared=tmp_path / "all")
    assert (tmp_path / "a/collect").resolve() == (tmp_path / "b/collect").resolve()
    assert (tmp_path / "a/evaluate").resolve() != (tmp_path / "b/evaluate").resolve()


def test_an_online_method_is_marked_and_an_unused_memory_is_warned_of(corridor, tmp_path):
    online = evoh.evaluate(*corridor, "method.online=true").summary
    assert (online.learned, online.memory_writes, online.memory_reads, online.warnings) == (True, 6, 4, [])
    frozen = evoh.evaluate(*corridor, out=tmp_path / "frozen").summary
    assert not frozen.learned
    assert ["never written" in frozen.warnings[0], "never read" in frozen.warnings[1]] == [True, True]


def test_a_second_process_on_the_same_stage_is_refused(corridor, tmp_path):
    (tmp_path / "run").mkdir()
    with filelock.FileLock(tmp_path / "run" / ".lock"), pytest.raises(evoh.EvohError, match="Another process"):
        evoh.evaluate(*corridor)


def test_a_torn_last_line_is_repaired_and_only_its_episode_is_replayed(corridor, tmp_path):
    folder = evoh.evaluate(*corridor).folder
    whole = (folder / "episodes.jsonl").read_bytes()
    (folder / "episodes.jsonl").write_bytes(whole[:-40])
    evoh.evaluate(*corridor, f"env.pids={tmp_path / 'resets'}")
    assert (folder / "episodes.jsonl").read_bytes() == whole
    assert len((tmp_path / "resets").read_text().split()) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: [lines[0], lines[1][:30] + b"\n", *lines[2:]], "damaged at line 2"),
        (lambda lines: [*lines, lines[0]], "twice"),
        (lambda lines: [lines[0].replace(b'"version":1', b'"version":7')], "format version 7"),
        (lambda lines: [b"".join(lines).decode().encode("utf-16")], "not UTF-8"),
    ],
)
def test_other_damage_is_named_and_left_alone(corridor, damage, message):
    path = evoh.evaluate(*corridor).folder / "episodes.jsonl"
    damaged = b"".join(damage(path.read_bytes().splitlines(keepends=True)))
    path.write_bytes(damaged)
    with pytest.raises(evoh.InputError, match=message):
        evoh.evaluate(*corridor)
    assert path.read_bytes() == damaged


def test_an_episode_file_saved_by_an_editor_reads_the_same(corridor, tmp_path):
    path = evoh.evaluate(*corridor).folder / "episodes.jsonl"
    (tmp_path / "saved.jsonl").write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").strip())
    assert list(evoh.read_episodes(tmp_path / "saved.jsonl")) == list(evoh.read_episodes(path))


@pytest.mark.parametrize("name", ["memory/notes.txt", "config.yaml", "results.json"])
def test_a_folder_with_other_files_is_not_written_to(corridor, tmp_path, name):
    (mine := tmp_path / "run" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(evoh.InputError, match="could be lost"):
        evoh.evaluate(*corridor)
    assert mine.read_text() == "mine"


def test_a_stage_with_nothing_to_lose_takes_the_corrected_config(corridor):
    assert evoh.evaluate(*corridor, "policy.longest_prompt=1").summary.errors == 6
    assert evoh.evaluate(*corridor).summary.won == 6


def test_a_result_is_not_passed_off_as_that_of_an_edited_memory_or_model(corridor, tmp_path):
    folder = evoh.run(STAGES, *corridor).folder
    (folder / "collect/memory/diary.json").write_text("[]")
    with pytest.raises(evoh.InputError, match=r"the input .*collect/memory"):
        evoh.run(STAGES, *corridor)
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("1")
    evoh.evaluate(*corridor, f"policy.model={model}", out=tmp_path / "scored")
    (model / "config.json").write_text("2")
    with pytest.raises(evoh.InputError, match="model contents"):
        evoh.evaluate(*corridor, f"policy.model={model}", out=tmp_path / "scored")


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"fit": {"episodes": "evaluate"}}, "Only `train`"),
        ({"collect": {"memory": "evaluate"}}, "hands memory on"),
        ({"collect": {"holdout": 1}}, "held-out games"),
    ],
)
def test_nothing_learns_from_an_evaluation(corridor, later, message):
    with pytest.raises(evoh.InputError, match=message):
        evoh.run({"stages": {"evaluate": {"learn": True}} | later}, *corridor)


def test_a_copied_run_resumes_in_its_own_folder(corridor, tmp_path):
    copy = shutil.copytree(evoh.evaluate(*corridor).folder, tmp_path / "copy")
    assert evoh.run(copy / "config.yaml").folder == copy


def test_it_runs_inside_a_running_event_loop(corridor):
    async def notebook_cell():
        return evoh.evaluate(*corridor)

    assert asyncio.run(notebook_cell()).summary.won == 6


def test_what_would_fail_a_later_stage_is_refused_before_the_first_runs(corridor, tmp_path):
    stages = {"collect": {}, "evaluate": {"weights": str(tmp_path)}}
    with pytest.raises(evoh.InputError, match="cannot load the weights"):
        evoh.run({"stages": stages}, *corridor)
    assert not (tmp_path / "run").exists()


def test_a_damaged_memory_for_a_later_stage_is_refused_before_the_first_runs(corridor, tmp_path):
    (bank := tmp_path / "bank.json").write_text("{")
    with pytest.raises(evoh.InputError, match=r"bank\.json"):
        evoh.run({"stages": {"collect": {}, "evaluate": {"method": "bpe", "memory": str(bank)}}}, *corridor)
    assert not (tmp_path / "run").exists()


def test_memory_that_learned_in_a_test_is_marked_there_and_never_trained_on(corridor, tmp_path):
    tested = evoh.evaluate(*corridor, "method.online=true").folder
    handed_on = evoh.evaluate(*corridor, memory=str(tested), split="train", out=tmp_path / "between").folder
    stopped = evoh.evaluate(*corridor, "method.online=true", "policy.down_after=7", out=tmp_path / "stopped").folder
    (stopped / "summary.json").unlink()
    for number, memory in enumerate((tested, handed_on, max(stopped.glob("snapshots/[0-9]")))):
        summary = evoh.evaluate(*corridor, memory=str(memory), out=tmp_path / str(number)).summary
        assert (summary.learned, summary.memory_tested_on) == (False, ["valid"])
        assert "has learned from valid" in summary.warnings[-1]
    with pytest.raises(evoh.InputError, match="Only `train`"):
        evoh.run({"stages": {"collect": {"memory": str(tested)}}}, *corridor, out=tmp_path / "trained")


def test_what_a_memory_has_seen_travels_in_its_copies_and_reaches_no_neighbour(corridor, tmp_path):
    diary = evoh.evaluate(*corridor, "method.online=true").folder
    bank = evoh.evaluate(*corridor, "method=bpe", "stages.evaluate.learn=true", out=tmp_path / "bpe").folder
    copies = {
        "method.online=false": shutil.copytree(diary / "memory", tmp_path / "copied"),
        "method=bpe": shutil.copy(bank / "memory/bank.json", tmp_path / "mine.json"),
    }
    for method, copy in copies.items():
        with pytest.raises(evoh.InputError, match="would learn from the split 'valid'"):
            evoh.run({"stages": {"collect": {}}}, *corridor, method, memory=str(copy), out=tmp_path / "trained")
    (bank / "beside.json").write_text('{"general_skills": []}')
    beside = evoh.evaluate(*corridor, "method=bpe", memory=str(bank / "beside.json"), out=tmp_path / "beside")
    assert beside.summary.memory_tested_on == []


def test_a_lone_evaluation_takes_options_of_its_stage_in_the_same_folder(corridor):
    assert evoh.evaluate(*corridor, "workers=1", "policy.down_after=11").unfinished
    result = evoh.evaluate(*corridor, "policy.down_after=0", "stages.evaluate.max_errors=1")
    assert (result.unfinished, result.summary.errors) == ({}, 1)
    assert evoh.run(result.folder / "config.yaml").summary == result.summary
