"""What the kernels of every language do around a cell, on an order in the request's metadata."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, TypedDict

from ipykernel.kernelbase import Kernel

Message = dict[str, Any]
Variables = Mapping[str, str | None]  # None stands for one that is not set.


class Order(TypedDict):
    reseed: bool  # The kernel has come to be in another sandbox.
    changes: Variables  # To the sandbox's variables.
    lent: Variables  # For this cell alone.
    cwd: str | None
    is_rehearsal: bool


def set_variables(variables: Variables) -> Variables:
    """Returns what they were."""
    before = {name: os.environ.get(name) for name in variables}
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before


class SandboxKernel(Kernel):
    def before_cell(self, order: Order) -> None:
        raise NotImplementedError

    def after_cell(self) -> None:
        """Called again before the next, as an interrupt may cut it short."""
        raise NotImplementedError

    # This comes before `execute_input` is published, and the server interrupts only after that.
    def init_metadata(self, parent: Message) -> Any:
        self.after_cell()
        if order := parent["metadata"].get("paddock"):
            set_variables(order["changes"])
            if order["cwd"]:
                with contextlib.suppress(OSError):  # It was there when the context was made.
                    os.chdir(order["cwd"])
            self.before_cell(order)
        return super().init_metadata(parent)

    def finish_metadata(self, parent: Message, metadata: Message, reply_content: Message) -> Any:
        self.after_cell()
        return super().finish_metadata(parent, metadata, reply_content)
