"""Two network namespaces and a wire between them: the host's, and a small world's. Neither has a way out."""

import contextlib
import ctypes
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

# The gateway takes 11.0.0.0/24 for public. Here it exists only on the wire.
NODE = "11.0.0.1"
RESOLVER = "11.0.0.2"
CDN = "11.0.0.10"
SINK = "11.0.0.20"
PRIVATE = "10.9.0.5"
GRANTED = "10.8.0.5"
GRANTED_RANGE = "10.8.0.0/24"
SHARED_SPACE = "100.64.0.5"
LINK_LOCAL = "169.254.77.1"

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000


def system_call(name: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"cannot make network namespaces: {name} failed")


def ip(commands: str) -> None:
    path = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"
    subprocess.run(["ip", "-batch", "-"], input=commands, text=True, check=True, env={"PATH": path})


def isolate() -> None:
    """Moves this process, which must have one thread, off the machine's network for good."""
    uid, gid = os.geteuid(), os.getegid()
    system_call("unshare", CLONE_NEWNET | (CLONE_NEWUSER if uid else 0))
    if uid:
        for file, text in ("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1"):
            Path("/proc/self", file).write_text(text)
    ip("link set lo up")


def own_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class World:
    """Make it only in a namespace that has no link to a real network."""

    def __init__(self) -> None:
        if Path("/proc/thread-self/net/route").read_text().count("\n") > 1:
            raise OSError("the mocks run only in a network namespace with no routes")
        self.host = own_namespace()
        system_call("unshare", CLONE_NEWNET)
        self.world = own_namespace()
        system_call("setns", self.host, CLONE_NEWNET)
        ip(f"link add uplink type veth peer name wire netns /proc/{os.getpid()}/fd/{self.world}")
        others = (CDN, SINK, PRIVATE, GRANTED, SHARED_SPACE, LINK_LOCAL)
        with self.entered():
            ip(f"link set lo up\nlink set wire up\naddress add {RESOLVER}/24 dev wire")
            ip("\n".join(f"address add {address} dev wire" for address in others))
        ip(f"link set uplink up\naddress add {NODE}/24 dev uplink\nroute add default via {RESOLVER}")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """For this thread. Sockets and programs that it starts meanwhile stay in the world."""
        system_call("setns", self.world, CLONE_NEWNET)
        try:
            yield
        finally:
            system_call("setns", self.host, CLONE_NEWNET)

    @contextlib.contextmanager
    def wiretap(self) -> Iterator[list[bytes]]:
        """Afterwards the list has each packet that reached the world, but for ARP and IPv6's own."""
        with self.entered():
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
        packets: list[bytes] = []
        with tap:
            yield packets
            with contextlib.suppress(BlockingIOError):
                while True:
                    packet, (_, protocol, direction, _, _) = tap.recvfrom(200, socket.MSG_DONTWAIT)
                    is_own_ipv6 = protocol == 0x86DD and packet[8:10] in (b"\xfe\x80", b"\0\0")
                    if direction != socket.PACKET_OUTGOING and protocol != 0x806 and not is_own_ipv6:
                        packets.append(packet)

    def close(self) -> None:
        ip("link delete uplink")
        os.close(self.world)
        os.close(self.host)
