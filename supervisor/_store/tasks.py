"""A team's tasks, and who may give them."""

import json
from sqlite3 import Connection, Row
from typing import Any, Literal

import attrs

from .._core.errors import InputError
from . import mail

TaskState = Literal["gated", "queued", "running", "succeeded", "failed", "skipped", "cancelled"]

_OPEN = "state IN ('gated', 'queued', 'running')"


@attrs.frozen
class TeamTask:
    """Work that `Team.dispatch` has given to a member."""

    id: str
    """The task's id."""
    worker: str
    """The address of the member that does it."""
    prompt: str
    """What is to be done."""
    givers: tuple[str, ...]
    """Who dispatched it, then who gave that one its work, and so on up."""
    after: tuple[str, ...] = ()
    """The ids of the tasks that must succeed first."""
    gate: str | None = None
    """What a person is asked before it may start."""
    state: TaskState = "queued"
    """How it stands."""
    dispatches: int = 0
    """How often it has been given to its worker."""
    job: str | None = None
    """The key of its latest dispatch in the store."""
    result: str = ""
    """The worker's report, or why there is none."""

    @property
    def is_open(self) -> bool:
        """Whether it has yet to end."""
        return self.state in ("gated", "queued", "running")


def _task(row: Row) -> TeamTask:
    fields: dict[str, Any] = {name: row[name] for name in attrs.fields_dict(TeamTask)}
    fields |= {name: tuple(json.loads(row[name])) for name in ("givers", "after")}
    return TeamTask(**fields)


def find(db: Connection, id: str) -> TeamTask | None:
    row = db.execute("SELECT * FROM tasks WHERE id = ?", (id,)).fetchone()
    return _task(row) if row else None


def get(db: Connection, id: str) -> TeamTask:
    if task := find(db, id):
        return task
    raise InputError(f"no task is named {id}")


def listing(db: Connection, *, finished: int = 0) -> list[TeamTask]:
    """Those that are open, and the last few that are not, oldest first."""
    rows = db.execute(
        f"SELECT * FROM tasks WHERE {_OPEN} OR rowid IN"
        f" (SELECT rowid FROM tasks WHERE NOT {_OPEN} ORDER BY rowid DESC LIMIT ?) ORDER BY rowid",
        (finished,),
    )
    return [_task(row) for row in rows]


def count_open(db: Connection) -> int:
    return int(db.execute(f"SELECT count(*) FROM tasks WHERE {_OPEN}").fetchone()[0])


def is_dispatch(db: Connection, key: str) -> bool:
    return db.execute("SELECT 1 FROM tasks WHERE job = ?", (key,)).fetchone() is not None


def free_id(db: Connection) -> str:
    (number,) = db.execute("SELECT coalesce(max(rowid), 0) + 1 FROM tasks").fetchone()
    while find(db, f"task-{number}"):
        number += 1
    return f"task-{number}"


def add(db: Connection, task: TeamTask) -> None:
    if find(db, task.id):
        raise InputError(f"there is already a task named {task.id}")
    givers, after = json.dumps(task.givers), json.dumps(task.after)
    db.execute(
        "INSERT INTO tasks (id, worker, prompt, givers, after, gate, state)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        (task.id, task.worker, task.prompt, givers, after, task.gate, task.state),
    )


def queue(db: Connection, id: str, why: str = "") -> None:
    """`why` says how its last dispatch failed."""
    db.execute("UPDATE tasks SET state = 'queued', result = ? WHERE id = ?", (why, id))


def begin_dispatch(db: Connection, id: str, key: str) -> None:
    """One that was cut off by a restart is still running, and stays the same dispatch."""
    db.execute(
        "UPDATE tasks SET state = 'running', dispatches = dispatches + 1, job = ?, verdict = NULL"
        " WHERE id = ? AND state = 'queued'",
        (key, id),
    )


def is_current(task: TeamTask, dispatch: int) -> bool:
    """The fence that every report has to pass, the runtime's as much as a worker's."""
    return task.state == "running" and task.dispatches == dispatch


def set_verdict(db: Connection, id: str, failed: bool, text: str) -> None:
    db.execute("UPDATE tasks SET verdict = ? WHERE id = ?", (json.dumps([failed, text]), id))


def verdict(db: Connection, id: str) -> tuple[bool, str]:
    """Whether the worker has said that it failed, and what it reported."""
    (record,) = db.execute("SELECT verdict FROM tasks WHERE id = ?", (id,)).fetchone()
    failed, text = json.loads(record) if record else (False, "")
    return failed, text


def finish(db: Connection, id: str, state: TaskState, result: str) -> TeamTask:
    """The outcome and its report share a transaction, which is why a report arrives once."""
    task = get(db, id)
    if task.is_open:
        db.execute("UPDATE tasks SET state = ?, result = ? WHERE id = ?", (state, result, id))
        text = f"Task {id}, given to {task.worker}: {state}.\n\n{result}".strip()
        mail.post(db, mail.RUNTIME, task.givers[0], text, id)
    return get(db, id)


def coordinator(db: Connection) -> str | None:
    row = db.execute("SELECT coordinator FROM team").fetchone()
    return row[0] if row else None


def configure(db: Connection, configured: str | None, members: list[str]) -> None:
    """A person's promotion stands until the config names another, or drops the one promoted."""
    db.execute("INSERT OR IGNORE INTO team (id) VALUES (1)")
    current, before = db.execute("SELECT coordinator, configured FROM team").fetchone()
    if before != configured or current not in members:
        db.execute("UPDATE team SET configured = ?", (configured,))
        promote(db, configured)


def promote(db: Connection, new: str | None) -> None:
    """The tasks and unacknowledged reports go with the role, or to the person if it is empty."""
    old, heir = coordinator(db), new or mail.PERSON
    db.execute("UPDATE team SET coordinator = ?", (new,))
    if old is not None and old != new:
        db.execute(
            "UPDATE tasks SET givers = json_set(givers, '$[#-1]', ?)"
            f" WHERE {_OPEN} AND json_extract(givers, '$[#-1]') = ?",
            (heir, old),
        )
        mail.hand_over_reports(db, old, heir)


def count_message(db: Connection, sender: str, limit: int) -> None:
    """Agents that only answer one another would never stop. A person's word refills the count."""
    if sender == mail.PERSON:
        db.execute("UPDATE team SET messages = 0")
    elif not db.execute(
        "UPDATE team SET messages = messages + 1 WHERE messages < ?", (limit,)
    ).rowcount:
        raise InputError(
            f"the team has sent its limit of {limit} messages and tasks since a person last "
            f"spoke; only mail to {mail.PERSON} goes through"
        )
