"""For a guest. Arguments: the URL, the seconds to stay silent, and the sizes of the messages."""

import asyncio
import hashlib
import os
import sys

# The library's threaded client races with itself on a TLS socket.
from websockets.asyncio.client import connect


async def main(url, silence, *sizes):
    headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
    limits = {"max_size": None, "ping_interval": None, "open_timeout": 120, "close_timeout": 120}
    async with connect(url, additional_headers=headers, compression=None, **limits) as socket:
        await asyncio.sleep(int(silence))
        for size in sizes:
            await socket.send(message := os.urandom(int(size)))
            assert await socket.recv() == message
            print(hashlib.sha256(message).hexdigest())
        await (await socket.ping(b"from the guest"))
        await socket.send("ping me")
        assert await socket.recv() == "pong seen"
        if url.endswith("/host-closes"):
            await socket.send("close me")
            await socket.wait_closed()
        else:
            await socket.close(4001, "the guest is done")
        print(socket.close_code, socket.close_reason)


asyncio.run(main(*sys.argv[1:]))
