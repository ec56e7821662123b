"""For a guest. It prints the hash of what it sent, and after its cancel waits for a line on stdin."""

import hashlib
import os
import queue

import grpc

channel = grpc.secure_channel("rpc.test:443", grpc.ssl_channel_credentials())
reverse = channel.unary_unary("/Mock/Reverse")
request, note = os.urandom(1 << 20), ("note-bin", b"\0\xff\r\n")
reply, call = reverse.with_call(request, metadata=[note])
assert reply == request[::-1] and note in call.trailing_metadata()
print(hashlib.sha256(request).hexdigest())

# Its answer is trailers alone.
error = channel.unary_unary("/Mock/Fail").future(b"").exception()
assert (error.code(), error.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing: 100% é"), error

# Each message waits for the answer to the last, so buffering in either direction would hang this.
outbox = queue.Queue()
chat = channel.stream_stream("/Mock/Chat")(iter(outbox.get, None))
for number in range(20):
    outbox.put(b"message %d" % number)
    assert next(chat) == b"MESSAGE %d" % number
outbox.put(None)
assert list(chat) == [] and chat.code() == grpc.StatusCode.OK
assert ("farewell", "bye") in chat.trailing_metadata()

held = channel.unary_stream("/Mock/Hold")(b"this call")
assert next(held) == b"holding" and held.cancel()
input()
assert reverse(b"after", metadata=[note]) == b"retfa"
