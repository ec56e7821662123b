"""Best of N: prepare once, fork, try something else in each copy, and keep the best.

Run `eval "$(paddock env)"` first.
"""

from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox

ATTEMPTS = ["gzip", "xz", "cat"]


def attempt(sandbox: Sandbox, program: str) -> int:
    """It overwrites the data, which no other copy sees."""
    return int(sandbox.commands.run(f"{program} <data >new && mv new data && wc -c <data").stdout)


with Sandbox.create(allow_internet_access=False) as parent:
    parent.commands.run("seq 30000 >data")
    copies = []
    for fork in parent.fork(count=len(ATTEMPTS)):
        if isinstance(fork, Exception):
            raise fork
        copies.append(fork)

with ThreadPoolExecutor() as pool:
    sizes = list(pool.map(attempt, copies, ATTEMPTS))
for program, size in zip(ATTEMPTS, sizes):
    print(program, size, "bytes")

best = sizes.index(min(sizes))
print(ATTEMPTS[best], "wins, in", copies[best].sandbox_id)
for copy in copies:
    copy.kill()
