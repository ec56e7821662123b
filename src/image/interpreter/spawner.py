"""Starts kernels by forking a process that has imported ipykernel, which is most of a kernel's start."""

import asyncio
import ctypes
import gc
import json
import os
import signal
import socket
import sys
import traceback
from typing import NoReturn

from . import kernel, python_kernel

PR_SET_PDEATHSIG = 1


def become_kernel(language: str, connection_file: str, preload: bool) -> NoReturn:
    log = open(os.dup(2), "w")
    try:
        os.setsid()  # An interrupt is for the kernel and for what it has started.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        with open(os.devnull, "w") as nowhere:  # ipykernel copies what programs print to these.
            for fd in 1, 2:
                os.dup2(nowhere.fileno(), fd)
        sys.argv = ["ipykernel_launcher", "-f", connection_file]
        sys.dont_write_bytecode = False
        if language == "python":
            python_kernel.run(preload)
        else:
            kernel.run(language)
    except Exception:
        traceback.print_exc(file=log)
        log.flush()
    finally:
        os._exit(0)


def fork_on_request(line: socket.socket) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # A collection would copy every page.
    while request := line.recv(1 << 16):
        pid = os.fork()
        if pid == 0:
            line.close()
            become_kernel(*json.loads(request))
        line.send(b"%d" % pid)
    os._exit(0)


class Spawner:
    """Its process ends with the server, and the kernels with that."""

    def __init__(self, not_inherited: socket.socket) -> None:
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.pid = os.fork()
        if self.pid == 0:
            self.line.close()
            not_inherited.close()
            fork_on_request(theirs)
        theirs.close()
        self.line.setblocking(False)
        self.turn = asyncio.Lock()

    async def spawn(self, language: str, connection_file: str, preload: bool) -> int:
        async with self.turn:
            self.line.send(json.dumps([language, connection_file, preload]).encode())
            return int(await asyncio.get_running_loop().sock_recv(self.line, 32))
