"""The page, as one file."""

import base64
import functools
import hashlib
import importlib.resources
import json

from .._core.text import TERMINAL_CODES
from .clipping import Data

_STYLES = ("base", "parts")
_SCRIPTS = (
    "dom",
    "words",
    "model",
    "steady",
    "states",
    "texts",
    "actions",
    "requests",
    "attention",
    "overview",
    "plots",
    "timeline",
    "diff",
    "review",
    "job",
    "main",
)


def _read(name: str) -> str:
    return (importlib.resources.files(__package__) / "static" / name).read_text("ascii")


@functools.cache
def _code() -> tuple[str, str]:
    return (
        "".join(_read(f"{name}.css") for name in _STYLES),
        f'"use strict";\nconst TERMINAL_CODES = new RegExp({json.dumps(TERMINAL_CODES)}, "g");\n'
        + "".join(_read(f"{name}.js") for name in _SCRIPTS),
    )


def policy(connect: str) -> str:
    """Only our own style and script run, and no string can be turned into markup."""
    style, script = (
        base64.b64encode(hashlib.sha256(c.encode()).digest()).decode() for c in _code()
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        f"connect-src {connect}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )


def render(recording: list[Data] | None = None) -> str:
    style, script = _code()
    return _read("index.html").format(
        policy=policy("'self'" if recording is None else "'none'"),
        style=style,
        script=script,
        # With "<" escaped, no text can close the element that it stands in.
        recording=json.dumps(recording, separators=(",", ":")).replace("<", "\\u003c"),
    )
