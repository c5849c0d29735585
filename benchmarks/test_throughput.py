"""Calls a second through a whole evaluation, against the ideal for a server that takes 100 ms over each reply.

The server runs in a process of its own and does the timing, from its first request to its last reply. So the figure
leaves out start-up, and includes the SDK, the method, the games and every file written in between.
"""

import asyncio
import json
import subprocess
import sys
import time

import pytest

SECONDS_A_REPLY = 0.1
WORKERS = 64
STEPS = 70
TARGET = 0.85

TEXT = "<think>Have a look.</think><action>look</action>"
# One body that both protocols can read.
BODY = {
    "choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}],
    "content": [{"type": "text", "text": TEXT}],
    "usage": {"prompt_tokens": 900, "completion_tokens": 20, "input_tokens": 900, "output_tokens": 20},
}


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
def test_64_episodes_in_flight(benchmark, sdk, tmp_path, capsys):
    import evoh

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], **pipes) as server:
        base_url = f"http://127.0.0.1:{int(server.stdout.readline())}" + ("/v1" if sdk == "openai" else "")
        settings = {
            "env": {"name": "alfworld", "games": "generated"},
            "method": "bpe",
            "policy": {"name": sdk, "model": "slow", "base_url": base_url},
            "limit": WORKERS,
            "workers": WORKERS,
            "max_steps": STEPS,
        }
        result = benchmark.pedantic(lambda: evoh.evaluate(settings, out=tmp_path, report=False), rounds=1)
        calls, seconds = json.loads(server.communicate()[0])

    assert calls == result.summary.calls["actor"] == WORKERS * STEPS
    share = calls / seconds / (WORKERS / SECONDS_A_REPLY)
    benchmark.extra_info["share_of_ideal"] = share
    with capsys.disabled():
        print(f"\n{sdk}: {calls / seconds:.0f} calls a second, {share:.1%} of the ideal")
    assert share >= TARGET


async def serve():
    """Answer until standard input ends, then print the calls and the seconds that they spanned."""
    body = json.dumps(BODY).encode()
    response = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    arrivals, departures = [], []

    async def answer(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                arrivals.append(time.perf_counter())
                await asyncio.sleep(SECONDS_A_REPLY)
                writer.write(response)
                departures.append(time.perf_counter())
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    print(json.dumps([len(departures), departures[-1] - arrivals[0]]))


if __name__ == "__main__":
    asyncio.run(serve())
