"""Dockerfiles, what images share, and the built-in code interpreter."""

import contextlib
import os

import pytest

from builds import ADMIN, Build, run, stored_bytes, upload_files, upload_image
from harness import wait_until
from internet import policy
from registries import Blob, Image, Registry, busybox, layer

MIB = 1 << 20

DOCKERFILE = """
FROM registry.test/base AS first
ARG WORD=default
RUN echo "$WORD" >/word && head -c 8 /dev/urandom | md5sum >/mark && wget -q -O /page http://a.test/

FROM registry.test/base
COPY --from=first /word /mark /page /app/
COPY --chown=7:8 note /app/
RUN rm /gone && ! wget -q -O - http://b.test/
ENV GREETING=hello
WORKDIR /app
USER 7:8
"""

KERNELS = """
from jupyter_client.manager import start_new_kernel
for name, code in ("python3", "print(6*7)"), ("bash", "echo $((6*7))"), ("javascript", "console.log(6*7)"):
    manager, client = start_new_kernel(kernel_name=name, startup_timeout=300)
    client.execute_interactive(code, timeout=300)
    manager.shutdown_kernel(now=True)
"""


@pytest.fixture(scope="module")
def server(shared_server, internet):
    return shared_server(internet.config())


def test_a_dockerfile_is_built_under_its_policy(server, internet, tmp_path):
    with contextlib.closing(Registry(tmp_path, internet)) as registry:
        registry.push("base", Image([busybox(), layer({"gone": "soon", "large": os.urandom(8 * MIB)})]))

        def build(text):
            context = upload_files(server, {"Dockerfile": text, "note": "copied"})
            origin = {"from_dockerfile": {"upload": context, "args": {"WORD": "given"}}}
            return Build(server, origin=origin, network_policy=policy("registry.test", "a.test"))

        first = build(DOCKERFILE).create()
        look = "id -u; id -g; pwd; echo $GREETING$SSL_CERT_FILE; cat word; stat -c %u:%g note"
        look += "; test -s page && ! ls /gone"
        assert first.run(["sh", "-c", look]).text.split() == ["7", "8", "/app", "hello", "given", "7:8"]
        assert build(DOCKERFILE).finish()["vms_started"] == 0

        failed = build(DOCKERFILE + "RUN echo the cause; exit 5\n").finish("failed")
        assert 'building at STEP "RUN echo the cause; exit 5"' in failed["error"]
        assert "the cause" in failed["error"].splitlines()

        # Only the new instruction runs, and the two share the disk of the image that they begin from.
        second = build(DOCKERFILE + "RUN echo more >/tmp/more\n").create()
        assert second.run(["cat", "mark", "/tmp/more"]).text == first.run(["cat", "mark"]).text + "\nmore"
        roots = [root.stat() for root in server.home.glob("pins/*/layer1.ext4")]
        assert len({root.st_ino for root in roots}) == 2 and all(
            root.st_blocks * 512 < 4 * MIB for root in roots
        )


def test_images_from_one_base_share_it(own_server):
    server = own_server()
    base = [busybox(), layer({"large": os.urandom(40 * MIB), "etc/gone": "soon"}, compressed=False)]

    def build(number, *steps):
        image = Image(
            [
                *base,
                layer({"etc": (b"", {"type": b"5", "mode": 0o755}), "etc/.wh.gone": "", "own": str(number)}),
            ]
        )
        made = Build(server, *steps, origin=upload_image(server, image))
        made.finish()
        return made

    build(0), build(1)
    before = stored_bytes(server)
    for number in range(2, 12):
        build(number)
    assert stored_bytes(server) - before < 10 * MIB
    # All three kinds of disk at once.
    sandbox = build(12, run("mv /large /moved && echo 3 >>/own")).create()
    assert sandbox.run(["sh", "-c", "cat /own; wc -c </moved; ! ls /etc/gone /large"]).text.split() == [
        "123",
        str(40 * MIB),
    ]


def test_a_layer_may_stop_at_the_end_of_its_last_file_and_no_sooner(server):
    whole = layer({"note": "x" * 100}, compressed=False)
    for length, state in (612, "succeeded"), (611, "failed"):
        cut = Blob(whole.media_type, whole.content[:length])
        Build(server, origin=upload_image(server, Image([cut]))).finish(state)


def test_the_code_interpreter(server):
    job = server.call("POST", f"{ADMIN}/system-templates/code-runtime/builds")["job_id"]
    wait_until(lambda: server.call("GET", f"{ADMIN}/template-builds/{job}")["completed_at"], "it to be ready")
    sandbox = server.create(template="code-interpreter-v1")
    assert sandbox.run(["python3", "-c", KERNELS]).text.split() == ["42"] * 3
    libraries = """
import matplotlib.pyplot as plt, pandas, scipy.stats, sklearn.linear_model
pandas.DataFrame({"x": [1, 2, 3], "y": [2, 4, 6]}).to_excel("data.xlsx")
data = pandas.read_excel("data.xlsx")
plt.plot(data.x, data.y); plt.savefig("plot.png")
print(round(sklearn.linear_model.LinearRegression().fit(data[["x"]], data.y).coef_[0]))
"""
    assert sandbox.run(["python3", "-c", libraries]).text == "2"
