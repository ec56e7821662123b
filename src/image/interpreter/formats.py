"""The forms of a Python result that E2B's SDKs know and Jupyter does not: `data`, `chart` and `json`."""

import dataclasses
import datetime
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.formatters import BaseFormatter, JSONFormatter
from IPython.display import display


def is_a(value: object, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, the value is none of its."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any, otherwise: Callable[[Any], Any] = str) -> Any:
    """As JSON can hold it."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(key): plain(item, otherwise) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item, otherwise) for item in value]
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
        return plain(value.tolist(), otherwise)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value), otherwise)
    return otherwise(value)


def refuse(value: object) -> None:
    raise TypeError(f"JSON has no {type(value).__name__}")


class DataFormatter(BaseFormatter):
    format_type = "e2b/data"
    print_method = "_repr_e2b_data_"
    _return_type = dict

    def __call__(self, value: Any) -> Any:
        if not is_a(value, "pandas", "DataFrame"):
            return super().__call__(value)
        try:
            return {str(name): plain(column.tolist()) for name, column in value.items()}
        except RecursionError:
            return None


class ChartFormatter(BaseFormatter):
    format_type = "e2b/chart"
    print_method = "_repr_e2b_chart_"
    _return_type = dict

    def __call__(self, value: Any) -> Any:
        if not is_a(value, "matplotlib.figure", "Figure"):
            return super().__call__(value)
        from .charts import describe_figure

        return plain(describe_figure(value))


class ContainerFormatter(JSONFormatter):
    def __call__(self, value: Any) -> Any:
        if not isinstance(value, (list, dict)) or hasattr(value, self.print_method):
            return super().__call__(value)
        try:
            return plain(value, refuse)
        except (TypeError, RecursionError):
            return None


def show_saved_images() -> None:
    """As on E2B, an image that is saved under a file's name is also a result."""
    from PIL.Image import Image

    save = Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    setattr(Image, "save", save_and_show)


def install(shell: Any) -> None:
    for kind in DataFormatter, ChartFormatter, ContainerFormatter:
        formatter: Any = kind(parent=shell.display_formatter)
        shell.display_formatter.formatters[formatter.format_type] = formatter
    show_saved_images()
