"""Echoes each message, and reports what it sees. Arguments: address, certificate, key."""

import asyncio
import hashlib
import json
import ssl
import sys

import websockets


async def echo(socket):
    def report(**fields):
        print(json.dumps({"path": socket.path, **fields}))

    report(authorization=socket.request_headers.get_all("Authorization"))
    try:
        while True:
            message = await socket.recv()
            if message == "ping me":
                await (await socket.ping(b"from the host"))
                await socket.send("pong seen")
            elif message == "close me":
                await socket.close(4002, "the host is done")
            else:
                report(sha256=hashlib.sha256(message).hexdigest())
                await socket.send(message)
    except websockets.ConnectionClosed:
        report(closed=[socket.close_code, socket.close_reason])


async def main(address, certificate, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    async with websockets.serve(echo, address, 443, ssl=tls, max_size=None, ping_interval=None):
        await asyncio.Future()


asyncio.run(main(*sys.argv[1:]))
