"""What a team is doing."""

from sqlite3 import Connection

import attrs

from .._store import mail, tasks, turns
from .._store.tasks import TeamTask
from . import wording
from .member import LiveMember
from .questions import conversations_of
from .served import ServedTeam
from .state import TeamState

FINISHED_TASKS = 20
LATEST_QUESTIONS = 20


@attrs.frozen
class MemberStatus:
    """How one member stands."""

    address: str
    """Its name in the team."""
    state: str
    """Its conversation's state, or `stopped`."""
    coordinator: bool
    """Whether it is the coordinator."""
    unread: int
    """How many messages wait for it."""
    batch: int | None
    """The batch that it has read and not acknowledged, which holds back further pointers."""
    pid: int | None
    """The id of its process, if it has one."""
    trouble: str | None
    """Why its last pointer did not empty its mailbox."""


@attrs.frozen
class OpenRequest:
    """An agent's wish to use a tool, or its question, which `Team.answer` decides."""

    id: str
    """What to give `Team.answer`."""
    job: str
    """The id of the job that waits."""
    text: str
    """What is asked."""


@attrs.frozen
class QuestionStatus:
    """A turn that `Team.ask` started. `Team.result` gives its answer."""

    id: str
    """What to give `Team.result`."""
    asker: str
    """Who asked."""
    member: str
    """Who was asked."""
    status: str
    """The turn's state while it runs, and then the status of its outcome."""


@attrs.frozen
class TeamStatus:
    """The team, as one caller sees it. Secrets are masked."""

    you: str
    """The caller's address."""
    unread: int
    """How many messages wait for the caller."""
    members: tuple[MemberStatus, ...]
    """How each member stands."""
    tasks: tuple[TeamTask, ...]
    """The open ones, and the latest that have finished."""
    requests: tuple[OpenRequest, ...]
    """Those that you can answer. For the person, that includes all that wait for a member."""
    questions: tuple[QuestionStatus, ...] = ()
    """The latest that you have asked or, for the person, that anyone has."""

    @property
    def gates(self) -> tuple[TeamTask, ...]:
        """The tasks that wait at a gate."""
        return tuple(task for task in self.tasks if task.state == "gated")


async def status_of(served: ServedTeam, me: str) -> TeamStatus:
    pairs = conversations_of(served, me)

    def load(db: Connection) -> TeamStatus:
        listed = tasks.listing(db, finished=FINISHED_TASKS)
        asked = turns.latest(db, pairs, LATEST_QUESTIONS)
        return TeamStatus(
            you=me,
            unread=mail.mailbox(db, me).unread,
            members=(),
            tasks=tuple(listed),
            requests=(),
            questions=tuple(QuestionStatus(t.id, *pairs[t.conversation], t.status) for t in asked),
        )

    def load_members(db: Connection) -> tuple[dict[str, mail.Mailbox], str | None]:
        boxes = {address: mail.mailbox(db, address) for address in served.members}
        return boxes, tasks.coordinator(db)

    stored, (boxes, coordinator) = await served.state.store.read(
        lambda db: (load(db), load_members(db))
    )
    members = (
        _member_status(member, boxes[address], coordinator)
        for address, member in served.members.items()
    )
    return attrs.evolve(
        stored,
        members=tuple(members),
        tasks=tuple(_masked(served.state, task) for task in stored.tasks),
        requests=_requests(served, me),
    )


def _member_status(member: LiveMember, box: mail.Mailbox, coordinator: str | None) -> MemberStatus:
    now = member.slot.status
    return MemberStatus(
        address=member.address,
        state="stopped" if box.stopped else now.state,
        coordinator=member.address == coordinator,
        unread=box.unread,
        batch=box.batch,
        pid=now.pid,
        trouble=box.trouble,
    )


def _masked(state: TeamState, task: TeamTask) -> TeamTask:
    return attrs.evolve(
        task,
        prompt=state.shown(task.prompt),
        gate=task.gate and state.shown(task.gate),
        result=state.shown(task.result),
    )


def _requests(served: ServedTeam, me: str) -> tuple[OpenRequest, ...]:
    # A request that has reached the person is open in two places, and is listed once.
    requests = {r.id: r for pending in served.requests_for(me) for r in pending.open}
    seal = served.state.store.seal
    return tuple(
        OpenRequest(request.id, request.job, served.text_for(me, seal(wording.wish(request))))
        for request in requests.values()
    )
