"""Calls a second through a whole evaluation, against a bare client that sends the same request, in the same run.

The server runs in a process of its own and does the timing, from the first request to the last reply. So the figure
leaves out start-up, and includes the method, the games and every file written in between. It needs two idle cores.
"""

import asyncio
import json
import resource
import subprocess
import sys
import time

import pytest

SECONDS_A_REPLY = {64: 0.1, 512: 0.8}
"""By episodes in flight. A server slows as its batch grows, and this one gives 640 replies a second at best."""
STEPS = 30
TARGET = 0.9

TEXT = "<think>Have a look.</think><action>look</action>"
# One body that all three APIs can read.
BODY = {
    "choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}],
    "content": [{"type": "text", "text": TEXT}],
    "output": [{"type": "message", "content": [{"type": "output_text", "text": TEXT}]}],
    "usage": {"prompt_tokens": 900, "completion_tokens": 20, "input_tokens": 900, "output_tokens": 20},
}


@pytest.mark.parametrize(("api", "in_flight"), [("chat", 64), ("responses", 64), ("messages", 64), ("chat", 512)])
def test_against_a_bare_client(benchmark, api, in_flight, tmp_path, capsys):
    import evoh

    policy = {"name": "anthropic"} if api == "messages" else {"name": "openai", "api": api}
    games = {"name": "alfworld", "games": "generated", "valid_games": in_flight}
    settings = {"env": games, "method": "bpe", "workers": in_flight, "max_steps": STEPS, "report": False}

    def play(url):
        evoh.evaluate(settings, policy=policy | {"model": "slow", "base_url": url}, out=tmp_path)

    ours = benchmark.pedantic(measure, (play, in_flight), rounds=1)
    bare = measure(lambda url: asyncio.run(bare_client(url, ours["request"], in_flight)), in_flight)

    assert ours["calls"] == bare["calls"] == in_flight * STEPS
    share = benchmark.extra_info["share_of_bare_client"] = bare["seconds"] / ours["seconds"]
    with capsys.disabled():
        print(f"\n{api}, {in_flight} in flight: {share:.1%} of a bare client's calls a second")
        for name, each in (("evoh", ours), ("bare", bare)):
            rate, cpu = each["calls"] / each["seconds"], 1000 * each["cpu"] / each["calls"]
            print(f"  {name}: {rate:.0f} calls a second, {cpu:.2f} ms of CPU a call with start-up")
    assert share >= TARGET


def measure(client, in_flight):
    """What a fresh server saw of the client, and the client's CPU seconds."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4096), most_files))
    command = [sys.executable, __file__, str(SECONDS_A_REPLY[in_flight])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        url, started = f"http://127.0.0.1:{int(server.stdout.readline())}", time.process_time()
        client(url)
        return {"cpu": time.process_time() - started} | json.loads(server.communicate()[0])


async def bare_client(url, request, in_flight):
    import aiohttp

    async def episode():
        for _ in range(STEPS):
            async with session.post(url, json=request) as response:
                await response.json()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(episode() for _ in range(in_flight)))


async def serve(seconds_a_reply):
    """Answer until standard input ends. Then print the calls, the seconds that they spanned and the last request."""
    body = json.dumps(BODY).encode()
    response = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    arrivals, departures, request = [], [], b"{}"

    async def answer(reader, writer):
        nonlocal request
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                request = await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                arrivals.append(time.perf_counter())
                await asyncio.sleep(seconds_a_reply)
                writer.write(response)
                departures.append(time.perf_counter())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    print(
        json.dumps({"calls": len(departures), "seconds": departures[-1] - arrivals[0], "request": json.loads(request)})
    )


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
