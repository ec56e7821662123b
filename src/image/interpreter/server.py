"""The routes on port 49999. The host checks the sandbox's token for all but /contexts and /health."""

import asyncio
import contextlib
import gc
import json
import os
import socket
from typing import Any

from tornado import httpserver, iostream, web

from .contexts import Contexts, Refusal, Run
from .sandbox_kernel import Message
from .spawner import Spawner

KEEPALIVE_SECONDS = 5
MAX_BODY_BYTES = 64 << 20


class Handler(web.RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def compute_etag(self) -> None:
        """Nothing here may be cached."""

    def body(self) -> Message:
        try:
            body = json.loads(self.request.body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the body is not JSON: {error}") from error
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        return body

    def answer(self, value: Any) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def log_exception(self, *exception: Any) -> None:
        if not isinstance(exception[1], Refusal):
            super().log_exception(*exception)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        self.set_status(error.status if isinstance(error, Refusal) else status_code)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(error).encode(errors="replace"))


def text_in(body: Message, key: str) -> str | None:
    value = body.get(key)
    if value is not None and not isinstance(value, str):
        raise Refusal(400, f"{key} must be a string")
    return value


def variables_in(body: Message) -> dict[str, str]:
    variables = body.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise Refusal(400, "env_vars must be an object")
    for name, value in variables.items():
        is_text = isinstance(value, str) and not any(
            c == "\0" or "\ud800" <= c <= "\udfff" for c in name + value
        )
        if not is_text or not name or "=" in name:
            raise Refusal(
                400, f"{name[:64]!r} in env_vars needs a name without '=', and text without zero bytes"
            )
    return variables


class Execute(Handler):
    run: Run | None = None

    async def post(self, route: str) -> None:
        body = self.body()
        code, context_id, language = (text_in(body, key) for key in ("code", "context_id", "language"))
        if code is None:
            raise Refusal(400, "code is required")
        if context_id and language:
            raise Refusal(400, "give context_id or language, not both")
        self.run = Run(code, variables_in(body), self.emit, is_rehearsal=route == "rehearse")
        context = self.contexts.find(context_id) if context_id else self.contexts.default(language)
        self.flushing = asyncio.Lock()  # Of two flushes at once, tornado never ends the first.
        self.set_header("Content-Type", "application/x-ndjson")
        self.flush()  # A client's timeout for the request runs until the headers come.
        keeper = asyncio.create_task(self.keep_alive())
        try:
            await context.execute(self.run)
        finally:
            keeper.cancel()
        self.finish(b'{"type": "end_of_execution"}\n')

    async def emit(self, event: Message) -> None:
        # In ASCII: the JavaScript SDK decodes each piece that it reads on its own.
        self.write(json.dumps(event).encode() + b"\n")
        if event["type"] != "number_of_executions":  # That can go with the next.
            with contextlib.suppress(iostream.StreamClosedError):
                async with self.flushing:
                    await self.flush()

    async def keep_alive(self) -> None:
        """If a client's going is not passed on, a write finds it out."""
        while True:
            await asyncio.sleep(KEEPALIVE_SECONDS)
            await self.emit({"type": "keepalive"})

    def on_connection_close(self) -> None:
        if self.run:
            self.run.abandoned.set()


class AllContexts(Handler):
    def get(self) -> None:
        self.answer([context.describe() for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        body = self.body()
        context = self.contexts.create(text_in(body, "language"), text_in(body, "cwd"))
        try:
            await context.wait_until_ready()
        except Refusal:
            self.contexts.remove(context)
            raise
        self.answer(context.describe())


class OneContext(Handler):
    def delete(self, context_id: str) -> None:
        self.contexts.remove(self.contexts.find(context_id))
        self.answer(None)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()
        self.answer(None)


class Health(Handler):
    def get(self) -> None:
        self.answer("OK")


async def discard(_: Message) -> None:
    pass


async def run_server(listener: socket.socket, spawner: Spawner) -> None:
    contexts = Contexts(spawner)
    # A snapshot has time to get everything ready. In a sandbox, which has a name of its own, somebody waits.
    is_for_snapshot = socket.gethostname() == "sandbox"
    first = [contexts.default(language, is_for_snapshot) for language in ("python", "javascript")]
    for context in first:
        await context.wait_until_ready()
        if is_for_snapshot:
            await context.execute(Run("1", {}, discard, is_rehearsal=True))
    routes = {
        "/(execute|rehearse)": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
        "/health": Health,
    }
    application = web.Application(
        [(path, handler, {"contexts": contexts}) for path, handler in routes.items()],
        log_function=lambda _: None,
    )
    listener.setblocking(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    httpserver.HTTPServer(application, max_body_size=MAX_BODY_BYTES).add_socket(listener)
    gc.freeze()

    spawner_ended = asyncio.Event()
    asyncio.get_running_loop().add_reader(os.pidfd_open(spawner.pid), spawner_ended.set)
    await spawner_ended.wait()


def serve(listener: socket.socket, spawner: Spawner) -> None:
    asyncio.run(run_server(listener, spawner))
