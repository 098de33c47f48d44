"""What a store alone can say of the present, apart from its jobs."""

from sqlite3 import Connection

from .._core.secrets import hide
from .._store import history, requests
from .._store.conversations import TEAM
from .._store.mail import PERSON
from . import clipping, summaries
from .board import Board
from .clipping import FIELD_SIZE, Data

MOST_LISTED = 500  # batches, and conversations
MOST_GATES = 50
MOST_MAIL = 20
REQUEST_SIZE = 100_000  # characters; a person should see all that they approve


def read(db: Connection) -> Data:
    conversations = db.execute(
        "SELECT name, NULL AS state,"
        " iif(stopped, 'a person has stopped it', trouble) AS note, coalesce(tasks, 0) AS queued"
        " FROM conversations LEFT JOIN mailboxes ON name = ? || address LEFT JOIN"
        " (SELECT worker, count(*) AS tasks FROM tasks WHERE state = 'queued' GROUP BY worker)"
        " ON worker = address ORDER BY created DESC LIMIT ?",
        (TEAM, MOST_LISTED),
    )
    return {
        "mail": _mail(db),
        "conversations": [dict(row) for row in conversations],
        "gates": _gates(db),
        "batches": [
            {
                "name": batch.name,
                "note": batch.note,
                "hold": batch.hold,
                "running": batch.pid is not None,
                "pid": batch.pid,
            }
            for batch in history.batches(db)[: -MOST_LISTED - 1 : -1]
        ],
    }


def with_sums(status: Data, board: Board, now: float) -> Data:
    """Add what the board knows."""
    batches = [
        {**each, "price": board.price("batch", each["name"]), "agents": board.scores(each["name"])}
        for each in status["batches"]
    ]
    conversations = [
        {**each, "price": board.price("conversation", each["name"])}
        for each in status["conversations"]
    ]
    return {
        **status,
        "batches": batches,
        "conversations": conversations,
        "price": board.price("all"),
        "gone": sorted(map(summaries.name_of, board.gone)),
        "calls": board.open_calls(now),
        "pauses": board.pauses(),
    }


def stored_requests(db: Connection) -> list[tuple[Data, str]]:
    """Return what the agents of running batches ask, each with its whole text."""
    return [
        request(each.id, each.job, each.tool, each.text, each.options)
        for each in requests.waiting(db)
    ]


def request(id: str, job: str | None, tool: str | None, *parts: str) -> tuple[Data, str]:
    text = "\n\n".join(filter(None, parts))
    data = {"id": id, "job": job, "tool": tool and tool[:200], "whole": len(text) <= REQUEST_SIZE}
    clipping.put(data, "text", text, REQUEST_SIZE, f"request/{id}")
    return data, text


def _mail(db: Connection) -> list[Data]:
    rows = db.execute(
        "SELECT id, sender, text FROM mail JOIN mailboxes ON address = recipient"
        " WHERE recipient = ? AND id > acknowledged ORDER BY id DESC LIMIT ?",
        (PERSON, MOST_MAIL),
    )
    mail = [dict(row) for row in rows]
    for each in mail:
        clipping.put(each, "text", hide(each["text"]), FIELD_SIZE, f"mail/{each['id']}")
    return mail


def _gates(db: Connection) -> list[Data]:
    gates = []
    for id, worker, text, prompt in db.execute(
        "SELECT id, worker, gate, prompt FROM tasks WHERE state = 'gated' ORDER BY rowid LIMIT ?",
        (MOST_GATES,),
    ):
        gates.append(gate := {"id": id, "worker": worker})
        clipping.put(gate, "text", hide(text), 5 * FIELD_SIZE, f"gate/{id}")
        clipping.put(gate, "prompt", hide(prompt), 5 * FIELD_SIZE, f"task/{id}")
    return gates
