"""From a name and its settings to the commands that install a server and run it."""

import fcntl
import json
import re
import shutil
import subprocess
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CATALOGUE: dict[str, Any] = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text())
INSTALLED = Path("/var/lib/mcp-gateway")
LOGS = Path("/var/log/mcp-gateway")
REPOSITORY = re.compile(r"github/([A-Za-z0-9][\w-]*)/(?!\.+$)([\w.-]+)", re.ASCII)
INSTALL_SECONDS = 1800
LOG_TAIL = 2000


class Failure(Exception):
    """Its text is for the user."""


@dataclass
class Server:
    name: str
    fetch: list[list[str]]  # Each runs in the folder.
    argv: list[str] = field(default_factory=list)
    setup: str | None = None
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return INSTALLED / self.name.replace("/", "+")

    @property
    def log(self) -> Path:
        return LOGS / f"{self.folder.name}.log"

    def failure(self, what: str) -> Failure:
        with self.log.open("rb") as log:
            log.seek(max(0, log.seek(0, 2) - LOG_TAIL))
            tail = log.read().decode(errors="replace").strip()
        return Failure(
            f"the MCP server {self.name} {what}" + (f"; its log ends with:\n{tail}" if tail else "")
        )

    def install(self, environment: dict[str, str]) -> None:
        """Does only what has not been done. It blocks."""
        for folder in INSTALLED, LOGS:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.log.open("ab") as log, open(f"{self.folder}.done", "a+") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            record.seek(0)
            done = record.read().splitlines()
            steps = {json.dumps(self.fetch): self.fetch}
            if json.dumps(self.fetch) not in done:
                shutil.rmtree(self.folder, ignore_errors=True)
                self.folder.mkdir()
                record.truncate(0)
                done = []
            if self.setup:
                steps[json.dumps(self.setup)] = [["bash", "-c", self.setup]]
            for step in [step for step in steps if step not in done]:
                for argv in steps[step]:
                    self.run(argv, environment, log)
                print(step, file=record, flush=True)

    def run(self, argv: list[str], environment: dict[str, str], log: Any) -> None:
        try:
            subprocess.run(
                argv,
                cwd=self.folder,
                env={"GIT_TERMINAL_PROMPT": "0", **environment, **self.variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=INSTALL_SECONDS,
                check=True,
            )
        except (subprocess.SubprocessError, OSError, ValueError) as error:
            raise self.failure(f"cannot be installed: {error}") from error


def as_text(server: str, setting: str, value: Any) -> str:
    if not isinstance(value, (str, int, float)) or "\0" in str(value):
        raise Failure(f"the setting {setting} of the MCP server {server} must be one text or number")
    return value if isinstance(value, str) else json.dumps(value)


def refuse_unknown(server: str, settings: dict[str, Any], known: list[str]) -> None:
    if unknown := sorted(settings.keys() - known):
        raise Failure(
            f"the MCP server {server} has no setting {unknown[0]!r} (it has: {', '.join(known) or 'none'})"
        )


def from_repository(name: str, settings: dict[str, Any]) -> Server:
    if not (match := REPOSITORY.fullmatch(name)):
        raise Failure(f"{name!r} is not of the form github/OWNER/REPOSITORY")
    refuse_unknown(name, settings, ["runCmd", "installCmd", "envs"])
    server = Server(name, [["git", "clone", "--depth=1", f"https://github.com/{match[1]}/{match[2]}", "."]])
    if "runCmd" in settings:
        server.argv = ["bash", "-c", as_text(name, "runCmd", settings["runCmd"])]
    server.setup = as_text(name, "installCmd", settings.get("installCmd", ""))
    variables = settings.get("envs", {})
    if not isinstance(variables, dict):
        raise Failure(f"the setting envs of the MCP server {name} must be an object")
    server.variables = {key: as_text(name, f"envs.{key}", value) for key, value in variables.items()}
    return server


def from_catalogue(name: str, settings: dict[str, Any]) -> Server:
    if not (entry := CATALOGUE.get(name)):
        raise Failure(
            f"there is no MCP server named {name!r}. Name one of these, or any other as "
            f"github/OWNER/REPOSITORY with a runCmd: {', '.join(CATALOGUE)}"
        )
    if "npm" in entry:
        options = ["--prefix=.", "--no-audit", "--no-fund", "--no-update-notifier"]
        server, programs = Server(name, [["npm", "install", *options, entry["npm"]]]), "node_modules/.bin"
    else:
        fetch = [
            ["uv", "venv", "--python=/usr/bin/python3", "venv"],
            ["uv", "pip", "install", "--python=venv", entry["pypi"]],
        ]
        server, programs = Server(name, fetch), "venv/bin"
    server.argv = [str(server.folder / programs / entry["program"]), *entry.get("arguments", [])]
    places = entry.get("settings", {})
    refuse_unknown(name, settings, list(places))
    for setting, given in settings.items():
        place = places[setting]
        values = given if isinstance(given, list) and (place == "..." or len(given) == 1) else [given]
        for value in (as_text(name, setting, each) for each in values):
            if place.startswith("$"):
                server.variables[place[1:]] = value
            else:
                server.argv.append(value if place == "..." else f"{place}={value}")
    return server


def server_named(name: str, settings: Any) -> Server:
    if not isinstance(settings, dict | None):
        raise Failure(f"the settings of the MCP server {name} must be an object")
    given = {key: value for key, value in (settings or {}).items() if value is not None}
    return (from_repository if name.startswith("github/") else from_catalogue)(name, given)


def servers_in(config: str) -> list[Server]:
    try:
        named = json.loads(config)
    except ValueError as error:
        raise Failure(f"the configuration is not JSON: {error}") from error
    if not isinstance(named, dict):
        raise Failure("the configuration must be a JSON object, of servers and their settings")
    servers = [server_named(name, settings) for name, settings in named.items()]
    for server in servers:
        if not server.argv:
            raise Failure(f"the MCP server {server.name} needs a runCmd")
    return servers
