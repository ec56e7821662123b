"""A server that is set up as docs/ports.md says, and a real browser on another machine."""

import contextlib
import json
import os
import re
import shutil
import subprocess

import pytest

import network
from browser import CHROMIUM, Page, chromium_in
from guest_ports import proxy_of, raw, share, start_servers
from harness import FULL_SIZE, PATIENCE, ROOT, Server, wait_until
from mocks import Authority
from real_clients import install, unpack
from web_sockets import WebSocket

VITE = ROOT / "build/vite"
NAMES = ["paddock.example.com", "*.previews.example.net"]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def server(world, authority, tmp_path_factory):
    home, certificate = tmp_path_factory.mktemp("home"), authority.leaf(NAMES)
    shutil.copy(certificate, home / "fullchain.pem")
    shutil.copy(certificate.with_suffix(".key"), home / "key.pem")
    (config,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/ports.md").read_text(), re.DOTALL)
    with contextlib.closing(
        Server(home, "pool.size = 0\n" + config.replace("/etc/paddock", str(home)))
    ) as made:
        made.address = None
        made.start().address = "127.0.0.1:8443"
        yield made


@pytest.fixture(scope="module")
def page(world, authority, tmp_path_factory):
    hosts = dict.fromkeys(NAMES, network.NODE)
    with chromium_in(world, tmp_path_factory.mktemp("browser"), authority.certificate, hosts) as opened:
        yield opened


@pytest.fixture(scope="module")
def box(server):
    return start_servers(server.create())


def html(text, headers=""):
    return raw(f"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\n{headers}\r\n{text}".encode())


def test_the_cli_works_from_another_machine(server, world, authority, box, tmp_path):
    (tmp_path / "hosts").write_text(f"{network.NODE} {NAMES[0]}\n")
    script = 'mount --bind "$HOME/hosts" /etc/hosts && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *server.command, "exec", box.id, "--", "cat"]
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PADDOCK_API_KEY": server.key}
    env["PADDOCK_URL"] = f"https://{NAMES[0]}:8443"
    data = os.urandom(1 << 20)
    with world.entered():
        distrustful, trusting = (
            subprocess.run(command, env={**env, **more}, input=data, capture_output=True, timeout=PATIENCE)
            for more in ({}, {"SSL_CERT_FILE": str(authority.certificate)})
        )
    assert distrustful.returncode != 0 and b"certificate" in distrustful.stderr
    assert (trusting.returncode, trusting.stderr, trusting.stdout == data) == (0, b"", True)


def test_a_stock_vite_project_loads_and_reloads_hot(box, page):
    assert (VITE / ".fetched").exists(), "./dev test fetches Vite"
    command = ["tar", "-c", "-C", VITE, "--owner=1000", "--group=1000", "--transform=s,^,home/user/,S", "app"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tar:
        unpack(box, tar.stdout)
    vite = box.start(["node_modules/.bin/vite"], cwd="app")
    assert any(b"Local" in event.get("data", b"") for event in vite)

    link = share(box, 5173)
    assert re.fullmatch(r"https://5173-sbx-[\w-]+\.previews\.example\.net:8443/", link["base_url"])
    page.open(link["base_url"])
    page.wait_for("document.body.innerText.includes('this port is private')")
    assert page.open(link["url"]) is None
    assert page.wait_for("document.querySelector('h1').textContent") == "Get started"
    page.wait_for("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[location.href, isSecureContext, document.cookie]") == [link["base_url"], True, ""]

    # A style is swapped in place, so the page's state stays. A script without a handler reloads the page.
    page.evaluate("document.querySelector('#counter').click()")
    box.run("echo 'h1 { color: rgb(1, 2, 3) !important }' >>app/src/style.css").text
    page.wait_for("getComputedStyle(document.querySelector('h1')).color == 'rgb(1, 2, 3)'")
    assert page.evaluate("document.querySelector('#counter').textContent") == "Count is 1"
    box.run("sed -i 's/Get started/Edited/' app/src/main.js").text
    page.wait_for("document.querySelector('h1').textContent == 'Edited'")
    vite.close()


def test_a_page_reaches_neither_another_sandbox_nor_the_api(server, box, page):
    victim, stranger = share(box), share(start_servers(server.create()))
    there = victim["base_url"].rstrip("/")
    for link in victim, stranger:
        page.open(link["url"])
        page.wait_for(f"location.href == '{link['base_url']}' && document.body.innerText.includes('sha256')")
    attempts = f"""Promise.allSettled([
        fetch('{there}/stolen', {{credentials: 'include', mode: 'no-cors'}}),
        fetch('{there}/stolen', {{credentials: 'include', mode: 'no-cors', method: 'POST'}}),
        fetch('{there}/stolen', {{credentials: 'include', mode: 'no-cors', referrerPolicy: 'no-referrer'}}),
        new Promise((resolve, reject) => Object.assign(
            new WebSocket('{there.replace("https", "wss")}/socket?stolen'),
            {{onopen: resolve, onerror: reject}})),
        fetch('https://{NAMES[0]}:8443/openapi.json'),
    ]).then(results => results.map(result => result.status))"""
    assert page.evaluate(attempts) == ["fulfilled"] * 3 + ["rejected"] * 2
    assert "stolen" not in str(proxy_of(box).json("/seen"))

    # Cookies for the parent domain must not lock anyone out, nor may a page's own secrecy.
    path = "/a" * 12
    page.evaluate(f"""for (let length = 1; length <= 24; ++length) document.cookie =
            'paddock_token=planted; Domain=previews.example.net; Path=' + '{path}'.slice(0, length)""")
    page.open(there + html(f"<form method=post action={path}></form>", "referrer-policy: no-referrer\r\n"))
    page.wait_for("document.forms.length")
    page.evaluate("document.forms[0].submit()")
    seen = json.loads(
        page.wait_for(f"location.pathname == '{path}' && document.querySelector('pre').innerText")
    )
    assert (seen["method"], seen["headers"]["origin"], seen["headers"].get("cookie")) == (
        "POST",
        "null",
        None,
    )


@pytest.mark.skipif(not FULL_SIZE, reason="Chromium is slow under emulation: set PADDOCK_TEST_FULL_SIZE=1")
def test_a_devtools_session_drives_chromium_in_a_guest(server, box):
    install(box, "chromium")
    box.start(f"{CHROMIUM} --remote-debugging-port=9222 about:blank &>/dev/null").close()
    devtools = proxy_of(box, 9222, "protocol", "cdp")
    wait_until(lambda: devtools.fetch("/json/version").status == 200, "Chromium to listen")
    url = devtools.json("/json/new", "PUT")["webSocketDebuggerUrl"]
    assert url.startswith(f"ws://{server.address}{devtools.prefix}/devtools/page/")
    with WebSocket(server.address, url, devtools.headers, origin="http://tool.test") as socket:
        inside = Page(socket)
        assert inside.open("http://localhost:8000" + html("<title>inside</title>")) is None
        assert inside.wait_for("document.title") == "inside"
