"""One kernel's process, and Jupyter's protocol to it.

Its sockets are in a folder that only root can enter, so messages need no signature. They are framed here
because jupyter_client takes longer to read one than a small cell takes to run.
"""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import tempfile
import uuid
from collections.abc import Awaitable, Callable

import zmq
import zmq.asyncio

from .sandbox_kernel import Message, Order
from .spawner import Spawner

Listener = Callable[[str, Message], Awaitable[None]]

DELIMITER = b"<IDS|MSG>"
PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
START_SECONDS = 300


class KernelEnded(Exception):
    pass


class Connection:
    def __init__(self) -> None:
        self.folder = tempfile.mkdtemp(prefix="kernel-", dir="/run")
        self.pid: int | None = None
        self.pidfd: int | None = None
        self.end: str | None = None  # Why, once it has ended.
        self.request_id = ""
        self.listener: Listener | None = None
        self.is_idle = asyncio.Event()
        self.shell = self.connect(zmq.DEALER, "shell_port")
        self.iopub = self.connect(zmq.SUB, "iopub_port")
        self.iopub.subscribe(b"")
        self.reader = asyncio.create_task(self.read())

    def connect(self, kind: int, port: str) -> zmq.asyncio.Socket:
        socket = zmq.asyncio.Context.instance().socket(kind)
        socket.linger = 0
        socket.reconnect_ivl = 10  # Milliseconds, until the kernel listens.
        socket.rcvhwm = 0  # A kernel does not wait for a slow reader: it drops messages.
        socket.connect(f"ipc://{self.folder}/socket-{PORTS[port]}")
        return socket

    async def start(self, spawner: Spawner, language: str, preload: bool) -> None:
        with open(f"{self.folder}/kernel.json", "w") as file:
            json.dump({"transport": "ipc", "ip": f"{self.folder}/socket", "key": "", **PORTS}, file)
        self.pid = await spawner.spawn(language, file.name, preload)
        if self.end:
            self.signal(signal.SIGKILL)
            return
        with contextlib.suppress(ProcessLookupError):
            self.pidfd = os.pidfd_open(self.pid)
            asyncio.get_running_loop().add_reader(
                self.pidfd, self.close, "the kernel died (it exited, crashed, or ran out of memory)"
            )
            # What is published before the subscription has arrived is lost, so this asks until it hears.
            self.request_id = "start"
            for _ in range(START_SECONDS * 2):
                await self.send("kernel_info_request", {}, {})
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.is_idle.wait(), 0.5)
                    return
        self.close("the kernel did not start")

    async def execute(self, code: str, order: Order, listener: Listener) -> None:
        """Returns when the listener has had all of the cell's messages."""
        if not self.end:
            self.request_id, self.listener = uuid.uuid4().hex, listener
            self.is_idle.clear()
            content = {"code": code, "store_history": not order["is_rehearsal"], "stop_on_error": False}
            await self.send("execute_request", content, {"paddock": order})
            await self.is_idle.wait()
        if self.end:
            raise KernelEnded(self.end)

    async def send(self, kind: str, content: Message, metadata: Message) -> None:
        while (
            self.shell.get(zmq.EVENTS) == zmq.POLLIN | zmq.POLLOUT
        ):  # Replies say nothing that iopub has not.
            await self.shell.recv_multipart()
        header = {"msg_id": self.request_id, "msg_type": kind, "session": "paddock", "version": "5.3"}
        parts = [json.dumps(part).encode() for part in (header, {}, metadata, content)]
        await self.shell.send_multipart([DELIMITER, b"", *parts])

    async def read(self) -> None:
        while True:
            frames = await self.iopub.recv_multipart()
            header, parent, _, content = frames[frames.index(DELIMITER) + 2 :][:4]
            if json.loads(parent).get("msg_id") != self.request_id:
                continue
            kind, message = json.loads(header)["msg_type"], json.loads(content.decode(errors="replace"))
            if kind == "status" and message["execution_state"] == "idle":
                self.listener = None
                self.is_idle.set()
            elif self.listener:
                await self.listener(kind, message)

    def signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def close(self, why: str) -> None:
        if self.end:
            return
        self.end = why
        self.signal(signal.SIGKILL)
        self.pid = None
        if self.pidfd is not None:
            with contextlib.suppress(ProcessLookupError):  # It may not have a group yet.
                signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
            asyncio.get_running_loop().remove_reader(self.pidfd)
            os.close(self.pidfd)
        self.reader.cancel()
        self.shell.close()
        self.iopub.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        self.is_idle.set()
