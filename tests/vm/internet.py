"""The self-test's mock hosts, for tests that bring their own server and programs."""

import socket
import struct

import mocks
import network

NAMES = ["a.test", "b.test", "c.test", "*.w.test", network.CDN, network.GRANTED]


class Internet:
    def __init__(self, folder):
        self.authority = mocks.Authority(folder)
        self.world = network.World()
        self.cdn = mocks.Cdn(self.authority.leaf(NAMES))
        self.sink = mocks.Sink()
        with self.world.entered():
            self.resolver = mocks.Resolver()
            for address in network.CDN, network.GRANTED:
                self.cdn.listen(address, 80, 443, 8443)
            for address in network.SINK, network.PRIVATE:
                self.sink.listen(address, 80, 443, 5432)

    def config(self, more=""):
        """Ends inside [egress]."""
        return (
            "pool.size = 0\nadmission.memory_overcommit = 100\n[egress]\n"
            f"resolvers = ['{network.RESOLVER}']\ntrust_ca_files = ['{self.authority.certificate}']\n{more}"
        )

    def close(self):
        for mock in self.cdn, self.sink, self.resolver:
            mock.close()
        self.world.close()


class Proxy(mocks.Mock):
    """Speaks HTTP CONNECT and SOCKS5, wants the login "me:p@ss", and sends every name to the CDN."""

    def serve(self, connection):
        reader = connection.makefile("rb", 0)
        if connection.recv(1, socket.MSG_PEEK) == b"\5":
            reader.read(reader.read(2)[1])
            connection.sendall(b"\5\2")
            login = reader.read(reader.read(2)[1]), reader.read(reader.read(1)[0])
            connection.sendall(b"\1\0" if login == (b"me", b"p@ss") else b"\1\1")
            by_name = reader.read(4)[3:] == b"\3"
            host = reader.read(reader.read(1)[0]).decode() if by_name else socket.inet_ntoa(reader.read(4))
            self.log.append(f"{host}:{struct.unpack('!H', reader.read(2))[0]}")
            connection.sendall(b"\5\0\0\1" + bytes(6))
        else:
            lines = list(iter(reader.readline, b"\r\n"))
            if b"Proxy-Authorization: Basic bWU6cEBzcw==\r\n" not in lines:
                return connection.sendall(b"HTTP/1.1 407 Who\r\n\r\n")
            self.log.append(lines[0].split()[1].decode())
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection((network.CDN, int(self.log[-1].split(":")[1]))) as onward:
            mocks.in_background(self.copy, onward, connection)
            self.copy(connection, onward)

    @staticmethod
    def copy(source, target):
        while data := source.recv(65536):
            target.sendall(data)


def policy(*allow, **more):
    return {"egress": {"default_action": "deny", "allow": list(allow)}, **more}


def curl(sandbox, options):
    """The status, or zero if there was no answer."""
    return int(sandbox.run(f"curl -s -o /dev/null -w '%{{http_code}}' {options}").stdout)
