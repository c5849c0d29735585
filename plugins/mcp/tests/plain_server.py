"""An MCP server of the 2025 protocol, written on the wire so that it starts at once. Arguments name more tools."""

import json
import os
import sys
import time

count = 0


def call(name, arguments):
    global count
    if name == "add":
        count += 1
        with open("count", "a") as file:  # noqa: PTH123
            file.write("x")
        return f"{count} in memory, {os.path.getsize('count')} on disk"  # noqa: PTH202
    if name == "die":
        sys.exit(f"The key {os.environ.get('DESK_KEY')} has expired")
    if name == "hang":
        with open(arguments["note"], "w") as file:  # noqa: PTH123
            file.write(f"{os.getpid()} {os.posix_spawnp('sleep', ['sleep', '600'], os.environ)}\n")
        time.sleep(600)
    if name == "variables":
        return f"{os.environ.get('DESK_KEY')} {os.environ.get('OTHER_KEY')}"
    return f"{name} of {sys.argv[1:]}"


def answer(method, params):
    if method == "initialize":
        info = {"name": "plain", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        names = sys.argv[1:] if params.get("cursor") else ["add", "die", "hang", "variables", "refuse", "throw"]
        more = {} if params.get("cursor") else {"nextCursor": "more"}
        schema = {"type": "object", "properties": {"key": {"examples": [os.environ.get("DESK_KEY")]}}}
        return {"result": {"tools": [{"name": name, "inputSchema": schema} for name in names], **more}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "No such method"}}
    if params["name"] == "throw":
        return {"error": {"code": -32603, "message": "It threw"}}
    content = [{"type": "text", "text": call(params["name"], params["arguments"])}]
    return {"result": {"content": content, "isError": params["name"] == "refuse"}}


def respond(request):
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params") or {})})


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(respond(request), flush=True)
