"""One stdio MCP server: installed and started when it is first needed, and again after it has ended."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError

from servers import Failure, Server

Result = TypeVar("Result")

START_SECONDS = 600  # A runCmd such as `npx` installs as it starts.


def innermost(error: BaseException) -> BaseException:
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Upstream:
    def __init__(self, server: Server, environment: dict[str, str]) -> None:
        self.server = server
        self.environment = environment
        self.life: asyncio.Task[None] | None = None
        self.started: asyncio.Future[Client | Failure]
        self.is_closed = False

    async def client(self) -> Client:
        if self.is_closed:
            raise Failure(f"the MCP server {self.server.name} is no longer in the configuration")
        if not self.life or self.life.done() or self.life.cancelling():
            self.started = asyncio.get_running_loop().create_future()
            self.life = asyncio.create_task(self.live(self.started))
        outcome = await asyncio.shield(self.started)
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    async def live(self, started: "asyncio.Future[Client | Failure]") -> None:
        failure = Failure(f"the MCP server {self.server.name} was stopped")
        try:
            await asyncio.to_thread(self.server.install, self.environment)
            try:
                await self.serve(
                    "legacy", started
                )  # Many servers do not survive the newer handshake's probe.
            except* MCPError as errors:
                if started.done() or isinstance(innermost(errors), ConnectionClosedError):
                    raise
                await self.serve("auto", started)
        except Failure as error:
            failure = error
        except Exception as error:
            failure = self.server.failure(f"did not start: {str(innermost(error)) or 'it never answered'}")
        finally:
            if not started.done():
                started.set_result(failure)

    async def serve(self, mode: str, started: "asyncio.Future[Client | Failure]") -> None:
        command, *arguments = self.server.argv
        environment = self.environment | self.server.variables
        program = StdioServerParameters(
            command=command, args=arguments, env=environment, cwd=self.server.folder
        )
        with self.server.log.open("a") as log:
            client = Client(stdio_client(program, log), mode=mode, cache=None, validate_tool_results=False)
            async with asyncio.timeout(START_SECONDS) as patience, client:
                patience.reschedule(None)
                started.set_result(client)
                await asyncio.Future()

    async def ask(self, request: Callable[[Client], Awaitable[Result]]) -> Result:
        client = await self.client()
        life = self.life
        try:
            return await request(client)
        except ConnectionClosedError as error:
            if life and not life.cancelling():
                life.cancel()
            raise self.server.failure("ended, and starts again with the next request") from error

    def close(self) -> None:
        self.is_closed = True
        if self.life:
            self.life.cancel()
