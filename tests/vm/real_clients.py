"""Gives a guest the Debian 13 programs that the template lacks, at their usual paths."""

import functools
import io
import re
import subprocess
import tarfile
import zipfile

from harness import PATIENCE, ROOT
from real_servers import PROGRAMS

PYTHON = "usr/lib/python3/dist-packages/"
LIBRARIES = "usr/lib/x86_64-linux-gnu/"
GO = "usr/lib/go-1.24/"
JAVA = "usr/lib/jvm/java-21-openjdk-amd64/"


def modules(names):
    return [PYTHON + name for name in names.split()]


REQUESTS = modules("requests urllib3 idna certifi charset_normalizer")
# Patterns of files. The libraries that they link to come along.
FILES = {
    "requests": REQUESTS,
    "httpx": modules("httpx httpcore h11 h2 hpack hyperframe anyio sniffio idna certifi"),
    "websockets": modules("websockets"),
    "grpc": modules("grpc six.py"),
    "botocore": modules("botocore/*.py botocore/crt botocore/docs botocore/retries botocore/data/*.json")
    + modules("botocore/data/s3 botocore/data/lambda dateutil jmespath six.py")
    + REQUESTS,
    "psql": ["usr/lib/postgresql/17/bin/psql"],
    "go": [GO + "bin/go", GO + "go.env"],
    "cargo": ["usr/bin/cargo"],
    "java": ["etc/java-21-openjdk"]
    + [JAVA + name for name in "bin/java conf lib/modules lib/*.cfg lib/*.dat lib/security".split()]
    + [JAVA + f"lib/lib{name}.so" for name in "java jimage jli net nio extnet zip".split()]
    + [JAVA + "lib/server/libjvm.so", JAVA + "lib/server/classes.jsa"],
    "chromium": [f"usr/lib/chromium/{name}" for name in "chrom* *.pak *.bin *.dat locales".split()]
    + [LIBRARIES + f"lib{name}.so" for name in "softokn3 freeblpriv3 nssckbi".split()],
    "podman": [f"usr/bin/{name}" for name in ("podman", "crun", "conmon")]
    + ["usr/lib/podman/netavark", "usr/sbin/nft", "usr/share/containers", "etc/containers"],
}


def linked_libraries(file):
    with open(PROGRAMS / file, "rb") as content:
        if content.read(4) != b"\x7fELF":
            return []
    command = ["/usr/sbin/chroot", PROGRAMS, "/lib64/ld-linux-x86-64.so.2", "--list", f"/{file}"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    found = [(PROGRAMS / path) for path in re.findall(r"=> /(\S+)", listing)]
    return [
        str(path.relative_to(PROGRAMS.resolve()))
        for link in found
        for path in (link.parent.resolve() / link.name, link.resolve())
    ]


def unpack(guest, archive):
    command = ["tar", "-x", "-C", "/", "--skip-old-files", "--keep-directory-symlink"]
    process = guest.server.popen("exec", guest.id, "-u", "root", "--", *command, stdin=archive)
    errors = process.communicate(timeout=5 * PATIENCE)[1]
    assert process.returncode == 0, errors


def put(guest, path, content, mode=0o644):
    entry = tarfile.TarInfo(path.lstrip("/"))
    entry.size, entry.mode, entry.uid = len(content), mode, 1000
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(entry, io.BytesIO(content))
    done = guest.server.cli("exec", guest.id, "-u", "root", "--", "tar", "-xC/", input=archive.getvalue())
    assert done.returncode == 0, done.stderr


def python_program(name, *arguments):
    """The command that runs one of programs/ in a guest."""
    return ["python3", "-u", "-c", (ROOT / "tests/vm/programs" / name).read_text(), *map(str, arguments)]


@functools.cache
def install(guest, client):
    if client == "uv":
        with zipfile.ZipFile(next(PROGRAMS.glob("uv-*musllinux*.whl"))) as wheel:
            program = next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))
            return put(guest, "/usr/local/bin/uv", wheel.read(program), 0o755)
    files = set()
    for pattern in FILES[client]:
        matches = list(PROGRAMS.glob(pattern))
        assert matches, f"nothing was fetched for {pattern}"
        for path in [*matches, *(inner for match in matches for inner in match.rglob("*"))]:
            name = str(path.relative_to(PROGRAMS))
            files.add(name)
            if not path.is_symlink() and path.is_file():
                files.update(linked_libraries(name))
    # Sending what the guest has would only take time.
    files -= set(guest.run(f"cd / && ls -d {LIBRARIES}*.so*").text.split())
    command = ["tar", "-c", "-C", PROGRAMS, "--no-recursion", *sorted(files)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tar:
        unpack(guest, tar.stdout)
    assert tar.returncode == 0
