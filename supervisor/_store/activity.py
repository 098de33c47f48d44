"""What a job that is under way is doing now. `status` and the page both read it from here."""

from sqlite3 import Connection

import attrs

from .._core.calls import CallClock, CallRecord
from .._core.decision import Decision
from .._core.job_phase import JobPhase
from .codec import decode_if_sound
from .job_rows import JobRow

SILENT_FOR = 120.0  # After so many seconds without a sign of life, a job is worth a look.

_PHASES = {
    JobPhase.PREPARING: "its worktree is being made ready",
    JobPhase.SAVING: "the agent has answered, and its work is being saved",
    JobPhase.CHECKING: "the agent has answered, and the check is running",
}
_STATES = {
    "waiting": "waiting for an answer",
    "monitoring": "waiting for its background work",
    "paused": "waiting for its provider",
}


@attrs.frozen
class OpenCall:
    """A call that is running. Where a method takes `at`, that is its job's time now."""

    seq: int
    record: CallRecord
    """Its `evidence` is its latest diagnosis."""
    clock: CallClock

    def elapsed(self, at: float) -> float:
        if self.clock.stopped_at is not None:
            return self.clock.stopped_at
        return max(0.0, at - (self.clock.began or self.record.start))

    @property
    def finding(self) -> str | None:
        return self.record.evidence.finding if self.record.evidence else None

    def concern(self, at: float) -> str | None:
        """Return "overdue" or "in_doubt", if a person should look at it."""
        clock, deadline = self.clock, self.record.deadline
        if clock.stopped_at is not None or self.elapsed(at) < clock.granted:
            return None
        # A server that runs beside its model is past its deadline as a matter of course.
        if deadline and not clock.is_moved and self.elapsed(at) > deadline.seconds:
            return "overdue"
        return "in_doubt" if self.finding in ("stuck", "doubtful") else None


@attrs.frozen
class Activity:
    """It holds for as long as the job's row is unchanged. `now` is in seconds since the epoch."""

    row: JobRow
    calls: tuple[OpenCall, ...]
    last_words: str
    """The end of what the model has said."""
    pause: str | None
    """Why the agent itself waits for its provider, if that is the last that was heard of it."""

    @property
    def current(self) -> OpenCall | None:
        """The call that the model waits for. Of several, a late one says most."""
        awaited = [call for call in reversed(self.calls) if not call.clock.is_moved]
        return next((call for call in awaited if call.record.evidence), next(iter(awaited), None))

    def silence(self, now: float) -> float:
        """Return for how long it has been silent, or 0 if that is short or has a reason."""
        row = self.row
        is_excused = row.state != "working" or row.note or self.current
        return now - row.heard if not is_excused and now - row.heard > SILENT_FOR else 0.0

    def sign(self, now: float) -> str:
        """Return the job's state or, if that is "working", a word that says more."""
        row = self.row
        if row.state != "working":
            return row.standing
        if row.note:
            return "between_attempts" if row.note_until else "in_line"
        concerns = {call.concern(row.time_at(now)) for call in self.calls}
        if concern := next((word for word in ("overdue", "in_doubt") if word in concerns), None):
            return concern
        if self.silence(now):
            return "silent"
        return "checking" if row.phase is JobPhase.CHECKING else "working"

    @property
    def news(self) -> str:
        """What it is doing apart from its calls, or why it waits."""
        row = self.row
        said = self.last_words and f"it last said: {self.last_words}"
        known = _PHASES.get(row.phase) or self.pause or _STATES.get(row.state or "")
        return row.note or known or said


def activity(db: Connection, row: JobRow) -> Activity:
    query = "SELECT * FROM calls INDEXED BY open_calls WHERE job = ? AND clock IS NOT NULL"
    calls = [
        OpenCall(found["seq"], record, decode_if_sound(found["clock"], CallClock) or CallClock())
        for found in db.execute(query, (row.key,))
        if (record := decode_if_sound(found["record"], CallRecord))
    ]
    calls.sort(key=lambda call: call.seq)
    return Activity(row, tuple(calls), _last_words(db, row.key), _latest_pause(db, row.key))


def _last_words(db: Connection, key: str) -> str:
    rows = db.execute(
        "SELECT substr(text, -400) FROM texts WHERE job = ? AND kind = 'text' AND parent IS NULL"
        " AND NOT discarded ORDER BY rowid DESC LIMIT 20",
        (key,),
    )
    said = "".join(text for (text,) in reversed(rows.fetchall()))
    return said.strip().rpartition("\n")[2][-200:]


def _latest_pause(db: Connection, key: str) -> str | None:
    query = "SELECT record FROM decisions WHERE job = ? ORDER BY rowid DESC LIMIT 1"
    latest = decode_if_sound((db.execute(query, (key,)).fetchone() or [None])[0], Decision)
    if latest is None or latest.action != "pause":
        return None
    has_gone_on = db.execute(
        "SELECT 1 FROM texts WHERE job = :key AND at > :at AND kind != 'diagnostic'"
        " UNION ALL SELECT 1 FROM attempts WHERE job = :key AND at > :at"
        " UNION ALL SELECT 1 FROM calls WHERE job = :key"
        " AND iif(json_valid(record), json_extract(record, '$.start') > :at, 0)",
        {"key": key, "at": latest.at},
    ).fetchone()
    return None if has_gone_on else latest.reason
