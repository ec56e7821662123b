"""Templates from other images than E2B's, which lack what its SDKs take for granted."""

import contextlib
import json

import pytest
from e2b import BuildException, Sandbox, Template, wait_for_file

from builds import new_name
from registries import Image, Registry, busybox, entry, layer

ACCOUNT = {"type": "service_account"}

# In the shape of Debian's.
PROFILE = """\
if [ "$(id -u)" -eq 0 ]; then
  PATH="/usr/sbin:/usr/bin:/sbin:/bin"
else
  PATH="/usr/bin:/bin"
fi
export PATH FROM_PROFILE=kept
"""

# Its mirror has only git.
PACKAGE_MANAGER = """\
#!/bin/sh
echo "$@" >>/asked
printf '#!/bin/sh\\n' >/bin/git && chmod +x /bin/git
exit 1
"""


@pytest.fixture(scope="module")
def server(shared_server, internet):
    return shared_server(internet.config())


@pytest.fixture(scope="module")
def registry(internet, tmp_path_factory):
    login = "_json_key", json.dumps(ACCOUNT)
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"), internet, login)) as made:
        yield made


def test_an_image_is_furnished(registry):
    files = {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/:/bin/sh\n",
        "etc/profile": PROFILE,
        "bin/apk": entry(PACKAGE_MANAGER, mode=0o755),
    }
    image = Image([busybox(), layer(files)], Env=["PATH=/opt/bin:/bin"], User="node", WorkingDir="/app")
    reference, name = registry.push("small", image), new_name()

    def build(template):
        entries = []
        template = template.run_cmd("touch /code/a /usr/local/bin/b")
        template = template.set_start_cmd("touch /tmp/up", wait_for_file("/tmp/up"))
        Template.build(template, name, memory_mb=512, on_build_logs=entries.append)
        (warning,) = [each.message for each in entries if each.level == "warn"]
        assert "lacks bash, sudo, curl, ss" in warning and "git" not in warning
        return [each.message for each in entries].count("cached")

    assert build(Template().from_image(reference, *registry.login)) == 0
    assert build(Template().from_gcp_registry(reference, ACCOUNT)) == 2
    with Sandbox.create(name) as sbx:
        shown = sbx.commands.run('echo $(id -un) $(id -u) $PWD $PATH $FROM_PROFILE; cat /asked').stdout
        assert "user ALL=(ALL:ALL) NOPASSWD: ALL" in sbx.files.read("/etc/sudoers.d/user", user="root")
        assert "\nuser:*:" in sbx.files.read("/etc/passwd"), "with no /etc/shadow, sudo refuses an `x`"
    account, asked = shown.splitlines()
    assert account == "user 1001 /home/user /opt/bin:/bin kept"
    assert asked.startswith("add --no-cache bash sudo curl ca-certificates git ca-certificates iproute2")

    with pytest.raises(BuildException, match="login") as refused:
        Template.build(Template().from_image(reference, "me", "not-the-password"), name)
    assert "not-the-password" not in str(refused.value)


def test_an_image_needs_a_shell(registry):
    reference = registry.push("bare", Image([layer({"note": "no shell"})]))
    with pytest.raises(BuildException, match="has no /bin/sh"):
        Template.build(Template().from_image(reference, *registry.login), new_name())
