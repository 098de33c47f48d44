"""How a job stands and what it cost. The CLI, the library and the page all read it from here."""

import json
import time
from collections.abc import Iterator, Mapping
from sqlite3 import Connection, Row
from typing import Literal

import attrs

from .._core.checkpoint import Checkpoint, clip
from .._core.errors import InputError
from .._core.job_phase import JobPhase
from .._core.outcome import Cause, Outcome, Status
from .._core.retry import blames_surroundings
from .._core.spending import Spending, spending
from . import queries
from .codec import decode_if_sound, decode_mapping, storable
from .engine import owners
from .log import BRIEF_ANSWER, JobPlace

Review = Literal["accepted", "rejected", "outdated"]
"""A result is outdated once a job that it was built on has been revised."""

UNFINISHED = ("pending", "interrupted")
_SELECT = """
    SELECT key, id, batch, conversation, started_by, digest, agent, state, phase, status, head,
        outcome, at, owner_pid, owner_started, created, started, updated, finished, note,
        note_until, replaced, cancel_requested, resumes, verdict, review, pull_request, rev, heard,
        (SELECT batch FROM jobs mended WHERE mended.key = jobs.started_by) mends_batch,
        EXISTS (SELECT 1 FROM attempts WHERE job = key) began,
        iif(
            json_valid(spec),
            json_extract(spec, '$.cwd', '$.agents[0].name', '$.trial_of', '$.worktree'),
            NULL
        ) described,
        iif(json_valid(head), json_extract(head, '$.worktree'), NULL) worktree,
        (SELECT json_group_object(name, value) FROM labels WHERE job = key) labels
    FROM jobs WHERE
"""


@attrs.frozen(kw_only=True)
class JobRow:
    """One run of a job. Its times are in seconds since the epoch, except for `at`."""

    place: JobPlace
    mends_batch: str | None
    """The batch of the job whose merge it is to fix, if it is such a fix."""
    digest: str
    agent: str
    """The kind of its agent."""
    asked_agent: str | None
    """The name of the agent that it was given to first."""
    cwd: str | None
    """The directory that it was given. This is None if its settings were not stored."""
    has_worktree: bool
    worktree: str | None
    """The BATCH/ID/RUN of its worktree, once it has had one."""
    labels: Mapping[str, str]
    state: str | None
    """What it is doing, if a live supervisor has it."""
    phase: JobPhase
    """Where it is or, if its supervisor was killed, where it was."""
    note: str | None
    """Why it waits, if it is live and does."""
    note_until: float | None
    outcome: Outcome
    """For a job that has not ended, this is how it would stand if it were cut off now."""
    verdict: str | None
    """What the latest merge made of its result."""
    review: Review | None
    pull_request: str | None
    """The address of the pull request that has its result."""
    at: float
    """How many seconds from its start the job had come, at the time `updated`."""
    created: float
    started: float | None
    updated: float
    heard: float
    """When it last showed a sign of life. Our own heartbeat is none."""
    finished: float | None
    replaced: bool
    cancel_requested: bool
    resumes: int
    owner: owners.Owner
    rev: int

    @property
    def key(self) -> str:
        return self.place.key

    @property
    def batch(self) -> str | None:
        return self.place.batch

    @property
    def id(self) -> str:
        return self.outcome.id

    @property
    def standing(self) -> str:
        return self.state or self.outcome.status

    @property
    def fate(self) -> str | None:
        """What has become of its work since the job ended, if anything has."""
        if self.review in ("rejected", "outdated"):
            return self.review
        if self.standing == "blocked":
            return "held"
        if self.is_merged:
            return "merged"
        if self.pull_request:
            return "in a pull request"
        return self.verdict.replace("_", " ") if self.verdict else self.review

    def time_at(self, now: float) -> float:
        """Return how many seconds from its start the job has come by a moment."""
        has_begun = self.state and self.phase not in (JobPhase.QUEUED, JobPhase.PREPARING)
        return self.at + max(0.0, now - self.updated) if has_begun else self.at

    @property
    def is_merged(self) -> bool:
        return self.verdict in ("merged", "fixed", "already_merged")

    @property
    def is_recalled(self) -> bool:
        """Whether it never ran, since the repository knew what had become of its task."""
        is_settled = self.standing == "succeeded" or self.review == "rejected"
        return is_settled and not self.outcome.attempts and self.worktree is None

    @property
    def spent(self) -> Spending:
        return spending([self.outcome])

    @property
    def may_go_on(self) -> bool:
        """Whether it has yet to be judged: it was cut off, or something round it was broken."""
        return self.outcome.status in UNFINISHED or blames_surroundings(self.outcome)


def brief(outcome: Outcome) -> Outcome:
    """Clip a long answer, for whoever holds many outcomes at once. The store has all of it."""
    # Clipping adds a few words, and an answer that has been clipped is left as it is.
    if len(outcome.text) <= BRIEF_ANSWER + 50:
        return outcome
    return attrs.evolve(outcome, text=clip(outcome.text, BRIEF_ANSWER))


def briefly(row: JobRow) -> JobRow:
    return attrs.evolve(row, outcome=brief(row.outcome))


def select(db: Connection, where: str, *values: object, answers: bool = True) -> Iterator[JobRow]:
    """The rows that meet a condition in SQL. Without `answers`, each outcome is `brief`."""
    alive: dict[owners.Owner, bool] = {}
    for row in db.execute(_SELECT + where, values):
        owner = row["owner_pid"], row["owner_started"]
        if row["status"] is None and owner not in alive:
            alive[owner] = owners.is_alive(db, *owner)
        is_live = row["status"] is None and alive[owner]
        cwd, asked_agent, trial_of, worktree = json.loads(row["described"] or "null") or [None] * 4
        outcome = _outcome(row, is_live)
        if outcome.trial_of is None and trial_of:
            outcome = attrs.evolve(outcome, trial_of=trial_of)
        if not answers:
            outcome = brief(outcome)
        elif row["outcome"] and len(outcome.text) > BRIEF_ANSWER:
            outcome = queries.with_whole_answer(db, row["key"], outcome)
        yield JobRow(
            place=JobPlace(row["key"], row["batch"], row["conversation"], row["started_by"]),
            mends_batch=row["mends_batch"],
            digest=row["digest"],
            agent=row["agent"],
            asked_agent=asked_agent,
            cwd=cwd,
            has_worktree=worktree is not None,
            worktree=row["worktree"],
            labels=decode_mapping(row["labels"]),
            state=row["state"] if is_live else None,
            phase=JobPhase(row["phase"]),
            note=row["note"] if is_live else None,
            note_until=row["note_until"] if is_live else None,
            outcome=outcome,
            verdict=row["verdict"],
            review=row["review"],
            pull_request=row["pull_request"],
            at=row["at"],
            created=row["created"],
            started=row["started"],
            updated=row["updated"],
            heard=row["heard"] or row["updated"],
            finished=row["finished"],
            replaced=bool(row["replaced"]),
            cancel_requested=bool(row["cancel_requested"]),
            resumes=row["resumes"],
            owner=owner,
            rev=row["rev"],
        )


def _outcome(row: Row, is_live: bool) -> Outcome:
    if stored := decode_if_sound(row["outcome"], Outcome):
        return stored
    if row["status"] is not None:
        # The status has a column of its own, so a job that has finished still stays finished.
        cause = Cause("error", "its record in the store is damaged, so only its status is known")
        return Outcome(row["id"], row["status"], cause=cause)
    head = decode_if_sound(row["head"], Checkpoint) if row["began"] else None
    if head is None:
        # A batch starts its queue again by itself. Any other job waits to be resumed.
        status: Status = "pending" if row["batch"] else "interrupted"
        return Outcome(row["id"], status)
    outcome = _cut_off(row["id"], head)
    if is_live and row["state"] not in ("queued", "paused"):
        since = max(0.0, time.time() - row["updated"])
        return attrs.evolve(outcome, elapsed=round(outcome.elapsed + since, 3))
    return outcome


def _cut_off(id: str, head: Checkpoint) -> Outcome:
    tally = head.tally
    return Outcome(
        id,
        "interrupted",
        attempts=head.attempts + 1,
        calls=tally.calls,
        tool_timeouts=tally.tool_timeouts,
        tokens=tally.tokens,
        cost=None if tally.unpriced else tally.cost,
        conversation_id=head.conversation_id,
        elapsed=head.elapsed,
        agent=head.agent,
        known_cost=tally.cost or 0.0,
        refusals=head.refusals,
    )


def jobs_of(
    db: Connection,
    batch: str | None,
    *,
    replaced: bool = False,
    answers: bool = True,
    held_first: bool = False,
) -> Iterator[JobRow]:
    """A batch's jobs, or those of no batch. With `replaced`, their earlier runs too.

    Without `answers`, each outcome is `brief`.
    """
    # A sort in SQL would hold every answer at once.
    for part in ("status IS 'blocked'", "status IS NOT 'blocked'") if held_first else ("1",):
        where = f"batch IS ? AND replaced <= ? AND {part} ORDER BY rowid"
        yield from select(db, where, batch, replaced, answers=answers)


def select_jobs(
    db: Connection,
    *,
    id: str | None = None,
    batch: str | None = None,
    labels: Mapping[str, str] | None = None,
    single: bool = False,
    started_by: str | None = None,
    may_be: str | None = None,
    limit: int | None = None,
    answers: bool = True,
) -> Iterator[JobRow]:
    """The jobs that match all that is given, the latest first.

    With `single`, those of batches and conversations are left out. With `may_be`, so are those
    that have ended with any other status.
    """
    conditions = ["NOT replaced"]
    if single:
        conditions.append("batch IS NULL AND conversation IS NULL")
    values = []
    for column, wanted in (("id", id), ("batch", batch), ("started_by", started_by)):
        if wanted is not None:
            conditions.append(f"{column} = ?")
            values.append(storable(wanted))
    if may_be is not None:
        conditions.append("(status IS NULL OR status = ?)")
        values.append(may_be)
    for name, value in (labels or {}).items():
        conditions.append("key IN (SELECT job FROM labels WHERE name = ? AND value = ?)")
        values += [storable(name), storable(value)]
    where = f"{' AND '.join(conditions)} ORDER BY rowid DESC LIMIT ?"
    return select(db, where, *values, -1 if limit is None else limit, answers=answers)


def fixes_of(db: Connection, batch: str | None) -> Iterator[JobRow]:
    """The jobs that `merge --fix` has started for those of a batch."""
    where = "batch IS NULL AND started_by IN (SELECT key FROM jobs WHERE batch = ?)"
    return select(db, where, batch, answers=False)


def unfinished_jobs(db: Connection) -> Iterator[JobRow]:
    """Of those in no batch."""
    return select(db, "batch IS NULL AND status IS NULL ORDER BY rowid")


def with_worktrees(db: Connection) -> list[JobRow]:
    has_one = "iif(json_valid(head), json_extract(head, '$.worktree'), NULL) IS NOT NULL"
    return list(select(db, f"{has_one} ORDER BY rowid", answers=False))


def by_key(db: Connection, key: str) -> JobRow:
    for row in select(db, "key = ?", key):
        return row
    raise InputError(f"there is no job {key} in the store")


def find_jobs(db: Connection, name: str, batch: str | None = None) -> list[JobRow]:
    """By key, by id, or by a prefix that only one id has. The live come first, then the latest."""
    name = storable(name)
    inside = "coalesce(batch = ?, ? IS NULL)"
    rows = list(
        select(db, f"(key = ? OR id = ? AND NOT replaced) AND {inside}", name, name, batch, batch)
    )
    if rows:
        return sorted(rows, key=lambda row: (row.state is None, row.is_recalled, -row.updated))
    query = f"SELECT DISTINCT id FROM jobs WHERE instr(id, ?) = 1 AND NOT replaced AND {inside}"
    ids = [id for (id,) in db.execute(f"{query} ORDER BY id LIMIT 6", (name, batch, batch))]
    if len(ids) == 1 and name:
        return find_jobs(db, ids[0], batch)
    if ids and name:
        more = ", and more" if len(ids) > 5 else ""
        raise InputError(f"several ids begin with {name}: {', '.join(ids[:5])}{more}")
    raise InputError(f"there is no job {name} in {f'the batch {batch}' if batch else 'the store'}")


def latest_run(db: Connection, id: str) -> JobRow | None:
    """A batch's job or a conversation's turn is found only if no single job has the id."""
    for single in (True, False):
        for row in select_jobs(db, id=id, single=single, limit=1):
            return row
    return None


def earlier_runs(db: Connection, job: JobRow) -> list[str]:
    rows = db.execute(
        "SELECT key FROM jobs WHERE batch = ? AND id = ? AND replaced AND key != ? ORDER BY rowid",
        (job.batch, job.id, job.key),
    )
    return [key for (key,) in rows]
