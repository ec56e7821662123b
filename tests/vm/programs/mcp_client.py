"""The official MCP SDK's client, for tests in another Python. It takes an order a line, and answers each."""

import contextlib
import json
import sys

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


@contextlib.asynccontextmanager
async def connect(mode, url=None, headers=None, command=None, env=None):
    async with httpx2.AsyncClient(headers=headers, timeout=600, trust_env=False) as http:
        if url:
            server = streamable_http_client(url, http_client=http)
        else:
            server = StdioServerParameters(command=command[0], args=command[1:], env=env)
        async with Client(server, mode=mode) as client:
            yield client


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def call_tool(client, tool, arguments):
    progress = []

    async def note(value, *_):
        progress.append(value)

    try:
        return {
            **plain(await client.call_tool(tool, arguments, progress_callback=note)),
            "progress": progress,
        }
    except MCPError as error:
        return {"error": plain(error.error)}


class Driver:
    def __init__(self, portal):
        self.portal = portal
        self.clients = []
        self.calls = []

    def open(self, **how):
        stack = contextlib.ExitStack()
        client = stack.enter_context(self.portal.wrap_async_context_manager(connect(**how)))
        self.clients.append((client, stack))
        tools = plain(self.portal.call(client.list_tools))["tools"]
        return {"client": len(self.clients) - 1, "version": client.protocol_version, "tools": tools}

    def close(self, client):
        self.clients[client][1].close()

    def start(self, client, tool, arguments):
        self.calls.append(self.portal.start_task_soon(call_tool, self.clients[client][0], tool, arguments))
        return len(self.calls) - 1

    def finish(self, call, patience):
        return self.calls[call].result(patience)

    def cancel(self, call):
        self.calls[call].cancel()
        self.portal.call(anyio.wait_all_tasks_blocked)


def main():
    with start_blocking_portal() as portal:
        driver = Driver(portal)
        for line in sys.stdin:
            order, arguments = json.loads(line)
            try:
                answer = {"result": getattr(driver, order)(**arguments)}
            except Exception as error:
                answer = {"failure": repr(error)}
            print(json.dumps(answer), flush=True)
        for _, stack in driver.clients:
            stack.close()


main()
