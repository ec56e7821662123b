"""The `websockets` client, for tests that are not asynchronous."""

import asyncio
import base64
import json
import socket

from harness import PATIENCE, validate


class Closed(Exception):
    def __init__(self, code):
        super().__init__(f"the WebSocket was closed, with code {code}")
        self.code = code


class Refused(Exception):
    def __init__(self, status):
        super().__init__(f"the upgrade was refused with {status}")
        self.status = status


class WebSocket:
    """It reads only while one of its methods runs, so one that is left alone stalls."""

    def __init__(self, address, url, headers=None, is_slow=False, **options):
        """Connects to `address`, whatever host `url` names. A slow one buffers next to nothing."""
        import websockets.client  # Here, so that hosts without it can run the other tests.

        async def connect():
            host, _, port = address.rpartition(":")
            settings = {"ping_interval": None, "max_size": None, "close_timeout": 1, "open_timeout": None}
            tcp = socket.socket()
            if is_slow:
                tcp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
                settings.update(max_queue=1, read_limit=1024)
            tcp.connect((host, int(port)))
            return await websockets.client.connect(
                url, sock=tcp, extra_headers=headers, **settings, **options
            )

        self.errors = websockets.exceptions
        self.loop = asyncio.new_event_loop()
        try:
            self.connection = self.wait(connect())
        except BaseException:
            self.loop.close()
            raise

    def wait(self, work):
        try:
            return self.loop.run_until_complete(asyncio.wait_for(work, PATIENCE))
        except self.errors.ConnectionClosed as closed:
            raise Closed(closed.rcvd.code if closed.rcvd else 1006) from None
        except self.errors.InvalidStatusCode as refusal:
            raise Refused(refusal.status_code) from None

    def send(self, message):
        self.wait(self.connection.send(message))

    def receive(self):
        return self.wait(self.connection.recv())

    def close_code(self):
        """Nothing else may come first."""
        try:
            message = self.receive()
        except Closed as closed:
            return closed.code
        raise AssertionError(f"{message[:200]!r} came before the close")

    def close(self):
        if not self.loop.is_closed():
            self.wait(self.connection.close())
            self.loop.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Attachment(WebSocket):
    """A session's frames. `output` has what its process has printed."""

    def __init__(
        self, server, session, transport="authorization_header", token=None, headers=None, **options
    ):
        token = token or session["attach"]["token"]
        headers = dict(headers or {})
        if transport == "authorization_header":
            headers["authorization"] = f"Bearer {token}"
        offered = [token] if transport == "sec_websocket_protocol" else None
        url = f"ws://{server.address}/v1/sessions/{session.get('id') or session['session_id']}/attach"
        super().__init__(server.address, url, headers, subprotocols=offered, **options)
        self.session = session
        self.last_seq = 0
        self.output = b""
        self.matched = 0
        if transport == "first_frame":
            self.say("attach", token=token)

    def say(self, type, **fields):
        self.send(json.dumps({"type": type, **fields}))

    def type(self, data, seq=1):
        self.say("input", seq=seq, data_base64=base64.b64encode(data).decode())

    def frame(self):
        text = self.receive()
        frame = json.loads(text)
        assert isinstance(text, str)
        if len(text) < 1000:
            validate(frame, {"$ref": "#/components/schemas/Event"})
        if "data_base64" in frame:
            self.last_seq = frame["seq"]
            self.output += base64.b64decode(frame["data_base64"], validate=True)
        return frame

    def until(self, kind):
        while (frame := self.frame())["type"] != kind:
            assert frame["type"] not in ("error", "closed"), (frame, self.output[-500:])
        return frame

    def started(self):
        assert self.frame()["type"] == "attached"
        self.until("process_started")
        return self

    def expect(self, text):
        """Reads until the output has it, after whatever was last expected."""
        try:
            while (at := self.output.find(text, self.matched)) < 0:
                assert self.frame()["type"] not in ("error", "closed"), self.output[-500:]
        except TimeoutError:
            raise AssertionError(f"{text} never came: {self.output[-500:]}") from None
        self.matched = at + len(text)

    def exit_code(self):
        return self.until("process_exited")["exit_code"]

    def error(self):
        error = self.until("error")
        return error["code"], error["retryable"]
