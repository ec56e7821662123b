"""A Jupyter kernel for bash, JavaScript or TypeScript, whose cells run in one lasting process.

That process reads cells from one descriptor and answers each, in JSON, on another. Both end in a zero byte.
"""

import codecs
import contextlib
import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
from typing import Any

from ipykernel.kernelapp import IPKernelApp

from .output import OUTPUT_CLASS
from .sandbox_kernel import Message, Order, SandboxKernel, Variables

# A cell is sourced, so that an interrupt can return from it.
BASH_LOOP = r"""
exec 250<&$1 251>&$2
set --
shopt -s expand_aliases
trap : INT
while IFS= read -r -d '' -u 250 __cell; do
  trap - INT  # Returning from the trap can leave bash deaf to the next one.
  trap 'return 130 2>/dev/null' INT
  for _ in 1; do source /dev/fd/250 250<<<"$__cell" 251>&-; done  # The loop takes a stray `break`.
  printf '{"status": %d}\0' $? >&251
done
"""
NODE = ["/usr/bin/node", "--no-warnings", os.path.join(os.path.dirname(__file__), "kernel.js")]
FILE_TYPES = {
    "bash": ("text/x-sh", ".sh"),
    "javascript": ("text/javascript", ".js"),
    "typescript": ("text/typescript", ".ts"),
}
READ_AT_START = re.compile(r"(NODE|UV|OPENSSL|SSL|LD|BASH)_.*")
NO_ORDER = Order(reseed=False, changes={}, lent={}, cwd=None, is_rehearsal=False)


def bash_to_set(variables: Variables) -> str:
    return "".join(
        f"unset {name}\n" if value is None else f"export {name}={shlex.quote(value)}\n"
        for name, value in variables.items()
    )


def bash_around(order: Order) -> tuple[str, str]:
    """The cells to run before and after one. The shell cannot set a variable whose name is no identifier."""
    changes, lent = (
        {name: value for name, value in variables.items() if name.isascii() and name.isidentifier()}
        for variables in (order["changes"], order["lent"])
    )
    before = ("RANDOM=$SRANDOM\n" if order["reseed"] else "") + bash_to_set(changes)
    before += "".join(f"__undo_{name}=${{{name}+${{{name}@A}}}}\n" for name in lent) + bash_to_set(lent)
    return before, "".join(f'unset {name}; eval "$__undo_{name}"; unset __undo_{name}\n' for name in lent)


class Interpreter:
    def __init__(self, language: str) -> None:
        command = ["bash", "-c", BASH_LOOP, "bash"] if language == "bash" else [*NODE, language]
        self.is_used = False
        its_cells, self.cells = os.pipe()
        self.answers, its_answers = os.pipe()
        self.process = subprocess.Popen(
            [*command, str(its_cells), str(its_answers)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(its_cells, its_answers),
        )
        os.close(its_cells)
        os.close(its_answers)
        assert self.process.stdout and self.process.stderr
        decoder = codecs.getincrementaldecoder("utf-8")
        self.streams = {
            self.process.stdout.fileno(): ("stdout", decoder("replace")),
            self.process.stderr.fileno(): ("stderr", decoder("replace")),
        }

    def close(self) -> None:
        os.close(self.cells)
        os.close(self.answers)
        self.process.kill()
        self.process.wait()


class WrapperKernel(SandboxKernel):
    implementation = "paddock"
    implementation_version = "1"
    banner = ""
    language = ""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        mimetype, extension = FILE_TYPES[self.language]
        self.language_info = {"name": self.language, "mimetype": mimetype, "file_extension": extension}
        # Not SIG_IGN, which the interpreter would inherit.
        signal.signal(signal.SIGINT, lambda *_: None)
        self.interpreter: Interpreter | None = None  # It starts with the first cell, in its folder.
        self.order = NO_ORDER

    def before_cell(self, order: Order) -> None:
        self.order = order
        # Node reads NODE_EXTRA_CA_CERTS, for one, only at its start, and so far there is no state to lose.
        if (
            self.interpreter
            and not self.interpreter.is_used
            and any(map(READ_AT_START.match, order["changes"]))
        ):
            self.interpreter.close()
            self.interpreter = None

    def after_cell(self) -> None:
        self.order = NO_ORDER

    def pre_handler_hook(self) -> None:
        """An interrupt goes to the whole process group, and is the interpreter's to act on."""

    def post_handler_hook(self) -> None:
        """There is nothing to undo."""

    async def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> Message:
        answer = self.run(code, silent)
        count = {"execution_count": self.execution_count}
        if answer.get("status"):
            answer["error"] = {"ename": "ExitStatus", "evalue": str(answer["status"]), "traceback": []}
        if "error" in answer:
            self.publish("error", answer["error"], silent)
            return {"status": "error", **count, **answer["error"]}
        if "result" in answer:
            self.publish(
                "execute_result", {"data": {"text/plain": answer["result"]}, "metadata": {}, **count}, silent
            )
        return {"status": "ok", "payload": [], "user_expressions": {}, **count}

    def publish(self, kind: str, content: Message, silent: bool) -> None:
        if not silent:
            self.send_response(self.iopub_socket, kind, content)

    def run(self, code: str, silent: bool) -> Message:
        if self.interpreter and self.interpreter.process.poll() is not None:
            self.interpreter.close()
            self.interpreter = None
        interpreter = self.interpreter = self.interpreter or Interpreter(self.language)
        interpreter.is_used |= not self.order["is_rehearsal"]
        if self.language != "bash":
            return self.exchange(interpreter, json.dumps({"code": code, **self.order}), silent)
        before, after = bash_around(self.order)
        if before:
            self.exchange(interpreter, before, silent)
        answer = self.exchange(interpreter, code, silent)
        if after:
            self.exchange(interpreter, after, silent)
        return answer

    def exchange(self, interpreter: Interpreter, code: str, silent: bool) -> Message:
        with contextlib.suppress(BrokenPipeError), open(interpreter.cells, "wb", closefd=False) as cells:
            cells.write(code.replace("\0", "").encode(errors="replace") + b"\0")
        answer = b""
        while not answer.endswith(b"\0") and interpreter.process.poll() is None:
            ready = select.select([interpreter.answers, *interpreter.streams], [], [], 0.2)[0]
            self.forward_output(interpreter, silent)
            if interpreter.answers in ready:
                answer += os.read(interpreter.answers, 1 << 16)
        self.forward_output(interpreter, silent)
        if not answer.endswith(b"\0"):
            return {"status": interpreter.process.returncode}
        parsed: Message = json.loads(answer[:-1])
        return parsed

    def forward_output(self, interpreter: Interpreter, silent: bool) -> None:
        """One read takes all that a pipe holds."""
        streams = interpreter.streams
        for fd in select.select(list(streams), [], [], 0)[0]:
            name, decoder = streams[fd]
            if data := os.read(fd, 1 << 20):
                self.publish("stream", {"name": name, "text": decoder.decode(data)}, silent)
            else:
                del streams[fd]


def run(language: str) -> None:
    WrapperKernel.language = language
    IPKernelApp.launch_instance(kernel_class=WrapperKernel, outstream_class=OUTPUT_CLASS)


if __name__ == "__main__":
    run(sys.argv.pop(1))
