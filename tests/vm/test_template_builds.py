"""Recipes: their steps and cache, start commands, failures, releases and tags."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from builds import (
    ADMIN,
    BASE,
    Build,
    apps,
    new_name,
    run,
    stored_bytes,
    upload,
    upload_files,
    wait_for_no_traces,
)
from harness import FULL_SIZE, Sandbox, wait_until
from internet import policy
from tenants import new_tenant, set_limits, usage

MIB = 1 << 20
RANDOM = "head -c 16 /dev/urandom | md5sum | cut -c1-32"
# Answers with its pid and a number that it drew at its start.
SERVER = """python3 -c '
import os, socket
mark = f"{os.getpid()} {os.urandom(8).hex()}".encode()
listener = socket.create_server(("127.0.0.1", 8000))
while True:
    with listener.accept()[0] as client: client.sendall(mark)'"""
ASK = "cat </dev/tcp/127.0.0.1/8000"


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server("pool.size = 0\nadmission.memory_overcommit = 100\n")


@pytest.mark.engine
def test_every_kind_of_step(server):
    files = {"src/a.txt": "a", "src/.hidden": "h", "src/deep/b c.txt": "b", "one.cfg": "1", "two.cfg": "2"}
    files["root/bin/tool"] = "merged"
    context = upload_files(server, files)
    build = Build(
        server,
        run("echo first >~/note; (sleep 600; touch /tmp/late) &"),
        run(
            "rm -r /usr/share/doc/git; mv /usr/share/doc/curl /usr/share/doc/moved; ! pgrep sleep",
            user="root",
        ),
        run("cd /var/lib/docker; echo pulled >image; chown 5:6 image; mknod whiteout c 0 0", user="root"),
        {"user": {"name": "app", "sudo": True}},
        {"workdir": {"path": "/srv/app"}},
        {"env": {"vars": {"PATH": "/srv/app/bin:$PATH", "A": "one"}}},
        {"env": {"vars": {"A": "${A}-two", "PRICE": "\\$5$UNSET"}}},
        {"copy": {"upload": context, "source": "src", "target": "."}},
        {
            "copy": {
                "upload": context,
                "source": "*.cfg",
                "target": "/etc/app/",
                "owner": "root",
                "mode": "640",
            }
        },
        {"copy": {"upload": context, "source": "one.cfg", "target": "new/renamed"}},
        {"copy": {"upload": context, "source": "root", "target": "/"}},
        run('echo "$(id -un) $PWD $A" >made'),
        resources={"memory_mib": 768},
    )
    sandbox = build.create(env={"A": "the sandbox's"})
    assert build.get()["vms_started"] == 1
    assert sandbox.get()["resources"]["memory_mib"] == 768
    look = 'id -un; pwd; echo "$A $PRICE ${PATH%%:*}"; cat made; sudo cat /home/user/note; sudo id -un'
    expected = ["app", "/srv/app", "the sandbox's $5 /srv/app/bin", "app /srv/app one-two", "first", "root"]
    assert sandbox.run(look).text.splitlines() == expected
    listing = "stat -c '%n %U %a' . a.txt .hidden deep/* new/renamed /etc/app/*; ls -d /.paddock* || true"
    assert sandbox.run(listing).text.splitlines() == [
        ". app 755",
        *(f"{name} app 644" for name in ("a.txt", ".hidden", "deep/b c.txt", "new/renamed")),
        *(f"/etc/app/{name}.cfg root 640" for name in ("one", "two")),
    ]
    assert sandbox.run("cd /usr/share/doc; ! ls git curl && ls moved/copyright").text == "moved/copyright"
    assert (
        sandbox.run("cat /usr/bin/tool; stat -c ' %U' /usr/bin; readlink /bin").text == "merged root\nusr/bin"
    )
    engine = "cd /var/lib/docker; stat -f -c %T .; stat -c '%u %F' image whiteout"
    assert sandbox.run(engine).text.splitlines() == [
        "ext2/ext3",
        "5 regular file",
        "0 character special file",
    ]
    entry = server.call("POST", sandbox.path + "/files:stat", {"path": "made"})["entry"]
    assert entry["path"] == "/srv/app/made"
    sandbox.delete()


def test_only_the_steps_that_changed_run_again(server):
    name = new_name()
    steps = [run(f"{RANDOM} >~/one # {name}"), run(f"{RANDOM} >~/two"), run(f"{RANDOM} >~/three")]

    def marks(*chosen, **options):
        build = Build(server, *chosen, name=name, **options)
        sandbox = build.create()
        found = sandbox.run("cat one two three").text.split()
        sandbox.delete()
        return found, build.get()

    first, built = marks(*steps)
    again, rebuilt = marks(*steps)
    assert (again, rebuilt["vms_started"], rebuilt["release_id"]) == (first, 0, built["release_id"])

    changed, ended = marks(*steps[:2], run(f"{RANDOM} >~/three # changed"))
    assert changed[:2] == first[:2] and changed[2] != first[2]
    assert (ended["cached_steps"], ended["vms_started"]) == (2, 1)
    forced, _ = marks(steps[0], {**steps[1], "force": True}, steps[2])
    assert forced[0] == first[0] and not set(forced[1:]) & set(first)

    child = Build(server, run("cat ~/two >~/copy"), origin={"from_template": {"base": name}}).create()
    assert child.run("cat copy").text == forced[1]
    child.delete()


@pytest.mark.engine
def test_sandboxes_begin_with_the_server_running(server):
    steps = [apps({"start": SERVER, "ready": f"bash -c '{ASK}'"})]
    build = Build(server, *steps)
    one, other = build.create(), build.create()
    mark = one.run(ASK).text
    assert mark == other.run(ASK).text
    assert server.call("GET", one.path + "/processes")["data"] == []
    assert Build(server, *steps, name=build.name).finish()["vms_started"] == 0

    one.act("suspend")
    one.act("wake")
    assert one.run(ASK).text == mark
    # A boot starts it anew.
    one.act("stop")
    one.act("start")
    assert wait_until(lambda: one.run(ASK).stdout, "the server to start again").decode() != mark
    for sandbox in (one, other):
        sandbox.delete()


@pytest.mark.parametrize(
    "app, causes",
    [
        ({"start": "echo no such port; exit 7", "ready": "false"}, ["exited with code 7", "no such port"]),
        (
            {"start": "echo waiting; sleep 600", "ready": "echo not yet; false", "ready_timeout_seconds": 1},
            ["not ready in 1 s", "not yet", "waiting"],
        ),
    ],
    ids=["exits", "never-ready"],
)
def test_a_start_command_that_fails_makes_no_release(server, app, causes):
    build = Build(server, apps(app))
    ended = build.finish("failed")
    assert ended["step"] == "finalize" and all(cause in ended["error"] for cause in causes), ended["error"]
    assert server.call("GET", f"/v1/templates/{build.name}").status == 404


def test_a_failed_step_names_itself_and_keeps_those_before_it(server):
    first = run(f"echo {new_name()}")
    noisy = r"seq 12000; printf '10%%\r99%%\r\033[31mred\033[0m \377\033]0;title\007\n'; echo why >&2; exit 3"
    build = Build(server, first, run(noisy))
    ended = build.finish("failed")
    assert ended["step"] == "2" and ended["error"].startswith('step 2 (run "seq 12000;')
    assert "exited with code 3" in ended["error"]
    assert {"12000", "red \ufffd?]0;title?", "why"} <= set(ended["error"].splitlines())
    lines = build.lines()
    assert "9000" in lines and "11000" not in lines and any("the log is full" in line for line in lines)
    assert build.lines(after=str(len(lines) - 1)) == lines[-1:]
    assert Build(server, first).finish()["cached_steps"] == 1


def test_steps_and_start_commands_reach_only_what_the_policy_allows(own_server, internet):
    server = own_server(internet.config())
    fetch = "curl -sS -o /dev/null -w '%{http_code}\\n' "
    ca = upload_files(server, {"ca.pem": internet.authority.certificate.read_text()})
    # By default that is the public internet, where a host shows its own certificate.
    public = Build(
        server, {"copy": {"upload": ca, "target": "/ca/"}}, run(fetch + "--cacert /ca/ca.pem https://b.test/")
    )
    assert public.finish() and "200" in public.lines()

    app = {"start": f"{fetch} https://a.test/ >/tmp/a; {fetch} https://b.test/ >/tmp/b; touch /tmp/done"}
    steps = [run(fetch + "https://a.test/"), run(f"! {fetch} https://b.test/")]
    named = Build(server, *steps, apps({**app, "ready": "ls /tmp/done"}), network_policy=policy("a.test"))
    sandbox = named.create()
    assert sandbox.run(f"cat /tmp/a /tmp/b; {fetch} https://a.test/ || true").text.split() == [
        "200",
        "000",
        "000",
    ]
    denied = server.call("GET", "/v1/egress-log?verdict=deny")["data"]
    assert (named.id, "b.test") in [(entry["sandbox_id"], entry["host"]) for entry in denied]


def test_tags_move_and_templates_go_without_harm_to_sandboxes(own_server):
    server = own_server("pool.size = 0\nadmission.memory_overcommit = 100\n")
    name = new_name()
    old = Build(server, run("echo old >~/version"), name=name, publish_tags=["latest", "v1"]).finish()
    running, suspended = server.create(template=name), server.create(template=f"{name}:v1")
    suspended.act("suspend")
    new = Build(server, run("echo new >~/version"), name=name).finish()

    def version(reference):
        sandbox = server.create(template=reference)
        text = sandbox.run("cat version").text
        sandbox.delete()
        return text

    assert (version(name), version(f"{name}@{old['content_hash'][:19]}")) == ("new", "old")
    releases = f"{ADMIN}/template-releases"
    assert server.call("PUT", f"{releases}/{new['release_id']}/tag", {"tag": "v1"})["tags"] == [
        "latest",
        "v1",
    ]
    pruned = server.call("POST", releases + ":prune", {})["releases"]
    assert [release["id"] for release in pruned] == [old["release_id"]]
    server.stop()
    server.start()
    assert version(f"{name}:v1") == "new"
    assert server.call("DELETE", f"{ADMIN}/templates/{name}").status == 200
    assert server.call("POST", "/v1/sandboxes", {"template": name}).status == 404
    wait_until(lambda: len(list(server.home.glob("pins/image-*"))) == 1, "what nobody needs to go")

    suspended.act("wake")
    [child] = running.fork()
    running.act("stop")
    running.act("start")
    for sandbox in (running, suspended, child):
        assert sandbox.run("cat version").text == "old"
        sandbox.delete()
    wait_for_no_traces(server)


def test_a_snapshot_of_a_template_goes_to_another_installation(server, own_server):
    build = Build(server, run("echo layer >~/note"), {"env": {"vars": {"KEPT": "yes"}}})
    sandbox = build.create()
    connection, response = server.send("GET", f"/v1/snapshots/{sandbox.checkpoint(memory=False)}/export")
    other = own_server()
    imported = other.call("POST", "/v1/snapshots:import", response.read())
    connection.close()
    assert other.create(snapshot_id=imported["id"]).run("cat note; echo $KEPT").text == "layer\nyes"
    sandbox.delete()


@pytest.mark.parametrize("ending", ["cancel", "crash", "stop"])
def test_a_build_that_is_cut_short_leaves_nothing(own_server, ending):
    server = own_server("pool.size = 0\ntemplates.builds_at_once = 1\n")
    build = Build(server, run("head -c 5M /dev/urandom >~/data"), run("echo begun; sleep 600"))
    queued = Build(server, run("true"))
    build.wait_for_line("begun")
    if ending == "cancel":
        for each in (queued, build):
            assert server.call("POST", each.path + ":cancel")["state"] == "canceled"
    else:
        server.stop(signal.SIGKILL if ending == "crash" else signal.SIGTERM)
        server.start()
        assert "server stopped" in build.finish("failed")["error"] and queued.finish("failed")
    wait_for_no_traces(server)
    assert [
        each["name"] for each in server.call("GET", "/v1/templates")["data"] if not each["built_in"]
    ] == []


def test_tenants_share_no_template_upload_or_cache(server):
    one, other = new_tenant(server), new_tenant(server)
    context = upload_files(one, {"secret": "of one"})
    steps = [run(RANDOM + " >~/mark")]
    mine = Build(one, *steps, name="same")
    mark = mine.create().run("cat mark").text
    for reference in ("same", "same@" + mine.get()["content_hash"]):
        assert other.call("POST", "/v1/sandboxes", {"template": reference}).status == 404
    copy = {"recipe": {"origin": BASE, "steps": [{"copy": {"upload": context, "target": "/"}}]}}
    assert other.call("POST", f"{ADMIN}/templates/same/builds", copy).details == {"reason": "upload_missing"}
    theirs = Build(other, *steps, name="same")
    assert theirs.create().run("cat mark").text != mark and theirs.get()["cached_steps"] == 0
    for client in (one, other):
        Sandbox(client, *client.listed()).delete()


def test_templates_count_against_the_storage_quota(server):
    team = new_tenant(server, storage_mib=30)
    large = run("head -c 20M /dev/urandom >~/one")
    name = Build(team, large).finish()["template_name"]
    Build(team, large, {"env": {"vars": {"A": "shares it"}}}, name=name).finish()
    assert 20 * MIB < usage(team)["template_bytes"] < 25 * MIB
    assert "MiB of storage" in Build(team, run("head -c 20M /dev/urandom >~/two")).finish("failed")["error"]
    assert "templates" in server.call("DELETE", f"/v1/tenants/{team.tenant}")["message"]
    team.call("DELETE", f"{ADMIN}/templates/{name}")
    team.call("POST", f"{ADMIN}/template-releases:prune", {})
    set_limits(server, team, storage_mib=1)
    assert usage(team)["storage_bytes"] == 0


def test_200_builds_store_what_they_share_once(own_server):
    server = own_server("pool.size = 1\ntemplates.builds_at_once = 1\nadmission.memory_overcommit = 100\n")
    shared = run("head -c 40M /dev/urandom >~/shared")
    Build(server, shared).finish()
    before = stored_bytes(server)
    server.wait_for_full_pool()
    gate = Build(server, run("echo begun; sleep 600"))
    builds = []
    for i in range(200):
        # A step of its own takes a boot, so by default only a few have one.
        own = [run(f"echo {i} >~/own")] if FULL_SIZE or i % 100 == 0 else []
        builds.append(Build(server, shared, *own, {"env": {"vars": {"OWN": str(i)}}}))
    gate.wait_for_line("begun")
    sandbox = server.create()
    assert sandbox.get()["from_pool"] and builds[-1].get()["state"] == "queued"
    server.call("POST", gate.path + ":cancel")
    assert len({build.finish()["content_hash"] for build in builds}) == 200
    assert stored_bytes(server) - before < 400 * MIB  # With the pool's pins. Unshared, it would be 8 GB.
    assert server.status()["loaded_snapshots"] <= 2
    assert builds[137].create().run("echo $OWN; wc -c <shared").text.split() == ["137", str(40 * MIB)]


@pytest.mark.parametrize(
    "body, cause",
    [
        ({"recipe": {"origin": {}}}, "exactly one of from_template"),
        ({"recipe": {"origin": BASE, "steps": [run("true"), {"run": {"comand": "x"}}]}}, '"comand"'),
        ({"recipe": {"origin": BASE, "steps": [run("true"), run(" ")]}}, "step 2"),
        ({"recipe": {"origin": BASE, "steps": [{"package_install": {"packages": ["-o"]}}]}}, "no `-` first"),
        (
            {"recipe": {"origin": BASE, "steps": [{"copy": {"upload": "../../key", "target": "/"}}]}},
            "upload's key",
        ),
        ({"recipe": {"origin": {"from_template": {"base": "absent"}}}}, 'no template "absent"'),
        ({"recipe": {"origin": BASE}, "network": {}}, '"network"'),
        ({"recipe": {"origin": BASE}, "publish_tags": ["a b"]}, "a tag has"),
    ],
)
def test_bad_builds_are_refused_at_once(server, body, cause):
    answer = server.call("POST", f"{ADMIN}/templates/bad/builds", body)
    assert 400 <= answer.status < 500 and cause in answer["message"], answer.body


def test_an_upload_must_fit_its_digest(server):
    key = upload(server, b"right")
    wrong = server.call("PUT", f"{ADMIN}/template-uploads/{key[:-4]}0000", b"right", {"content-type": None})
    assert wrong.status == 400 and key in wrong["message"]
    assert server.call("GET", f"{ADMIN}/template-uploads/{key[:-4]}0000").status == 404


def test_uploads_are_bounded_together(server):
    team = new_tenant(server, storage_mib=8)

    def send(number):
        path = f"{ADMIN}/template-uploads/{number:032x}"
        with contextlib.suppress(ConnectionError):
            return team.call("PUT", path, bytes(3 * MIB), {"content-type": None}).status

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(send, range(6))).count(200) <= 2
    assert [send(number) for number in range(6, 9)].count(200) <= 2
    assert 1 <= len(list(server.home.glob(f"workshop/uploads/{team.tenant}/*"))) <= 2
    assert server.call("DELETE", f"/v1/tenants/{team.tenant}").status == 200
    assert not (server.home / "workshop/uploads" / team.tenant).exists()


def test_a_build_has_a_deadline(own_server):
    server = own_server('pool.size = 0\ntemplates.build_timeout = "1s"\n')
    assert "templates.build_timeout" in Build(server, run("sleep 600")).finish("failed")["error"]
    wait_for_no_traces(server)


def test_built_in_templates_cannot_be_changed(server):
    for name in ("base", "seed", "code-runtime"):
        assert server.call("GET", f"/v1/templates/{name}")["built_in"]
        assert server.call("DELETE", f"{ADMIN}/templates/{name}").status == 409
        assert (
            server.call("POST", f"{ADMIN}/templates/{name}/builds", {"recipe": {"origin": BASE}}).status
            == 409
        )
