"""Process and terminal sessions over WebSocket, their tokens, and stats."""

import contextlib
import hashlib
import json
import os
import signal
import sqlite3
import time
import uuid

import pytest

from guest_ports import ECHO, FLOOD, connect, proxy_of, start_servers
from harness import MB, validate, wait_until
from lifecycles import policy
from tenants import every_page, new_key
from web_sockets import Attachment, Closed, Refused, WebSocket

TRANSPORTS = ["first_frame", "sec_websocket_protocol", "authorization_header"]
WRONG_TOKEN = "dpt_" + "0" * 64


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server("pool.size = 0\n")


@pytest.fixture(scope="module")
def box(server):
    return server.create()


def process(sandbox, script, **options):
    return sandbox.session("process", command=["sh", "-c", script], **options)


def attach(sandbox, session, **options):
    return Attachment(sandbox.server, session, **options).started()


def shell(sandbox, **options):
    """bash at its prompt."""
    session = sandbox.session("terminal", command=["bash", "--norc"], env={"PS1": "ready> "}, **options)
    terminal = attach(sandbox, session)
    terminal.expect(b"ready> ")
    return terminal


def wait_until_held_back(sandbox, session):
    pid = sandbox.server.call("GET", f"{sandbox.path}/processes/{session['id']}")["pid"]
    script = (
        f"a=$(grep wchar /proc/{pid}/io); sleep 0.3; [[ $a == $(grep wchar /proc/{pid}/io) ]] && echo still"
    )
    wait_until(lambda: sandbox.run(script).stdout, "the writer to be held back")


def refusal(socket):
    with socket:
        code, _ = socket.error()
        assert socket.close_code() == 1008
    return code


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_process_runs_from_its_attach_to_a_clean_close(server, box, transport):
    session = process(box, "printf out; printf err >&2; exit 3")
    assert (session["kind"], session["state"]) == ("process", "pending")
    assert session["attach"]["token_transport"] == TRANSPORTS
    assert server.call("GET", f"{box.path}/processes/{session['id']}").status == 404
    with Attachment(server, session, transport) as socket:
        frames = [socket.frame() for _ in range(6)]
        assert socket.close_code() == 1000
    kinds = [frame["type"] for frame in frames]
    assert kinds[:2] + kinds[4:] == ["attached", "process_started", "process_exited", "closed"]
    assert (sorted(kinds[2:4]), [frame["seq"] for frame in frames[2:4]]) == (["stderr", "stdout"], [1, 2])
    assert (frames[4]["exit_code"], frames[5]["reason"]) == (3, "backend_closed")


def test_a_socket_without_the_sessions_token_starts_nothing(server, box):
    session, other = process(box, "true"), process(box, "true")
    missing = {**session, "id": f"proc_{uuid.uuid4()}"}
    for transport in TRANSPORTS:
        assert refusal(Attachment(server, session, transport, WRONG_TOKEN)) == "unauthenticated"
        assert refusal(Attachment(server, session, transport, other["attach"]["token"])) == "forbidden"
        assert refusal(Attachment(server, missing, transport)) == "session_not_found"
    for first_frame, code in [
        (json.dumps({"type": "attach", "token": server.key}), "invalid_token"),
        (json.dumps({"type": "heartbeat"}), "attach_required"),
        ("{", "attach_frame_invalid"),
        (b"bytes", "binary_client_frames_not_supported"),
    ]:
        socket = Attachment(server, session, transport=None)
        socket.send(first_frame)
        assert refusal(socket) == code
    url = f"ws://{server.address}{session['attach']['url']}"
    for query, headers in ("?token=" + session["attach"]["token"], {}), ("", {"authorization": "Bearer x"}):
        with pytest.raises(Refused, match="400"):
            WebSocket(server.address, url + query, headers)
    bearer = {"authorization": "Bearer " + session["attach"]["token"]}
    assert server.call("GET", session["attach"]["url"], headers=bearer).status == 400
    assert server.call("GET", box.path, headers=bearer).status == 401
    assert server.call("GET", f"{box.path}/sessions/{session['id']}")["state"] == "pending"


def test_silent_sockets_are_limited_in_number_and_time(server, box):
    session = process(box, "true")
    silent = [Attachment(server, session, transport=None) for _ in range(64)]
    assert refusal(Attachment(server, session, transport=None)) == "too_many_unauthenticated_sockets"
    with attach(box, session) as socket:
        assert socket.exit_code() == 0
    assert {refusal(socket) for socket in silent} == {"attach_deadline_exceeded"}
    with attach(box, session, transport="first_frame") as socket:
        assert socket.exit_code() == 0


def test_a_token_expires_and_a_repeated_request_replaces_it(server, box):
    first = process(box, "echo run >>/tmp/runs; cat /tmp/runs", key="again")
    with attach(box, first) as socket:
        socket.exit_code()
    second = process(box, "echo run >>/tmp/runs; cat /tmp/runs", key="again")
    assert (second["id"], second["state"]) == (first["id"], "open")
    assert refusal(Attachment(server, first)) == "unauthenticated"
    with attach(box, second) as socket:
        assert (socket.exit_code(), socket.output) == (0, b"run\n")
    server.stop()
    with contextlib.closing(sqlite3.connect(server.home / "paddock.db")) as database, database:
        assert second["attach"]["token"] not in "".join(database.iterdump())
        database.execute("UPDATE sessions SET token_expires_at = created_at WHERE id = ?", [first["id"]])
    server.start()
    assert refusal(Attachment(server, second)) == "unauthenticated"


def test_stdin_arrives_whole_and_in_order(box):
    data = os.urandom(6 * MB)
    with attach(box, process(box, "sha256sum", stdin=True)) as socket:
        for seq in range(6):
            socket.type(data[seq * MB :][:MB], seq)
        socket.say("close_stdin", seq=6)
        assert [socket.until("input_accepted")["seq"] for _ in range(6)] == list(range(6))
        assert socket.exit_code() == 0
        assert socket.output.split()[0].decode() == hashlib.sha256(data).hexdigest()


def test_input_before_a_close_frame_is_delivered(box):
    session = process(box, "head -n 50 | wc -l", stdin=True)
    with attach(box, session) as socket:
        for seq in range(50):
            socket.type(b"line\n", seq)
        socket.say("close")
        while socket.frame()["type"] != "closed":
            pass
    with attach(box, session) as socket:
        assert (socket.exit_code(), socket.output) == (0, b"50\n")


def test_a_process_that_reads_nothing_still_gets_signals(box):
    with attach(box, process(box, "exec sleep 1000", stdin=True)) as socket:
        socket.type(bytes(MB))
        socket.say("heartbeat", seq=2)
        assert socket.frame() == {"type": "control_accepted", "seq": 2}
        socket.say("signal", seq=3, signal=signal.SIGTERM)
        while (frame := socket.frame())["type"] != "process_exited":
            pass
        assert (frame["status"], frame["exit_code"]) == ("signaled", 143)


def test_a_bad_frame_gets_an_error_and_the_stream_goes_on(box):
    with attach(box, process(box, "exec sleep 1000")) as socket:
        for frame, code in [
            ({"type": "attach", "token": WRONG_TOKEN}, "already_attached"),
            ({"type": "input", "data_base64": "aGk="}, "input_not_supported"),
            ({"type": "input", "data_base64": "?"}, "attach_frame_invalid"),
            ({"type": "resize", "cols": 0, "rows": 1}, "invalid_resize"),
            ({"type": "resize", "cols": 1, "rows": 1}, "resize_not_supported"),
            ({"type": "signal", "signal": 65}, "attach_frame_invalid"),
            ({"type": "heartbeat", "seq": "1"}, "attach_frame_invalid"),
            ({"type": "unheard of"}, "attach_frame_invalid"),
            ([], "attach_frame_invalid"),
        ]:
            socket.send(json.dumps(frame))
            assert socket.error() == (code, False), frame
        socket.send(b"bytes")
        assert socket.error() == ("binary_client_frames_not_supported", False)
        socket.say("signal", signal=signal.SIGKILL)
        assert socket.exit_code() == 137


def test_an_oversized_frame_closes_the_socket(box):
    session = process(box, "cat", stdin=True)
    with attach(box, session) as socket, pytest.raises(Closed, match="1009"):
        socket.type(bytes(2 * MB))
        socket.frame()
    with attach(box, session) as socket:
        socket.say("close_stdin")
        assert (socket.exit_code(), socket.output) == (0, b"")


def test_a_program_that_cannot_start_says_why(server, box):
    with Attachment(server, box.session("terminal", command=["no-such-program"])) as socket:
        error = socket.until("error")
        assert (error["retryable"], error["details"][0]["value"]) == (False, "program_not_found")
        assert socket.frame() == {"type": "closed", "reason": "error"}


def test_one_client_at_a_time_and_the_next_resumes(server, box):
    session = process(box, "cat", stdin=True)
    with attach(box, session) as first:
        first.type(b"one\n")
        first.expect(b"one\n")
        with Attachment(server, session) as second:
            assert second.error() == ("session_already_attached", True)
        first.say("close")
        assert (first.until("closed")["reason"], first.close_code()) == ("client_closed", 1000)
    with attach(box, session, headers={"last-event-id": first.last_seq}) as second:
        second.type(b"two\n")
        second.expect(b"two\n")
        assert second.output == b"two\n"
    with Attachment(server, session, transport=None) as browser:
        browser.say("attach", token=session["attach"]["token"], last_event_id=first.last_seq)
        browser.started().say("close_stdin")
        assert (browser.exit_code(), browser.output) == (0, b"two\n")
    assert server.attach(session).finish().stdout == b"one\ntwo\n"


def test_a_close_frame_ends_a_flood_cleanly(server, box):
    session = process(box, "exec cat /dev/zero")
    with attach(box, session, is_slow=True) as socket:
        wait_until_held_back(box, session)
        socket.say("close")
        assert (socket.until("closed")["reason"], socket.close_code()) == ("client_closed", 1000)
    assert server.call("POST", f"{box.path}/processes/{session['id']}:kill")["ok"]


def test_a_slow_reader_that_sends_heartbeats_gets_the_end_of_the_output(server, box):
    session = process(box, "head -c 220000 /dev/zero")  # The end waits in the server's socket.
    with attach(box, session, is_slow=True) as socket:
        wait_until(
            lambda: "ended_at" in server.call("GET", f"{box.path}/processes/{session['id']}").body, "it"
        )
        time.sleep(3)  # Longer than a closing HTTP connection is kept.
        socket.say("heartbeat")
        assert (socket.exit_code(), len(socket.output)) == (0, 220000)


def test_revoking_a_session_or_its_key_ends_its_streams(server, box):
    by_socket, by_events = process(box, "cat", stdin=True, key="revoked"), process(box, "sleep 60")
    member = new_key(server)
    by_key = member.call("POST", box.path + "/terminal-sessions", {}).body
    sockets, events = [attach(box, by_socket), attach(box, by_key)], server.attach(by_events)
    for session in by_socket, by_events:
        revoked = server.call("DELETE", f"{box.path}/sessions/{session['id']}")
        assert (revoked["state"], revoked["attach"]) == ("revoked", None)
    assert server.call("DELETE", f"/v1/keys/{member.key_id}").status == 200
    for socket in sockets:
        with socket:
            assert (socket.until("closed")["reason"], socket.close_code()) == ("revoked", 1000)
    assert events.finish().events[-1] == {"type": "closed", "reason": "revoked"}
    assert {refusal(Attachment(server, session)) for session in (by_socket, by_key)} == {"unauthenticated"}
    body, key = {"command": ["sh", "-c", "cat"], "stdin": True}, {"idempotency-key": "revoked"}
    assert server.call("POST", box.path + "/process-sessions", body, key).details == {
        "reason": "session_ended"
    }
    assert "ended_at" not in server.call("GET", f"{box.path}/processes/{by_socket['id']}").body


def test_sessions_are_listed_by_kind_without_their_tokens(server, box):
    made = [box.session("protocol", port=port)["id"] for port in range(1, 6)]
    listed = every_page(server, box.path + "/sessions?kind=protocol&limit=2")
    assert [session["id"] for session in listed] == made[::-1]
    assert {(session["attach"], session["target_protocol"]) for session in listed} == {(None, "cdp")}
    assert server.call("GET", box.path + "/sessions?kind=other").status == 400
    for kind, body, status in [
        ("terminal", {"size": {"cols": 0}}, 400),
        ("terminal", {"command": []}, 400),
        ("terminal", [], 422),
        ("process", {}, 422),
        ("port", {"port": 65536}, 400),
        ("port", {"port": 1, "protocol": "cdp"}, 422),
    ]:
        assert server.call("POST", f"{box.path}/{kind}-sessions", body).status == status, body


def test_a_terminal_has_its_size_from_the_start(server, box):
    report = ["sh", "-c", "stty size </dev/tty; echo $TERM é >&2"]
    size = {"cols": 132, "rows": 43}
    command = server.call("POST", box.path + "/commands", {"command": report, "pty": size}).body
    bearer = {"authorization": "Bearer " + command["attach"]["token"]}
    assert server.call("GET", command["attach"]["events_url"], headers=bearer).status == 400
    for session, expected in [
        (command, "43 132"),
        (box.session("terminal", command=report, size=size), "43 132"),
        (box.session("terminal", command=report), "24 80"),
    ]:
        with attach(box, session) as terminal:
            assert terminal.exit_code() == 0
            assert terminal.output.decode() == f"{expected}\r\nxterm-256color é\r\n"
    streamed = {"accept": "text/event-stream"}
    refused = server.call("POST", box.path + "/commands", {"command": report, "pty": size}, streamed)
    assert (refused.status, refused.details) == (400, {"field": "pty"})


def test_a_terminal_follows_resizes(server, box):
    script = "trap 'stty size' WINCH; echo armed; while :; do sleep 0.1; done"
    session = box.session("terminal", command=["sh", "-c", script])
    with attach(box, session) as terminal:
        terminal.expect(b"armed")
        terminal.say("resize", cols=100, rows=30)
        terminal.expect(b"30 100")
        assert server.call("POST", f"{box.path}/processes/{session['id']}:resize", {"cols": 9, "rows": 7})[
            "ok"
        ]
        terminal.expect(b"7 9")
        terminal.type(b"\x03")
        assert terminal.exit_code() == 130


def test_control_keys_reach_the_job_in_front(box):
    with shell(box) as terminal:
        for key, status in (b"\x03", b"130"), (b"\x1a", b"148"):
            terminal.type(b"sh -c 'echo $((6 * 7)); exec sleep 1000'\r")
            terminal.expect(b"42")
            terminal.type(key)
            terminal.expect(b"ready> ")
            terminal.type(b"echo status $?\r")
            terminal.expect(b"status " + status)
        terminal.say("close_stdin")
        assert terminal.error() == ("input_not_supported", False)
        terminal.type(b"exec sh -c 'echo $((6 * 7)); cat; exit 5'\r")
        terminal.expect(b"42")
        terminal.type(b"\x04")
        assert terminal.exit_code() == 5


def test_vim_edits_a_file_inside_tmux(box):
    command = ["tmux", "new", "vim -u NONE -N /tmp/note"]
    with attach(box, box.session("terminal", command=command, size={"cols": 100, "rows": 30})) as terminal:
        terminal.expect(b"[New]")
        terminal.type("icafé \x12=&columns\r".encode())
        terminal.expect("café".encode())
        terminal.type(b"\x0f:wq\r")  # Ctrl-O, since tmux takes Escape and a key for Alt.
        assert terminal.exit_code() == 0
    assert box.run(["cat", "/tmp/note"]).text == "café 100"


def test_stats_follow_what_the_guest_does(server, box):
    before = server.call("GET", box.path + "/stats").body
    assert (before["sandbox_id"], before["cpu_max"]) == (box.id, "200000 100000")
    assert 0 < before["memory_current"] < before["memory_max"] <= 2**30
    script = """
        head -c 60M /dev/zero >/dev/shm/ballast; fallocate -l 30M ~/ballast
        exec 3<>/dev/tcp/denied.test/80; for _ in 1 2 3 4 5; do sleep 1000 & done; echo ready; wait"""
    stream = box.start(script)
    stream.until("stdout")
    after = server.call("GET", box.path + "/stats").body
    for name, growth in ("memory_current", 40 * MB), ("disk_current", 20 * MB), ("pids_current", 4):
        assert after[name] >= before[name] + growth, name
    for name in "cpu_usage_usec", "network_tx_bytes", "network_rx_bytes":
        assert after[name] > before[name], name
    wait_until(lambda: server.call("GET", box.path + "/stats")["tcp_denied_connections"], "the denial")
    server.call("POST", box.process_path(stream) + ":kill")
    stream.finish()
    box.run("rm /dev/shm/ballast").text


def test_the_metrics_stream_ends_with_an_error_when_the_sandbox_stops_running(server, box):
    connection, response = server.send("GET", box.path + "/metrics-stream")
    assert response.headers["content-type"] == "text/event-stream"

    def event():
        name, data, _ = (response.readline().decode().strip().partition(": ")[2] for _ in range(3))
        return name, json.loads(data)

    for name, data in event(), event():
        assert name == "metrics"
        validate(data, {"$ref": "#/components/schemas/Stats"})
    box.act("pause")
    while name == "metrics":
        name, data = event()
    assert (name, data["code"], data["retryable"], response.read()) == ("error", "conflict", False, b"")
    connection.close()
    for route in "/stats", "/metrics-stream":
        assert server.call("GET", box.path + route).status == 409
    box.act("resume")


def test_stalled_streams_delay_no_other(server, box):
    start_servers(box)
    floods = [process(box, "exec cat /dev/zero") for _ in range(2)]
    with contextlib.ExitStack() as stalled:
        slow = stalled.enter_context(attach(box, floods[0], is_slow=True))
        stalled.callback(server.attach(floods[1]).close)
        stalled.enter_context(connect(box, FLOOD))
        stalled.callback(proxy_of(box).send("/flood")[0].close)
        deaf = stalled.enter_context(attach(box, process(box, "exec sleep 1000", stdin=True)))
        deaf.type(bytes(MB))

        for session in floods:
            wait_until_held_back(box, session)
        with shell(box) as terminal, connect(box, ECHO) as echo:
            terminal.type(b"echo $((6 * 7)); exit\r")
            terminal.expect(b"42")
            echo.sendall(b"!")
            assert echo.recv(1) == b"!"
        assert len(box.run("head -c 2000000 /dev/zero").stdout) == 2 * MB
        for session in floods:
            server.call("POST", f"{box.path}/processes/{session['id']}:kill")
        sequence = []
        while (frame := slow.frame())["type"] == "stdout":
            sequence.append(frame["seq"])
        assert sequence == list(range(1, len(sequence) + 1)) and frame["output_truncated"] is False


def test_a_terminal_lasts_through_pause_checkpoint_restart_and_suspend(server):
    sandbox = server.create(auto_lifecycle=policy(wake=["command"]))
    terminal = shell(sandbox)

    def count(expected):
        terminal.type(b"echo count $((++n))\r")
        terminal.expect(b"count %d\r\n" % expected)
        terminal.expect(b"ready> ")

    def resumed():
        terminal.close()
        return attach(sandbox, terminal.session, headers={"last-event-id": terminal.last_seq})

    count(1)
    sandbox.act("pause")
    terminal.type(b"n=10\r")
    sandbox.act("resume")
    count(11)
    sandbox.checkpoint()
    count(12)

    assert server.stop() == 0
    with pytest.raises(Closed, match="1012"):
        terminal.until("closed")
    server.start()
    terminal = resumed()
    count(13)
    assert b"count 12" not in terminal.output

    sandbox.act("suspend")
    assert {"key": "reason", "value": "sandbox_not_running"} in terminal.until("error")["details"]
    assert terminal.frame() == {"type": "closed", "reason": "error"}
    terminal = resumed()
    count(14)

    sandbox.delete()
    with terminal:
        assert terminal.error() == ("backend_stream_error", False)
