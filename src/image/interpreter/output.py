"""A kernel's stdout and stderr, with a flush that misses nothing and costs little."""

import codecs
import os
import select
import threading
from typing import Any

from ipykernel.iostream import OutStream

OUTPUT_CLASS = f"{__name__}.Output"


class Output(OutStream):
    _fid: int | None = None  # The pipe that ipykernel puts behind the descriptor, for other programs' output.
    is_dirty = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.reading = threading.Lock()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        super().__init__(*arguments, **options)

    def take_from_pipe(self, pipe: int) -> bool:
        """One read takes all that it holds. False at its end."""
        with self.reading:
            if not select.select([pipe], [], [], 0)[0]:
                return True
            data = os.read(pipe, 1 << 20)
            self.write(self.decoder.decode(data))
            return bool(data)

    def _watch_pipe_fd(self) -> None:
        while self._fid and select.select([self._fid], [], []) and self.take_from_pipe(self._fid):
            pass

    def write(self, text: str) -> Any:
        self.is_dirty = True
        try:
            return super().write(text)
        finally:
            self.is_dirty = True  # Another thread may have flushed meanwhile.

    def flush(self) -> None:
        # Otherwise what a program printed just before the cell's end could come after it, and be lost.
        if self._fid and self._is_master_process():
            self.take_from_pipe(self._fid)
        if self.is_dirty:  # Each flush waits for another thread, and a cell has six.
            self.is_dirty = False
            super().flush()
