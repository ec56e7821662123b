"""Serves the merged servers on port 50005, and takes its configuration from `mcp-gateway --config`.

It runs in the template's snapshot, with no servers and no token, so that no sandbox waits for its imports.
"""

import asyncio
import hmac
import json
import logging
import os
import socket
from pathlib import Path

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from command import DAEMON_SOCKET
from merge import Merged
from servers import Failure, servers_in
from upstream import Upstream

PORT = 50005
TOKEN_FILE = Path("/etc/mcp-gateway/.token")  # E2B's SDKs read it.
CONFIG_FILE = Path("/etc/mcp-gateway/config.json")


class Gateway:
    def __init__(self) -> None:
        self.merged = Merged()
        self.token = ""
        # Clients come by many host names, and none gets in without the token.
        any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        self.application = self.merged.server.streamable_http_app(
            stateless_http=True, transport_security=any_host
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, token = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_known = (
            self.token and scheme.lower() == b"bearer" and hmac.compare_digest(token, self.token.encode())
        )
        if is_known or scope["type"] == "lifespan":
            await self.application(scope, receive, send)
        else:
            problem = {
                "error": "invalid_token",
                "error_description": "send Authorization: Bearer and the MCP token",
            }
            await JSONResponse(problem, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    def configure(self, config: str, token: str, environment: dict[str, str]) -> None:
        self.merged.replace([Upstream(server, environment) for server in servers_in(config)])
        self.token = token

    async def take_order(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        error = None
        try:
            order = json.loads(await reader.read())
            self.configure(**order)
            TOKEN_FILE.parent.mkdir(mode=0o700, exist_ok=True)
            TOKEN_FILE.write_text(order["token"])
            CONFIG_FILE.write_text(order["config"])
            await asyncio.gather(*(upstream.client() for upstream in self.merged.upstreams))
        except (Failure, OSError, ValueError) as failure:
            error = str(failure)
            logging.error("%s", error)
        writer.write(json.dumps({"error": error}).encode())
        writer.close()


async def serve() -> None:
    listener = socket.create_server(("127.0.0.1", PORT))  # First, as it fails if there is another daemon.
    gateway = Gateway()
    try:  # After a boot from the sandbox's disk.
        gateway.configure(CONFIG_FILE.read_text(), TOKEN_FILE.read_text(), dict(os.environ))
    except (Failure, OSError) as failure:
        logging.info("there is no configuration yet: %s", failure)
    usual_mask = os.umask(0o077)
    await asyncio.start_unix_server(gateway.take_order, DAEMON_SOCKET)
    os.umask(usual_mask)
    config = uvicorn.Config(gateway, log_level="warning", timeout_keep_alive=640, timeout_graceful_shutdown=1)
    await uvicorn.Server(config).serve([listener])


def main() -> None:
    asyncio.run(serve())
