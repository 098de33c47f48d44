"""The page, as one file. A report is the same page, holding the messages that it would be sent."""

import base64
import functools
import hashlib
import importlib.resources
import json
import os
import time
from collections.abc import Mapping
from sqlite3 import Connection

from .._core.deadlines import learned
from .._core.deadlines.policy import Policy
from .._core.secrets import Secrets
from .._core.settings import Profile
from .._store import estimates, view
from .._store.engine import owners
from .._store.view import Cursor, Data
from . import changes

REPORT_TEXT = 100_000  # characters from the end of each job's text
REPORT_SIZE = 32 << 20  # of jobs' own pages; jobs past it keep only their line in the overview

_STYLES = ("base", "parts")
_SCRIPTS = (
    "dom",
    "words",
    "model",
    "states",
    "actions",
    "requests",
    "attention",
    "overview",
    "plots",
    "timeline",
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
        '"use strict";\n' + "".join(_read(f"{name}.js") for name in _SCRIPTS),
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


def report_html(
    db: Connection, batch: str | None = None, tools: Mapping[str, Profile] | None = None
) -> str:
    """Every job in the store, or one batch's, as a page that needs no server."""
    jobs = view.summaries(db, batch)
    gone = [owner for owner in view.live_owners(db, 0)[0] if not owners.is_alive(db, *owner)]
    status = view.status(db, gone)
    if batch is not None:
        status |= {
            "conversations": [],
            "gates": [],
            "mail": [],
            "only_batch": batch,
            "batches": [b for b in status["batches"] if b["name"] == batch],
        }
    policy = Policy(tools or {})
    policy.estimates.update(estimates.load(db))
    rows = learned.latest(policy, view.MOST_ESTIMATES)
    recording: list[Data] = [
        {"type": "status", "now": time.time(), **status},
        {"type": "jobs", "jobs": jobs, "total": len(jobs), "more": False},
        {"type": "tools", "calls": view.recent_calls(db, batch), "estimates": rows},
    ]
    if batch is not None:
        recording.append({"type": "comparison", **view.comparison(db, batch)})
    room = REPORT_SIZE
    for job in sorted((job for job in jobs if not job["replaced"]), key=_interest):
        pages, size = _pages(db, job["key"], room)
        if size <= room:
            recording += pages
            room -= size
        elif room < REPORT_SIZE // 100:
            break
    return render(recording)


def _interest(job: Data) -> tuple[bool, bool, int]:
    """What went wrong comes first, then what was mended, and of each the latest."""
    return job["status"] == "succeeded", not job["stops"], -job["rev"]


def _pages(db: Connection, key: str, room: int) -> tuple[list[Data], int]:
    cursor = view.text_tail(db, key, REPORT_TEXT)
    pages, size, trimmed = list[Data](), 0, cursor != Cursor()
    while size <= room and (found := view.job(db, key, cursor, first=not pages)):
        page, cursor = found
        if changes.has_changes(page):
            page["diff"] = changes.read_diff(page, Secrets(os.environ))
        pages.append({"type": "job", **page, "trimmed": trimmed})
        size += len(json.dumps(pages[-1]))
        if not page["more"]:
            break
    return pages, size
