"""Times work on a volume beside the same on the sandbox's own disk. It needs a running `paddock serve`."""

import os
import statistics
import subprocess
import uuid

ROUNDS = 3

WORK = """
import os, shutil, sys, time
os.chdir(sys.argv[1])
block = os.urandom(1 << 20)
def timed(name, count, work):
    os.sync()
    open("/proc/sys/vm/drop_caches", "w").write("3")
    began = time.monotonic()
    work()
    print(name, count / (time.monotonic() - began), sep="\\t")
def write():
    with open("large", "wb", buffering=0) as file:
        for _ in range(128): file.write(block)
        os.fsync(file.fileno())
def read():
    with open("large", "rb", buffering=0) as file:
        while file.read(1 << 20): pass
def make():
    os.mkdir("small")
    for i in range(500):
        with open(f"small/{i}", "wb", buffering=0) as file: file.write(block[:1000])
def read_small():
    for name in os.listdir("small"):
        with open(f"small/{name}", "rb", buffering=0) as file: file.read(4096)
def append():
    with open("large", "ab", buffering=0) as file:
        for _ in range(1000): file.write(block[:100])
timed("Write 128 MiB and sync, MiB/s", 128, write)
timed("Read it, MiB/s", 128, read)
timed("Appends of 100 B a second", 1000, append)
timed("Files of 1 KB made a second", 500, make)
timed("Files of 1 KB read a second", 500, read_small)
shutil.rmtree("small"); os.unlink("large")
"""


def paddock(*arguments: str) -> str:
    program = os.path.join(os.path.dirname(__file__), "../build/paddock")
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def measure(sandbox: str) -> None:
    rates: dict[str, dict[str, list[float]]] = {}
    for folder in ["/data", "/var/tmp"] * ROUNDS:
        output = paddock("exec", "--user", "root", sandbox, "--", "python3", "-c", WORK, folder)
        for name, rate in (line.split("\t") for line in output.splitlines()):
            rates.setdefault(name, {}).setdefault(folder, []).append(float(rate))
    print("| | Volume | Own disk |\n|---|---|---|")
    for name, by_folder in rates.items():
        print(f"| {name} |", *(f"{statistics.median(each):,.0f} |" for each in by_folder.values()))


def main() -> None:
    volume = paddock("volume", "create", "bench-" + uuid.uuid4().hex, "--size", "1G")
    try:
        sandbox = paddock("create", "--volume", f"{volume}:/data")
        try:
            measure(sandbox)
        finally:
            paddock("rm", sandbox)
    finally:
        paddock("volume", "rm", volume)


if __name__ == "__main__":
    main()
