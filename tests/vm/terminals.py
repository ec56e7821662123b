"""A real pseudo-terminal, with a program on it and a user at it."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time

from harness import PATIENCE


class Terminal:
    def __init__(self, argv, env, rows=31, cols=101, **options):
        self.ours, self.theirs = os.openpty()
        self.resize(rows, cols)
        self.modes_before = self.modes()
        self.unread = b""
        streams = {name: self.theirs for name in ("stdin", "stdout", "stderr")}
        self.process = subprocess.Popen(
            argv,
            env={**env, "TERM": "xterm"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(self.theirs, termios.TIOCSCTTY, 0),
            **{**streams, **options},
        )

    def modes(self):
        return termios.tcgetattr(self.theirs)

    def is_raw(self):
        return not self.modes()[3] & (termios.ICANON | termios.ISIG | termios.ECHO)

    def resize(self, rows, cols):
        termios.tcsetwinsize(self.ours, (rows, cols))

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def read(self):
        ready = select.select([self.ours], [], [], 0.02)[0]
        if ready:
            self.unread += os.read(self.ours, 65536)
        return ready

    def expect(self, pattern):
        """Reads up to the first match, and returns that."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern.encode(), self.unread)):
            has_ended = self.process.poll() is not None
            assert self.read() or not has_ended, f"it ended before {pattern}: {self.unread[-2000:]}"
            assert time.monotonic() < deadline, f"no {pattern} in {self.unread[-2000:]}"
        self.unread = self.unread[match.end() :]
        return match

    def finish(self):
        """Returns the exit code, and checks that the terminal is as it was."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None:
            self.read()
            assert time.monotonic() < deadline, self.unread[-2000:]
        while self.read():
            pass
        assert self.modes() == self.modes_before
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)
        os.close(self.theirs)
