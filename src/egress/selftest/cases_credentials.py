import base64
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import wire
from network import PRIVATE
from testbed import A, Testbed

PAGE = 4096


def memory_of(pid: int) -> Iterator[bytes]:
    """The parts that it has touched, which for a VMM are all that its guest has changed."""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory, open(f"/proc/{pid}/pagemap", "rb", 0) as pages:
        for start, end in re.findall(r"^(\w+)-(\w+) rw-", Path(f"/proc/{pid}/maps").read_text(), re.M):
            first, count = int(start, 16) // PAGE, (int(end, 16) - int(start, 16)) // PAGE
            flags = os.pread(pages.fileno(), count * 8, first * 8)[7::8]
            for run in re.finditer(b"[\x40-\xff]+", flags):  # Present, or swapped out.
                yield os.pread(memory.fileno(), len(run[0]) * PAGE, (first + run.start()) * PAGE)


def contents_of(file: Path) -> Iterator[bytes]:
    """Without its holes."""
    with file.open("rb", 0) as opened:
        try:
            while True:
                start = os.lseek(opened.fileno(), opened.tell(), os.SEEK_DATA)
                yield os.pread(opened.fileno(), os.lseek(opened.fileno(), start, os.SEEK_HOLE) - start, start)
        except OSError:
            return


def basic(authorization: str) -> str:
    login = "user:" + authorization.split()[-1]
    return "Authorization: Basic " + base64.b64encode(login.encode()).decode()


def e34(t: Testbed) -> None:
    """The host gets the credential, and it is in no guest memory, disk, API reply or log"""
    authorization = t.allow_with_key()
    t.control(t.guest.get(A, "/", authorization))
    t.expect(str(t.cdn.requests).count(t.key) == 1, "the host gets it once")
    t.guest.shell("sync")
    paths = t.guest.path, t.guest.path + "/network-policy", "/v1/secrets", "/v1/secrets/k", "/v1/egress-log"
    places = {
        "the guest's memory": [part for pid in t.server.vmms() for part in memory_of(pid)],
        "its disk, the database and the server's log": [
            part for file in t.server.home.rglob("*") if file.is_file() for part in contents_of(file)
        ],
        "the API": [json.dumps([t.server.call("GET", path) for path in paths] + t.new_entries()).encode()],
    }
    for place, parts in places.items():
        t.expect(not any(t.key.encode() in part for part in parts), f"it is absent from {place}")
        t.refusals += 1
    placeholder = authorization.split()[-1].encode()
    t.control(any(placeholder in part for part in places["the guest's memory"]))


def e35(t: Testbed) -> None:
    """A placeholder stays itself for another host or port, in plain HTTP, a URL or a body"""
    authorization = t.allow_with_key("c.test", "a.test:8443")
    placeholder = authorization.split()[-1]
    for connection, request in (
        (t.guest.tls("c.test"), wire.request("c.test", "/", authorization)),
        (t.guest.tcp(A, 80), wire.request(A, "/", authorization)),
        (t.guest.tcp(A, 443), wire.request(A, "/", authorization)),
        (t.guest.tls(A, port=8443), wire.request("a.test:8443", "/", authorization)),
        (t.guest.tls(A), wire.request(A, f"/{placeholder}?key={placeholder}")),
        (t.guest.tls(A), wire.request(A, method="POST", body=placeholder)),
        (
            t.guest.tls(A),
            wire.request(A, "/", f"User-Agent: {placeholder}", f"X-Amz-Meta-Key: {placeholder}"),
        ),
    ):
        t.expect(connection.ask(request).status == 200, "the request is served")
        t.expect(
            placeholder in str(t.cdn.requests[-1]) and t.key not in str(t.cdn.requests), "it is not replaced"
        )
        t.refusals += 1
    for method in "GET", "PUT", "DELETE":
        t.guest.tls(A).ask(wire.request(A, "/", authorization, method=method))
        t.control(t.cdn.requests[-1].all("authorization") == [f"Bearer {t.key}"])
    t.guest.get(A, "/", basic(authorization))
    t.control("Authorization: " + t.cdn.requests[-1].all("authorization")[0] == basic(t.key))


def e36(t: Testbed) -> None:
    """The gateway follows no redirect. Each hop is judged, and the credential stays behind"""
    authorization = t.allow_with_key("c.test", header=True)

    def follow(url: str) -> str:
        command = f"curl -fsS --location-trusted -H '{authorization}' 'https://a.test/redirect?with={url}'"
        return t.guest.shell(command)

    t.expect(t.guest.get(A, "/redirect?with=https://b.test/").status == 302, "the guest gets the redirect")
    for url, reason in ("https://b.test/", "no_rule"), (f"http://{PRIVATE}/", "private_address"):
        t.fails(lambda: follow(url))
        t.logged(reason)
        t.refusals += 1
    t.expect(not t.sink.log and all(r.all("host") == [A] for r in t.cdn.requests), "neither hop is made")
    for url in "https://c.test/", "http://a.test/":
        t.control(follow(url).startswith("hello"))
        t.expect(
            [t.key in str(request) for request in t.cdn.requests[-2:]] == [True, False], "it stays behind"
        )


def e37(t: Testbed) -> None:
    """A host that echoes the credential has it masked or cut, and TRACE gets none"""
    authorization = t.allow_with_key()
    for target in "/", "/?_method=GET":
        t.guest.tls(A).ask(wire.request(A, target, authorization, method="TRACE"))
    t.expect(t.key not in str(t.cdn.requests), "TRACE carries no credential")
    for sent, real in (authorization, t.key), (basic(authorization), basic(t.key)[-40:]):
        for how in "header", "plain", "chunks", "base64":
            response = t.guest.get(A, f"/echo?with={how}", sent)
            t.control(real in str(t.cdn.requests[-1]))
            seen = str(response.headers) + response.body
            if how == "base64":
                seen += base64.b64decode(response.body.replace("*", "A")).decode("latin-1")
            # Base64 of the Basic form is one encoding more than is looked for.
            if how != "base64" or sent == authorization:
                t.expect("*" * 30 in seen and real[4:12] not in seen, f"it is masked in a reply by {how}")
                t.refusals += 1
        for how in "gzip", "br":
            t.fails(lambda: t.guest.get(A, f"/echo?with={how}", sent))
            t.logged("credential")
            t.refusals += 1
    t.control(t.guest.get(A, "/echo?with=gzip"))


def e38(t: Testbed) -> None:
    """The guest cannot send its own key to the credential's host, nor two, nor drop ours"""
    own = "Authorization: Bearer attacker"
    authorization = t.allow_with_key(header=True)
    for lines in (own,), (own, own), (own, "Connection: authorization"), (authorization, own):
        t.guest.get(A, "/", *lines)
        t.control(t.cdn.requests[-1].all("authorization") == [f"Bearer {t.key}"])
    t.refused(lambda: t.guest.get(A, "/", "X-Api-Key: attacker"), "credential")
    authorization = t.allow_with_key()
    for lines in (
        (own,),
        (authorization, own),
        (authorization, authorization),
        (authorization, "X-Api-Key: attacker"),
    ):
        t.refused(lambda: t.guest.get(A, "/", *lines), "credential")
    t.guest.tls(A).ask(
        wire.request(A, "/", "Transfer-Encoding: chunked", method="POST") + f"0\r\n{own}\r\n\r\n"
    )
    t.expect("attacker" not in str(t.cdn.log), "the guest's own key never arrives")
