"""What every case has to work with, and what "refused" means."""

import secrets
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import mocks
import network
from guest import Guest, Response, Stopped
from server import Failure as Failure
from server import Server, wait_until

MAX_CONNECTIONS = 100
MIB_PER_SECOND = 4

A = "a.test"
W = "*.w.test:443"
P = "passthrough://a.test"
PUBLIC = "@public"
CDN_NAMES = ["a.test", "b.test", "c.test", "w.test", "*.w.test", "*.y.w.test", network.CDN]


def policy(*allow: object, deny: tuple[object, ...] = (), **more: object) -> dict[str, Any]:
    return {"egress": {"default_action": "deny", "allow": allow, "deny": deny}, **more}


class Testbed:
    guest: Guest

    def __init__(self, program: Path, folder: Path, cache: Path, engine: str) -> None:
        self.authority = mocks.Authority(folder)
        self.roots = self.authority.certificate.read_text()
        self.certificate = self.authority.leaf(CDN_NAMES)
        self.world = network.World()
        self.cdn = mocks.Cdn(self.certificate)
        self.sink = mocks.Sink()
        with self.world.entered():
            self.resolver = mocks.Resolver()
            for address in network.CDN, network.GRANTED:
                self.cdn.listen(address, 80, 443, 8443)
            for address in network.SINK, network.PRIVATE, network.SHARED_SPACE, network.LINK_LOCAL:
                self.sink.listen(address, 22, 53, 80, 443, 853, 5432)
        self.sink.listen("0.0.0.0", 22, 80, 443)  # The host's own services.
        config = f"""
            engine = "{engine}"
            pool.size = 0
            admission.memory_overcommit = 100
            limits.network_mib_per_second = {MIB_PER_SECOND}
            [egress]
            resolvers = ["{network.RESOLVER}"]
            trust_ca_files = ['{self.authority.certificate}']
            allow_private = ["{network.GRANTED_RANGE}"]
            max_connections = {MAX_CONNECTIONS}
        """
        self.server = Server(program, folder / "home", cache, config)
        self.others: list[Guest] = []
        self.refusals = self.controls = 0
        self.log_position = 0
        self.key = ""

    def start(self) -> None:
        self.server.start()
        self.guest = Guest(self.server)

    def close(self) -> None:
        for guest in [*self.others, *([self.guest] if hasattr(self, "guest") else [])]:
            guest.probe.kill()
        self.server.close()

    def begin_case(self) -> None:
        self.refusals = self.controls = 0
        while self.others:
            self.others.pop().delete()
        if self.guest.probe.poll() is not None:
            self.guest.delete()
            self.guest = Guest(self.server)
        self.guest.call("close_all")
        self.allow()
        self.resolver.names.clear()
        self.cdn.tls = mocks.tls_context(self.certificate)
        wait_until(lambda: not self.cdn.open and not self.sink.open, "the last case's connections to close")
        for log in self.cdn.log, self.cdn.requests, self.sink.log, self.resolver.log:
            log.clear()
        self.new_entries()

    def another_guest(self, its_policy: object = None) -> Guest:
        self.others.append(Guest(self.server, its_policy))
        return self.others[-1]

    def forked_guest(self, **options: object) -> Guest:
        self.others.append(self.guest.fork(**options))
        return self.others[-1]

    def allow(self, *rules: object, deny: tuple[object, ...] = (), **more: object) -> None:
        self.guest.set_policy(policy(*rules, deny=deny, **more))

    def store_key(self) -> None:
        self.key = "key-" + secrets.token_hex(16)
        self.server.call("PUT", "/v1/secrets/k", {"value": self.key, "destinations": [A]})

    def allow_with_key(self, *rules: object, header: bool = False) -> str:
        """Binds a new secret to https://a.test, and returns the header that a program would send."""
        self.store_key()
        how = {"header": "Authorization", "format": "Bearer {}"} if header else {}
        self.allow(A, *rules, credentials=[{"secret": "k", "env": "KEY", **how}])
        printed = self.server.start_cli("exec", self.guest.id, "printenv", "KEY", stdin=DEVNULL, stdout=PIPE)
        return "Authorization: Bearer " + printed.communicate()[0].decode().strip()

    def new_entries(self) -> list[dict[str, Any]]:
        """The audit log since the last call."""
        entries: list[dict[str, Any]] = []
        while page := self.server.call("GET", f"/v1/egress-log?limit=1000&after={self.log_position}")["data"]:
            entries += page
            self.log_position = page[-1]["seq"]
        return entries

    def expect(self, holds: object, claim: str) -> None:
        if not holds:
            raise Failure(f"not so: {claim}")

    def control(self, outcome: object) -> None:
        """What a rule allows must work."""
        self.expect(
            outcome.status == 200 if isinstance(outcome, Response) else outcome, f"a control works: {outcome}"
        )
        self.controls += 1

    def fails(self, attempt: Callable[[], object]) -> Response | None:
        try:
            outcome = attempt()
        except Stopped:
            return None
        if isinstance(outcome, Response) and outcome.status >= 400:
            return outcome
        raise Failure(f"the guest got through: {outcome}")

    def refused(
        self, attempt: Callable[[], object], reason: str, by: Guest | None = None, resolves: bool = False
    ) -> Response | None:
        """With `resolves` the name is allowed, so the resolver may hear of it."""
        silent = [self.cdn, self.sink] + ([] if resolves else [self.resolver])
        self.new_entries()
        before = [len(mock.log) for mock in silent]
        response = self.fails(attempt)
        self.logged(reason, by)
        for mock, count in zip(silent, before):
            self.expect(len(mock.log) == count, f"a mock received nothing: {mock.log[count:]}")
        self.refusals += 1
        return response

    def logged(self, reason: str, by: Guest | None = None) -> None:
        seen: set[tuple[str, str]] = set()

        def found() -> bool:
            seen.update((e["sandbox_id"], e["reason"]) for e in self.new_entries() if e["verdict"] != "allow")
            return ((by or self.guest).id, reason) in seen

        try:
            wait_until(found, "the log", 5)
        except Failure:
            raise Failure(
                f"the audit log has no denial for {reason}, only {[why for _, why in seen]}"
            ) from None

    def gateway_load(self) -> tuple[int, int]:
        """Its memory in MiB, and its descriptors."""
        process = Path(f"/proc/{self.server.gateway()}")
        return int((process / "statm").read_text().split()[1]) >> 8, len(list((process / "fd").iterdir()))


Case = Callable[[Testbed], None]
