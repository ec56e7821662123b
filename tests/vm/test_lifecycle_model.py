"""Random actions on real VMs, one by one and in bursts, against a model of their files and memory.

PADDOCK_TEST_SEED chooses the actions, and PADDOCK_TEST_STEPS how many steps there are. The order within a
burst is the server's, so two runs of one seed may part ways. A failure prints every step.
"""

import concurrent.futures
import copy
import hashlib
import http.client
import os
import random
import signal
import time
import uuid
from dataclasses import dataclass, field

from harness import Sandbox, wait_until
from lifecycles import START_COUNTER, at_once, count, seconds

SEED = int(os.environ.get("PADDOCK_TEST_SEED", 1))
STEPS = int(os.environ.get("PADDOCK_TEST_STEPS", 45))
MAX_SANDBOXES = 4

# For each action, the states that it may begin in, and the one that it ends in.
LIVE = {"running", "paused", "suspended"}
TRANSITIONS = {
    "pause": ({"running", "paused"}, "paused"),
    "resume": ({"running", "paused"}, "running"),
    "suspend": (LIVE, "suspended"),
    "wake": (LIVE | {"stopped"}, "running"),
    "stop": (LIVE | {"stopped"}, "stopped"),
    "start": ({"running", "stopped"}, "running"),
    "checkpoint": (LIVE | {"stopped"}, None),
    "rollback": (LIVE | {"stopped"}, "running"),
    "fork": (LIVE, None),
    "delete": (LIVE | {"stopped"}, "deleted"),
}
# Drawn without replacement, so that a short run has them all. Stops are rare, since a boot takes seconds.
VERBS = [*TRANSITIONS, "forget"] + 2 * ["pause", "suspend", "wake", "checkpoint", "rollback"] + ["fork"]
KINDS = 5 * ["change"] + 5 * ["action"] + 3 * ["burst"] + ["crash in a burst", "restart"]


@dataclass
class Contents:
    files: dict = field(default_factory=dict)  # Their checksums.
    counter: int | None = None


@dataclass
class Model:
    number: int
    state: str = "running"
    contents: Contents = field(default_factory=Contents)


@dataclass
class Request:
    verb: str
    sandbox: str
    snapshot: str | None = None
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


def deck(chooser, cards):
    while True:
        yield from chooser.sample(cards, len(cards))


class Run:
    def __init__(self, server):
        self.server = server
        self.random = random.Random(SEED)
        self.verbs = deck(self.random, VERBS)
        self.models = {}
        self.snapshots = {}  # The sandbox of each, and its contents.
        self.made = 0

    def add(self, sandbox_id, contents):
        self.made += 1
        self.models[sandbox_id] = Model(self.made, contents=copy.deepcopy(contents))

    def pick(self):
        return self.random.choice(list(self.models))

    def plan_change(self):
        """Writes a file, without a sync, and adds to the counter."""
        name, word = self.random.choice("abcde"), f"{self.random.getrandbits(64):x}"
        size, step = self.random.choice([10, 5000, 300_000]), self.random.randrange(1, 1000)

        def change(sandbox_id):
            sandbox, model = Sandbox(self.server, sandbox_id), self.models[sandbox_id]
            print(f"  #{model.number} writes {size} bytes to {name}, and adds {step}")
            contents = model.contents
            start = START_COUNTER if contents.counter is None else ""
            # In place: ext4 writes out at once a file that has been emptied and written again.
            sandbox.run(f"{start} yes {word} | head -c {size} 1<>{name}; truncate -s {size} {name}").text
            contents.files[name] = hashlib.md5(((word + "\n") * size)[:size].encode()).hexdigest()
            contents.counter = (contents.counter or 0) + step
            assert count(sandbox, step) == contents.counter

        return change

    def plan_action(self, sandbox_id):
        verb = next(self.verbs)
        own = [name for name, (owner, _) in self.snapshots.items() if owner == sandbox_id]
        choices = {"rollback": own, "forget": list(self.snapshots)}.get(verb)
        if choices:
            return Request(verb, sandbox_id, self.random.choice(choices))
        if verb == "fork" and len(self.models) >= MAX_SANDBOXES:
            return Request("delete", sandbox_id)
        if verb == "delete" and len(self.models) == 1:
            return Request("fork", sandbox_id)
        return Request("checkpoint" if choices == [] else verb, sandbox_id)

    def send(self, request):
        path, key = "/v1/sandboxes/" + request.sandbox, {"idempotency-key": request.key}
        if request.verb == "forget":
            return self.server.call("DELETE", "/v1/snapshots/" + request.snapshot)
        if request.verb == "delete":
            return self.server.call("DELETE", path, None, key)
        body = {"snapshot_name": request.snapshot} if request.verb == "rollback" else None
        return self.server.call("POST", f"{path}:{request.verb}", body, key)

    def crash_during(self, requests):
        with concurrent.futures.ThreadPoolExecutor(len(requests)) as pool:
            sent = [pool.submit(self.send, request) for request in requests]
            time.sleep(self.random.choice([0.01, 0.05, 0.1, 0.2, 0.4]))
            self.server.stop(signal.SIGKILL)
        for error in filter(None, (future.exception() for future in sent)):
            assert isinstance(error, (OSError, http.client.HTTPException)), error
        self.server.start()

    def perform(self, requests):
        """Sends them all at once, and applies them to the model in the order that the server gave them."""
        deleted = {request.sandbox for request in requests if request.verb == "delete"}
        forgotten = {request.snapshot for request in requests if request.verb == "forget"}
        ended = []
        for request, answer in zip(requests, at_once(self.send, requests)):
            if request.verb == "forget":
                assert answer.status in (200, 404)  # The listing shows whether it has gone.
            elif answer.status != 404 or request.sandbox not in deleted:
                assert answer.status == 202, answer.body
                path = "/v1/operations/" + answer["operation_id"]
                wait_until(lambda: self.server.call("GET", path)["completed_at"], f"{request} to end")
                ended.append((self.server.call("GET", path).body, request))
        for operation, request in sorted(ended, key=lambda pair: seconds(pair[0]["created_at"])):
            model = self.models[request.sandbox]
            print(f"  #{model.number} {request.verb} {request.snapshot or ''}: {operation['state']}")
            lost_to_a_delete = operation["state"] == "canceled" and request.sandbox in deleted
            lost_its_snapshot = (
                operation["terminal_error_code"] == "not_found" and request.snapshot in forgotten
            )
            if not lost_to_a_delete and not lost_its_snapshot:
                self.apply(request, operation, model)
        for name in forgotten:
            print("  deleted", name)
            del self.snapshots[name]
        for sandbox_id in deleted:
            del self.models[sandbox_id]

    def apply(self, request, operation, model):
        sources, target = TRANSITIONS[request.verb]
        if model.state not in sources and (model.state, request.verb) != ("deleted", "delete"):
            assert operation["terminal_error_code"] == "conflict", (model, operation)
            return
        assert operation["state"] == "succeeded", operation["terminal_error"]
        result = operation["result"]
        model.state = target or model.state
        if request.verb == "fork":
            [child] = result["results"]
            assert child["error"] is None
            self.add(child["sandbox_id"], model.contents)
            return
        assert result["state"] == model.state
        if request.verb == "stop":
            model.contents.counter = None
        elif request.verb == "checkpoint":
            name = result["controller_response"]["snapshot_id"]
            print("    as", name)
            self.snapshots[name] = request.sandbox, copy.deepcopy(model.contents)
        elif request.verb == "rollback":
            model.contents = copy.deepcopy(self.snapshots[request.snapshot][1])

    def compare_contents(self, sandbox_id):
        sandbox, model = Sandbox(self.server, sandbox_id), self.models[sandbox_id]
        # Clean pages are dropped, so that what has reached the disk is read from there.
        script = "echo 1 >/proc/sys/vm/drop_caches; cd ~user; shopt -s nullglob; md5sum /dev/null *"
        lines = sandbox.run(script, user="root").text.splitlines()[1:]
        found = Contents({name: checksum for checksum, name in map(str.split, lines)}, count(sandbox))
        assert found == model.contents, f"#{model.number}"

    def compare(self, touched):
        listed = self.server.call("GET", "/v1/sandboxes")["data"]
        assert {s["id"]: s["state"] for s in listed} == {name: m.state for name, m in self.models.items()}
        snapshots = self.server.call("GET", "/v1/snapshots?limit=1000")["data"]
        assert {snapshot["id"] for snapshot in snapshots} == set(self.snapshots)
        running = [name for name, model in self.models.items() if model.state == "running"]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(self.compare_contents, filter(touched, running)))

    def step(self, kind):
        if not self.models:
            self.add(self.server.create().id, Contents())
        before, chosen = set(self.models), self.pick()
        requests = []
        if kind == "change":
            if self.models[chosen].state != "running":
                self.perform([Request("wake", chosen)])
                self.compare_contents(chosen)
            self.plan_change()(chosen)
        elif kind == "restart":
            self.server.stop(self.random.choice([signal.SIGTERM, signal.SIGKILL]))
            self.server.start()
            before = set()
        elif kind == "action":
            requests = [self.plan_action(chosen)]
            self.perform(requests)
        else:
            requests = [self.plan_action(target) for target in (chosen, chosen, chosen, self.pick())]
            if kind == "crash in a burst":  # The same keys are then sent again.
                self.crash_during(requests)
            busy = {request.sandbox for request in requests}
            others = [name for name, m in self.models.items() if m.state == "running" and name not in busy]
            with concurrent.futures.ThreadPoolExecutor() as pool:
                changes = [pool.submit(self.plan_change(), name) for name in others]
                self.perform(requests)
            for change in changes:
                change.result()
        self.compare(lambda name: name not in before or any(name == r.sandbox for r in requests))


def test_random_actions_keep_files_and_memory_as_the_model_does(own_server):
    print(f"PADDOCK_TEST_SEED={SEED} PADDOCK_TEST_STEPS={STEPS}")
    server = own_server("pool.size = 0\nadmission.memory_overcommit = 100\n")
    run = Run(server)
    for number, kind in zip(range(STEPS), deck(run.random, KINDS)):
        print(f"{number}: {kind}")
        run.step(kind)

    print("the end")
    for sandbox_id in list(run.models):
        run.perform([Request("wake", sandbox_id)])
        run.compare_contents(sandbox_id)
        run.perform([Request("delete", sandbox_id)])
    for name, (owner, _) in list(run.snapshots.items()):
        run.perform([Request("forget", owner, name)])
    run.compare(lambda _: True)

    def left():
        return [*server.home.glob("blobs/*/*"), *server.home.glob("pins/*"), *server.machines()]

    wait_until(lambda: not left(), "everything to be freed")
    assert server.status()["memory_admitted_mib"] == 0
