"""Debian's docker-registry with TLS, and OCI images made in Python.

    with contextlib.closing(Registry(tmp_path, login=("me", "secret"))) as registry:
        reference = registry.push("team/app:v1", Image([busybox(), layer({"etc/note": "hi"})], Env=["A=1"]))

On loopback, skopeo trusts it with SSL_CERT_FILE=registry.ca_file. Given `internet`, it is registry.test.
"""

import base64
import contextlib
import ctypes
import functools
import gzip
import hashlib
import http.client
import io
import json
import secrets
import socket
import ssl
import subprocess
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

import mocks
import network
from harness import PATIENCE, wait_until
from real_servers import PROGRAMS

ADDRESS = "11.0.0.40"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
TAR = "application/vnd.oci.image.layer.v1.tar"


@dataclass
class Blob:
    """`content` is bytes, or the path of a large file."""

    media_type: str
    content: bytes | Path
    diff_id: str | None = None  # For a compressed layer, the digest of its tar archive.
    extra: dict = field(default_factory=dict)  # More for its descriptor. With `urls`, it is not pushed.

    def open(self):
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    @functools.cached_property
    def digest(self):
        with self.open() as file:
            return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def size(self):
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)

    @property
    def descriptor(self):
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size, **self.extra}


def entry(content=b"", **fields):
    """For `layer`, with any of TarInfo's fields: mode, uid, type, linkname, pax_headers."""
    return content.encode() if isinstance(content, str) else content, fields


def symlink(target):
    return entry(type=tarfile.SYMTYPE, linkname=target, mode=0o777)


def folder(**fields):
    return entry(**{"type": tarfile.DIRTYPE, "mode": 0o755, **fields})


def layer(files, compressed=True):
    """`files` maps each path to text, bytes or an `entry`."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for path, item in files.items():
            content, fields = item if isinstance(item, tuple) else entry(item)
            info = tarfile.TarInfo(path)
            for name, value in {"size": len(content), **fields}.items():
                setattr(info, name, value)
            tar.addfile(info, io.BytesIO(content))
    plain = Blob(TAR, archive.getvalue())
    return (
        Blob(TAR + "+gzip", gzip.compress(plain.content, 1, mtime=0), plain.digest) if compressed else plain
    )


@functools.cache
def busybox():
    """A layer with a shell and the usual tools."""
    program = PROGRAMS / "usr/bin/busybox"
    tools = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    return layer(
        {
            **{name: folder() for name in ("bin", "etc", "root")},
            "tmp": folder(mode=0o1777),
            **{f"bin/{tool}": symlink("busybox") for tool in tools if tool != "busybox"},
            "bin/busybox": entry(program.read_bytes(), mode=0o755),
            "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
            "etc/group": "root:x:0:\n",
        }
    )


def document(media_type, **fields):
    return Blob(media_type, json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode())


class Image:
    """`settings` are those of its configuration: Env, User, WorkingDir, Cmd."""

    def __init__(self, layers, architecture="amd64", **settings):
        self.layers = layers
        self.platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [blob.diff_id or blob.digest for blob in layers]}
        history = [{"created": "2020-01-01T00:00:00Z", "created_by": "a test"} for _ in layers]
        config = {**self.platform, "config": settings, "rootfs": rootfs, "history": history}
        self.config = Blob(CONFIG, json.dumps(config).encode())
        descriptors = [blob.descriptor for blob in layers]
        self.manifest = document(MANIFEST, config=self.config.descriptor, layers=descriptors)

    def write_layout(self, path, tag="latest"):
        """An OCI layout, which skopeo calls oci:PATH:TAG."""
        (path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        for blob in *self.layers, self.config, self.manifest:
            with blob.open() as source, (path / "blobs" / blob.digest.replace(":", "/")).open("wb") as target:
                target.writelines(iter(lambda: source.read(1 << 20), b""))
        named = {**self.manifest.descriptor, "annotations": {"org.opencontainers.image.ref.name": tag}}
        (path / "index.json").write_bytes(document(INDEX, manifests=[named]).content)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        return path


def bcrypt(password):
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    return crypt(password.encode(), f"$2b$04${secrets.token_hex(11)}".encode()).decode()


class Registry:
    """`host` begins its images' references. `login` is a user's name and password, which all then need."""

    def __init__(self, path, internet=None, login=None, name="registry.test", address=ADDRESS):
        assert (PROGRAMS / ".fetched").exists(), "./dev test fetches the servers and clients"
        self.folder, self.login = path, login
        path.mkdir(parents=True, exist_ok=True)
        authority = internet.authority if internet else mocks.Authority(path)
        self.ca_file = authority.certificate
        if internet:
            self.host, self.endpoint = name, (address, 443)
            internet.resolver.names[name] = [address]
        else:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.endpoint = probe.getsockname()
            self.host = "%s:%d" % self.endpoint
        self.write_settings(authority.leaf([name, self.endpoint[0]]))
        libraries = PROGRAMS / "usr/lib/x86_64-linux-gnu"
        command = [
            "setpriv",
            "--pdeathsig=KILL",
            libraries / "ld-linux-x86-64.so.2",
            "--library-path",
            libraries,
        ]
        command += [PROGRAMS / "usr/bin/docker-registry", "serve", path / "registry.yml"]
        with internet.world.entered() if internet else contextlib.nullcontext():
            if internet:
                network.ip(f"address replace {address} dev wire")
            with (path / "access.log").open("a") as log, (path / "errors.log").open("a") as errors:
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=errors)
        wait_until(self.listens, "the registry to listen")

    def write_settings(self, certificate):
        tls = {"certificate": str(certificate), "key": str(certificate.with_suffix(".key"))}
        settings = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "storage")}},
            "http": {"addr": "%s:%d" % self.endpoint, "secret": "none", "relativeurls": True, "tls": tls},
            "validation": {"disabled": True},
        }
        if self.login:
            (self.folder / "htpasswd").write_text(f"{self.login[0]}:{bcrypt(self.login[1])}\n")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(self.folder / "htpasswd")}}
        (self.folder / "registry.yml").write_text(json.dumps(settings))

    def listens(self):
        assert self.process.poll() is None, (self.folder / "errors.log").read_text()
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(self.endpoint):
            return True

    def send(self, method, path, blob=None):
        headers = {"content-type": blob.media_type, "content-length": blob.size} if blob else {}
        if self.login:
            headers["authorization"] = "Basic " + base64.b64encode(":".join(self.login).encode()).decode()
        context = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection(
            *self.endpoint, context=context, timeout=PATIENCE, blocksize=1 << 20
        )
        with contextlib.closing(connection), blob.open() if blob else contextlib.nullcontext() as body:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            assert response.status < 300, response.read()
            return response.headers

    def push(self, name, *images):
        """`name` is PATH[:TAG]. Several images go under an index. Returns the reference."""
        path, _, tag = name.partition(":")
        for image in images:
            for blob in *image.layers, image.config:
                if "urls" not in blob.extra:
                    upload = self.send("POST", f"/v2/{path}/blobs/uploads/")["location"]
                    self.send("PUT", f"{upload}&digest={blob.digest}", blob)
            self.send("PUT", f"/v2/{path}/manifests/{image.manifest.digest}", image.manifest)
        listed = [{**image.manifest.descriptor, "platform": image.platform} for image in images]
        top = images[0].manifest if len(images) == 1 else document(INDEX, manifests=listed)
        self.send("PUT", f"/v2/{path}/manifests/{tag or 'latest'}", top)
        return f"{self.host}/{name}"

    def stored(self, blob):
        """The file that it serves for a blob, for a test to damage."""
        digits = blob.digest.removeprefix("sha256:")
        return self.folder / f"storage/docker/registry/v2/blobs/sha256/{digits[:2]}/{digits}/data"

    def requests(self):
        """Each as "GET /v2/... 200"."""
        lines = [line.split() for line in (self.folder / "access.log").read_text().split("\n")[:-1]]
        return [f"{fields[5][1:]} {fields[6]} {fields[8]}" for fields in lines]

    def close(self):
        self.process.kill()
        self.process.wait(PATIENCE)
