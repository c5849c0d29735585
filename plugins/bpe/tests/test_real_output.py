"""Belief on output that none of us wrote: tau-bench's airline episodes, and tools that the tests run."""

import asyncio
import json
import lzma
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from importlib import metadata
from pathlib import Path

import pytest

from plugins.bpe.tests.questions import WRAPPERS, Question, mark

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
PACKAGES = ["msgspec", "pluggy", "pytest", "pytest-xdist", "PyYAML", "rich", "typer", "filelock", "jsonschema"]


def check(name, episodes, wrapper):
    marks = mark(episodes, WRAPPERS[wrapper])
    print(f"\n{name}, {wrapper}: {marks}")
    assert len(marks.wrong) <= 0.01 * marks.asked, marks.wrong[:3]
    assert marks.longest <= 8_000
    assert marks.median_share < 1 / 3


def airline_episode(messages):
    calls, steps, history = {}, [], {}
    for message in messages:
        calls |= {call["id"]: call["function"] for call in message.get("tool_calls") or ()}
        if message["role"] != "tool":
            continue
        call, result = calls[message["tool_call_id"]], message["content"]
        steps.append((f"{call['name']} {call['arguments']}", result))
        ids = [(key, value) for key, value in json.loads(call["arguments"]).items() if key.endswith("_id")]
        # A new booking is no record of the customer whose id was given.
        if ids and result.startswith("{") and call["name"] != "book_reservation":
            (key, name), record = ids[0], json.loads(result)
            for field in record.keys() - {key}:
                history.setdefault((name, field), []).append((record[field], result))
    return steps, [Question(*key, *seen[-1], tuple(old for old, _ in seen[:-1])) for key, seen in history.items()]


@pytest.mark.skipif("AIRLINE_EPISODES" not in os.environ, reason="set AIRLINE_EPISODES to tau-bench's trajectories")
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_airline_episodes(wrapper):
    with lzma.open(os.environ["AIRLINE_EPISODES"]) as lines:
        check("airline", [airline_episode(json.loads(line)["messages"]) for line in lines], wrapper)


def run(*command, cwd=ROOT, check=True):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=check).stdout
    return f"bash {json.dumps({'command': ' '.join([Path(command[0]).name, *command[1:]])})}", result


def pip(*arguments):
    return run(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments)


def commits(folder):
    """Twenty commits by several authors, and the hash, author, date and subject of each."""
    run("git", "init", "-q", cwd=folder)
    for number, name in enumerate(PACKAGES * 2 + ["Zoë Åberg", "山田 太郎"]):
        (folder / f"file{number % 3}.txt").write_text(f"{name}\n" * number)
        run("git", "add", ".", cwd=folder)
        who = ("-c", f"user.name={name}", "-c", f"user.email=dev{number}@example.org")
        message = f"Update {name} to {number}.0\n\nReason: the old one is unsupported.\nIt needs Python 3.11."
        run("git", *who, "commit", "-qm", message, f"--date=2024-06-{number + 1:02}T10:00:00+0000", cwd=folder)
    return [line.split("\t") for line in run("git", "log", "--format=%H\t%an\t%ad\t%s", cwd=folder)[1].splitlines()]


def git_log(folder):
    known = commits(folder)
    for form, date in ((["--stat"], "Date"), (["--format=fuller"], "AuthorDate")):
        step = run("git", "log", *form, cwd=folder)
        authors = [Question(name[:8], "Author", author, step[1]) for name, author, _, _ in known]
        yield [step], authors + [Question(name, date, when, step[1]) for name, _, when, _ in known]
    step = run("git", "log", "--oneline", cwd=folder)
    yield [step], [Question(name[:7], "", subject, step[1]) for name, _, _, subject in known]


def pip_list(_):
    names = sorted({each.name for each in metadata.distributions()})
    for form, asked in (("json", names), ("columns", names[::4]), ("freeze", names[::4])):
        step = pip("list", "--format", form)
        yield [step], [Question(name, "version", metadata.version(name), step[1]) for name in asked]


def pip_show(_):
    step, fields = pip("show", *PACKAGES), ("Version", "Summary")
    yield [step], [Question(name, key, metadata.metadata(name)[key], step[1]) for name in PACKAGES for key in fields]


def packages_table(folder):
    """A table of installed packages, then an update to every third row. Yields after each, with all rows."""
    with closing(sqlite3.connect(folder / "packages.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE packages (id INTEGER PRIMARY KEY, package, version, files, summary)")
        for each in sorted(metadata.distributions(), key=lambda each: each.name)[:30]:
            row = (
                each.name,
                each.version,
                len(each.read_text("RECORD") or "") // 100,
                each.metadata.get("Summary") or "-",
            )
            database.execute("INSERT INTO packages VALUES (NULL, ?, ?, ?, ?)", (*row[:3], row[3][:50].strip()))
        for change in ("", "UPDATE packages SET version = '99.' || id, files = files + 1000 WHERE id % 3 = 0"):
            database.execute(change)
            yield database.execute("SELECT * FROM packages").fetchall()
    (folder / "packages.db").unlink()


def about_rows(before, after, result):
    fields = list(enumerate(("package", "version", "files", "summary"), start=1))
    pairs = zip(before, after, strict=True)
    return [Question(str(new[0]), key, new[at], result, (old[at],)) for old, new in pairs for at, key in fields]


def sqlite(folder):
    for mode in ("list", "csv", "json", "column", "box", "markdown", "line"):
        command = ("sqlite3", "-header", f"-{mode}", "packages.db", "SELECT * FROM packages")
        (before, first), (after, second) = ((rows, run(*command, cwd=folder)) for rows in packages_table(folder))
        yield [first, second], about_rows(before, after, second[1])


def mcp_results(command, arguments, *calls):
    from mcp import ClientSession, StdioServerParameters, stdio_client

    async def main():
        server = StdioServerParameters(command=command, args=arguments)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return [await session.call_tool(name, given) for name, given in calls]

    results = [each.model_dump_json(by_alias=True, exclude_none=True) for each in asyncio.run(main())]
    return [(f"{name} {json.dumps(given)}", result) for (name, given), result in zip(calls, results, strict=True)]


def mcp_git(folder):
    if "MCP_SERVER_GIT" not in os.environ:
        pytest.skip("set MCP_SERVER_GIT to the command mcp-server-git")
    known, call = commits(folder), ("git_log", {"repo_path": str(folder), "max_count": 20})
    (step,) = mcp_results(os.environ["MCP_SERVER_GIT"], [], call)
    authors = [Question(name[:8], "Author", author, step[1]) for name, author, _, _ in known]
    yield [step], authors + [Question(name, "Message", subject, step[1]) for name, _, _, subject in known]


def reference_server(name):
    if "REFERENCE_MCP_SERVERS" not in os.environ:
        pytest.skip("set REFERENCE_MCP_SERVERS to a folder where the reference servers are installed")
    return str(Path(os.environ["REFERENCE_MCP_SERVERS"], "node_modules", ".bin", f"mcp-server-{name}"))


def mcp_filesystem(folder):
    sizes = {f"{name}.txt": 100 + 37 * number for number, name in enumerate(PACKAGES)}
    for name, size in sizes.items():
        (folder / name).write_text("x" * size)
    calls = [("get_file_info", {"path": str(folder / name)}) for name in sizes]
    calls += [(tool, {"path": str(folder)}) for tool in ("list_directory_with_sizes", "directory_tree")]
    *infos, listing, tree = mcp_results(reference_server("filesystem"), [str(folder)], *calls)
    yield infos, [Question(name, "size", sizes[name], info[1]) for name, info in zip(sizes, infos, strict=True)]
    yield [listing], [Question(name, "", size, listing[1]) for name, size in sizes.items()]
    yield [tree], [Question(name, "type", "file", tree[1]) for name in sizes]


def archives(folder):
    sizes = {f"{name}.txt": 1_000 + 37 * number for number, name in enumerate(PACKAGES)}
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        for name, size in sizes.items():
            (folder / name).write_text("x" * size)
            archive.write(folder / name, name)
    run("tar", "-cf", "all.tar", *sizes, cwd=folder)
    for command, field in (
        (["tar", "-tvf", "all.tar"], ""),
        ([sys.executable, "-m", "zipfile", "-l", "all.zip"], "Size"),
    ):
        step = run(*command, cwd=folder)
        yield [step], [Question(name, field, size, step[1]) for name, size in sizes.items()]


def git_objects(folder):
    known = commits(folder)
    steps = [run("git", "show", "--format=fuller", name[:10], cwd=folder) for name, *_ in known]
    yield (
        steps,
        [Question(each[0][:10], "AuthorDate", each[2], step[1]) for each, step in zip(known, steps, strict=True)],
    )
    # The two latest subjects are not ASCII, so this format does not print them as they are.
    step = run("git", "log", "--format=email", cwd=folder)
    yield [step], [Question(name[:10], "Subject", subject, step[1]) for name, _, _, subject in known[2:]]


def files(folder):
    sizes = {f"{name}.txt": 1_000 + 37 * number for number, name in enumerate(PACKAGES)}
    for name, size in sizes.items():
        (folder / name).write_text("x" * size)
    for command, field in ((["ls", "-l"], ""), (["stat", *sizes], "Size"), (["wc", "-c", *sizes], "")):
        step = run(*command, cwd=folder)
        yield [step], [Question(name, field, size, step[1]) for name, size in sizes.items()]


def dpkg(_):
    listed = run("dpkg-query", "-W", "-f", "${Package}\t${Version}\t${Maintainer}\n")[1].splitlines()
    known = [line.split("\t") for line in listed[:40]]
    names = [name for name, _, _ in known]
    step = run("dpkg-query", "-s", *names)
    versions = [Question(name, "Version", version, step[1]) for name, version, _ in known]
    yield [step], versions + [Question(name, "Maintainer", who, step[1]) for name, _, who in known]
    step = run("dpkg-query", "-l", *names)
    yield [step], [Question(name, "Version", version, step[1]) for name, version, _ in known]


def npm(_):
    root = Path(run("npm", "root", "-g")[1].strip()) / "npm"
    paths = sorted(root.glob("node_modules/[a-z]*/package.json"))[:60]
    versions = {each["name"]: each["version"] for each in (json.loads(path.read_text()) for path in paths)}
    step = run("npm", "ls", "--json", "--omit=dev", "--offline", "--no-update-notifier", cwd=root, check=False)
    direct = json.loads((root / "package.json").read_text())["dependencies"]
    yield [step], [Question(name, "version", versions[name], step[1]) for name in direct if name in versions]


@pytest.mark.parametrize(
    "tool", [git_log, pip_list, pip_show, sqlite, mcp_git, files, dpkg, npm, mcp_filesystem, archives, git_objects]
)
def test_the_output_of_a_real_tool(tool, tmp_path):
    episodes = list(tool(tmp_path))
    for wrapper in WRAPPERS:
        check(tool.__name__, episodes, wrapper)
