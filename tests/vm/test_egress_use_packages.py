"""Ordinary use of the gateway: pip, uv, npm and apt, against registries that are files behind nginx."""

import base64
import hashlib
import io
import json
import secrets
import subprocess
import tarfile
import zipfile

import pytest

from egress_fixtures import policy, sha256
from real_clients import install, put

pytest_plugins = ["egress_fixtures"]


@pytest.fixture(scope="module")
def guest(online_server):
    return online_server.create(network_policy=policy("a.test", "files.test"))


def publish_wheel(nginx, name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        wheel.writestr(f"{name}.py", content)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    file = f"{name}-1-py3-none-any.whl"
    nginx.write(f"www/{file}", archive.getvalue())
    link = f'<a href="https://files.test/{file}#sha256={sha256(archive.getvalue())}">{file}</a>'
    nginx.write(f"www/simple/{name}/index.html", f"<!DOCTYPE html>{link}")
    return file


@pytest.mark.parametrize("client, command", [("pip", "pip install"), ("uv", "uv pip install")])
def test_u2_python_installers(guest, nginx, client, command):
    if client == "uv":
        install(guest, "uv")
    content = f"# {secrets.token_hex(200_000)}\n"
    file = publish_wheel(nginx, f"for{client}", content)
    guest.run(f"{command} --index-url https://a.test/simple --target site for{client}").text
    assert guest.run(f"sha256sum site/for{client}.py").text.split()[0] == sha256(content.encode())
    assert nginx.saw(host="a.test", target=f"/simple/for{client}/")[0]["agent"].startswith(client)
    nginx.saw(host="files.test", target=f"/{file}", method="GET")


def publish_to_npm(nginx, name, dependencies=()):
    manifest = {"name": name, "version": "1.0.0", "dependencies": dict.fromkeys(dependencies, "1.0.0")}
    content = secrets.token_hex(5000)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for file, text in ("package.json", json.dumps(manifest)), ("data", content):
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    nginx.write(f"www/npm/{name}.tgz", archive.getvalue())
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
    manifest["dist"] = {"tarball": f"https://a.test/npm/{name}.tgz", "integrity": integrity}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    nginx.write(f"www/npm/{name}", json.dumps(listing))
    return content


def test_u3_npm_installs_scoped_packages_in_parallel(guest, nginx):
    names = [f"@acme/part{number:02}" for number in range(50)]
    contents = [publish_to_npm(nginx, name) for name in names]
    publish_to_npm(nginx, "@acme/all", names)
    options = (
        "--registry https://a.test/npm/ --maxsockets 50 --fetch-retries 0 --no-audit --no-update-notifier"
    )
    guest.run(f"mkdir app && cd app && npm install {options} @acme/all").text
    installed = guest.run("cat app/node_modules/@acme/part*/data | sha256sum").text.split()[0]
    assert installed == sha256("".join(contents).encode())
    targets = {request["target"] for request in nginx.requests(status="200")}
    assert targets >= {"/npm/" + name.replace("/", "%2f") for name in names}


FETCH_ALL = """
const fetchOne = async (_, number) => (await fetch(`https://a.test/numbers%2f${number}`)).text();
Promise.all(Array.from({length: 50}, fetchOne)).then(texts => console.log(texts.join(" ")));
"""


def test_u3_node_fetches_in_parallel(guest, nginx):
    texts = [secrets.token_hex(8) for _ in range(50)]
    for number, text in enumerate(texts):
        nginx.write(f"www/numbers/{number}", text)
    assert guest.run(["node", "-e", FETCH_ALL]).text.split() == texts
    nginx.saw(target="/numbers%2f49")


def publish_to_apt(nginx, names):
    """Returns each package's file. The last is listed at a path that redirects to the second mirror."""
    contents, index = [secrets.token_hex(100_000) for _ in names], ""
    for name, content in zip(names, contents):
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n"
        nginx.write(f"{name}/DEBIAN/control", control).parent.chmod(0o755)
        nginx.write(f"{name}/opt/{name}", content)
        package = nginx.write(f"www/pool/{name}.deb", "")
        subprocess.run(["dpkg-deb", "-Zgzip", "-b", nginx.folder / name, package], check=True)
        path = f"{'moved/' * (name == names[-1])}pool/{name}.deb"
        index += f"{control}Filename: {path}\nSize: {package.stat().st_size}\n"
        index += f"SHA256: {sha256(package.read_bytes())}\n\n"
    nginx.write("www/Packages", index)
    listed = f"{sha256(index.encode())} {len(index)} Packages"
    nginx.write("www/Release", f"Date: Thu, 01 Jan 2015 00:00:00 UTC\nSHA256:\n {listed}\n")
    return contents


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_u5_apt_pipelines_and_follows_a_redirect(guest, nginx, scheme):
    names = [f"{scheme}-part{number}" for number in range(8)]
    contents = publish_to_apt(nginx, names)
    put(guest, "/etc/apt/sources.list", f"deb [trusted=yes] {scheme}://a.test/ ./\n".encode())
    apt = "sudo apt-get -y -o Dir::Etc::SourceParts=- -o Acquire::Retries=0"
    guest.run(f"{apt} update --error-on=any").text
    result = guest.run(f"{apt} -o Debug::Acquire::{scheme}=1 install {' '.join(names)}")
    assert result.exit["exit_code"] == 0, result.stderr
    installed = guest.run(f"cat /opt/{scheme}-part* | sha256sum").text.split()[0]
    assert installed == sha256("".join(contents).encode())
    nginx.saw(host="a.test", target=f"/moved/pool/{names[-1]}.deb", status="302")
    nginx.saw(host="files.test", target=f"/pool/{names[-1]}.deb", status="200")
    # apt hides a broken pipeline by asking again. Its own trace shows that it did send ahead.
    assert len(nginx.requests(host="a.test", status="200", target=f"/pool/{names[3]}.deb")) == 1
    steps = [line[:3] for line in result.stderr.decode().splitlines() if line.startswith(("GET ", "HTTP/"))]
    assert "GETGETGET" in "".join(steps) and steps.count("GET") == len(names) + 1
