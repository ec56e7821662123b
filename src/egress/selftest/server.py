"""`paddock serve`, with a home of its own."""

import contextlib
import http.client
import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Generous, as guests may be emulated on a busy host.
PATIENCE = 40 * int(os.environ.get("PADDOCK_TEST_SLOWDOWN", 1))


class Failure(Exception):
    pass


class Rejected(Failure):
    """By the API."""


def wait_until(condition: Callable[[], object], what: str, seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}")
        time.sleep(0.02)


class Server:
    def __init__(self, program: Path, home: Path, cache: Path, config: str) -> None:
        self.program = program
        self.home = home
        self.log_file = home / "server.log"
        self.address = "127.0.0.1:0"
        self.process: subprocess.Popen[bytes] | None = None
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name not in ("PADDOCK_URL", "PADDOCK_API_KEY")
        }
        self.env.update(PADDOCK_HOME=str(home), PADDOCK_CACHE=str(cache))
        home.mkdir()
        (home / "config.toml").write_text(config)

    def start_cli(self, *arguments: str, **streams: Any) -> subprocess.Popen[bytes]:
        with self.log_file.open("ab") as log:
            return subprocess.Popen([self.program, *arguments], env=self.env, stderr=log, **streams)

    def start(self) -> None:
        url_file = self.home / "server.url"
        url_file.unlink(missing_ok=True)
        process = self.process = self.start_cli("serve", "--listen", self.address)
        wait_until(lambda: url_file.exists() or process.poll() is not None, "the server", 15 * PATIENCE)
        if process.poll() is not None:
            raise Failure(f"the server did not start: {self.log_file.read_text()}")
        self.address = url_file.read_text().strip().removeprefix("http://")

    def call(self, method: str, path: str, body: object = None) -> Any:
        headers = {
            "authorization": "Bearer " + (self.home / "api_key").read_text().strip(),
            "idempotency-key": secrets.token_hex(8),
            "content-type": "application/json",
        }
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.load(response)
        if response.status >= 300:
            raise Rejected(answer["message"])
        return answer

    def finish(self, accepted: dict[str, Any], what: str) -> Any:
        """Waits for an operation, and returns its result."""
        path = "/v1/operations/" + accepted["operation_id"]
        wait_until(lambda: self.call("GET", path)["completed_at"], what, 15 * PATIENCE)
        operation = self.call("GET", path)
        if error := operation["terminal_error"]:
            raise Failure(error["message"])
        return operation["result"]

    def create(self, policy: object) -> str:
        accepted = self.call("POST", "/v1/sandboxes", {"template": "base", "network_policy": policy})
        self.finish(accepted, "a sandbox")
        return str(accepted["sandbox_id"])

    def gateway(self) -> int:
        """Its pid, or zero while there is none."""
        assert self.process
        for children in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            for pid in children.read_text().split():
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{pid}/cmdline").read_text().endswith("__gateway\0"):
                        return int(pid)
        return 0

    def vmms(self) -> list[int]:
        pids = []
        for file in self.home.glob("machines/*/vmm.pid"):
            with contextlib.suppress(OSError, ValueError):
                pid, started = file.read_text().split()[:2]
                if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[19] == started:
                    pids.append(int(pid))
        return pids

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        self.kill()
        for pid in self.vmms():
            os.kill(pid, signal.SIGKILL)
