"""From Jupyter's messages to the lines of E2B's /execute."""

import datetime
import re

from .sandbox_kernel import Message

RESULT_KEYS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def error_event(name: str, value: str, traceback: str = "") -> Message:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def result_event(forms: Message, is_main: bool) -> Message:
    event = {RESULT_KEYS[kind]: form for kind, form in forms.items() if kind in RESULT_KEYS}
    text = event.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        event["text"] = text[1:-1]
    extra = {kind: form for kind, form in forms.items() if kind not in RESULT_KEYS}
    return {"type": "result", "is_main_result": is_main, **event, "extra": extra}


def event_of(kind: str, content: Message) -> Message | None:
    if kind == "stream" and content["text"]:
        now = datetime.datetime.now(datetime.UTC).isoformat().replace("+00:00", "Z")
        return {"type": content["name"], "text": content["text"], "timestamp": now}
    if kind in ("execute_result", "display_data") and content["data"]:
        return result_event(content["data"], kind == "execute_result")
    if kind == "error":
        return error_event(
            content["ename"], content["evalue"], COLOUR.sub("", "\n".join(content["traceback"]))
        )
    return None
