"""Templates from E2B's base image, by its SDKs and CLI. A build that only sets variables needs no VM."""

import asyncio
import json
import uuid
from urllib.parse import urlsplit

import pytest
from e2b import AsyncTemplate, BuildException, Sandbox, Template, TemplateException, wait_for_url

from builds import ADMIN, Build, new_name
from harness import wait_until
from sdks import control, e2b_cli, fetch, run_js
from tenants import new_key, new_tenant

HASH = "a" * 64


def with_env(**variables):
    return Template().from_base_image().set_envs(variables)


def logged_build(template, name, **options):
    lines = []
    return Template.build(template, name, on_build_logs=lambda e: lines.append(e.message), **options), lines


def vms_of(server, build):
    return server.call("GET", f"{ADMIN}/template-builds/bld_{build.build_id}")["vms_started"]


def tags_of(name):
    return {tag.tag: tag.build_id for tag in Template.get_tags(name)}


def release_of(server, reference):
    return server.call("GET", f"{ADMIN}/template-releases/{reference}")["id"]


def announce(client, name=None, **headers):
    made = control(client, "POST", "/v3/templates", {"name": name or new_name()}, **headers)
    assert made.status == 202, made.body
    return "/templates/{templateID}/builds/{buildID}".format(**made.body)


def test_every_step_and_the_cache(server, tmp_path):
    for path in "site/index.html", "src/a.py", "src/deep/b.py", "src/c.txt", "tool":
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("#!/bin/sh\necho tool\n" if path == "tool" else path)
    template = (
        Template(file_context_path=tmp_path)
        .from_image("docker.io/e2bdev/base:latest")
        .set_user("app")
        .set_envs({"PATH": "$HOME/tools:$PATH", "LITERAL": "$(id) it's"})
        .copy("tool", "tools/", user="root", mode=0o755)
        .set_workdir("/srv/app")
        .copy("./site/", ".", gzip=False)
        .copy("src/**/*.py", "lib")
        .run_cmd("[[ $(tool) == tool ]] && id -un >ran && seq 250")
        .set_start_cmd("echo 'begun' >started && python3 -m http.server", wait_for_url("localhost:8000"))
    )
    name = new_name()
    first, lines = logged_build(template, name, cpu_count=1, memory_mb=512)
    assert [line for line in lines if line.isdigit()] == [str(n) for n in range(1, 251)]
    with Sandbox.create(name) as sbx:
        assert (sbx.get_info().cpu_count, sbx.get_info().memory_mb) == (1, 512)
        shown = sbx.commands.run(
            'cat ran started; echo "$LITERAL"; stat -c "%n %U %a" $(which tool);'
            "find lib -type f -user app | sort; curl -s localhost:8000"
        )
    assert shown.stdout.splitlines() == [
        *("app", "begun", "$(id) it's", "/home/app/tools/tool root 755"),
        *("lib/a.py", "lib/deep/b.py", "site/index.html"),
    ]

    second, lines = logged_build(template, name, cpu_count=1, memory_mb=512)
    assert vms_of(server, first) > 0 and vms_of(server, second) == 0
    assert not [line for line in lines if line.startswith("Uploaded")]
    assert tags_of(name) == {"default": second.build_id}
    assert release_of(server, f"{name}:{first.build_id}") == release_of(server, name)


def test_the_cli_builds_a_dockerfile(server, tmp_path):
    (tmp_path / "e2b.Dockerfile").write_text("FROM e2bdev/base\nRUN echo made by $(id -un) in $PWD\n")
    result = e2b_cli("template", "create", "by-cli", cwd=tmp_path)
    assert result.returncode == 0 and "made by root in /" in result.stdout, result
    templates = json.loads(e2b_cli("template", "list", "-f", "json").stdout)
    (listed,) = [each for each in templates if each["names"] == ["by-cli"]]
    assert (listed["memoryMB"], listed["buildCount"]) == (1024, 1)
    published = e2b_cli("template", "publish", "-y", "by-cli")
    assert published.returncode == 1 and "does not publish" in published.stderr
    assert e2b_cli("template", "unpublish", "-y", "by-cli").returncode == 0
    assert e2b_cli("template", "delete", "-y", "by-cli").returncode == 0
    assert not Template.exists("by-cli")


def test_the_cache_can_be_skipped():
    def steps_run(between=lambda template: template, **options):
        template = between(Template().from_base_image().run_cmd("echo 1")).run_cmd("echo 2")
        return [line for line in logged_build(template, "skipping", **options)[1] if line.isdigit()]

    assert [steps_run(), steps_run()] == [["1", "2"], []]
    assert steps_run(lambda template: template.skip_cache()) == ["2"]
    assert steps_run(skip_cache=True) == ["1", "2"]


def test_a_failure_names_its_step():
    name = new_name()
    good = Template.build(with_env(A="1"), name)
    for template, step, cause in [
        (with_env(A="1").run_cmd("echo no such luck; exit 3"), "2", "no such luck"),
        (Template().from_template("absent"), "base", 'no template "absent"'),
    ]:
        build = Template.build_in_background(template, name)
        ended = wait_until(lambda: (s := Template.get_build_status(build)).reason and s, "the build to fail")
        assert (ended.status, ended.reason.step) == ("error", step) and cause in ended.reason.message
        assert ended.log_entries[-1].level == "error"
        assert Template.get_build_status(build, logs_offset=1).log_entries == ended.log_entries[1:]
    info = Template.get_info(name)
    assert (info.build_status, info.build_count, info.default_build.build_id) == ("error", 3, good.build_id)
    failed = Template.list_builds(name, statuses=["error"], limit=1)
    assert [len(failed.next_items()) for _ in range(2)] == [1, 1] and not failed.has_next
    assert [b.build_id for b in Template.list_builds(name, tags=["default"]).next_items()] == [good.build_id]


def test_tags_and_both_apis(server):
    name = new_name()
    one = Template.build(with_env(V="1"), f"team/{name.upper()}:v1", tags=["stable"])
    assert one.tags == ["v1", "stable"] and Template.get_info(name).default_build is None
    native = Build(server, {"env": {"vars": {"V": "2"}}}, name=name)
    native.finish()
    two = native.id.removeprefix("bld_")
    assert tags_of(name) == {"v1": one.build_id, "stable": one.build_id, "default": two}
    assert Template.assign_tags(name, "stable").build_id == two
    assert Template.assign_tags(f"{name}:{one.build_id}", ["default"]).build_id == one.build_id
    Template.remove_tags(name, ["v1", "absent"])
    assert tags_of(name) == {"stable": two, "default": one.build_id}
    assert release_of(server, name) != release_of(server, f"{name}:stable") == native.get()["release_id"]
    assert Template.exists(f"{name}:stable") and not Template.exists(f"{name}:v1")
    for act, cause in [
        (lambda: Template.remove_tags(name, "default"), "cannot be removed"),
        (lambda: Template.assign_tags(name, str(uuid.uuid4())), "UUID"),
        (lambda: Template.assign_tags(f"{name}:v1", "x"), "no tag"),
        (lambda: Template.delete("base"), "built in"),
    ]:
        with pytest.raises(TemplateException, match=cause):
            act()
    assert control(server, "DELETE", f"/templates/{name}:stable").status == 400

    assert Template.delete(name) and not Template.delete(name)
    again = Template.build(with_env(V="3"), name, min_free_disk_mb=30000)
    assert Template.get_info(name).default_build.disk_size_mb > 30000
    assert [build.build_id for build in Template.list_builds(name).next_items()] == [again.build_id]


def test_snapshots_share_the_names(sbx):
    name = new_name()
    sbx.create_snapshot(name=name + ":v1")
    with pytest.raises(BuildException, match="name of a snapshot"):
        Template.build(with_env(A="1"), name)
    with pytest.raises(BuildException, match="is a snapshot"):
        Template.build(Template().from_template(name), new_name())
    assert Template.exists(name + ":v1") and Template.delete(name) and not Template.exists(name + ":v1")


def test_bad_requests_are_refused(server):
    for body, status, cause in [
        ({}, 400, "a template's name"),
        ({"name": "base"}, 409, "built in"),
        ({"name": "tags"}, 400, "route"),
        ({"name": "a", "tags": ["a b"]}, 400, "a tag"),
        ({"name": "a", "memoryMB": 1 << 30}, 400, "memory"),
        ({"name": "a", "maxCpuCount": 1}, 400, "maxCpuCount"),
    ]:
        answer = control(server, "POST", "/v3/templates", body)
        assert answer.status == status and cause in answer["message"], body
    assert not Template.exists("a")

    def step(kind, *args, **more):
        return {"fromTemplate": "base", "steps": [{"type": kind, "args": args, **more}]}

    for body, cause in [
        ({}, "exactly one"),
        ({"fromImage": "a.test/b", "fromImageRegistry": {"type": "aws"}}, "get-login-password"),
        (step("ADD", "a", "b"), "step 1: the type"),
        (step("ENV", "A"), "pairs"),
        (step("USER", "--help"), "`name`"),
        (step("COPY", "../a", "/", filesHash=HASH), "inside the upload"),
        (step("COPY", "a", "/", filesHash="../a"), "hash"),
        (step("COPY", "a", "/", filesHash=HASH), "no upload"),
    ]:
        path = announce(server, "refused")
        answer = control(server, "POST", "/v2" + path, body)
        assert answer.status == 400 and cause in answer["message"], answer.body
        assert control(server, "GET", path + "/status")["status"] == "error"


def test_a_build_begins_once_and_ends_with_its_template(server):
    name, body = new_name(), {"fromTemplate": "base"}
    path = announce(server, name, idempotency_key="first")
    assert announce(server, name, idempotency_key="first") == path
    assert control(server, "GET", path + "/status")["status"] == "waiting"
    starts = [control(server, "POST", "/v2" + path, body, idempotency_key=key).status for key in "aab"]
    assert starts == [202, 202, 400]
    wait_until(lambda: control(server, "GET", path + "/status")["status"] == "ready", "the build to end")
    logs = control(server, "GET", path + "/logs?direction=backward&limit=1")["logs"]
    assert [entry["step"] for entry in logs] == ["finalize"]
    assert control(server, "GET", path + "/status?level=warn")["logEntries"] == []

    waiting = announce(server, name)
    assert Template.delete(name)
    assert control(server, "POST", "/v2" + waiting, body).status == 400


def test_tenants_and_upload_urls(server):
    admin = new_tenant(server, storage_mib=1)
    member, viewer = new_key(admin), new_key(admin, "viewer")
    path, files = announce(member, "theirs"), f"/templates/theirs/files/{HASH}"
    for target in path + "/status", files, "/templates/theirs/tags", "/v2/templates/theirs":
        assert control(server, "GET", target).status == 404
    assert control(server, "POST", "/v2" + path, {"fromTemplate": "base"}).status == 404
    assert not Template.delete("theirs")
    assert [control(viewer, "GET", target).status for target in (path + "/status", files)] == [403, 403]
    announce(member, "second")
    pages = Template.list(limit=1, api_key=viewer.key)
    assert [pages.next_items()[0].template_id for _ in range(2)] == ["second", "theirs"]
    assert not pages.has_next

    proxied = control(member, "GET", files, x_forwarded_proto="https", x_forwarded_host="api.test")
    url = urlsplit(proxied["url"])
    assert (proxied.status, proxied["present"], url.scheme, url.netloc) == (201, False, "https", "api.test")
    key_id, expiry, signature = url.query.split(".")
    for target in files, f"{files[:-1]}b?{url.query}", f"{files}?{key_id}.{int(expiry) + 1}.{signature}":
        assert fetch(server, target, "PUT", b"x").status == 401
    signed = f"{url.path}?{url.query}"
    assert fetch(server, signed, "PUT", bytes(900_000)).status == 413
    assert [fetch(server, signed, "PUT", data).status for data in (b"first", b"forced")] == [200, 200]
    assert control(member, "GET", files)["present"]
    (stored,) = server.home.glob(f"workshop/uploads/{admin.tenant}/*")
    assert stored.read_bytes() == b"forced"
    admin.call("DELETE", f"/v1/keys/{member.key_id}")
    assert fetch(server, signed, "PUT", b"x").status == 401


def test_the_public_url_and_a_restart(own_server):
    server = own_server("pool.size = 0\npublic_url = 'https://sandboxes.test:8443'\n")
    options = {"api_url": server.url, "api_key": server.key}
    old, new = (Template.build(with_env(V=v), "app", **options) for v in "12")
    waiting = announce(server, "app")
    url = control(server, "GET", f"/templates/app/files/{HASH}")["url"]
    assert url.startswith("https://sandboxes.test:8443/templates/")
    server.stop()
    server.start()
    assert "server stopped" in control(server, "GET", waiting + "/status")["reason"]["message"]
    assert release_of(server, f"app:{old.build_id}") != release_of(server, f"app:{new.build_id}")
    assert [tag["buildID"] for tag in control(server, "GET", "/templates/app/tags").body] == [new.build_id]


def test_async_sdk():
    async def use():
        build = await AsyncTemplate.build(AsyncTemplate().from_template("base:default"), new_name())
        assert (await AsyncTemplate.get_build_status(build)).status == "ready"
        assert (await AsyncTemplate.get_info("base")).is_default

    asyncio.run(use())


def test_js_sdk():
    run_js("builds.test.mjs")
