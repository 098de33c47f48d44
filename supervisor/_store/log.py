"""Writing one job's rows."""

import hashlib
import secrets
from typing import Literal

import attrs

from .._core.calls import CallRecord
from .._core.checkpoint import Checkpoint
from .._core.decision import Decision
from .._core.events import State
from .._core.outcome import Cause, Outcome
from .codec import storable
from .store import Store

TextKind = Literal["text", "thinking", "diagnostic"]

# Readers follow `rev` to learn which jobs have changed.
NEXT_REV = "(SELECT coalesce(max(rev), 0) + 1 FROM jobs)"


def digest(prompt: str) -> str:
    """Tells whether a prompt has changed. The stored one cannot, since it is masked."""
    return hashlib.sha256(prompt.encode(errors="surrogatepass")).hexdigest()[:32]


@attrs.frozen
class JobPlace:
    """Where in the store a job is kept. Giving an earlier job's `key` carries its rows on."""

    key: str = attrs.Factory(lambda: secrets.token_hex(8))
    batch: str | None = None
    conversation: str | None = None


class JobLog:
    def __init__(self, store: Store, place: JobPlace) -> None:
        self.place = place
        self._store = store
        self._key = place.key
        self._attempt = ""
        self._unsaved: list[tuple[TextKind, str | None, float, list[str]]] = []
        self._held: dict[tuple[TextKind, str | None], str] = {}

    def open(self, id: str, prompt: str, agent: str) -> None:
        store, place, now = self._store, self.place, self._store.wall_clock()
        store.write(
            "INSERT INTO jobs (key, id, batch, conversation, prompt, digest, agent, state,"
            " owner_pid, owner_started, created, updated, rev)"
            f" VALUES (?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?, ?, {NEXT_REV})"
            " ON CONFLICT (key) DO UPDATE SET state = 'queued', status = NULL, outcome = NULL,"
            " cancel_requested = cancel_requested AND status IS NULL, agent = excluded.agent,"
            " owner_pid = excluded.owner_pid, owner_started = excluded.owner_started,"
            " updated = excluded.updated, rev = excluded.rev",
            *(self._key, storable(id), place.batch, place.conversation, store.text(prompt)),
            *(digest(prompt), agent, *store.owner, now, now),
        )

    def progress(self, at: float, state: State, head: Checkpoint) -> None:
        """`head` is a checkpoint without the task, text, calls and stops, which have rows."""
        self._store.write(
            f"UPDATE jobs SET at = ?, state = ?, head = ?, updated = ?, rev = {NEXT_REV}"
            " WHERE key = ?",
            *(at, state, self._store.encode(head), self._store.wall_clock(), self._key),
            expendable=state != "done",
        )

    def finish(self, outcome: Outcome) -> None:
        self._store.write(
            "UPDATE jobs SET state = 'done', status = ?, outcome = ?, cancel_requested = 0,"
            f" updated = ?, rev = {NEXT_REV} WHERE key = ?",
            *(outcome.status, self._store.encode(outcome), self._store.wall_clock(), self._key),
        )

    def attempt_started(self, at: float, number: int, resumed: str | None) -> None:
        # Not `number`: an attempt that is not spent hands its number to the next.
        self._attempt = secrets.token_hex(4)
        self._store.write(
            "INSERT INTO attempts (job, token, number, resumed, at) VALUES (?, ?, ?, ?, ?)",
            *(self._key, self._attempt, number, resumed and storable(resumed), at),
        )

    def attempt_ended(self, at: float, pid: int | None, cause: Cause | None) -> None:
        self.save_text(at, whole=True)
        self._store.write(
            "UPDATE attempts SET ended_at = ?, pid = ?, cause = ? WHERE job = ? AND token = ?",
            *(at, pid, cause and self._store.encode(cause), self._key, self._attempt),
        )

    def call(self, seq: int, record: CallRecord) -> None:
        self._store.write(
            "INSERT INTO calls VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET record = excluded.record",
            *(self._key, seq, self._store.wall_clock(), self._store.encode(record)),
            expendable=record.status == "running",
        )

    def decision(self, decision: Decision) -> None:
        record = self._store.encode(decision)
        self._store.write("INSERT INTO decisions VALUES (?, ?)", self._key, record)

    def checkpoint(self, at: float, head: Checkpoint) -> None:
        record = self._store.encode(head)
        self._store.write("INSERT INTO checkpoints VALUES (?, ?, ?)", self._key, at, record)

    def text(self, at: float, kind: TextKind, text: str, parent: str | None = None) -> None:
        """Gather streamed text, for `save_text` to write as few rows."""
        unsaved = self._unsaved
        if unsaved and (last := unsaved[-1])[0] == kind != "diagnostic" and last[1] == parent:
            last[3].append(text)
        else:
            unsaved.append((kind, parent, at, [text]))

    def save_text(self, at: float, *, whole: bool = False) -> None:
        """Unless `whole`, an ending that may be the start of a secret waits for what follows."""
        unsaved, self._unsaved = self._unsaved, []
        for kind, parent, began, pieces in unsaved:
            text = self._held.pop((kind, parent), "") + "".join(pieces)
            if kind != "diagnostic":
                text, held = self._store.secrets.mask_stream(text)
                if held:
                    self._held[kind, parent] = held
            self._insert_text(began, kind, parent, text)
        while whole and self._held:
            (kind, parent), text = self._held.popitem()
            self._insert_text(at, kind, parent, text)

    def discard_text(self) -> None:
        """Mark what the last attempt said."""
        self._store.write(
            "UPDATE texts SET discarded = 1 WHERE job = ? AND attempt = ? AND kind != 'diagnostic'",
            *(self._key, self._attempt),
        )

    def _insert_text(self, at: float, kind: TextKind, parent: str | None, text: str) -> None:
        if text:
            self._store.write(
                "INSERT INTO texts (job, attempt, at, kind, parent, text)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                *(self._key, self._attempt, at, kind, parent and storable(parent)),
                self._store.text(text),
                expendable=True,
            )
