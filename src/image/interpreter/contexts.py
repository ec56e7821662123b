"""Contexts: kernels whose cells take turns, and that follow the sandbox which they find themselves in."""

import asyncio
import json
import os
import signal
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from .connection import Connection, KernelEnded
from .events import error_event, event_of
from .sandbox_kernel import Message, Order
from .spawner import Spawner

LANGUAGES = ("python", "javascript", "typescript", "bash")
SHORT_NAMES = {"js": "javascript", "ts": "typescript"}
HOME = "/home/user"
MAX_CONTEXTS = 32  # Making one takes no token.
INTERRUPT_SECONDS = 5

# The agent writes both before a sandbox's first command. A wake keeps the id, and a fork does not.
BOOT_ID = Path("/run/names/boot_id")
ENVIRONMENT = Path("/run/names/environment")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Run:
    code: str
    variables: dict[str, str]
    emit: Callable[[Message], Awaitable[None]]
    is_rehearsal: bool = False
    abandoned: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Kernel:
    """A connection, and what has been told over it."""

    connection: Connection
    started: asyncio.Task[None]
    variables: dict[str, str]
    boot_id: bytes | None = None
    executions: int = 0


class SandboxVariables:
    def __init__(self) -> None:
        self.published: dict[str, str] = json.loads(ENVIRONMENT.read_bytes())
        self.inherited = dict(os.environ)  # By each kernel.
        self.own = {name: value for name, value in os.environ.items() if name not in self.published}

    def now(self) -> dict[str, str]:
        try:
            self.published = json.loads(ENVIRONMENT.read_bytes())
        except (OSError, ValueError):  # It is being written, so the change has not been confirmed to anyone.
            pass
        return self.own | self.published


class Context:
    def __init__(self, owner: "Contexts", language: str, cwd: str, preload: bool) -> None:
        self.owner = owner
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self.turn = asyncio.Lock()
        self.kernel = self.start_kernel(preload)

    def start_kernel(self, preload: bool = False) -> Kernel:
        """It learns of the folder only with its first cell, so that nothing there runs without the token."""
        connection = Connection()
        started = asyncio.create_task(connection.start(self.owner.spawner, self.language, preload))
        return Kernel(connection, started, self.owner.variables.inherited)

    def describe(self) -> Message:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def wait_until_ready(self) -> None:
        kernel = self.kernel
        await asyncio.shield(kernel.started)
        if kernel.connection.end and kernel is self.kernel:
            raise Refusal(500, kernel.connection.end)

    async def restart(self) -> None:
        self.kernel.connection.close("the context was restarted")
        self.kernel = self.start_kernel()
        await self.wait_until_ready()

    async def execute(self, run: Run) -> None:
        async with self.turn:
            if self.kernel.connection.end and self.id in self.owner.by_id:
                self.kernel = self.start_kernel()
            kernel = self.kernel
            await kernel.started
            try:
                if not run.abandoned.is_set():
                    await self.execute_on(kernel, run)
            except KernelEnded as why:
                await run.emit(error_event("KernelEnded", f"{why}, and its variables are lost"))

    async def execute_on(self, kernel: Kernel, run: Run) -> None:
        boot_id, variables = BOOT_ID.read_bytes(), self.owner.variables.now()
        names = variables.keys() | kernel.variables.keys()
        order = Order(
            reseed=boot_id != kernel.boot_id,
            changes={
                name: variables.get(name)
                for name in names
                if variables.get(name) != kernel.variables.get(name)
            },
            lent=run.variables,
            cwd=None if kernel.executions else self.cwd,
            is_rehearsal=run.is_rehearsal,
        )
        interrupter: asyncio.Task[None] | None = None

        async def interrupt_if_abandoned() -> None:
            await run.abandoned.wait()
            while True:
                kernel.connection.signal(signal.SIGINT)
                await asyncio.sleep(INTERRUPT_SECONDS)

        async def listen(kind: str, content: Message) -> None:
            nonlocal interrupter
            if kind == "execute_input" and not interrupter:
                kernel.boot_id, kernel.variables = boot_id, variables
                kernel.executions += not run.is_rehearsal
                interrupter = asyncio.create_task(interrupt_if_abandoned())
                await run.emit({"type": "number_of_executions", "execution_count": kernel.executions})
            elif event := event_of(kind, content):
                await run.emit(event)

        try:
            await kernel.connection.execute(run.code, order, listen)
        finally:
            if interrupter:
                interrupter.cancel()
        if not interrupter:
            await run.emit(
                error_event("KernelError", "the kernel did not take the cell (restart the context)")
            )


def language_named(name: str | None) -> str:
    name = (name or "python").strip().lower()
    name = SHORT_NAMES.get(name, name)
    if name not in LANGUAGES:
        raise Refusal(
            400, f"there is no kernel for the language {name[:64]!r} (there are {', '.join(LANGUAGES)})"
        )
    return name


class Contexts:
    def __init__(self, spawner: Spawner) -> None:
        self.spawner = spawner
        self.variables = SandboxVariables()
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[str, Context] = {}

    def create(self, language: str | None, cwd: str | None) -> Context:
        cwd = os.path.join(HOME, cwd) if cwd else HOME
        if not os.path.isdir(cwd):
            raise Refusal(400, f"there is no folder {cwd[:256]!r}")
        if len(self.by_id) - len(self.defaults) >= MAX_CONTEXTS:
            raise Refusal(429, f"the sandbox already has {MAX_CONTEXTS} contexts (remove one)")
        return self.add(Context(self, language_named(language), cwd, False))

    def default(self, language: str | None, preload: bool = False) -> Context:
        language = language_named(language)
        if language not in self.defaults:
            self.defaults[language] = self.add(Context(self, language, HOME, preload))
        return self.defaults[language]

    def add(self, context: Context) -> Context:
        self.by_id[context.id] = context
        return context

    def find(self, context_id: str) -> Context:
        if context_id not in self.by_id:
            raise Refusal(404, f"Context {context_id[:64]} not found")
        return self.by_id[context_id]

    def remove(self, context: Context) -> None:
        self.by_id.pop(context.id, None)
        if self.defaults.get(context.language) is context:
            del self.defaults[context.language]
        context.kernel.connection.close("the context was removed")
