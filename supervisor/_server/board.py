"""Every job of a store as the page shows it, with the sums over them.

It is read once for all clients, and then kept up to date by the rows' revisions. How a job stands
can also change while its row does not: time passes, its supervisor dies, or it is run again. So
clients follow the board's own count of changes, and not the store's.
"""

import bisect
import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from sqlite3 import Connection

import attrs

from .._core.comparison import compare
from .._core.outcome import Outcome
from .._core.spending import Spending
from .._store import job_rows
from .._store.activity import Activity, activity
from .._store.engine import owners
from .._store.job_rows import JobRow
from . import summaries
from .clipping import Data

PAGE_ROWS = 1_000
MOST_CALLS = 200
_TROUBLED = ("failed", "held", "interrupted")
_NANO = 10**9  # Costs are summed as whole numbers, so that taking one off leaves no remainder.

Scope = tuple[str, str | None]
"""What a sum is over: ("all", None), ("batch", NAME) or ("conversation", NAME)."""
RunName = tuple[str | None, ...]


@attrs.frozen
class Reading:
    """What has changed in the store. It is made in a thread, so it is apart from the board."""

    jobs: list[tuple[JobRow, str, Activity | None]]
    """Each with the start of its prompt."""
    rev: int
    has_more: bool
    gone: set[owners.Owner]
    keys: set[str] | None
    """All that the store has, if it has lost some."""


@attrs.define(eq=False)
class _Entry:
    """Its summary is kept as JSON, which takes a third of the memory and is ready to send."""

    key: str
    text: str
    sign: str
    order: tuple[float, bool]
    spent: Spending
    scopes: tuple[Scope, ...]
    version: int = 0


class Board:
    """A `ViewSource` owns one, and a report makes one."""

    def __init__(
        self,
        batch: str | None = None,
        waits_for_person: Callable[[JobRow], bool] = lambda row: True,
    ) -> None:
        """With `batch`, it has only that batch's jobs, and those that have fixed their merges."""
        self.gone: set[owners.Owner] = set()
        self.is_loaded = False
        self._batch = batch
        self._waits_for_person = waits_for_person
        self._rev = 0
        self._version = 0
        self._entries: dict[str, _Entry] = {}
        self._changes: list[_Entry] = []
        self._live: dict[str, tuple[JobRow, str, Activity]] = {}
        self._sums = defaultdict[Scope, Counter[str]](Counter)
        self._trials = defaultdict[str | None, dict[str, Outcome]](dict)
        self._scores: dict[str | None, list[Data]] = {}
        self._latest: dict[RunName, str] = {}
        self._earlier = defaultdict[RunName, set[str]](set)
        """The runs that did not succeed, or were replaced, and so may link to a later one."""

    def read(self, db: Connection) -> Reading:
        # One statement can give many rows the same revision, and a page ends only after them all.
        reached, newest, total = db.execute(
            "SELECT (SELECT rev FROM jobs WHERE rev > ? ORDER BY rev LIMIT 1 OFFSET ?),"
            " (SELECT coalesce(max(rev), 0) FROM jobs), (SELECT count(*) FROM jobs)",
            (self._rev, PAGE_ROWS - 1),
        ).fetchone()
        # A prune that takes the newest rows lets their revisions be used again.
        is_pruned = total < len(self._entries)
        where = "rev > ? AND rev <= ?"
        values: list[object] = [min(self._rev, newest), reached or newest]
        if self._batch is not None:
            where += " AND (batch = ? OR started_by IN (SELECT key FROM jobs WHERE batch = ?))"
            values += [self._batch] * 2
        jobs = list(_jobs(db, where, *values))
        holders = {row.owner for row, _, _ in self._live.values()}
        gone = {owner for owner in holders if not owners.is_alive(db, *owner)}
        for key in [key for key, (row, _, _) in self._live.items() if row.owner in gone]:
            jobs += _jobs(db, "key = ?", key)
        gone |= {row.owner for row, _, _ in jobs if not row.state and row.phase != "done"}
        keys = {key for (key,) in db.execute("SELECT key FROM jobs")} if is_pruned else None
        return Reading(jobs, reached or newest, (reached or newest) < newest, gone, keys)

    def take(self, reading: Reading, now: float) -> None:
        self._rev = reading.rev
        self.gone |= reading.gone
        self.is_loaded = not reading.has_more
        for key in self._entries.keys() - reading.keys if reading.keys is not None else ():
            self._forget(key)
        for row, prompt, doing in reading.jobs:
            self._put(row, prompt, doing, now)
        for row, prompt, doing in list(self._live.values()):
            if self._sign(doing, now) != self._entries[row.key].sign:
                self._put(row, prompt, doing, now)
        if len(self._changes) > 2 * len(self._entries) + PAGE_ROWS:
            self._changes = [each for each in self._changes if self._is_current(each)]

    def _sign(self, doing: Activity, now: float) -> str:
        sign = doing.sign(now)
        is_for_agent = sign == "waiting" and not self._waits_for_person(doing.row)
        return "waiting_for_agent" if is_for_agent else sign

    def _put(self, row: JobRow, prompt: str, doing: Activity | None, now: float) -> None:
        key = row.key
        self._forget(key)
        data = summaries.summary(row, prompt, doing, now)
        if doing:
            self._live[key] = row, prompt, doing
            data["sign"] = self._sign(doing, now)
        if row.outcome.trial_of and not row.replaced:
            self._trials[row.batch][key] = attrs.evolve(row.outcome, text="", check_output="")
            self._scores.pop(row.batch, None)
        scopes: list[Scope] = [("all", None)]
        if batch := row.batch or row.mends_batch:
            scopes.append(("batch", batch))
        if row.place.conversation:
            scopes.append(("conversation", row.place.conversation))
        order = row.created, not row.replaced
        entry = _Entry(key, json.dumps(data), data["sign"], order, row.spent, tuple(scopes))
        self._count(entry, 1)
        self._publish(entry)
        self._link_runs(row, entry)

    def _link_runs(self, row: JobRow, entry: _Entry) -> None:
        """A job that runs again keeps its id. A message that is sent again keeps its words."""
        conversation = row.place.conversation
        name = (conversation, row.digest) if conversation else (None, row.batch, row.id)
        latest = self._entries.get(self._latest.get(name, ""))
        if latest is None or latest.order <= entry.order:
            self._latest[name] = entry.key
            latest = entry
        if row.replaced or entry.sign != "succeeded":
            self._earlier[name].add(entry.key)
        elif name in self._earlier:
            self._earlier[name].discard(entry.key)
        for key in self._earlier.get(name, ()) if latest is entry else [entry.key]:
            if key != latest.key and key in self._earlier.get(name, ()) and key in self._entries:
                self._link(self._entries[key], latest)

    def _link(self, entry: _Entry, latest: _Entry) -> None:
        data = json.loads(entry.text)
        is_mended = entry.sign in _TROUBLED and latest.sign == "succeeded"
        linked = {"later": latest.key, "sign": "mended" if is_mended else entry.sign}
        if data | linked != data:
            self._publish(attrs.evolve(entry, text=json.dumps(data | linked)))

    def _publish(self, entry: _Entry) -> None:
        self._version += 1
        entry.version = self._version
        self._entries[entry.key] = entry
        self._changes.append(entry)

    def _forget(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._count(entry, -1)
            self._live.pop(key, None)
            batch = dict(entry.scopes).get("batch")
            if self._trials.get(batch, {}).pop(key, None):
                self._scores.pop(batch, None)

    def _count(self, entry: _Entry, times: int) -> None:
        for scope in entry.scopes:
            sums = self._sums[scope]
            sums["cost"] += times * round(entry.spent.cost * _NANO)
            sums["inexact"] += times * (not entry.spent.exact)

    def _is_current(self, entry: _Entry) -> bool:
        return self._entries.get(entry.key) is entry

    def changes(self, since: int) -> tuple[list[str], Data]:
        """Return a page of the summaries that changed after `since`, and how to go on from it."""
        first = bisect.bisect_right(self._changes, since, key=lambda entry: entry.version)
        page = self._changes[first : first + PAGE_ROWS]
        cursor = page[-1].version if page else min(since, self._version)
        has_more = cursor < self._version or not self.is_loaded
        texts = [entry.text for entry in page if self._is_current(entry)]
        return texts, {"cursor": cursor, "more": has_more, "total": len(self._entries)}

    def price(self, kind: str, name: str | None = None) -> str:
        """Runs that were replaced have been paid for too, and so have the fixes of merges."""
        sums = self._sums.get((kind, name), Counter())
        return Spending(cost=sums["cost"] / _NANO, exact=not sums["inexact"]).price()

    def scores(self, batch: str) -> list[Data]:
        """Compare the agents that a batch gave the same tasks, as its report does."""
        if batch not in self._scores:
            self._scores[batch] = [
                {
                    "agent": score.agent,
                    "jobs": score.jobs,
                    "passed": score.passed,
                    "seconds": score.seconds,
                    "tokens": score.spent.tokens,
                    "price": score.spent.price(),
                    "stops": score.stops,
                }
                for score in compare(self._trials.get(batch, {}).values())
            ]
        return self._scores[batch]

    def open_calls(self, now: float) -> list[Data]:
        """Those that are of concern come first, and then those that are nearest their deadlines."""
        calls = (
            summaries.open_call(doing, call, now)
            for _, _, doing in self._live.values()
            for call in doing.calls
        )
        return heapq.nlargest(MOST_CALLS, calls, _urgency)

    def pauses(self) -> list[Data]:
        """Say why jobs are paused, as each knew when its pause began."""
        paused = (row for row, _, _ in self._live.values() if row.state == "paused" and row.note)
        untils = {row.note: row.note_until for row in paused}
        return [{"reason": reason, "until": until} for reason, until in untils.items()]


def _urgency(call: Data) -> tuple[bool, bool, float]:
    return bool(call["concern"]), call["is_late"], call["elapsed"] / (call["deadline"] or 1)


def _jobs(
    db: Connection, where: str, *values: object
) -> Iterator[tuple[JobRow, str, Activity | None]]:
    size = summaries.LINE_SIZE + 1
    prompts = dict(
        db.execute(f"SELECT key, substr(prompt, 1, {size}) FROM jobs WHERE {where}", values)
    )
    for row in job_rows.select(db, f"{where} ORDER BY rev", *values, answers=False):
        yield row, prompts[row.key], activity(db, row) if row.state else None
