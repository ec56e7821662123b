"""What the tests of the lifecycle share: a counter in a guest's memory, idle policies, and events."""

import concurrent.futures
import contextlib
import json
import time
from datetime import datetime

from harness import PATIENCE, validate

EVENTS = {"accept": "text/event-stream"}
CONDITION_SETS = {
    "access_idle": {"kind": "inactivity", "activity_source": "access"},
    "command_idle": {"kind": "inactivity", "activity_source": "command"},
    "guest_activity": {"kind": "guest_activity"},
}
# The number is in a shell's variable alone. As a background child, that shell is no running command.
START_COUNTER = """mkfifo /dev/shm/ask /dev/shm/told
(n=0; while read step; do echo $((n += step)); done <>/dev/shm/ask 1<>/dev/shm/told) &>/dev/null &
"""


def count(sandbox, step=0):
    """Adds to the counter and returns it, or None if the guest has booted since it was started."""
    script = f"cd /dev/shm; if [ -p ask ]; then echo {step} >ask; read n <told; echo $n; fi"
    text = sandbox.run(script, timeout=f"{PATIENCE}s").text
    return int(text) if text else None


def start_counter(sandbox, value=0):
    sandbox.run(START_COUNTER).text
    assert count(sandbox, value) == value


def policy(*stages, wake=(), clock="access_idle", **condition):
    """Each stage is an action and its seconds."""
    return {
        "wake": {"on": list(wake)},
        "condition_sets": {clock: {**CONDITION_SETS[clock], **condition}},
        "stages": [{"condition_set": clock, "at": f"{at}s", "action": action} for action, at in stages],
    }


def update(sandbox, **fields):
    return sandbox.server.finish(sandbox.server.call("PATCH", sandbox.path, fields))


def set_policy(sandbox, document):
    return update(sandbox, auto_lifecycle={"mode": "set", "policy": document})


def state_and_reason(sandbox):
    shown = sandbox.get()
    return shown["state"], shown["stop_reason"] and shown["stop_reason"]["reason"]


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def at_once(work, items):
    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def output_of(server, *arguments):
    result = server.cli(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().strip()


class History(contextlib.AbstractContextManager):
    """A stream of events. Each comes flat: its details, and its `type`, `id`, `operation` and time `at`."""

    def __init__(self, server, path, last_id=None):
        self.connection, self.response = server.send("GET", path, None, {**EVENTS, "last-event-id": last_id})
        assert self.response.headers["content-type"] == "text/event-stream", self.response.read()
        self.seen = []

    @classmethod
    def of(cls, sandbox, last_id=None):
        return cls(sandbox.server, sandbox.path + "/lifecycle-events", last_id)

    def __exit__(self, *_):
        self.response.close()
        self.connection.close()

    def __iter__(self):
        deadline, fields = time.monotonic() + PATIENCE, {}
        for line in self.response:
            assert time.monotonic() < deadline, f"only keep-alives came after {self.seen[-3:]}"
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = value
            if line == b"\n" and "data" in fields:
                self.seen.append(self.decode(fields))
                fields = {}
                yield self.seen[-1]

    @staticmethod
    def decode(fields):
        event = json.loads(fields["data"])
        validate(event, {"$ref": "#/components/schemas/OperationEvent"})
        assert event["event_type"] == fields["event"]
        return {
            **event["event"],
            "type": event["event_type"].removeprefix("operation."),
            "id": int(fields["id"]),
            "operation": event["operation_id"],
            "at": seconds(event["created_at"]),
        }

    def until(self, type, **wanted):
        for event in self:
            if {"type": type, **wanted}.items() <= event.items():
                return event
        raise AssertionError(f"the stream ended without {type} {wanted}: {self.seen}")

    def completed(self, cause):
        """The states that the operations with this cause have led to so far."""
        return [e["state"] for e in self.seen if e["type"] == "completed" and e["cause"] == cause]


def history_of(sandbox):
    """All its events until now."""
    mark = update(sandbox)["id"]
    with History.of(sandbox) as history:
        history.until("completed", operation=mark)
    return history
