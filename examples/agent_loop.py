"""An agent's loop: a model chooses a command, the sandbox runs it, and the model reads the result.

`scripted_model` stands in for a real one, so that this runs with no account.
Run `eval "$(paddock env)"` first.
"""

from e2b import CommandExitException, Sandbox

MAX_TURNS = 10
Transcript = list[tuple[str, int, str]]  # Each command, its exit code and its output.


def scripted_model(transcript: Transcript) -> str | None:
    """The next command, or None when the task is done."""
    if not transcript:
        return "python3 -B test_mean.py"
    command, exit_code, _ = transcript[-1]
    if "test_mean" not in command:
        return "python3 -B test_mean.py"
    return "sed -i 's|//|/|' mean.py" if exit_code else None


def run(sandbox: Sandbox, command: str) -> tuple[int, str]:
    try:
        result = sandbox.commands.run(command)
    except CommandExitException as failure:
        return failure.exit_code, failure.stdout + failure.stderr
    return 0, result.stdout + result.stderr


with Sandbox.create(allow_internet_access=False) as sandbox:
    sandbox.files.write("mean.py", "def mean(values): return sum(values) // len(values)\n")
    sandbox.files.write("test_mean.py", "from mean import mean\nassert mean([1, 2]) == 1.5\n")
    transcript: Transcript = []
    while len(transcript) < MAX_TURNS and (command := scripted_model(transcript)):
        exit_code, output = run(sandbox, command)
        print(f"$ {command}\n{output}", end="")
        transcript.append((command, exit_code, output))
    print("the test fails" if transcript[-1][1] else "the test passes")
