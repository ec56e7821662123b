#!/usr/bin/python3
"""A stdio MCP server with no dependencies, which tells how it was started."""

import json
import os
import sys

NAME = os.environ.get("SERVER_NAME", "plain")
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("describe", f"end_{NAME}")]


def answer(method, params):
    if method == "initialize":
        capabilities = {"tools": {}, "prompts": {}, "resources": {}}
        info = {"name": NAME, "version": "1"}
        return {"protocolVersion": "2025-03-26", "capabilities": capabilities, "serverInfo": info}
    if method == "tools/list":
        return {"tools": TOOLS[1:]} if params.get("cursor") else {"tools": TOOLS[:1], "nextCursor": "more"}
    if method == "tools/call":
        if params["name"] != "describe":
            sys.exit("asked to end")
        facts = {"given": params.get("arguments"), "argv": sys.argv[1:], "env": dict(os.environ)}
        return {"content": [{"type": "text", "text": json.dumps({**facts, "files": os.listdir()})}]}
    if method == "prompts/list":
        return {"prompts": [{"name": f"greet_{NAME}"}]}
    if method == "prompts/get":
        text = f"{NAME} greets {params['arguments']['who']}"
        return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
    if method == "resources/list":
        return {"resources": [{"name": "note", "uri": f"note://{NAME}"}]}
    if method == "resources/read" and params["uri"] == f"note://{NAME}":
        return {"contents": [{"uri": params["uri"], "text": f"a note of {NAME}"}]}


def main():
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = answer(request["method"], request.get("params") or {})
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "not here"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
