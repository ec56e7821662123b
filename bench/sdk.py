"""Times E2B's Python SDK, for the row `e2b`. sdk.mjs does the same in JavaScript."""

import contextlib
import os
import time
from collections.abc import Iterator

import httpx
from e2b import Sandbox
from e2b_code_interpreter import Sandbox as Interpreter  # type: ignore[import-untyped]

API = httpx.Client(
    base_url=os.environ["PADDOCK_URL"], headers={"authorization": "Bearer " + os.environ["PADDOCK_API_KEY"]}
)


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(name, (time.perf_counter() - began) * 1000, sep="\t")


def wait_for_pools() -> None:
    for _ in range(6000):
        status, others = API.get("/v1/status").json(), API.get("/admin/api/v1/warm-pools").json()["data"]
        if status["pool_ready"] == status["pool_size"] and all(pool["ready_slots"] for pool in others):
            return
        time.sleep(0.05)
    raise TimeoutError("the pools never filled")


def first_results(name: str, rounds: int) -> None:
    for _ in range(rounds):
        wait_for_pools()
        with timed(name):
            interpreter = Interpreter.create()
            assert interpreter.run_code("6 * 7").text == "42"
        wait_for_pools()
        with timed("A later run_code"):
            assert interpreter.run_code("6 * 9").text == "54"
        interpreter.kill()


for _ in range(20):
    wait_for_pools()
    with timed("Create and echo"):
        sandbox = Sandbox.create()
        assert sandbox.commands.run("echo hi").stdout == "hi\n"
    sandbox.kill()

with Sandbox.create(timeout=3600) as sandbox:
    wait_for_pools()
    for _ in range(100):
        with timed("Echo"):
            sandbox.commands.run("echo hi")
    for name, size, rounds in ("1 KiB", 1 << 10, 100), ("100 MiB", 100 << 20, 3):
        data = os.urandom(size)
        for _ in range(rounds):
            with timed(f"Write {name}"):
                sandbox.files.write("a", data)
            with timed(f"Read {name}"):
                back = sandbox.files.read("a", format="bytes")
            assert back == data
    for folder in "abc":
        with timed("Write 1,000 files of 1 KiB"):
            sandbox.files.write_files(
                [{"path": f"many/{folder}/{n}", "data": data[:1024]} for n in range(1000)]
            )

Interpreter.create().kill()  # The first of a size may have to boot.
first_results("Create until run_code's result, with no pool", 5)
rule = {"template_name": "code-interpreter-v1", "target_ready_slots": 1}
API.put("/admin/api/v1/warm-pools", json=rule).raise_for_status()
first_results("Create until run_code's result, from a pool", 10)
