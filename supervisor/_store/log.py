"""Writing one job's rows."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from .._core.calls import CallClock, CallRecord, as_text
from .._core.checkpoint import Checkpoint, clip
from .._core.decision import Decision
from .._core.events import State
from .._core.job_phase import JobPhase
from .._core.launch_record import LaunchRecord
from .._core.outcome import Cause, Outcome
from .._core.secrets import Secrets
from .._core.task import task_digest
from .codec import storable, to_data, to_json
from .text_log import TextLog

if TYPE_CHECKING:  # A command that only reads need not wait for Trio.
    from .engine.store import Store

# All four are in characters.
BRIEF_ANSWER = 4_000  # A longer answer has a row of its own.
BRIEF_CALL = 2_000  # for each of a large call's command, input and result
WHOLE_CALLS = 16 << 20  # Past this much of them, a job's large calls are stored only in brief.
_LARGE_CALL = 12_000

# Readers follow `rev` to learn which jobs have changed.
NEXT_REV = "(SELECT coalesce(max(rev), 0) + 1 FROM jobs)"

KILLED = Cause("cancelled", "its supervisor ended without warning")


@attrs.frozen
class JobPlace:
    """Where in the store a job is kept. Giving an earlier job's `key` carries its rows on."""

    key: str = attrs.Factory(lambda: secrets.token_hex(8))
    batch: str | None = None
    conversation: str | None = None
    started_by: str | None = None
    """This is "mcp" for a client's job. For a fix, it is the key of the job that it mends."""


class JobLog:
    """Queues the statements that keep one job's rows up to date."""

    def __init__(self, store: Store, place: JobPlace) -> None:
        self.place = place
        self._store = store
        self._key = place.key
        self._attempt = ""
        self._call_room = WHOLE_CALLS
        self.text: TextLog = TextLog(store, place.key)

    def open(
        self,
        id: str,
        prompt: str,
        agent: str,
        *,
        labels: Mapping[str, str] | None = None,
        spec: Mapping[str, Any] | None = None,
    ) -> None:
        """Give the job a row, or queue it again. `spec` is whatever else it takes to run it."""
        store = self._store
        place = self.place
        now = store.wall_clock()
        shown = store.text(prompt)
        sealed = store.seal(prompt) if shown != prompt else None
        self._close_earlier_run()
        store.write(
            "INSERT INTO jobs (key, id, batch, conversation, prompt, sealed_prompt, digest, agent,"
            " spec, started_by, state, owner_pid, owner_started, created, updated, rev)"
            f" VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?, ?, {NEXT_REV})"
            " ON CONFLICT (key) DO UPDATE SET state = 'queued', status = NULL, outcome = NULL,"
            " phase = 'queued', finished = NULL, note = NULL, note_until = NULL, verdict = NULL,"
            " review = NULL,"
            " cancel_requested = cancel_requested AND status IS NULL, agent = excluded.agent,"
            " spec = coalesce(excluded.spec, spec),"
            " owner_pid = excluded.owner_pid, owner_started = excluded.owner_started,"
            " updated = excluded.updated, rev = excluded.rev",
            *(self._key, storable(id), place.batch, place.conversation, shown, sealed),
            *(task_digest(prompt), agent, store.encode_sealed(spec) if spec else None),
            *(place.started_by, *store.owner, now, now),
        )
        for name, value in (labels or {}).items():
            store.write(
                "INSERT OR REPLACE INTO labels VALUES (?, ?, ?)",
                *(self._key, storable(name), storable(value)),
            )

    def describe(self, spec: Mapping[str, Any]) -> None:
        """Replace the `spec` that the row was opened with."""
        sealed = self._store.encode_sealed(spec)
        self._store.write("UPDATE jobs SET spec = ? WHERE key = ?", sealed, self._key)

    def resumed(self, times: int) -> None:
        self._store.write("UPDATE jobs SET resumes = ? WHERE key = ?", times, self._key)

    def _close_earlier_run(self) -> None:
        """End the calls and the attempt that a kill left open, when the job was last heard of."""
        last_heard = "(SELECT at FROM jobs WHERE key = job)"
        self._store.write(
            "UPDATE calls SET clock = NULL,"
            " record = json_set(record, '$.status', 'cut_off', '$.duration',"
            f" max(0, round({last_heard} - json_extract(record, '$.start'), 3)))"
            " WHERE job = ? AND clock IS NOT NULL AND json_valid(record)",
            self._key,
        )
        self._store.write(
            f"UPDATE attempts SET ended_at = max(at, {last_heard}),"
            f" ended = started + max(0, {last_heard} - at), cause = ?"
            " WHERE job = ? AND ended_at IS NULL",
            *(self._store.encode(KILLED), self._key),
        )

    def progress(
        self, at: float, state: State, phase: JobPhase, head: Checkpoint, silence: float = 0.0
    ) -> None:
        """`head` is a checkpoint without the task, text, calls and stops, which have rows.

        `silence` is the seconds since the job last showed a sign of life.
        """
        now = self._store.wall_clock()
        self._store.write(
            "UPDATE jobs SET at = ?, state = ?, phase = ?, head = ?, updated = ?, heard = ?,"
            f" rev = {NEXT_REV} WHERE key = ? AND status IS NULL",
            *(at, state, phase.value, self._encode_head(head), now, now - silence, self._key),
            expendable=phase not in (JobPhase.SAVING, JobPhase.DONE),
        )

    def time_has_passed(self, at: float, elapsed: float) -> None:
        """Like `progress` when nothing else has changed, and much cheaper."""
        self._store.write(
            "UPDATE jobs SET at = ?, head = json_set(head, '$.at', ?, '$.elapsed', ?),"
            f" updated = ?, rev = {NEXT_REV} WHERE key = ? AND status IS NULL AND json_valid(head)",
            *(at, at, elapsed, self._store.wall_clock(), self._key),
            expendable=True,
        )

    def note(self, reason: str | None, seconds: float | None = None) -> None:
        """Say why the job waits and for how long, or with None that it waits no more."""
        until = None if seconds is None else self._store.wall_clock() + seconds
        self._store.write(
            f"UPDATE jobs SET note = ?, note_until = ?, rev = {NEXT_REV} WHERE key = ?",
            *(reason and self._store.text(reason), until, self._key),
        )

    def finish(self, outcome: Outcome) -> None:
        store = self._store
        answer = store.secrets.mask(outcome.text)
        brief = attrs.evolve(outcome, text=clip(answer, BRIEF_ANSWER))
        now = store.wall_clock()
        store.write(
            "UPDATE jobs SET state = 'done', phase = 'done', status = ?, outcome = ?,"
            " cancel_requested = 0,"
            f" note = NULL, note_until = NULL, updated = ?, finished = ?, rev = {NEXT_REV}"
            " WHERE key = ?",
            *(outcome.status, store.encode(brief), now, now, self._key),
        )
        store.write("DELETE FROM whole_answers WHERE job = ?", self._key)
        if brief.text != outcome.text:
            sealed = to_json(self._seal_answer(outcome.text))
            # This may wait for room, during which the job may run again.
            store.write(
                "INSERT OR REPLACE INTO whole_answers"
                " SELECT key, ? FROM jobs WHERE key = ? AND finished = ?",
                *(sealed, self._key, now),
                bulky=True,
            )

    def attempt_started(
        self, at: float, number: int, resumed: str | None, agent: str | None
    ) -> None:
        # Not `number`: an attempt that is not spent hands its number to the next.
        self._attempt = self.text.attempt = secrets.token_hex(4)
        now = self._store.wall_clock()
        self._store.write(
            "INSERT INTO attempts (job, token, number, resumed, at, agent, started)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(self._key, self._attempt, number, resumed and storable(resumed), at),
            *(agent and storable(agent), now),
        )
        self._store.write(
            "UPDATE jobs SET started = ? WHERE key = ? AND started IS NULL", now, self._key
        )

    def launched(self, launch: LaunchRecord) -> None:
        self._store.write(
            "UPDATE attempts SET launch = ? WHERE job = ? AND token = ?",
            *(self._store.encode(launch), self._key, self._attempt),
        )

    def attempt_ended(self, at: float, pid: int | None, cause: Cause | None) -> None:
        self.text.save(at, whole=True)
        self._store.write(
            "UPDATE attempts SET ended_at = ?, ended = ?, pid = ?, cause = ?"
            " WHERE job = ? AND token = ?",
            *(at, self._store.wall_clock(), pid, cause and self._store.encode(cause)),
            *(self._key, self._attempt),
        )

    def call(self, seq: int, record: CallRecord) -> None:
        """A large call is written twice: in brief, and then whole if there is room for it."""
        store = self._store
        is_running = record.status == "running"
        whole = stored = store.encode(record)
        if len(whole) > _LARGE_CALL:
            stored = store.encode(_brief_call(record, store.secrets))
        store.write(
            "INSERT INTO calls (job, seq, started, record, estimate, clock)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (job, seq) DO UPDATE"
            " SET record = excluded.record, clock = iif(excluded.clock IS NULL, NULL, clock)",
            *(self._key, seq, store.wall_clock(), stored),
            *(record.deadline and store.text(record.deadline.key), "{}" if is_running else None),
            expendable=is_running,
        )
        if stored is not whole and len(whole) <= self._call_room:
            if not is_running:
                self._call_room -= len(whole)
            store.write(
                "UPDATE calls SET record = ? WHERE job = ? AND seq = ? AND record = ?",
                *(whole, self._key, seq, stored),
                expendable=is_running,
                bulky=True,
            )

    def call_clock(self, seq: int, clock: CallClock) -> None:
        self._store.write(
            "UPDATE calls SET clock = ? WHERE job = ? AND seq = ? AND clock IS NOT NULL",
            *(to_json(attrs.asdict(clock)), self._key, seq),
            expendable=True,
        )

    def decision(self, decision: Decision) -> None:
        record = self._store.encode(decision)
        self._store.write("INSERT INTO decisions VALUES (?, ?)", self._key, record)

    def _seal_answer(self, answer: str) -> str:
        known = self._store.secrets
        return known.mask_fragments(known.seal(answer))

    def _encode_head(self, head: Checkpoint) -> str:
        # A job that resumes is given its saved state and its answer back, so those are sealed.
        known = self._store.secrets
        data = to_data(attrs.evolve(head, state=None, answer=None), known)
        data["state"] = known.seal_data(head.state)
        data["answer"] = head.answer and self._seal_answer(head.answer)
        return to_json(data)


def _brief_call(record: CallRecord, known: Secrets) -> CallRecord:
    def brief(text: str) -> str:
        return clip(known.mask(text), BRIEF_CALL)

    call = record.call
    given = as_text(known.mask_data(call.input))
    if len(given) > BRIEF_CALL:
        call = attrs.evolve(call, input=clip(given, BRIEF_CALL))
    call = attrs.evolve(call, command=call.command and brief(call.command))
    return attrs.evolve(record, call=call, result=brief(record.result))
