"""Loaded by Schemathesis, for test_routes.py. Invented ids name nothing, so most give way to real ones."""

import json
import os
import random
import re
import uuid

import schemathesis

REAL = json.loads(os.environ["REAL_IDS"])
# These get a sandbox of their own, so that the routes into a guest find theirs running.
CHANGES_SANDBOX = re.compile(r"/v1/sandboxes/\{sandbox_id\}(:\w+)?")
SLOW_ACTIONS = (":start", ":wake", ":restore", ":stop", ":rollback", ":checkpoint")
CHANCE = random.Random(1)
ANSWERS = open("answers.tsv", "a")

schemathesis.serializer.alias("application/x-tar", "application/octet-stream")


@schemathesis.hook
def before_call(context, case, kwargs):
    if CHANCE.random() < 0.8:  # Or few requests would get beyond these.
        case.headers = {**(case.headers or {}), "Idempotency-Key": uuid.uuid4().hex}
        case.headers.pop("Last-Event-ID", None)
        (case.query or {}).pop("cursor", None)
    if isinstance(case.body, dict) and isinstance(case.body.get("template"), str) and CHANCE.random() < 0.7:
        case.body["template"] = "base"
    if re.fullmatch(r"[\d.]+[sm]", str((case.query or {}).get("wait"))):
        case.query["wait"] = "0.01s"

    ids = dict(REAL)
    if CHANGES_SANDBOX.fullmatch(case.operation.path):
        # Few actions find it, since each may take a second.
        is_spared = case.operation.path.endswith(SLOW_ACTIONS) and CHANCE.random() < 0.8
        ids["sandbox_id"] = f"sbx_{uuid.uuid4()}" if is_spared else REAL["spare_sandbox_id"]
    for name, value in (case.path_parameters or {}).items():
        # It learns real ids from answers too, and must not delete what the other requests need.
        if case.method.upper() == "DELETE":
            case.path_parameters[name] = value + "0" if value in REAL.values() else value
        elif value in REAL.values() or CHANCE.random() < 0.85:
            case.path_parameters[name] = ids.get(name, value)


@schemathesis.hook
def after_call(context, case, response):
    print(f"{case.operation.label}\t{response.status_code}\t{response.elapsed}", file=ANSWERS, flush=True)
