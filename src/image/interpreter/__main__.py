import socket

# Before the slow imports, so that a client of a sandbox that has just booted waits, and is not refused.
listener = socket.create_server(("127.0.0.1", 49999))


def main() -> None:
    from .spawner import Spawner

    spawner = Spawner(listener)  # While there is one thread, and nothing of the server's to inherit.

    from .server import serve

    serve(listener, spawner)


main()
