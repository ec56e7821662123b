"""The server's pulls from registries: what they fetch, and all that an image's name must not reach."""

import base64
import contextlib
import functools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

import mocks
import network
from builds import Build
from egress_fixtures import policy
from harness import is_alive, proc_status, wait_until
from registries import TAR, Blob, Image, Registry, busybox, layer, symlink
from tenants import new_tenant
from test_jail import UID, ordinary_user  # noqa: F401

LOGIN = {"username": "me", "password": 'pass"\\' + secrets.token_hex(8)}
BASIC = base64.b64encode(":".join(LOGIN.values()).encode()).decode()
FRONT = "11.0.0.50"
NOTE = layer({"note": "from the registry"})
ENGINES = layer({"var/lib/docker": symlink("/tmp"), "var/lib/containerd/kept": "kept"})


@functools.cache
def usual_image():
    """Not at import, since the lab collects this file and has no busybox."""
    return Image([busybox(), ENGINES, NOTE])


SMALL = Image([NOTE])


class Front(mocks.Mock):
    """A registry at front.test that answers as it is told. Each route is a function of the request."""

    def __init__(self, internet):
        super().__init__()
        self.tls = mocks.tls_context(internet.authority.leaf(["front.test"]))
        self.routes = {}
        internet.resolver.names["front.test"] = [FRONT]
        with internet.world.entered():
            network.ip(f"address add {FRONT} dev wire")
            self.listen(FRONT, 80, 443)

    def serve(self, connection):
        is_plain = connection.getsockname()[1] == 80
        with connection if is_plain else self.tls.wrap_socket(connection, server_side=True) as stream:
            FrontPage(stream, ("", 0), self)

    def offer(self, image, **routes):
        """Serves the image, but for the routes given: `ping`, `manifest`, or `layer` for its last."""
        self.routes = {
            "/v2/": routes.get("ping", answer(200)),
            **{f"/v2/a/blobs/{blob.digest}": content_of(blob) for blob in (image.config, *image.layers)},
        }
        for name in "latest", image.manifest.digest:
            self.routes[f"/v2/a/manifests/{name}"] = routes.get("manifest", content_of(image.manifest))
        if "layer" in routes:
            self.routes[f"/v2/a/blobs/{image.layers[-1].digest}"] = routes["layer"]
        return "front.test/a"


class FrontPage(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.routes.get(self.path.partition("?")[0], answer(404))(self)


def answer(status, headers=None, body=b""):
    def send(page):
        page.send_response(status)
        for name, value in (headers or {}).items():
            page.send_header(name, value)
        page.end_headers()
        page.wfile.write(body)

    return send


def content_of(blob):
    return answer(200, {"Content-Type": blob.media_type, "Content-Length": blob.size}, blob.content)


def endless(page):
    answer(200)(page)
    while True:
        page.wfile.write(bytes(65536))


@pytest.fixture(scope="module")
def front(internet):
    with contextlib.closing(Front(internet)) as made:
        yield made


@pytest.fixture(scope="module")
def public(internet, tmp_path_factory):
    with contextlib.closing(Registry(tmp_path_factory.mktemp("public"), internet)) as made:
        made.push("app:v1", Image([layer({"note": "for arm"})], "arm64"), usual_image())
        yield made


@pytest.fixture(scope="module")
def private(internet, tmp_path_factory):
    options = {"login": tuple(LOGIN.values()), "name": "private.test", "address": "11.0.0.41"}
    with contextlib.closing(Registry(tmp_path_factory.mktemp("private"), internet, **options)) as made:
        made.push("app", usual_image())
        yield made


@pytest.fixture(scope="module")
def server(shared_server, internet, tmp_path_factory):
    """The account that it runs under has the login, which no tenant may borrow."""
    logins = tmp_path_factory.mktemp("logins") / "auth.json"
    logins.write_text('{"auths": {"private.test": {"auth": "%s"}}}' % BASIC)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGISTRY_AUTH_FILE", str(logins))
        return shared_server(internet.config(f"allow_private = ['{network.GRANTED_RANGE}']\n"))


@pytest.fixture(scope="module")
def sinks(internet):
    """One in the world, at its private address, and one on the server's own machine."""
    internet.resolver.names.update({"inner.test": [network.PRIVATE], "loop.test": ["127.0.0.1"]})
    with contextlib.closing(mocks.Sink()) as own:
        for address in "127.0.0.1", network.NODE:
            own.listen(address, 80, 443)
        yield internet.sink, own


def submit(client, reference, rules=None, **login):
    options = {} if rules is None else {"network_policy": policy(*rules)}
    return Build(client, origin={"from_oci_image": {"reference": reference, **login}}, **options)


def pull(client, reference, rules=None, **login):
    build = submit(client, reference, rules, **login)
    build.finish()
    return build


def refusal(client, reference, rules=None, **login):
    return submit(client, reference, rules, **login).finish("failed")["error"]


def egress_of(build):
    entries = build.client.call("GET", "/v1/egress-log?limit=1000")["data"]
    return [entry for entry in entries if entry["sandbox_id"] == build.id]


def skopeo_of(server):
    found = subprocess.run(["pgrep", "-P", str(server.process.pid), "-x", "skopeo"], capture_output=True)
    return int(found.stdout) if found.stdout else None


def stall_pull(server, front, **login):
    """Returns the build, and its skopeo, which waits for a layer."""
    waiting = []

    def stall(page):
        waiting.append(page)
        page.rfile.read(1)

    build = submit(server, front.offer(Image([layer({"a": str(time.time())})]), layer=stall), **login)
    wait_until(lambda: waiting, "skopeo to ask for the layer")
    return build, skopeo_of(server)


def test_a_pull_takes_the_amd64_variant_and_is_logged(server, public):
    build = pull(server, "registry.test/app:v1")
    sandbox = build.create()
    assert sandbox.run(["cat", "/note"]).text == "from the registry"
    # An engine's folder is put on the plain disk only where the image has nothing.
    assert (
        sandbox.run(["sh", "-c", "grep -w ext4 /proc/mounts | cut -d' ' -f2"]).text == "/var/lib/containers"
    )
    sandbox.delete()
    assert {(e["host"], e["verdict"]) for e in egress_of(build)} == {("registry.test", "allow")}


def test_name_rules_judge_each_request_of_a_pull(server, public):
    reference = f"registry.test/app@{usual_image().manifest.digest}"
    assert "the egress policy denies it" in refusal(server, reference, ["a.test"])
    assert "the egress policy denies it" in refusal(server, reference, ["GET registry.test/v2/other"])
    build = pull(server, reference, ["GET registry.test"])
    assert f"/v2/app/blobs/{NOTE.digest}" in {entry["path"] for entry in egress_of(build)}


def test_a_login_serves_one_pull_and_is_kept_nowhere(server, private):
    assert "it needs a login" in refusal(server, "private.test/app")
    assert "refused the login" in refusal(server, "private.test/app", username="me", password="wrong")
    pull(server, "private.test/app", **LOGIN)
    other = new_tenant(server)
    for client in server, other:
        for reference in "private.test/app", f"private.test/app@{usual_image().manifest.digest}":
            assert "it needs a login" in refusal(client, reference)
    for file in filter(Path.is_file, server.home.iterdir()):
        assert LOGIN["password"][-16:].encode() not in file.read_bytes()
        assert BASIC.encode() not in file.read_bytes()


def test_a_login_is_traded_for_a_token(server, front):
    def only_with(credential, route):
        return lambda page: (route if page.headers["Authorization"] == credential else challenge)(page)

    challenge = answer(401, {"WWW-Authenticate": 'Bearer realm="https://front.test/token"'})
    reference = front.offer(usual_image())
    front.routes = {path: only_with("Bearer earned", route) for path, route in front.routes.items()}
    front.routes["/token"] = only_with(f"Basic {BASIC}", answer(200, body=b'{"token": "earned"}'))
    assert "refused the login" in refusal(server, reference, username="me", password="wrong")
    pull(server, reference, **LOGIN)


def test_a_manifest_alone_gets_nothing_from_anothers_cache(server, private, front):
    pull(server, "private.test/app", **LOGIN)
    assert "cannot pull" in refusal(new_tenant(server), front.offer(usual_image(), layer=answer(404)))


def test_a_password_that_the_registry_repeats_is_masked(server, front):
    error = '{"errors": [{"code": "X", "message": "saw %s and pass\\"\\\\%s"}]}' % (
        BASIC,
        LOGIN["password"][-16:],
    )
    repeat = answer(400, {"Content-Type": "application/json"}, error.encode())
    assert "saw *** and ***" in refusal(server, front.offer(SMALL, manifest=repeat), **LOGIN)


@pytest.mark.parametrize("host", ["inner.test", network.PRIVATE, "loop.test", "127.0.0.1", network.NODE])
def test_a_name_reaches_no_private_address(server, sinks, host):
    for rules in None, [host]:
        assert "it leads to a private address" in refusal(server, f"{host}/a", rules)
    assert [sink.log for sink in sinks] == [[], []]


def detour(front, how, url):
    """An image that sends skopeo to that URL."""
    if how == "realm":
        return front.offer(SMALL, ping=answer(401, {"WWW-Authenticate": f'Bearer realm="{url}"'}))
    if how == "foreign-layer":
        foreign = Blob(TAR.replace("layer", "layer.nondistributable"), b"foreign", extra={"urls": [url]})
        return front.offer(Image([foreign]), layer=answer(404))
    return front.offer(SMALL, **{how: answer(307, {"Location": url})})


@pytest.mark.parametrize("how", ["manifest", "layer", "realm", "foreign-layer"])
def test_a_registry_sends_skopeo_to_no_private_address(server, internet, front, sinks, how):
    for url in "https://inner.test/", "http://127.0.0.1/":
        assert "it leads to a private address" in refusal(server, detour(front, how, url))
    assert [sink.log for sink in sinks] == [[], []]
    # skopeo does follow, where both the operator and the policy allow it.
    refusal(server, detour(front, how, f"http://{network.GRANTED}/{how}"), ["front.test", network.GRANTED])
    assert any(request.target.startswith(f"/{how}") for request in internet.cdn.requests)


def test_a_reference_names_no_file_or_other_transport(server, internet, tmp_path):
    layout = usual_image().write_layout(tmp_path / "layout")
    with internet.world.wiretap() as packets:
        for reference in (
            str(layout),
            f"oci:{layout}:latest",
            f"dir:{layout}",
            f"docker://../{layout}",
            "a --debug",
        ):
            assert "is no image in a registry" in refusal(server, reference)
    assert not [packet for packet in packets if packet[9] == 17], "nothing was even looked up"


def test_tls_is_verified(server, internet, front):
    internet.resolver.names["other-name.test"] = [network.CDN]
    assert "TLS is not trusted" in refusal(server, "other-name.test/a")
    assert "cannot be reached" in refusal(server, "other-name.test/a", ["other-name.test"])
    assert "does not speak TLS" in refusal(server, front.offer(SMALL).replace("/", ":80/"))
    assert not [request for request in internet.cdn.requests if request.target.startswith("/v2")]


def test_errors_name_their_cause(server, public, front):
    arm = Image([NOTE], "arm64")
    huge = Image([Blob(TAR, b"", extra={"size": 1 << 45})])
    odd = Image([Blob(TAR, b"", extra={"size": -1})])
    wrong = answer(200, body=bytes(NOTE.size))
    for reference, cause in (
        (lambda: "registry.test/app:v2", "there is no such image"),
        (lambda: "registry.test/nothing", "there is no such image"),
        (lambda: "nowhere.invalid/a", "cannot resolve nowhere.invalid"),
        (lambda: public.push("arm", arm), 'no variant for linux/amd64, only "linux/arm64"'),
        (lambda: public.push("odd", arm, Image([NOTE], "s390x")), 'only "linux/arm64, linux/s390x"'),
        (lambda: front.offer(huge), "and the limit is"),
        (lambda: front.offer(SMALL, layer=endless), "sent more than it announced"),
        (lambda: front.offer(SMALL, layer=wrong), "the image is damaged"),
        (lambda: front.offer(odd), "its manifest is malformed"),
        (
            lambda: front.offer(SMALL, manifest=content_of(arm.manifest)) + "@" + SMALL.manifest.digest,
            "manifest is not sha256:",
        ),
    ):
        assert cause in refusal(server, reference())
    assert not list(server.home.rglob("pull-*"))


def test_skopeo_is_jailed_and_ends_with_its_build(server, front):
    build, pid = stall_pull(server, front, **LOGIN)
    proc = Path(f"/proc/{pid}")
    shown = (proc / "cmdline").read_text() + (proc / "environ").read_text()
    assert LOGIN["password"] not in shown and BASIC not in shown
    assert set(os.listdir(proc / "root")) <= {"dev", "etc", "image", "lib", "lib64", "proc", "skopeo", "usr"}
    assert os.listdir(proc / "root/etc") == ["ld.so.cache"]
    assert [line.split(":")[0].strip() for line in (proc / "net/dev").read_text().splitlines()[2:]] == ["lo"]
    status = proc_status(pid)
    assert (status["Seccomp"], int(status["CapEff"], 16)) == ("2", 0) and status["Uid"].split()[0] != "0"
    assert os.getpriority(os.PRIO_PROCESS, pid) >= 10
    assert build.get()["progress_message"].startswith("pulling front.test/a:latest")
    assert server.call("POST", build.path + ":cancel")["state"] == "canceled"
    assert not is_alive(pid) and not list(server.home.rglob("pull-*"))


def test_an_ordinary_users_server_pulls_and_its_skopeo_dies_with_it(
    own_server, internet, front, sinks, request
):
    folder, options = request.getfixturevalue("ordinary_user")
    home = Path(tempfile.mkdtemp(dir=folder))
    os.chown(home, UID, UID)
    roots = shutil.copy(internet.authority.certificate, folder)
    server = own_server(
        internet.config().replace(str(internet.authority.certificate), roots), home, **options
    )
    # That is found only when all its blobs are in place, and it spares the boot.
    assert "no variant for linux/amd64" in refusal(server, front.offer(Image([NOTE], "arm64")))
    assert "it leads to a private address" in refusal(server, detour(front, "layer", "http://127.0.0.1/"))
    pid = stall_pull(server, front)[1]
    server.stop(signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), "skopeo to end")
    assert [sink.log for sink in sinks] == [[], []]


@pytest.mark.root
def test_a_server_without_skopeo_says_so(own_server):
    hide = f'mount --bind /dev/null {shutil.which("skopeo")} && exec "$@"'
    server = own_server(wrapper=["unshare", "--mount", "sh", "-c", hide, "sh"])
    assert "skopeo is not installed" in refusal(server, "registry.test/app")
    assert b"sudo apt-get install skopeo" in server.cli("doctor").stdout
