"""A real `paddock serve`, and a client that checks every answer against the OpenAPI document."""

import base64
import http.client
import json
import os
import re
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import jsonschema

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PADDOCK_TEST_BUILD", ROOT / "build"))
PADDOCK = BUILD / "paddock"
# Generous, since guests are emulated and the machine may be busy. No test measures speed.
SLOWDOWN = int(os.environ.get("PADDOCK_TEST_SLOWDOWN", 1))
PATIENCE = 120 * SLOWDOWN
ENGINE = os.environ.get("PADDOCK_TEST_ENGINE", "qemu-emulated")
# The sizes and idle times of the requirements take many minutes under emulation.
FULL_SIZE = os.environ.get("PADDOCK_TEST_FULL_SIZE") == "1"
MB = 1_000_000


def merged(parts):
    if not isinstance(parts[0], dict):
        return parts[-1]
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: merged([part[key] for part in parts if key in part]) for key in keys}


OPENAPI = merged([json.loads(f.read_text()) for f in sorted(ROOT.glob("src/api/native/openapi/*.json"))])


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds * SLOWDOWN
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def real_cache():
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paddock"
    return Path(os.environ.get("PADDOCK_CACHE", default))


def validate(value, schema):
    jsonschema.Draft202012Validator({**schema, "components": OPENAPI["components"]}).validate(value)


def documented_schema(method, path, status):
    """The schema of this answer, or of the error envelope if the document has no such route."""
    path = path.split("?")[0].removeprefix("/api")
    for template, operations in sorted(OPENAPI["paths"].items(), reverse=True):
        if method.lower() in operations and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path):
            if status < 300:
                responses = operations[method.lower()]["responses"]
                return responses[str(status)]["content"]["application/json"]["schema"]
    assert status >= 400, f"{method} {path} is not documented"
    envelope = "DataPlaneError" if path.startswith("/v1/sessions/") else "Error"
    return {"$ref": f"#/components/schemas/{envelope}"}


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: object

    def __getitem__(self, key):
        return self.body[key]

    @property
    def details(self):
        return {d["key"]: d["value"] for d in self.body.get("error", self.body).get("details", [])}


@dataclass
class Result:
    events: list = field(default_factory=list)
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)

    def first(self, kind):
        return next((event for event in self.events if event["type"] == kind), None)

    @property
    def exit(self):
        return self.first("process_exited")

    @property
    def text(self):
        assert self.exit and self.exit["exit_code"] == 0, (self.events[-2:], self.stderr)
        return self.stdout.decode().strip()


class Stream:
    """Server-sent events. Output events come with their bytes as `data`."""

    def __init__(self, connection, response):
        assert response.headers["content-type"] == "text/event-stream", response.read()
        self.connection = connection
        self.response = response
        self.last_id = None
        self.command = None

    def __iter__(self):
        fields = {}
        for line in self.response:
            if line != b"\n":
                name, _, value = line.rstrip(b"\n").partition(b": ")
                fields[name] = value
            elif b"data" in fields:
                event, fields = self.decode(fields), {}
                yield event

    def decode(self, fields):
        event = json.loads(fields[b"data"])
        assert event["type"] == fields[b"event"].decode()
        if len(fields[b"data"]) < 1000:
            validate(event, {"$ref": "#/components/schemas/Event"})
        assert (b"id" in fields) == (event["type"] in ("stdout", "stderr", "file_event", "resync_required"))
        if b"id" in fields:
            self.last_id = event["id"] = int(fields[b"id"])
        if "data_base64" in event:
            event["data"] = base64.b64decode(event.pop("data_base64"), validate=True)
        if event["type"] == "command":
            self.command = event["command"]
        return event

    def until(self, kind):
        for event in self:
            if event["type"] == kind:
                return event
        raise AssertionError(f"the stream ended without {kind}")

    def finish(self):
        result = Result()
        for event in self:
            result.events.append(event)
            if "data" in event:
                getattr(result, event["type"]).extend(event.pop("data"))
        self.close()
        return result

    def close(self):
        self.response.close()
        self.connection.close()


class Sandbox:
    def __init__(self, server, sandbox_id):
        self.server = server
        self.id = sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def get(self):
        return self.server.call("GET", self.path)

    def start(self, command, key=None, **options):
        """Starts a command in one round trip. A string is run by bash."""
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        headers = {"accept": "text/event-stream", **({"idempotency-key": key} if key else {})}
        body = {"command": argv, **options}
        stream = Stream(*self.server.send("POST", self.path + "/commands", body, headers))
        stream.until("command")
        return stream

    def run(self, command, **options):
        return self.start(command, **options).finish()

    def session(self, kind, key=None, **body):
        """Makes a session, such as a "terminal", and returns it."""
        headers = {"idempotency-key": key} if key else {}
        made = self.server.call("POST", f"{self.path}/{kind}-sessions", body, headers)
        assert made.status == 201, made.body
        return made.body

    def process_path(self, stream):
        return f"{self.path}/processes/{stream.command['process_id']}"

    def wait_for_failure(self):
        wait_until(lambda: self.get()["state"] == "failed", "the sandbox to fail")
        return self.get()["failure"]

    def act(self, verb, body=None, state="succeeded"):
        """Returns the operation, once it has ended in `state`."""
        return self.server.finish(self.server.call("POST", f"{self.path}:{verb}", body), state)

    def checkpoint(self, **body):
        return self.act("checkpoint", body)["result"]["controller_response"]["snapshot_id"]

    def fork(self, count=1, **body):
        results = self.act("fork", {"count": count, **body})["result"]["results"]
        assert [result["error"] for result in results] == [None] * count
        return [Sandbox(self.server, result["sandbox_id"]) for result in results]

    def wait_for_state(self, state):
        wait_until(lambda: self.get()["state"] == state, f"the sandbox to be {state}")

    def delete(self):
        self.server.finish(self.server.call("DELETE", self.path))

    def machine(self):
        """Its folder, found by a mark on its disk."""
        name = uuid.uuid4().hex.encode()
        self.run(["sh", "-c", f"echo {name.decode()} >/tmp/mark && sync /tmp/mark"]).text
        return next(m for m in self.server.machines() if name in data_of(m / "scratch.ext4"))

    def vmm_pid(self):
        return vmm_pid(self.machine())


def data_of(sparse_file):
    data = b""
    try:
        with open(sparse_file, "rb", buffering=0) as file:
            while len(data) < 64 * MB:
                start = os.lseek(file.fileno(), file.tell(), os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                data += os.pread(file.fileno(), min(end - start, MB), start)
    except OSError:  # The end of the data, or a machine that has gone.
        pass
    return data


def vmm_pid(machine):
    return int((machine / "vmm.pid").read_text().split()[0])


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def proc_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


class Home:
    """A PADDOCK_HOME, and the CLI on it."""

    def __init__(self, home, config="", program=PADDOCK, wrapper=(), env=None, engine=ENGINE):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        (self.home / "config.toml").write_text(f'engine = "{engine}"\n{config}')
        self.command = [*wrapper, str(program)]
        inherited = {k: v for k, v in os.environ.items() if k not in ("PADDOCK_URL", "PADDOCK_API_KEY")}
        self.env = {**inherited, "PADDOCK_HOME": str(home), **(env or {})}

    def popen(self, *arguments, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*self.command, *arguments], env=self.env, **{**streams, **options})

    def cli(self, *arguments, input=None):
        process = self.popen(*arguments, **({} if input is None else {"stdin": subprocess.PIPE}))
        try:
            stdout, stderr = process.communicate(input, timeout=PATIENCE)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr.decode())

    def machines(self):
        return sorted([*self.home.glob("machines/*"), *self.home.glob("runs/*/machines/*")])

    def kill_vmms(self):
        """For what a failed test leaves."""
        for machine in self.machines():
            try:
                pid, started = (machine / "vmm.pid").read_text().split()[:2]
                if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[19] == started:
                    os.kill(int(pid), signal.SIGKILL)
            except (OSError, ValueError):
                pass


class Server(Home):
    process = None
    address = "127.0.0.1:0"  # With None, the setting `listen` decides.

    def start(self):
        url_file = self.home / "server.url"
        url_file.unlink(missing_ok=True)
        listen = ["--listen", self.address] if self.address else []
        self.process = self.popen("serve", *listen, stdout=subprocess.DEVNULL, stderr=None)
        wait_until(lambda: url_file.exists() or self.process.poll() is not None, "the server to start")
        assert self.process.poll() is None
        self.url = url_file.read_text().strip()
        self.address = self.url.removeprefix("http://")
        self.key = (self.home / "api_key").read_text().strip()
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def close(self):
        try:
            if self.process and self.process.returncode is None:
                assert self.process.poll() is None, "the server died"
                assert self.stop() == 0
        finally:
            if self.process:
                self.process.kill()
            self.kill_vmms()

    def send(self, method, path, body=None, headers=None):
        """A header given as None is left out. A body that is not bytes goes as JSON."""
        defaults = {"authorization": f"Bearer {self.key}", "idempotency-key": uuid.uuid4().hex}
        if body is not None:
            defaults["content-type"] = "application/json"
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        chosen = {name: value for name, value in {**defaults, **(headers or {})}.items() if value is not None}
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        connection.request(method, path, body, chosen)
        return connection, connection.getresponse()

    def call(self, method, path, body=None, headers=None):
        connection, response = self.send(method, path, body, headers)
        answer = Answer(response.status, response.headers, json.loads(response.read().decode()))
        connection.close()
        validate(answer.body, documented_schema(method, path, answer.status))
        return answer

    def finish(self, accepted, state="succeeded"):
        assert accepted.status == 202, accepted.body
        path = "/v1/operations/" + accepted["operation_id"]
        wait_until(lambda: self.call("GET", path)["completed_at"], "the operation to finish")
        operation = self.call("GET", path)
        assert operation["state"] == state, operation.body
        return operation

    def create(self, **fields):
        accepted = self.call("POST", "/v1/sandboxes", {"template": "base", **fields})
        self.finish(accepted)
        return Sandbox(self, accepted["sandbox_id"])

    def attach(self, command, last_id=None):
        headers = {"authorization": "Bearer " + command["attach"]["token"], "last-event-id": last_id}
        return Stream(*self.send("GET", command["attach"]["events_url"], headers=headers))

    def status(self):
        return self.call("GET", "/v1/status").body

    def wait_for_full_pool(self):
        wait_until(lambda: (s := self.status())["pool_ready"] == s["pool_size"], "the pool to fill")

    def listed(self):
        return [sandbox["id"] for sandbox in self.call("GET", "/v1/sandboxes?limit=1000")["data"]]

    def descriptors(self):
        targets = []
        for link in Path(f"/proc/{self.process.pid}/fd").iterdir():
            try:
                targets.append(os.readlink(link))
            except OSError:
                pass
        return sorted(targets)

    def gateway(self):
        """Its pid, if one is running."""
        found = subprocess.run(["pgrep", "-P", str(self.process.pid), "-f", "__gateway"], capture_output=True)
        return int(found.stdout) if found.stdout else None

    def children(self):
        """But for the gateway, which stays for a while."""
        listing = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True)
        return [pid for pid in listing.stdout.split() if int(pid) != self.gateway()]
