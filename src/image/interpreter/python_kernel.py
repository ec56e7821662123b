"""IPython's kernel, made to follow its sandbox."""

import asyncio
import gc
import os
import random
import signal
import ssl
import sys
import tempfile
import time
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from . import formats
from .output import OUTPUT_CLASS
from .sandbox_kernel import Order, SandboxKernel, Variables, set_variables

# Nothing here speaks the debugger's protocol, and each kernel would import it.
sys.modules["debugpy.server"] = None  # type: ignore[assignment]
import ipykernel.debugger  # noqa: E402, F401

del sys.modules["debugpy.server"]


def reseed() -> None:
    random.seed()
    ssl.RAND_add(os.urandom(32), 32)
    setattr(tempfile, "_name_sequence", None)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(memoryview(os.urandom(32)).cast("I").tolist())  # Far faster than its own draw.


class PythonKernel(SandboxKernel, IPythonKernel):
    displaced: Variables = {}
    results_kept: int | None = None

    def before_cell(self, order: Order) -> None:
        if order["reseed"]:
            reseed()
        if "TZ" in order["changes"]:
            time.tzset()
        folders = (order["changes"].get("PYTHONPATH") or "").split(":")
        sys.path[:0] = [folder for folder in folders if folder and folder not in sys.path]
        if order["is_rehearsal"]:  # It must not show in `_` or `Out`.
            self.results_kept, self.shell.displayhook.cache_size = self.shell.displayhook.cache_size, 0
        self.displaced = set_variables(order["lent"])

    def after_cell(self) -> None:
        set_variables(self.displaced)
        self.displaced = {}
        if self.results_kept is not None:
            self.shell.displayhook.cache_size, self.results_kept = self.results_kept, None


def load_libraries(shell: Any) -> None:
    """For the snapshot. Using them loads what they import late, and the fonts."""
    import numpy.random  # noqa: F401
    import openpyxl  # noqa: F401
    import pandas
    from matplotlib import pyplot

    frame = pandas.DataFrame({"x": [1, 2]})
    for shown in frame, frame.plot().figure:
        shell.display_formatter.format(shown)
    pyplot.close("all")
    try:
        frame.at[0, "absent"]
    except KeyError:
        shell.InteractiveTB.structured_traceback(*sys.exc_info())
    gc.collect()
    gc.freeze()


def run(preload: bool) -> None:
    config = Config()
    config.HistoryManager.enabled = False  # On the disk. `In` and `Out` stay.
    config.InteractiveShell.colors = "NoColor"
    config.PlainTextFormatter.max_seq_length = 0
    config.Kernel._execute_sleep = 0.0  # The server ends a run on `idle`, which follows all output.
    app = IPKernelApp.instance(kernel_class=PythonKernel, outstream_class=OUTPUT_CLASS, config=config)
    app.initialize()
    formats.install(app.shell)
    if preload:
        try:
            load_libraries(app.shell)
        except Exception:  # A template may have broken one, and the cell that imports it will say how.
            app.log.exception("cannot preload the libraries")
    # Any handler makes every signal wake the loop. Otherwise a cell that awaits would miss its interrupt.
    asyncio.get_event_loop().add_signal_handler(signal.SIGWINCH, lambda: None)
    app.start()
