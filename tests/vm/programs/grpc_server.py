"""A service of raw bytes, which reports what it sees. Arguments: address, certificate, key."""

import hashlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def reverse(request, context):
    print(json.dumps({"reversed": hashlib.sha256(request).hexdigest()}))
    context.set_trailing_metadata([("note-bin", dict(context.invocation_metadata())["note-bin"])])
    return request[::-1]


def fail(request, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing: 100% é")


def chat(requests, context):
    for request in requests:
        yield request.upper()
    context.set_trailing_metadata([("farewell", "bye")])


def hold(request, context):
    ended = threading.Event()
    context.add_callback(ended.set)
    yield b"holding"
    ended.wait()
    print(json.dumps({"cancelled": request.decode()}))


address, certificate, key = sys.argv[1:]
methods = {
    "Reverse": grpc.unary_unary_rpc_method_handler(reverse),
    "Fail": grpc.unary_unary_rpc_method_handler(fail),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
    "Hold": grpc.unary_stream_rpc_method_handler(hold),
}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("Mock", methods)])
identity = Path(key).read_bytes(), Path(certificate).read_bytes()
server.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([identity]))
server.start()
server.wait_for_termination()
