"""`paddock template` and `--image`, with the real skopeo and a real registry."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from server_fixtures import NO_POOL
from harness import MB, PATIENCE, Server, is_alive, vmm_pid, wait_until
from real_servers import PROGRAMS
from registries import TAR, Blob, Image, Registry, busybox, entry, folder, layer, symlink

LOGIN = "me", "correct horse"
RELEASE = r"[a-z0-9._-]+@sha256:[0-9a-f]{64}"


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server(NO_POOL)


@pytest.fixture(scope="module")
def networked(shared_server, internet):
    return shared_server(internet.config())


@pytest.fixture(scope="module")
def registry(server, tmp_path_factory):
    """It wants a login. The CLI trusts its certificate, and keeps logins in a file of the test's."""
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"), login=LOGIN)) as made:
        server.env.update(SSL_CERT_FILE=str(made.ca_file), REGISTRY_AUTH_FILE=str(made.folder / "auth.json"))
        yield made


@pytest.fixture
def logged_in(server, registry):
    skopeo("login", "-u", LOGIN[0], "-p", LOGIN[1], registry.host, env=server.env)
    yield registry
    skopeo("logout", registry.host, env=server.env)


def skopeo(*arguments, env=None):
    subprocess.run(["skopeo", *arguments], env=env, check=True, stdout=subprocess.DEVNULL, timeout=PATIENCE)


def ok(home, *arguments):
    result = home.cli(*map(str, arguments))
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().strip()


def refused(home, *arguments):
    result = home.cli(*map(str, arguments))
    assert (result.returncode, result.stdout) == (125, b""), result.stderr
    assert not list(home.home.glob("imports/*"))
    return result.stderr


def listed(home, *arguments):
    return json.loads(ok(home, "template", *arguments, "--json"))


def write_files(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode())
    return root


def recipe(*steps, base="base"):
    return json.dumps({"origin": {"from_template": {"base": base}}, "steps": steps}, indent=1)


def noted(text):
    """An image that is never run."""
    return Image([layer({"note": text})])


def uploads_in(home):
    return set(home.home.glob("workshop/uploads/*/tree-*"))


def names_in(archive):
    with tarfile.open(archive) as tar:
        return [name.removeprefix("./") for name in tar.getnames()[1:]]


def host_files(*programs):
    """Programs of this machine with their libraries, where Debian has them."""
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    paths = {*programs, *re.findall(r"(/\S+) \(0x", listing)}
    return {
        "usr" + path.removeprefix("/usr"): entry(Path(path).read_bytes(), mode=0o755)
        for path in sorted(paths)
    }


def test_an_image_of_50_layers_from_a_registry_looks_in_the_guest_as_in_a_container(server, logged_in):
    accounts = {"etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1234:99::/srv:/bin/sh\n"}
    first = {
        "srv": folder(uid=1234, gid=99),
        "srv/gone": "x",
        "srv/emptied/old": "x",
        "srv/owned": entry("shared", uid=7, gid=8, mode=0o644),
        "srv/linked": entry(type=tarfile.LNKTYPE, linkname="srv/owned"),
    }
    second = {"srv/.wh.gone": "", "srv/emptied/.wh..wh..opq": "", "srv/emptied/new": "x"}
    many = [layer({f"many/{n}": "x", "top": f"layer {n}\n"}) for n in range(46)]
    layers = [busybox(), layer(accounts), layer(first), layer(second), *many]
    image = Image(layers, Env=["GREETING=hello there", "PATH=/bin"], User="app", WorkingDir="/srv")
    reference = logged_in.push("team/app:v1", Image([busybox()], "arm64"), image)

    script = """echo "$GREETING $PATH $(id -u):$(id -g) $PWD"; echo * emptied/*; ls /many | wc -l; cat /top
                stat -c '%u:%g %h' owned; [ owned -ef linked ] && cat linked"""
    assert ok(server, "run", "--image", reference, "--", "sh", "-c", script).splitlines() == [
        "hello there /bin 1234:99 /srv",
        "emptied linked owned emptied/new",
        "46",
        "layer 45",
        "7:8 2",
        "shared",
    ]

    asked = logged_in.requests()
    sandbox = ok(server, "create", "--image", "docker://" + reference)
    assert logged_in.requests() == asked
    name = json.loads(ok(server, "inspect", sandbox))["template"]

    logged_in.push("team/app:v1", noted("newer"))
    assert ok(server, "template", "import", reference).startswith(name + "@")
    assert [release["tags"] for release in listed(server, "inspect", name)["variants"]] == [["latest"], []]
    assert ok(server, "exec", sandbox, "--", "cat", "/top") == "layer 45"
    ok(server, "rm", sandbox)


def test_an_image_like_debians_runs_from_a_docker_archive(server, tmp_path):
    links = {name: symlink(f"usr/{name}") for name in ("bin", "lib", "lib64")}
    accounts = {
        "etc/passwd": "root:x:0:0::/root:/bin/bash\nweb:x:33:33::/:/bin/bash\n",
        "etc/group": "staff:x:50:\n",
    }
    programs = host_files("/usr/bin/bash", "/usr/bin/id", "/usr/sbin/getcap")
    net_raw = {"SCHILY.xattr.security.capability": "\1\0\0\2\0\x20".ljust(20, "\0")}
    ping = entry("x", mode=0o755, pax_headers=net_raw)
    image = Image([layer({**programs, **links, **accounts, "ping": ping})], User="web:staff")
    skopeo("copy", f"oci:{image.write_layout(tmp_path / 'layout')}", f"docker-archive:{tmp_path}/saved.tar")
    script = "echo $(id -u):$(id -g) $PWD $(/usr/sbin/getcap /ping)"
    seen = ok(server, "run", "--image", tmp_path / "saved.tar", "--", "/bin/bash", "-c", script)
    assert seen == "33:50 / /ping cap_net_raw=ep"


def test_a_2_gb_image_with_no_shell_and_no_accounts_runs_from_a_layout(server, tmp_path):
    size = 2000 * MB
    block = random.Random(1).randbytes(MB)
    header = tarfile.TarInfo("large")
    header.size = size + 512
    with (tmp_path / "large.tar").open("wb") as file:
        file.writelines([header.tobuf(), *[block] * (size // MB), b"the end".rjust(512), bytes(1536)])
    program = entry((PROGRAMS / "usr/bin/busybox").read_bytes(), mode=0o755)
    tools = layer({"app/id": program, "app/tail": entry(type=tarfile.LNKTYPE, linkname="app/id")})
    image = Image([tools, Blob(TAR, tmp_path / "large.tar")], User="65532:65533", Env=["PATH=/app"])
    ok(server, "template", "import", image.write_layout(tmp_path / "layout"), "--name", "large")
    shutil.rmtree(tmp_path)
    sandbox = ok(server, "create", "--template", "large")
    assert ok(server, "exec", sandbox, "--", "id").startswith("uid=65532 gid=65533")
    assert ok(server, "exec", sandbox, "--", "tail", "-c7", "/large") == "the end"
    assert server.cli("exec", sandbox, "--", "sh").returncode == 127
    ok(server, "rm", sandbox)
    ok(server, "template", "rm", "large")


def test_every_form_of_an_image_is_recognised(server, tmp_path):
    layout = Image([busybox()], Env=["FORM=any"]).write_layout(tmp_path / "layout", "v1")
    for target in "docker-archive:{}/saved.tar", "oci-archive:{}/oci.tar", "dir:{}/plain":
        skopeo("copy", f"oci:{layout}", target.format(tmp_path))
    subprocess.run(["gzip", "--keep", "saved.tar", "oci.tar"], cwd=tmp_path, check=True)
    (tmp_path / "oci.tar").rename(tmp_path / "app: 1")
    noted("other").write_layout(tmp_path / "at 10:30")
    for source in (
        "{}/saved.tar",
        "{}/saved.tar.gz",
        "{}/oci.tar.gz",
        "{}/app: 1",
        "{}/plain",
        "oci:{}/layout:v1",
    ):
        release = ok(server, "template", "import", source.format(tmp_path), "--name", "Forms:any")
        assert re.fullmatch(RELEASE, release)
        assert listed(server, "inspect", release)["defaults"]["env"] == {"FORM": "any"}
    assert re.fullmatch(RELEASE, ok(server, "template", "import", tmp_path / "at 10:30"))
    assert not list(server.home.glob("imports/*"))


def test_a_registry_that_refuses_says_why(server, registry, request):
    reference = registry.push("private:v1", noted("private"))
    assert f"`skopeo login {registry.host}`" in refused(server, "template", "import", reference)
    request.getfixturevalue("logged_in")
    assert "there is no such image" in refused(
        server, "run", "--image", f"{registry.host}/absent", "--", "true"
    )
    for images in [Image([busybox()], "arm64")], [Image([busybox()], kind) for kind in ("arm64", "s390x")]:
        assert "linux/amd64" in refused(server, "template", "import", registry.push("foreign", *images))

    damaged = noted("damaged in the registry")
    damaged_reference = registry.push("damaged", damaged)
    registry.stored(damaged.layers[0]).write_bytes(damaged.layers[0].content[:-1] + b"?")
    assert "it is damaged" in refused(server, "template", "import", damaged_reference)

    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(server.env, "SSL_CERT_FILE")
        assert "TLS is not trusted" in refused(server, "template", "import", reference)
        ok(server, "template", "import", reference, "--tls-verify=false")


def test_a_file_that_is_no_good_says_why(server, tmp_path):
    def complaint(source):
        return refused(server, "template", "import", tmp_path / source, "--name", "never")

    image = Image([busybox(), layer({"note": "will be damaged"})])
    layout = image.write_layout(tmp_path / "layout")
    skopeo("copy", f"oci:{layout}", f"docker-archive:{tmp_path}/whole.tar")
    whole = (tmp_path / "whole.tar").read_bytes()
    for content in whole[:MB], whole.replace(b"will be", b"has got"), b"", b"text\n" * 200, b"\x1f\x8b\x08":
        (tmp_path / "bad.tar").write_bytes(content)
        assert "it is damaged" in complaint("bad.tar")

    assert "there is no such image" in complaint("layout:v9")
    blob = layout / "blobs" / image.layers[1].digest.replace(":", "/")
    blob.write_bytes(b"other")
    assert f"{image.layers[1].digest} is damaged" in complaint("layout")
    blob.unlink()
    assert f"{image.layers[1].digest} is missing" in complaint("layout")

    Image([busybox()], "arm64").write_layout(tmp_path / "arm")
    assert '"linux/arm64", and sandboxes run linux/amd64' in complaint("arm")
    assert "No such file" in complaint("absent.tar")
    assert "neither an image's archive nor an OCI layout" in complaint(".")
    assert "there is no template" in refused(server, "template", "inspect", "never")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_import_leaves_no_files(server, logged_in, how):
    reference = logged_in.push("slow", noted("slow"))
    logged_in.process.send_signal(signal.SIGSTOP)
    try:
        process = server.popen("template", "import", reference)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        child = int(wait_until(children.read_text, "skopeo to start"))
        wait_until(lambda: list(server.home.glob("imports/*/blobs")), "its folder")
        process.send_signal(how)
        process.communicate(timeout=PATIENCE)
        if how == signal.SIGINT:
            assert (process.returncode, is_alive(child)) == (130, False)
            assert not list(server.home.glob("imports/*"))
    finally:
        logged_in.process.send_signal(signal.SIGCONT)
    wait_until(lambda: not is_alive(child), "skopeo to end")
    ok(server, "template", "import", reference)
    assert not list(server.home.glob("imports/*"))


def test_releases_tags_and_pools_are_managed(server, tmp_path):
    def tags():
        return {
            release["reference"]: release["tags"] for release in listed(server, "inspect", "kept")["variants"]
        }

    first, second = (
        ok(
            server,
            "template",
            "import",
            noted(tag).write_layout(tmp_path / tag),
            "--name",
            f"kept:{tag}",
            "--cpus=1",
        )
        for tag in ("v1", "v2")
    )
    ok(server, "template", "tag", first, "stable")
    ok(server, "template", "untag", "kept:v1", "kept:v2")
    assert tags() == {first: ["stable"], second: []}
    assert re.search(rf"(?m)^kept +stable +{first[5:24]} ", ok(server, "template", "ls"))
    assert re.search(r"templates +[1-9]", ok(server, "tenant", "show"))
    assert re.search(r"(?m)^uploads +\d+ +[1-9]", ok(server, "df"))

    pool = ok(server, "template", "pool", "set", "kept:stable", "--max", "3")
    assert re.search(rf"{pool} +kept:stable +1 .* 0 +3 +0$", ok(server, "template", "pool", "ls"))
    assert "pool" in refused(server, "template", "rm", "kept")
    ok(server, "template", "pool", "rm", pool)
    assert listed(server, "pool", "ls") == []

    assert second in [release["reference"] for release in listed(server, "prune", "--dry-run")]
    assert len(tags()) == 2
    ok(server, "template", "prune")
    assert tags() == {first: ["stable"]}
    ok(server, "template", "rm", "kept:stable")
    assert tags() == {}
    ok(server, "template", "rm", "kept")
    assert "kept" not in [each["name"] for each in listed(server, "ls")]

    assert re.fullmatch("base@sha256:[0-9a-f]{64}", ok(server, "template", "prepare", "base"))
    for arguments in ("rm", "../keys"), ("untag", "kept"), ("logs", "7"), ("prepare", "kept"):
        assert " is not " in refused(server, "template", *arguments)


def test_a_dockerfile_is_built_from_what_is_not_ignored_and_only_once(networked, internet, tmp_path):
    dockerfile = """FROM registry.test/busybox AS first
                    ARG WORD=default
                    COPY . /context
                    RUN cd /context && echo $WORD $(find . -type f | sort) >/made
                    FROM registry.test/busybox
                    COPY --from=first /made /made"""
    files = {name: name for name in ("main.c", ".env", "logs/a.log", "logs/keep.log", "src/b.log", "src/b.c")}
    ignore = "\ufeff.*\r\n# a comment\r\n**/*.log\r\n!/logs/keep.log\r\n"
    context = write_files(tmp_path / "context", {**files, ".dockerignore": "main.c"})
    write_files(tmp_path, {"app.docker": dockerfile, "app.docker.dockerignore": ignore})
    build = (
        "template",
        "build",
        context,
        "-f",
        tmp_path / "app.docker",
        "--name",
        "app",
        "--build-arg",
        "WORD=given",
    )

    with contextlib.closing(Registry(tmp_path / "registry", internet)) as registry:
        registry.push("busybox", Image([busybox()]))
        release = ok(networked, *build, "--allow", "registry.test")
    assert ok(networked, "run", "--template", release, "--", "cat", "/made") == (
        "given ./logs/keep.log ./main.c ./src/b.c"
    )
    (upload,) = uploads_in(networked)
    sent = [name for name in names_in(upload) if not name.startswith(".paddock-build/")]
    assert sent == ["logs", "logs/keep.log", "main.c", "src", "src/b.c"]

    os.utime(context / "main.c", (1, 1))
    write_files(context, {".env": "changed", "src/new.log": "new"})
    again = networked.cli(*map(str, build))
    assert (again.stdout.decode().strip(), "sent" in again.stderr) == (release, False)
    assert [each["vms_started"] for each in listed(networked, "builds", "app")] == [0, 1]


def test_a_recipes_copy_depends_on_its_own_files_alone(server, tmp_path):
    steps = recipe(
        {"copy": {"source": "conf/*.ini", "target": "/tmp/conf/"}},
        {"copy": {"source": "./src", "target": "/tmp/src"}},
        {"run": {"command": "cd /tmp && grep -r . conf src | sort"}},
    )
    files = {
        name: "1" for name in ("conf/a.ini", "conf/.b.ini", "conf/c.txt", "src/d/e", "src/key.pem", "other")
    }
    write_files(tmp_path, {**files, ".dockerignore": "**/*.pem"})
    write_files(tmp_path, {"paddock-recipe.json": "\ufeff" + steps.replace("\n", "\r\n")})
    before = uploads_in(server)
    built = server.cli("template", "build", str(tmp_path), "--name", "copied")
    assert "\nconf/a.ini:1\nsrc/d/e:1\n[finalize]" in built.stderr
    sent = sorted(names_in(upload) for upload in uploads_in(server) - before)
    assert sent == [["conf", "conf/a.ini"], ["src", "src/d", "src/d/e"]]

    write_files(tmp_path, {"other": "2", "conf/c.txt": "2", "src/d/e": "2"})
    start = "--start", "sleep 1; cp /tmp/src/d/e /dev/shm/up; sleep 1d", "--ready", "test -e /dev/shm/up"
    ok(server, "template", "build", tmp_path, "--name", "copied:v2", "--tag", "new", *start)
    latest = listed(server, "builds", "copied")[0]
    assert (latest["cached_steps"], latest["publish_tags"]) == (1, ["v2", "new"])
    assert "\nsrc/d/e:2\n" in ok(server, "template", "logs", latest["job_id"])
    assert ok(server, "run", "--template", "copied:new", "--", "cat", "/dev/shm/up") == "2"


def test_a_build_that_cannot_begin_says_why(server, tmp_path):
    def complaint(files, *more):
        return refused(server, "template", "build", write_files(tmp_path, files), "--name", "never", *more)

    def copying(source):
        return {"paddock-recipe.json": recipe({"copy": {"source": source, "target": "/x"}})}

    assert "has no Dockerfile" in complaint({})
    assert '.dockerignore: line 2, "[a"' in complaint({"Containerfile": "FROM a", ".dockerignore": "\n[a"})
    (tmp_path / "link").symlink_to("/etc")
    for source in "*.absent", "link/passwd", "secret":
        assert "step 1: nothing in" in complaint({**copying(source), "secret": "", ".dockerignore": "secret"})
    assert "step 1: `source` must be a path inside" in complaint(copying("../up"))
    assert "line 2 is not valid JSON" in complaint({"paddock-recipe.json": '{\n"steps": [],}'})
    assert "are for a Dockerfile" in complaint(copying("."), "--target", "x")
    assert 'a key "comand"' in complaint({"paddock-recipe.json": recipe({"run": {"comand": "true"}})})


def test_a_failed_build_says_so_once_and_names_what_was_blocked(networked, tmp_path):
    write_files(
        tmp_path, {"paddock-recipe.json": recipe({"run": {"command": "curl -s b.test; expr 40 + 2; exit 3"}})}
    )
    said = refused(networked, "template", "build", tmp_path, "--name", "failing", "--allow", "a.test")
    assert (said.count("\n42\n"), said.count("exited with code 3")) == (1, 1), said
    assert "add --allow b.test" in said


def test_a_build_is_canceled_by_ctrl_c_or_by_its_id(server, tmp_path):
    write_files(tmp_path, {"paddock-recipe.json": recipe({"run": {"command": "sleep 1d"}})})
    build = "template", "build", str(tmp_path), "--name", "endless"
    process = server.popen(*build)
    assert any(b"starting a VM" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=PATIENCE)
    assert process.returncode == 130

    job = ok(server, *build, "--detach")
    ok(server, "template", "cancel", job)
    assert [each["state"] for each in listed(server, "builds", "endless")] == ["canceled"] * 2
    assert "was canceled" in server.cli("template", "logs", job).stderr


def test_with_no_server_templates_are_kept_and_commands_take_turns(alone, tmp_path):
    layout = Image([busybox()], Env=["EDITION=1"]).write_layout(tmp_path / "layout")
    run = "run", "--image", str(layout), "--", "sh", "-c"
    first = alone.popen(*run, "echo $EDITION; read line", stdin=subprocess.PIPE)
    assert first.stdout.readline() == b"1\n"
    second = alone.popen(*run, "echo $EDITION")
    assert f"waiting: a paddock command (process {first.pid})" in second.stderr.readline().decode()
    assert f"process {first.pid}" in refused(alone, "serve", "--listen", "127.0.0.1:0")
    assert ok(alone, "run", "--", "echo", "base needs no turn") == "base needs no turn"
    assert "no server is running" in refused(alone, "template", "build", tmp_path, "--name", "x", "--detach")
    assert b"importing" in first.communicate(b"\n", timeout=PATIENCE)[1]
    assert second.communicate(timeout=PATIENCE) == (b"1\n", b"")
    assert alone.machines() == []

    Image([busybox()], Env=["EDITION=2"]).write_layout(layout)
    killed = alone.popen(*run, "echo $EDITION; sleep 1d")
    assert killed.stdout.readline() == b"2\n"
    (vmm,) = map(vmm_pid, alone.machines())
    killed.kill()
    killed.communicate(timeout=PATIENCE)
    wait_until(lambda: not is_alive(vmm), "its VM to end")

    (name,) = [each["name"] for each in listed(alone, "ls") if not each["built_in"]]
    mcp = alone.popen("mcp", "--template", name, stdin=subprocess.PIPE)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "create_sandbox"}}
    mcp.stdin.write(json.dumps(call).encode() + b"\n")
    mcp.stdin.flush()
    assert b"sbx_" in mcp.stdout.readline()
    mcp.communicate(timeout=PATIENCE)
    assert (mcp.returncode, alone.machines()) == (0, [])

    # A server finds the template, and a later command harms none of the sandboxes that it leaves.
    with contextlib.closing(Server(alone.home, NO_POOL)) as server:
        sandbox = server.start().create(template=name)
        assert server.listed() == [sandbox.id]
        server.stop()
        assert ok(alone, "run", "--template", name, "--", "sh", "-c", "echo $EDITION") == "2"
        server.start()
        assert sandbox.run(["sh", "-c", "echo $EDITION"]).text == "2"


def test_with_no_server_what_is_deleted_leaves_the_disk(alone, tmp_path):
    ok(alone, "template", "import", noted("brief").write_layout(tmp_path / "layout"), "--name", "brief")
    assert list(alone.home.glob("pins/*")) and not list(alone.home.glob("workshop/uploads/*/*"))
    ok(alone, "template", "rm", "brief")
    ok(alone, "template", "prune")
    assert not list(alone.home.glob("pins/*"))
