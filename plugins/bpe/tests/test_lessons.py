"""With the default settings a lesson is never lost and never falsified, and no secret reaches another episode."""

import asyncio
import json
import random

import pytest

import evoh
from evoh_bpe import Stores
from evoh_memory.bank import load_bank


def played(*notes, won=True, objective="a task", steps=()):
    session = Stores().begin(objective)
    for step in steps:
        session.watch(*step)
    for note in notes:
        assert session.call_tool("note", {"insight": note}).text == "Noted."
    return session.end(won=won)


def taught(*episodes, **options):
    stores = Stores(experience=evoh.create("store", "experience", **options))
    for episode in episodes:
        stores.learn(episode)
    return stores


def recall(stores, query):
    return [line.removeprefix("Skill: ") for line in stores.begin("ask").call(f"recall {query}").splitlines()]


def with_bank(folder, texts, uses=1, **meta):
    skills = [
        {"skill_id": f"s{n}", "title": "", "principle": text, "usage_count": uses} for n, text in enumerate(texts)
    ]
    (folder / "bank.json").write_text(json.dumps({"general_skills": skills, "meta": meta}))
    stores = Stores()
    stores.load(folder)
    return stores


def general(stores, folder):
    stores.save(folder)
    return [lesson.advice for lesson in load_bank(folder).general]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("notes", "queries"),
    [
        (
            ("The staging database listens on port 5432", "The production database listens on port 6543"),
            ("staging", "production"),
        ),
        (("Orders in the EU must show the tax", "Orders in the US must not show the tax"), ("EU tax", "US tax")),
        (("Warehouse 1 ships on Mondays", "Warehouse 2 ships on Mondays"), ("warehouse 1", "warehouse 2")),
        (("北京仓库周一发货", "上海仓库周一发货"), ("北京什么时候发货", "上海")),
        (("請求書は経理部に送る", "契約書は法務部に送る"), ("請求書", "法務")),
        (("송장은 회계팀에 보낸다", "계약서는 법무팀에 보낸다"), ("송장", "계약서")),
    ],
)
def test_lessons_that_look_alike_stay_side_by_side(notes, queries, together):
    stores = taught(played(*notes)) if together else taught(*map(played, notes))
    assert tuple(recall(stores, query)[0] for query in queries) == notes


def test_a_lost_episode_replaces_no_lesson_of_a_won_one():
    stores = taught(played("Retry the upload twice"), played("Never retry the upload twice", won=False))
    doubtful = "Never retry the upload twice (noted in an episode that was lost)"
    assert recall(stores, "upload") == ["Retry the upload twice", doubtful]


def test_a_large_bank_keeps_all_and_recalls_its_oldest(tmp_path):
    texts = [f"Depot {number} closes early" for number in range(200)]
    stores = with_bank(tmp_path, texts)
    stores.learn(played("Ask for a receipt"))
    assert general(stores, tmp_path) == [*texts, "Ask for a receipt"]
    assert recall(stores, "when does depot 0 close")[0] == texts[0]


def test_an_old_lesson_is_found_by_two_common_words(tmp_path):
    texts = ["red van", *(f"{word} thing {n}" for n in range(100) for word in ("red", "van", "big"))]
    assert recall(with_bank(tmp_path, texts), "big red van")[0] == "red van"


def test_a_bank_whose_lessons_were_all_used_goes_on_learning(tmp_path):
    stores, notes = with_bank(tmp_path, [f"old {n}" for n in range(80)], uses=2), ["apples", "boats", "cats", "doors"]
    for note in notes:
        stores.learn(played(note))
    assert [recall(stores, note) for note in notes] == [[note] for note in notes]


def test_a_removed_lesson_keeps_out_only_itself(tmp_path):
    old = "The staging database listens on port 5432"
    stores = with_bank(tmp_path, [], removals=[{"id": "gen_001", "text": old}])
    stores.learn(played(f"{old}.", old.replace("staging", "production")))
    assert general(stores, tmp_path) == [old.replace("staging", "production")]
    assert "staging" not in (tmp_path / "bank.json").read_text()


@pytest.mark.parametrize(
    "note",
    [
        "Error ORA-01555 means that the snapshot is too old",
        "Set PASSWORD_MIN_LENGTH=1024 and password=${DB_PASSWORD}",
        "The API version must be 2024-06-01",
        "Run mysql -u root -p shop, and curl -u admin:$TOKEN, then mkdir -p backups",
        "Ids stop at 4294967295, and a page holds 1000000 bytes",
        "Set max_tokens=4096, since the token limit is 131072",
        "The password is stored in the vault, and the token is valid for an hour",
        "The password field must have 12 characters, and a password is required",
        "Use https://example.org/v2/items?page_size=100 from 10.0.0.1:8080",
        "CVE-2024-3094 was fixed in 1a2b3c4d5e6f7a8b9c0d1a2b3c4d5e6f7a8b9c0d; call ListObjectsV2CommandInput",
    ],
)
def test_a_note_arrives_unchanged(note, tmp_path):
    assert general(taught(played(note, steps=[("read", note)])), tmp_path) == [note]


def test_a_rule_makes_no_lesson_of_a_command_that_kept_working(tmp_path):
    walk = played(won=False, steps=[("forward", f"You are at {n}.") for n in range(16)])
    session = Stores().begin("a task")
    for _ in range(4):
        session.watch("open door", "It is locked.", accepted=False)
    taught(walk, session.end(won=False)).save(tmp_path)
    assert [each.context for each in load_bank(tmp_path).mistakes] == [
        "'open <value>' was tried 4 times in a lost episode"
    ]


def test_a_shorter_win_joins_the_longer_recipe(tmp_path):
    wins = [["build", "test all", "test fast", "ship"], ["build", "test all", "ship"]]
    episodes = [played(objective="all fast", steps=[(command, "Done.") for command in win]) for win in wins]
    taught(*episodes).save(tmp_path)
    assert [each.advice for each in load_bank(tmp_path).lessons()] == ["; ".join(win) for win in wins]


def test_a_note_that_says_more_than_where_a_thing_was_is_a_lesson():
    rules = evoh.create("consolidator", "rules")
    rules.use_grammar(evoh.Grammar(finding=r"found (?P<thing>\w+) at (?P<place>\w+)"))
    notes = ("found egg at fridge", "found egg at fridge, but it was rotten")
    episode = evoh.Evidence("t", "", False, notes=notes, findings=(evoh.Finding("egg", "fridge"),))
    edits = asyncio.run(rules.consolidate([episode], [], None))
    assert [edit.text for edit in edits if edit.op == "add"] == [notes[1]]


def test_notes_that_a_model_passes_over_or_is_never_shown_are_kept(tmp_path):
    experience = evoh.create("store", "experience", consolidator={"name": "model", "notes": 2})
    stores = Stores(experience=experience, model=lambda prompt: '{"edits": [{"op": "skip", "notes": [1]}]}')
    stores.learn(played("trivial", "passed over", "never shown"))
    assert general(stores, tmp_path) == ["passed over", "never shown"]


def test_notes_outlast_any_number_of_failed_rounds(tmp_path):
    stores = Stores(experience=evoh.create("store", "experience", consolidator="model"), model=lambda prompt: "Sorry.")
    stores.learn(played("the first note"))
    stores.learn(*[played()] * 2_100)
    stores.save(tmp_path)
    rules = Stores()
    rules.load(tmp_path)
    rules.learn()
    assert recall(rules, "first") == ["the first note"]


def test_learning_from_the_queue_keeps_what_was_not_saved_yet(tmp_path):
    with_bank(tmp_path, ["old"])
    stores = taught(played("unsaved"))
    stores.learn_queued(tmp_path)
    assert general(stores, tmp_path) == ["old", "unsaved"]


def test_alike_is_refused_where_it_would_do_nothing():
    with pytest.raises(evoh.InputError, match="paper_rules"):
        evoh.create("store", "experience", consolidator={"name": "rules", "alike": 0.5})


def test_recall_can_use_embeddings(monkeypatch):
    import numpy

    def embed(model, text):
        return numpy.array([1.0, 0.0] if "car" in text or "vehicle" in text else [0.0, 1.0])

    monkeypatch.setattr("evoh_memory.retrieval._embed", embed)
    assert recall(taught(played("Park the car", "Feed the cat"), retriever="a-model", top=1), "vehicle") == [
        "Park the car"
    ]


def test_further_stores_keep_their_memory_beside_the_bank(tmp_path):
    class Counter(evoh.Store):
        verbs, count = (evoh.Verb("count", "", "counts episodes."),), 0

        def act(self, verb, argument):
            return self.view()

        def view(self):
            return evoh.StoreReply(str(self.count))

        async def learn(self, episodes, models):
            self.count += len(episodes)
            return []

        def sizes(self):
            return {"episodes": self.count}

        def save(self, folder):
            (folder / "count").write_text(str(self.count))

        def load(self, path):
            self.count = int((path / "count").read_text())

    for stores in [Stores(extra_stores={"counter": Counter()}) for _ in range(2)]:
        stores.learn(played())
        stores.save(tmp_path)
    assert (stores.begin("ask").call("count"), (tmp_path / "counter" / "count").read_text()) == ("2", "2")


@pytest.mark.parametrize("seed", range(5))
def test_no_acknowledged_lesson_is_lost(seed, tmp_path):
    """Notes of few words look alike. Three writers learn, recall, save and restart at random, with any outcome."""
    rng, noted = random.Random(seed), set()
    words = ["port", "staging", "not", "must", "EU", "1", "2", "2024-06-01", "仓库", "E1102"]
    writers = [taught(capacity=4) for _ in range(3)]
    for _ in range(30):
        number = rng.randrange(3)
        notes = [
            " ".join(rng.choices(words, k=rng.randint(1, 5))) + f" n{len(noted)}x{n}" for n in range(rng.randint(1, 3))
        ]
        noted.update(notes)
        episode = played(*notes, won=rng.random() < 0.5)
        episode.stop = "error" if rng.random() < 0.2 else episode.stop
        writers[number].learn(episode)
        if rng.random() < 0.3:
            writers[number].save(tmp_path)
            writers[number] = taught(capacity=4)
            writers[number].load(tmp_path)
    for stores in writers:
        kept = general(stores, tmp_path)
    assert sorted(kept) == sorted(noted)
    assert all(recall(stores, note)[0].startswith(note) for note in noted)


def echo(secret):
    """A model that repeats a secret, wherever it got it from."""
    edit = {"op": "add", "category": "general_skills", "title": secret, "text": f"Use {secret} here", "context": secret}

    def ask(prompt):
        assert secret not in prompt.text
        return json.dumps({"edits": [edit]})

    return Stores(experience=evoh.create("store", "experience", consolidator="model"), model=ask)


@pytest.mark.parametrize("consolidator", ["rules", "model"])
@pytest.mark.parametrize(
    ("secret", "shown"),
    [
        ("Tr0ub4dor&x", "DB_HOST=db\nDB_PASSWORD=Tr0ub4dor&x\n"),
        ("Tr0ub4dor&x", json.dumps({"stdout": json.dumps({"password": "Tr0ub4dor&x"}).replace("&", "\\u0026")})),
        ("correct horse", "passphrase: 'correct horse'"),
        ("hunter2", "postgres://bob:hunter2@db/shop"),
        ("f00dfeed99", "GET /v1/items?access_token=f00dfeed99&page=2"),
        ("f00dfeed99", "Authorization: Bearer f00dfeed99"),
        ("hunter2", "登录密码是hunter2。"),
        ("hunter2", "id|login|password\n1|bob|hunter2"),
        ("amazing", "SMTP_PASSWORD_PROD=amazing"),
        ("$ecret1!", "password: $ecret1!"),
        ("walnutfig", "mysql -u root -pwalnutfig shop"),
        ("quietfern8", "curl -s -u admin:quietfern8 https://example.org"),
        ("walnutfig", "sshpass -p walnutfig ssh db"),
        ("walnutfig", "redis-cli -h db -a walnutfig ping"),
        ("Gudrun", '{"first_name": "Gudrun"}'),
        ("1990-04-05", '{"dob": "1990-04-05"}'),
        *((each, "") for each in ("ann@example.org", "4111 1111 1111 1111", "+47 912 34 567", "078-05-1120")),
        *((each, "") for each in ("ghp_" + "a1B2" * 9, "sk-ant-api03-" + "aB1" * 9, "AKIA" + "IOSFODNN7EXAMPLE")),
    ],
)
def test_a_secret_reaches_no_file_whoever_wrote_the_lesson(secret, shown, consolidator, tmp_path):
    stores = echo(secret) if consolidator == "model" else Stores()
    stores.learn(played(f"Use {secret} here", steps=[("env", shown), (f"use {secret}", "Done.")]))
    assert "Use <value> here" in general(stores, tmp_path)
    assert [path.name for path in tmp_path.iterdir() if secret in path.read_text()] == []


@pytest.mark.parametrize(
    "objective",
    ["log in, my password is swordfish", "log in with password swordfish", "run login --password swordfish"],
)
def test_a_password_in_the_objective_is_not_copied_into_a_recipe(objective, tmp_path):
    taught(played(objective=objective, steps=[("login swordfish", "Welcome.")])).save(tmp_path)
    assert [each.advice for each in load_bank(tmp_path).lessons()] == ["login <value>"]
    assert "swordfish" not in (tmp_path / "bank.json").read_text()


def test_a_lessons_source_is_masked_too(tmp_path):
    taught(played("Refund first", objective="Refund ann@example.org on 4111 1111 1111 1111")).save(tmp_path)
    assert load_bank(tmp_path).general[0].extra["source"] == ["Refund <value> on <value>"]


def test_waiting_evidence_holds_no_secret(tmp_path):
    stores = Stores(experience=evoh.create("store", "experience", consolidator="model"), model=lambda prompt: "Sorry.")
    stores.learn(played("Use swordfish", steps=[('login {"password": "swordfish"}', "Welcome.")]))
    stores.save(tmp_path)
    assert "swordfish" not in (tmp_path / "pending.json").read_text()


@pytest.mark.parametrize("capacity", [80, 4])
def test_a_bank_that_was_saved_and_loaded_recalls_as_before(tmp_path, capacity):
    rng = random.Random(0)
    episodes = [
        played(f"the {rng.choice(['red', 'blue'])} valve needs {number} turns", objective=f"task {number % 3}")
        for number in range(30)
    ]
    stores = taught(*episodes, capacity=capacity)
    stores.save(tmp_path)
    loaded = Stores(experience=evoh.create("store", "experience", capacity=capacity))
    loaded.load(tmp_path)
    for query in ("valve", "red valve", "blue turns"):
        assert recall(loaded, query) == recall(stores, query) != []
