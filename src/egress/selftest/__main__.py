"""`paddock egress selftest`: a real server and real guests, among mocks, in namespaces with no way out."""

import argparse
import json
import signal
import sys
import traceback
from contextlib import closing
from pathlib import Path
from typing import Any

import cases_changes
import cases_credentials
import cases_dns
import cases_http
import cases_isolation
import cases_protocols
import cases_tls
import network
from testbed import Case, Failure, Testbed

FAMILIES = {
    "Defaults and other protocols": cases_protocols,
    "DNS": cases_dns,
    "Shared addresses and TLS": cases_tls,
    "Names and HTTP parsing": cases_http,
    "Credentials": cases_credentials,
    "Changes and restarts": cases_changes,
    "Isolation and limits": cases_isolation,
}
INTRODUCTION = """\
Egress self-test, on the engine {engine}

A guest with root attacks this installation's gateway. Every host is a mock in a network namespace with no
way out, and every credential is a random dummy. A refusal counts only if the guest got a prompt error, the
forbidden host received nothing, and the audit log gave the reason. A control shows the same path working
once a rule allows it.
"""


def cases() -> list[tuple[str, str, Case]]:
    """A case is a function named e1, e2 and so on. Its docstring is its line in the report."""
    return [
        (family, name.upper(), case)
        for family, module in FAMILIES.items()
        for name, case in vars(module).items()
        if name[0] == "e" and name[1:].isdigit()
    ]


def run_case(bed: Testbed, case: Case) -> dict[str, Any]:
    problem = None
    try:
        bed.begin_case()
        case(bed)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next(
            (frame for frame in frames if Path(frame.filename).name.startswith("cases_")), frames[-1]
        )
        cause = str(error) if isinstance(error, Failure) else repr(error)
        problem = f"{cause} ({Path(place.filename).name}, line {place.lineno})"
    return {
        "claim": case.__doc__,
        "result": "FAILED" if problem else "held",
        "refusals": bed.refusals,
        "controls": bed.controls,
        "problem": problem,
    }


def run(options: argparse.Namespace) -> int:
    wanted = {name.upper() for name in options.cases}
    if unknown := wanted - {name for _, name, _ in cases()}:
        raise Failure(f"there is no case {', '.join(sorted(unknown))}")
    network.isolate()

    def say(text: str) -> None:
        print(text, flush=True, file=sys.stderr if options.json else sys.stdout)

    results: list[dict[str, Any]] = []
    with closing(Testbed(options.paddock, options.folder, options.cache, options.engine)) as bed:
        bed.start()
        say(INTRODUCTION.format(engine=bed.server.call("GET", "/v1/status")["engine"]).rstrip())
        for family, name, case in cases():
            if wanted and name not in wanted:
                continue
            if not results or results[-1]["family"] != family:
                say(f"\n{family:<107}Refusals  Controls")
            result = {"case": name, "family": family, **run_case(bed, case)}
            results.append(result)
            say("  {result:<7}{case:<4} {claim:<93}{refusals:>8}{controls:>10}".format(**result))
            if result["problem"]:
                say(f"{'':<14}{result['problem']}")

    failed = [result["case"] for result in results if result["problem"]]
    say(f"\n{len(results) - len(failed)} of {len(results)} cases held.")
    if failed:
        say(f"FAILED: {' '.join(failed)}")
    say("An allowed host can receive whatever the guest can read. docs/security.md lists the other limits.")
    if options.json:
        print(json.dumps(results, indent=2))
    return 1 if failed else 0


def main() -> int:
    parser = argparse.ArgumentParser()
    for name in ("--paddock", "--folder", "--cache"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--engine", required=True)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("cases", nargs="*")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        return run(parser.parse_args())
    except (Failure, OSError) as error:
        print(f"paddock: the self-test did not run: {error}", file=sys.stderr)
        return 125


sys.exit(main())
