"""What a team is doing."""

from sqlite3 import Connection

import attrs

from .._store import mail, tasks
from .._store.tasks import TeamTask
from . import wording
from .served import ServedTeam

FINISHED_TASKS = 20


@attrs.frozen
class MemberStatus:
    address: str
    state: str
    """Its conversation's state, or `stopped`."""
    coordinator: bool
    unread: int
    batch: int | None
    """The batch that it has read and not acknowledged, which holds back further pointers."""
    pid: int | None
    trouble: str | None
    """Why its last pointer did not empty its mailbox."""


@attrs.frozen
class OpenRequest:
    id: str
    job: str
    text: str


@attrs.frozen
class TeamStatus:
    you: str
    unread: int
    members: tuple[MemberStatus, ...]
    tasks: tuple[TeamTask, ...]
    """The open ones, and the latest that have finished."""
    requests: tuple[OpenRequest, ...]
    """Those that wait for your answer."""

    @property
    def gates(self) -> tuple[TeamTask, ...]:
        return tuple(task for task in self.tasks if task.state == "gated")


async def status_of(served: ServedTeam, me: str) -> TeamStatus:
    def load(db: Connection) -> tuple[dict[str, mail.Mailbox], str | None, list[TeamTask]]:
        boxes = {address: mail.mailbox(db, address) for address in (me, *served.members)}
        return boxes, tasks.coordinator(db), tasks.listing(db, finished=FINISHED_TASKS)

    store = served.state.store
    boxes, coordinator, listed = await store.read(load)
    members = []
    for address, member in served.members.items():
        box, now = boxes[address], member.slot.status
        state, leads = "stopped" if box.stopped else now.state, address == coordinator
        members.append(
            MemberStatus(address, state, leads, box.unread, box.batch, now.pid, box.trouble)
        )
    pending = served.state.services.requests if me == mail.PERSON else served.members[me].requests
    requests = (OpenRequest(r.id, r.job, store.text(wording.wish(r))) for r in pending.open)
    return TeamStatus(me, boxes[me].unread, tuple(members), tuple(listed), tuple(requests))
