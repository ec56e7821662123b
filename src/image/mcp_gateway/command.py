#!/usr/bin/python3 -BIS
"""Usage: mcp-gateway --config JSON   Serves these MCP servers on port 50005, behind $GATEWAY_ACCESS_TOKEN
mcp-gateway pull NAME...    Installs servers ahead, as in a template's build
mcp-gateway list            Prints the names in the catalogue"""

import json
import os
import socket
import sys
import time

FOLDER = os.path.dirname(os.path.realpath(__file__))
DAEMON_SOCKET = "/run/mcp-gateway.sock"
DAEMON_LOG = "/var/log/mcp-gateway.log"
PATIENCE_SECONDS = 50  # E2B's SDKs give this program 60.


def connect(line: socket.socket) -> bool:
    return line.connect_ex(DAEMON_SOCKET) == 0


def start_daemon() -> None:
    files = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    files += [
        (os.POSIX_SPAWN_OPEN, fd, DAEMON_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) for fd in (1, 2)
    ]
    os.posix_spawn(f"{FOLDER}/start.sh", ["start.sh"], os.environ, file_actions=files, setsid=True)


def configure(config: str) -> str | None:
    """Returns what went wrong."""
    token = os.environ.pop("GATEWAY_ACCESS_TOKEN", "")
    if not token:
        return "GATEWAY_ACCESS_TOKEN must hold the token that clients are to send"
    deadline = time.monotonic() + PATIENCE_SECONDS
    with socket.socket(socket.AF_UNIX) as line:
        if not connect(line):  # The template has it running, unless its start commands were cleared.
            start_daemon()
            while not connect(line):
                if time.monotonic() > deadline:
                    return f"the daemon did not start (see {DAEMON_LOG})"
                time.sleep(0.1)
        line.sendall(json.dumps({"config": config, "token": token, "environment": dict(os.environ)}).encode())
        line.shutdown(socket.SHUT_WR)
        line.settimeout(max(deadline - time.monotonic(), 1))
        try:
            answer = line.makefile().read()
        except TimeoutError:
            print(
                "mcp-gateway: the servers are still starting, and requests will wait for them",
                file=sys.stderr,
            )
            return None
    return json.loads(answer)["error"] if answer else "the daemon ended"


def pull(names: list[str]) -> str | None:
    from servers import Failure, server_named

    try:
        for server in [server_named(name, {}) for name in names]:
            server.install(dict(os.environ))
            print(f"installed {server.name}", flush=True)
    except Failure as failure:
        return str(failure)
    return None


def main() -> str | None:
    sys.path.append(FOLDER)
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(__doc__)
        case ["list"]:
            from servers import CATALOGUE

            print("\n".join(CATALOGUE))
        case ["--config", _] | ["pull", _, *_] if os.geteuid() != 0:
            return "this must run as root"
        case ["--config", config]:
            return configure(config)
        case ["pull", *names] if names:
            return pull(names)
        case _:
            return f"these arguments mean nothing\n{__doc__}"
    return None


if __name__ == "__main__":
    problem = main()
    sys.exit(problem and f"mcp-gateway: {problem}")
