"""Idle policies. A timer may be late on a busy machine, so these tests hold only that none is early."""

import signal
import time

import pytest

from harness import Sandbox, wait_until
from lifecycles import (
    CONDITION_SETS,
    History,
    at_once,
    count,
    history_of,
    output_of,
    policy,
    seconds,
    set_policy,
    start_counter,
    state_and_reason,
    update,
)

HOUR = 3600
SPIN = "(while [ ! -e /dev/shm/rest ]; do :; done) &>/dev/null &"


def idle_operation(sandbox):
    """Waits for the first stage to end, and returns when it began."""
    with History.of(sandbox) as history:
        began = history.until("created", cause="idle")
        history.until("completed", operation=began["operation"])
    return began["at"]


def assert_due_in(sandbox, span, since):
    assert since - 0.01 <= seconds(sandbox.get()["expires_at"]) - span <= time.time()


def timeout_of(sandbox):
    shown = sandbox.get()
    return shown["idle_timeout"], shown["idle_action"], shown["auto_lifecycle"]["wake"]["on"]


@pytest.mark.parametrize(
    "fields, shown, span",
    [
        ({}, ("21600s", "suspend", []), 6 * HOUR),
        ({"idle_timeout": "10m"}, ("600s", "suspend", ["access"]), 600),
        ({"idle_timeout": "1d", "idle_action": "delete"}, ("86400s", "delete", []), 24 * HOUR),
        ({"auto_lifecycle": policy(("pause", 90), ("delete", 99))}, (None, None, []), 90),
        ({"auto_lifecycle": policy(("none", 50), ("stop", 90))}, (None, None, []), 90),
        ({"auto_lifecycle": {}}, (None, None, []), None),
    ],
)
def test_a_sandbox_shows_its_policy_and_its_next_deadline(server, fields, shown, span):
    began = time.time()
    sandbox = server.create(**fields)
    assert timeout_of(sandbox) == shown
    if span:
        assert_due_in(sandbox, span, began)
    else:
        assert sandbox.get()["expires_at"] is None
    if fields.get("auto_lifecycle"):
        assert sandbox.get()["auto_lifecycle"]["stages"] == fields["auto_lifecycle"]["stages"]
    update(sandbox, auto_lifecycle={"mode": "inherit_template_default"})
    assert timeout_of(sandbox) == ("21600s", "suspend", [])
    sandbox.delete()


def test_stages_follow_one_another_on_one_clock_and_keep_memory(sandbox):
    start_counter(sandbox, 7)
    began = time.time()
    set_policy(sandbox, policy(("pause", 0.3), ("suspend", 3), ("delete", HOUR)))
    policy_set = time.time()
    with History.of(sandbox) as history:
        assert history.until("completed", cause="idle", state="paused")["at"] >= began + 0.3
        assert history.until("completed", cause="idle", state="suspended")["at"] >= began + 3
    assert state_and_reason(sandbox) == ("suspended", "idle")
    assert began - 0.01 <= seconds(sandbox.get()["expires_at"]) - HOUR <= policy_set

    set_policy(sandbox, policy(("pause", HOUR)))
    assert sandbox.get()["expires_at"] is None
    woken = time.time()
    sandbox.act("wake")
    assert_due_in(sandbox, HOUR, woken)
    assert count(sandbox) == 7


@pytest.mark.parametrize(
    "action, state", [("pause", "paused"), ("suspend", "suspended"), ("stop", "stopped")]
)
def test_a_stage_states_its_reason(sandbox, action, state):
    set_policy(sandbox, policy((action, 0.1)))
    sandbox.wait_for_state(state)
    assert state_and_reason(sandbox) == (state, "idle") and sandbox.get()["expires_at"] is None


@pytest.mark.parametrize("verb", ["wake", "pause", "suspend", "stop"])
def test_an_idle_sandbox_is_deleted_in_any_state(sandbox, verb):
    sandbox.act(verb)
    with History.of(sandbox) as history:
        set_policy(sandbox, policy(("delete", 0.1)))
        list(history)
    assert history.completed("idle") == ["deleted"]
    wait_until(lambda: sandbox.get().status == 404, "its record to go")


@pytest.mark.parametrize("verb", ["pause", "suspend", "stop"])
@pytest.mark.parametrize("trigger", ["access", "command"])
def test_a_use_wakes_a_sandbox_if_its_policy_says_so(server, sandbox, verb, trigger):
    start_counter(sandbox)
    set_policy(sandbox, policy(wake=[trigger]))
    asleep = sandbox.act(verb)["result"]["state"]
    for read in ("", "/snapshots", "/network-policy"):
        assert server.call("GET", sandbox.path + read).status == 200
    assert sandbox.get()["state"] == asleep

    wakes = verb != "stop" and trigger == "access"
    assert server.call("GET", sandbox.path + "/processes").status == (200 if wakes else 409)
    assert sandbox.get()["state"] == ("running" if wakes else asleep)
    sandbox.act(verb)
    if verb == "stop":
        assert server.call("POST", sandbox.path + "/commands", {"command": ["true"]}).status == 409
    else:
        assert count(sandbox, 1) == 1
    assert history_of(sandbox).completed("access") == ["running"] * (wakes + (verb != "stop"))


def test_many_commands_at_once_wake_it_once_and_each_runs_once(sandbox):
    set_policy(sandbox, policy(wake=["command"]))
    sandbox.act("suspend")
    at_once(lambda number: sandbox.run(f"echo {number} >>ran").text, range(8))
    assert sandbox.run("sort ran").text.split() == list("01234567")
    assert history_of(sandbox).completed("access") == ["running"]


@pytest.mark.parametrize("action", ["pause", "suspend"])
def test_the_shortest_timeout_cuts_no_command_short(sandbox, action):
    start_counter(sandbox)
    set_policy(sandbox, policy((action, 0.001), wake=["command"]))
    for number in range(1, 7):
        if number % 2:
            wait_until(lambda: sandbox.get()["state"] != "running", "the timer to fire")
        assert count(sandbox, 1) == number


@pytest.mark.parametrize("clock", CONDITION_SETS)
def test_each_clock_is_restarted_by_its_own_kinds_of_use(server, sandbox, clock):
    set_policy(sandbox, policy(("stop", HOUR), clock=clock))
    is_access = clock != "command_idle"
    for use, restarts in [
        (sandbox.get, False),
        (lambda: update(sandbox, metadata={"a": 1}), False),
        (lambda: server.call("GET", sandbox.path + "/processes"), is_access),
        (sandbox.checkpoint, is_access),
        (lambda: sandbox.fork()[0].delete(), is_access),
        (lambda: sandbox.act("pause"), True),
        (lambda: sandbox.act("resume"), True),
        (lambda: set_policy(sandbox, policy(("stop", HOUR), clock=clock)), True),
        (lambda: sandbox.run(["true"]), True),
    ]:
        before, began = sandbox.get()["expires_at"], time.time()
        use()
        assert (sandbox.get()["expires_at"] != before) == restarts, use
        if restarts:
            assert_due_in(sandbox, HOUR, began)


@pytest.mark.parametrize(
    "clock, attached", [("access_idle", True), *((clock, False) for clock in CONDITION_SETS)]
)
def test_a_running_command_is_activity_and_its_background_child_is_not(server, sandbox, clock, attached):
    stream = sandbox.start("sleep 1000 &>/dev/null & read", open_stdin=True)
    stream.until("process_started")
    if not attached:
        stream.close()
    set_policy(sandbox, policy(("pause", 0.3), clock=clock))
    time.sleep(1.2)
    assert sandbox.get()["state"] == "running"
    ended = time.time()
    server.call("POST", sandbox.process_path(stream) + ":input", b"\n")
    if attached:
        stream.finish().text
    assert idle_operation(sandbox) >= ended + 0.29


def test_the_end_of_a_command_that_nobody_watches_restarts_the_clock(sandbox):
    began = time.time()
    stream = sandbox.start(["sleep", "1.5"])
    stream.until("process_started")
    stream.close()
    set_policy(sandbox, policy(("pause", 1)))
    assert idle_operation(sandbox) >= began + 2.4


@pytest.mark.engine
def test_a_busy_guest_is_left_alone_until_it_rests(sandbox):
    sandbox.run(SPIN + " (sleep 3; touch /dev/shm/rest) &>/dev/null &").text
    began = time.time()
    set_policy(sandbox, policy(("pause", 1.5), clock="guest_activity"))
    assert idle_operation(sandbox) >= began + 3
    set_policy(sandbox, {})
    sandbox.act("resume")
    sandbox.run("[ -e /dev/shm/rest ]").text


@pytest.mark.parametrize(
    "document, earliest",
    [
        (policy(("pause", 1.5), clock="guest_activity", max_guest_idle_extension="1s"), 2.5),
        (policy(("pause", 0.3)), 0.3),
    ],
    ids=["extension", "access_idle"],
)
def test_a_guest_that_never_rests_is_paused_all_the_same(sandbox, document, earliest):
    sandbox.run(SPIN).text
    began = time.time()
    set_policy(sandbox, document)
    assert idle_operation(sandbox) >= began + earliest - 0.01


def test_set_timeout_restarts_the_clock_and_wakes_nothing(server, sandbox):
    path, key = sandbox.path + ":set_timeout", {"idempotency-key": "timeout " + sandbox.id}
    began = time.time()
    answer = server.call("POST", path, {"timeout": "10m"}, key)
    assert (answer.status, answer["sandbox_id"], answer["idle_timeout"]) == (200, sandbox.id, "600s")
    assert_due_in(sandbox, 600, began)
    assert server.call("POST", path, {"timeout": "10m"}, key).body == answer.body
    assert sandbox.get()["expires_at"] == answer["expires_at"]
    assert server.call("POST", path, {"timeout": "11m"}, key)["code"] == "idempotency_conflict"

    began = time.time()
    output_of(server, "timeout", sandbox.id, "1s")
    assert idle_operation(sandbox) >= began + 1
    assert server.call("POST", path, {"timeout": "49710d"})["expires_at"] is None
    assert sandbox.get()["state"] == "suspended" and timeout_of(sandbox) == ("4294944000s", "suspend", [])
    sandbox.act("wake")
    assert_due_in(sandbox, 49710 * 24 * HOUR, began)

    for timeout, status in [("1.5s", 400), ("0s", 400), ("49711d", 400), ("soon", 400), (5, 422)]:
        assert server.call("POST", path, {"timeout": timeout}).status == status, timeout
    two_stages, by_commands = policy(("suspend", 98), ("delete", 99)), policy(
        ("delete", 99), clock="command_idle"
    )
    for document in ({}, policy(("pause", 99)), two_stages, by_commands):
        set_policy(sandbox, document)
        assert server.call("POST", path, {"timeout": "1s"}).status == 412, document


BAD_POLICIES = [
    (policy(("pause", 0)), 400),
    (policy(("pause", -1)), 400),
    (policy(("pause", 5), clock="guest_activity", max_guest_idle_extension="49711d"), 400),
    (policy(("pause", 5), ("suspend", 5)), 400),
    (policy(("suspend", 5), ("pause", 6)), 400),
    (policy(*(("pause", at) for at in range(1, 102))), 400),
    (policy(("pause", 5), activity_source="command"), 400),
    (policy(("pause", 5), max_guest_idle_extension="1s"), 400),
    (policy(("pause", 5), clock="guest_activity", max_guest_idle_extension="long"), 400),
    ({**policy(("pause", 5)), "condition_sets": {}}, 400),
    ({"condition_sets": {"mine": CONDITION_SETS["access_idle"]}}, 400),
    (policy(("explode", 5)), 422),
    (policy(wake=["noise"]), 422),
    ({"stages": {}}, 422),
    ("never", 422),
]
BAD_FIELDS = [
    ({"idle_timeout": "1.5s"}, 400),
    ({"idle_timeout": "49711d"}, 400),
    ({"idle_timeout": "1m", "auto_lifecycle": {}}, 400),
    ({"idle_action": "delete"}, 400),
    ({"idle_timeout": "1m", "idle_action": "pause"}, 422),
    ({"idle_timeout": 60}, 422),
]


def test_a_bad_policy_is_refused_wherever_it_is_given(server, sandbox):
    listed, before = server.listed(), sandbox.get().body
    for fields, status in BAD_FIELDS + [({"auto_lifecycle": bad}, status) for bad, status in BAD_POLICIES]:
        assert server.call("POST", "/v1/sandboxes", {"template": "base", **fields}).status == status, fields
        assert server.call("POST", sandbox.path + ":fork", fields).status == status, fields
    for bad, status in BAD_POLICIES:
        change = {"auto_lifecycle": {"mode": "set", "policy": bad}}
        assert server.call("PATCH", sandbox.path, change).status == status, bad
    assert (server.listed(), sandbox.get().body) == (listed, before)


def test_the_idle_option(server):
    def stages_and_wake(sandbox):
        shown = sandbox.get()["auto_lifecycle"]
        return [f"{stage['action']}:{stage['at']}" for stage in shown["stages"]], shown["wake"]["on"]

    sandbox = Sandbox(server, output_of(server, "create", "--idle", "suspend:1h", "--idle", "pause:5m"))
    assert stages_and_wake(sandbox) == (["pause:300s", "suspend:3600s"], ["access"])
    output_of(server, "update", sandbox.id, "--idle", "suspend:0.2s")
    sandbox.wait_for_state("suspended")
    assert output_of(server, "exec", sandbox.id, "--", "echo", "woken") == "woken"
    output_of(server, "update", sandbox.id, "--idle", "pause:0.2s", "--no-auto-wake")
    wait_until(lambda: sandbox.get()["state"] in ("paused", "suspended"), "it to sleep")
    refused = server.cli("exec", sandbox.id, "--", "true")
    assert refused.returncode == 125 and f"paddock wake {sandbox.id}" in refused.stderr
    output_of(server, "update", sandbox.id, "--idle", "never")
    for bad in ("pause", "pause:5", "nap:5m", "pause:5m:1"):
        assert server.cli("update", sandbox.id, "--idle", bad).returncode == 125
    assert stages_and_wake(sandbox)[0] == []
    sandbox.delete()


def test_the_operators_expiry_deletes_only_what_stays_suspended(own_server):
    server = own_server('pool.size = 0\nexpiry.suspended = "2s"\n')
    paused, stopped, woken, expiring = (server.create(auto_lifecycle={}) for _ in range(4))
    paused.act("pause")
    stopped.act("stop")
    woken.act("suspend")
    woken.act("wake")
    snapshot = expiring.checkpoint()
    with History.of(expiring) as history:
        began = time.time()
        expiring.act("suspend")
        assert history.until("completed", cause="expiry", state="deleted")["at"] >= began + 2
    assert [sandbox.get()["state"] for sandbox in (paused, stopped, woken)] == [
        "paused",
        "stopped",
        "running",
    ]
    assert server.call("GET", "/v1/snapshots/" + snapshot).status == 200


def test_a_restart_keeps_the_timers_of_dormant_sandboxes_and_restarts_the_others(own_server):
    server = own_server()
    running, dormant, overdue, busy = (
        server.create(auto_lifecycle=policy(("delete", HOUR))) for _ in range(4)
    )
    stream = busy.start(["cat"], open_stdin=True)
    stream.until("process_started")
    set_policy(busy, policy(("suspend", 0.3)))
    dormant.act("suspend")
    overdue.act("pause")
    deadline = dormant.get()["expires_at"]
    set_policy(overdue, policy(("suspend", 1), ("stop", 1.1)))
    server.stop(signal.SIGKILL)
    time.sleep(1.1)

    restarted = time.time()
    server.start()
    assert_due_in(running, HOUR, restarted)
    assert dormant.get()["expires_at"] == deadline
    overdue.wait_for_state("stopped")
    time.sleep(0.6)
    ended = time.time()
    assert server.call("POST", busy.process_path(stream) + ":input?close=true", b"").status == 200
    assert idle_operation(busy) >= ended
