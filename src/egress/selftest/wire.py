"""Messages built by hand, so that they can be wrong. Bytes are Latin-1 text."""

import struct
from collections.abc import Sequence

from mocks import wire_name

HTTP2_PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RESET, SETTINGS, GOAWAY, CONTINUATION = 0, 1, 3, 4, 7, 9
END_STREAM, END_HEADERS = 1, 4
Fields = Sequence[tuple[str, str]]


def number(value: int, width: int) -> str:
    return value.to_bytes(width, "big").decode("latin-1")


def sized(data: str, width: int) -> str:
    return number(len(data), width) + data


def request(host: str, target: str = "/", *lines: str, method: str = "GET", body: str = "") -> str:
    length = [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *lines, *length, "", body])


def websocket(host: str, target: str = "/websocket") -> str:
    lines = "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"
    return request(host, target, *lines, "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==")


def dns_query(name: str, kind: int = 1, also: str = "", padding: str = "") -> str:
    questions = [wire_name(one) + struct.pack("!HH", kind, 1) for one in (name, also) if one]
    head = struct.pack("!6H", 7, 0x100, len(questions), 0, 0, 1)
    options = number(12, 2) + sized(padding, 2) if padding else ""
    return (head + b"".join(questions) + struct.pack("!BHHI", 0, 41, 1232, 0)).decode("latin-1") + sized(
        options, 2
    )


def dns_outcome(reply: str) -> tuple[int, int]:
    """Its code, and how many answers it has."""
    return ord(reply[3]) & 15, ord(reply[7])


def client_hello(*names: str, encrypted: bool = False, padding: int = 0, record_size: int = 16384) -> str:
    """TLS 1.2's, for a P-256 certificate."""
    extensions = {10: sized("\0\x17", 2), 11: sized("\0", 1), 13: sized("\x04\x03", 2), 21: "\0" * padding}
    if names:
        extensions[0] = sized("".join("\0" + sized(name, 2) for name in names), 2)
    if encrypted:
        extensions[0xFE0D] = "\0\0\1\0\1\7" + sized("k" * 32, 2) + sized("c" * 144, 2)
    listed = "".join(number(kind, 2) + sized(data, 2) for kind, data in extensions.items())
    hello = "\1" + sized("\3\3" + "r" * 32 + "\0" + sized("\xc0\x2b\0\xff", 2) + "\1\0" + sized(listed, 2), 3)
    return "".join(
        "\x16\3\1" + sized(hello[at : at + record_size], 2) for at in range(0, len(hello), record_size)
    )


def frame(kind: int, flags: int, stream: int, payload: str = "") -> str:
    return number(len(payload), 3) + chr(kind) + chr(flags) + number(stream, 4) + payload


def header_block(fields: Fields) -> str:
    """Literals, each shorter than 127 bytes."""
    return "".join("\0" + sized(name, 1) + sized(value, 1) for name, value in fields)


def headers(stream: int, host: str, target: str = "/", more: Fields = (), method: str = "GET") -> str:
    fields = [(":method", method), (":scheme", "https"), (":authority", host), (":path", target), *more]
    return frame(HEADERS, END_HEADERS | (END_STREAM if method == "GET" else 0), stream, header_block(fields))


def http2_opening() -> str:
    """With no header table, so that `status_in` needs none."""
    return HTTP2_PREFACE + frame(SETTINGS, 0, 0, number(1, 2) + number(0, 4)) + frame(SETTINGS, 1, 0)


def status_in(block: str) -> int:
    block = block.lstrip("\x20")  # The table's new size.
    if ord(block[0]) & 0x80:
        return (200, 204, 206, 304, 400, 404, 500)[ord(block[0]) - 0x88]
    text = block[2 : 2 + (ord(block[1]) & 0x7F)]
    if not ord(block[1]) & 0x80:
        return int(text)
    bits, status = "".join(f"{ord(byte):08b}" for byte in text), 0
    for _ in range(3):  # HPACK's codes for 0 to 2 have five bits, and those for 3 to 9 have six.
        width, offset = (5, 0) if bits.startswith("000") else (6, 22)
        status, bits = status * 10 + int(bits[:width], 2) - offset, bits[width:]
    return status
