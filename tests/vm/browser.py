"""A real Chromium, and a client of its DevTools protocol."""

import contextlib
import itertools
import json
import subprocess

from harness import PATIENCE, wait_until
from real_servers import ENTER, PROGRAMS
from web_sockets import WebSocket

CHROMIUM = "/usr/lib/chromium/chromium --headless --disable-gpu --disable-background-networking"


class Page:
    """The one at a `webSocketDebuggerUrl`."""

    def __init__(self, socket):
        self.socket = socket
        self.numbers = itertools.count(1)

    def call(self, method, **parameters):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": parameters}))
        while (answer := json.loads(self.socket.receive())).get("id") != number:
            pass
        return answer.get("result", {})

    def open(self, url):
        """Returns why that failed, if it did."""
        return self.call("Page.navigate", url=url).get("errorText")

    def evaluate(self, expression):
        """None if it throws, or the page goes away meanwhile."""
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        return answer.get("result", {}).get("value")

    def wait_for(self, expression):
        return wait_until(lambda: self.evaluate(expression), expression)


@contextlib.contextmanager
def chromium_in(world, folder, authority, hosts):
    """It trusts `authority`, and finds each pattern in `hosts` at its address."""
    assert (PROGRAMS / ".fetched").exists(), "./dev test fetches Chromium"
    (PROGRAMS / "srv").mkdir(exist_ok=True)
    policy = folder / "etc/chromium/policies/managed/trust.json"
    policy.parent.mkdir(parents=True)
    policy.write_text(json.dumps({"CACertificates": ["".join(authority.read_text().splitlines()[1:-1])]}))
    (folder / "etc/fonts").mkdir()
    (folder / "etc/fonts/fonts.conf").write_text("<fontconfig><dir>/usr/share/fonts</dir></fontconfig>")
    rules = ",".join(f"MAP {pattern} {address}" for pattern, address in hosts.items())
    script = (
        f"HOME=/tmp exec {CHROMIUM} --no-sandbox --user-data-dir=/tmp/profile --remote-debugging-port=9222"
    )
    script += f" --host-resolver-rules='{rules},MAP * ~NOTFOUND' about:blank"
    # In a PID namespace, so that its children end with it, as it does with the tests.
    command = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child"]
    command += ["sh", "-c", ENTER, "sh", folder, "0", script]
    with world.entered():
        process = subprocess.Popen(command, cwd=PROGRAMS, stdin=subprocess.DEVNULL)

    def pages():
        assert process.poll() is None, "Chromium ended"
        listing = subprocess.run(["curl", "-s", "--noproxy", "*", "127.0.0.1:9222/json"], capture_output=True)
        return [target for target in json.loads(listing.stdout or "[]") if target["type"] == "page"]

    try:
        with world.entered():
            socket = WebSocket("127.0.0.1:9222", wait_until(pages, "Chromium")[0]["webSocketDebuggerUrl"])
        with socket:
            yield Page(socket)
    finally:
        process.kill()
        process.wait(PATIENCE)
