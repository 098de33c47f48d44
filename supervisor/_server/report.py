"""A report is the live page, holding the messages that it would be sent."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from sqlite3 import Connection

from .._core.deadlines.policy import Policy
from .._core.errors import InputError
from .._core.secrets import Secrets
from .._core.settings import Profile
from .._store import estimates
from .._store.job_rows import JobRow
from . import changes, clipping, job_pages, overview, page, plots
from .board import Board
from .clipping import Data
from .job_pages import Cursor

REPORT_TEXT = 100_000  # characters from the end of each job's text
REPORT_SIZE = 32 << 20  # of jobs' own pages; jobs past it keep only their line in the overview
EXTRAS_SIZE = 32 << 20  # of patches and of texts that the pages have clipped
PLOTTED_CALLS = 20_000


def report_html(
    db: Connection, batch: str | None = None, tools: Mapping[str, Profile] | None = None
) -> str:
    """Every job in the store, or one batch's, as a page that needs no server."""
    now = time.time()
    board = Board(batch)
    while not board.is_loaded:
        board.take(board.read(db), now)
    jobs = list(_summaries(board))
    status = overview.with_sums(overview.read(db), board, now)
    if batch is not None:
        own = [each for each in status["batches"] if each["name"] == batch]
        status |= {"conversations": [], "gates": [], "mail": [], "only_batch": batch}
        status["batches"] = own
    recording: list[Data] = [
        {"type": "status", "now": now, **status},
        {"type": "jobs", "jobs": jobs, "total": len(jobs), "more": False},
        {"type": "tools", **_tools(db, batch, Policy(tools or {}))},
    ]
    room = REPORT_SIZE
    shown = []
    for job in sorted((job for job in jobs if not job["replaced"]), key=_interest):
        pages, size, row = _pages(db, job["key"], room)
        if size <= room:
            recording += pages
            shown.append((row, pages))
            room -= size
        elif room < REPORT_SIZE // 100:
            break
    secrets = Secrets(os.environ)
    room = EXTRAS_SIZE
    for row, pages in shown:
        for extra in _extras(db, row, pages, secrets):
            if (size := len(extra["text"])) > room:
                break
            recording.append(extra)
            room -= size
    return page.render(recording)


def _summaries(board: Board) -> Iterator[Data]:
    going_on: Data = {"cursor": 0, "more": True}
    while going_on["more"]:
        texts, going_on = board.changes(going_on["cursor"])
        yield from map(json.loads, texts)


def _tools(db: Connection, batch: str | None, policy: Policy) -> Data:
    policy.estimates.update(estimates.load(db))
    rows, calls = [], list[Data]()
    for row in plots.estimates(policy, Secrets()):
        own = plots.calls_of(db, row["key"], batch)
        if own or batch is None:
            rows.append(row)
            calls += own if len(calls) < PLOTTED_CALLS else own[-10:]
    return {"calls": calls, "estimates": rows}


def _interest(job: Data) -> tuple[bool, bool, bool, int]:
    """What is held comes first, then what went wrong or was mended, and of each the latest."""
    return job["sign"] != "held", job["status"] == "succeeded", not job["stops"], -job["rev"]


def _pages(db: Connection, key: str, room: int) -> tuple[list[Data], int, JobRow]:
    cursor = job_pages.text_tail(db, key, REPORT_TEXT)
    pages, size, trimmed = list[Data](), 0, cursor != Cursor()
    while True:
        found = job_pages.job(db, key, cursor, first=not pages)
        assert found is not None  # The report reads one snapshot.
        part, cursor, row = found
        pages.append({"type": "job", **part, "trimmed": trimmed})
        size += len(json.dumps(pages[-1]))
        if size > room or not part["more"]:
            return pages, size, row


def _extras(db: Connection, row: JobRow, pages: list[Data], secrets: Secrets) -> Iterator[Data]:
    """Yield what a live page would ask for. This also gives the last page its list of files."""
    if changes.has_changes(row) and row.outcome.result:
        try:
            found = changes.Changes(row.key, row.outcome.result, secrets)
            pages[-1]["diff"] = found.listing()
            yield from ({"type": "patch", **patch} for patch in found.patches())
        except InputError as error:
            pages[-1]["diff"] = changes.missing(error)
    holders = (each for part in pages for each in (part, part["job"], *part["calls"]))
    refs = {ref for holder in holders for ref in holder.get("cut", {}).values()}
    for ref in sorted(refs | ({f"text/{row.key}"} if pages[0]["trimmed"] else set())):
        yield {"type": "whole", "ref": ref, "text": clipping.whole(db, ref)}
