"""What the tests of volumes share."""

import os
import signal
import textwrap
import uuid
from pathlib import Path

from harness import is_alive, wait_until

MIB = 1 << 20

PRELUDE = """
import contextlib, ctypes, errno, mmap, os, socket, sqlite3, sys, time
def fails(call, *arguments):
    try: call(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
"""


def python(script, *arguments):
    return ["python3", "-c", PRELUDE + textwrap.dedent(script), *arguments]


class Volume:
    def __init__(self, server, size_mib=64):
        self.server = server
        self.name = "v" + uuid.uuid4().hex
        self.id = server.call("POST", "/v1/volumes", {"name": self.name, "size_mib": size_mib})["target_id"]
        self.path = f"/v1/volumes/{self.id}"
        self.folder = server.home / "volumes" / self.id

    def at(self, path, permissions="read_write"):
        return {"volume_id": self.id, "permissions": permissions, "mount": path}

    def host(self, path=""):
        return self.folder / "data/files" / path

    def used(self):
        return self.server.call("GET", self.path)["used_bytes"]

    def server_pid(self):
        def find():
            for pid in self.server.children():
                try:
                    if self.id in Path(f"/proc/{pid}/mountinfo").read_text():
                        return int(pid)
                except OSError:
                    pass

        return wait_until(find, "the volume's server to run")

    def kill_server(self):
        pid = self.server_pid()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_alive(pid), "the volume's server to end")
