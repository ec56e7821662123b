"""A Jupyter kernel for bash or JavaScript, whose cells run in one lasting process.

That process reads cells from one descriptor and answers each, in JSON, on another. Both end in a zero byte.
"""

import codecs
import json
import os
import select
import signal
import subprocess
import sys
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel

Message = dict[str, Any]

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
COMMANDS = {
    "bash": ["bash", "-c", BASH_LOOP, "bash"],
    "javascript": ["node", "--no-warnings", os.path.join(os.path.dirname(__file__), "kernel.js")],
}
FILE_TYPES = {"bash": ("text/x-sh", ".sh"), "javascript": ("text/javascript", ".js")}
LANGUAGE = sys.argv.pop(1)


class Interpreter:
    def __init__(self) -> None:
        its_cells, self.cells = os.pipe()
        self.answers, its_answers = os.pipe()
        self.process = subprocess.Popen(
            [*COMMANDS[LANGUAGE], str(its_cells), str(its_answers)],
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


class WrapperKernel(Kernel):
    implementation = "paddock"
    implementation_version = "1"
    banner = LANGUAGE
    language_info = {
        "name": LANGUAGE,
        "mimetype": FILE_TYPES[LANGUAGE][0],
        "file_extension": FILE_TYPES[LANGUAGE][1],
    }

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Not SIG_IGN, which the interpreter would inherit.
        signal.signal(signal.SIGINT, lambda *_: None)
        self.interpreter = Interpreter()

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
        if self.interpreter.process.poll() is not None:
            self.interpreter.close()
            self.interpreter = Interpreter()
        interpreter = self.interpreter
        with open(interpreter.cells, "wb", closefd=False) as cells:
            cells.write(code.replace("\0", "").encode(errors="replace") + b"\0")
        answer = b""
        while not answer.endswith(b"\0") and interpreter.process.poll() is None:
            ready = select.select([interpreter.answers, *interpreter.streams], [], [], 0.2)[0]
            self.forward_output(silent)
            if interpreter.answers in ready:
                answer += os.read(interpreter.answers, 1 << 16)
        self.forward_output(silent)
        if not answer.endswith(b"\0"):
            return {"status": interpreter.process.returncode}
        parsed: Message = json.loads(answer[:-1])
        return parsed

    def forward_output(self, silent: bool) -> None:
        """One read takes all that a pipe holds."""
        streams = self.interpreter.streams
        for fd in select.select(list(streams), [], [], 0)[0]:
            name, decoder = streams[fd]
            if data := os.read(fd, 1 << 20):
                self.publish("stream", {"name": name, "text": decoder.decode(data)}, silent)
            else:
                del streams[fd]


IPKernelApp.launch_instance(kernel_class=WrapperKernel)
