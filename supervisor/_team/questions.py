"""Questions from one member to another, and the answers to turns that nobody waited for."""

from collections.abc import Mapping
from sqlite3 import Connection

import attrs

from .._core.errors import InputError
from .._core.outcome import Outcome
from .._runtime.jobs.handle import JobHandle
from .._store import queries, tasks, turns
from .._store.mail import PERSON
from .member import LiveMember
from .served import ServedTeam


@attrs.frozen
class Reply:
    """How a member's turn stands. `Team.result` gives it again, by its `id`."""

    id: str
    """The turn's id."""
    status: str
    """The turn's state while it runs, and then the status of its outcome."""
    done: bool
    """Whether the turn has ended."""
    text: str
    """The answer or, until there is one, what the member has said so far."""
    cause: str | None = None
    """Why it did not succeed."""


def reply_of(turn: JobHandle | Outcome) -> Reply:
    if isinstance(turn, JobHandle):
        if turn.outcome is None:
            return Reply(turn.id, turn.state, done=False, text=str(turn.record.text))
        turn = turn.outcome
    cause = turn.cause.message if turn.cause else None
    # The next opening of the team carries an interrupted turn on.
    done = turn.status != "interrupted"
    return Reply(turn.id, turn.status, done=done, text=turn.text, cause=cause)


def refuse_circle(members: Mapping[str, LiveMember], asker: str, asked: str) -> None:
    """Raise `InputError` if `asked` waits for `asker`, directly or through others.

    A question counts as a wait until it is answered, since its asker may begin to wait at any time.
    """
    if asker == asked:
        raise InputError(f"{asker} cannot ask itself")
    chains = [[asked]]
    seen = {asked}
    while chains:
        chain = chains.pop()
        for address, member in members.items():
            if address in seen or not member.is_answering(chain[-1]):
                continue
            if address == asker:
                circle = ", which waits for ".join([*chain[1:], asker])
                raise InputError(
                    f"{asker} cannot ask {asked}, since that would make a circle: {asked} waits "
                    f"for {circle}. Answer first, or send mail."
                )
            seen.add(address)
            chains.append([*chain, address])


def conversations_of(served: ServedTeam, asker: str) -> dict[str, tuple[str, str]]:
    """Return the conversations for questions that `asker` may see, with who asks whom in each."""
    return {
        slot.name: (other, address)
        for address, member in served.members.items()
        for other, slot in member.answering.items()
        if asker in (PERSON, other)
    }


async def find_turn(served: ServedTeam, me: str, id: str) -> JobHandle | Outcome:
    """Find a question that `me` has asked or, for the person, any turn that is not a task."""
    names = set(conversations_of(served, me))
    if me == PERSON:
        names.update(member.slot.name for member in served.members.values())
    store = served.state.store
    if await store.read(lambda db: tasks.find(db, id)):
        raise InputError(f"{id} is a task, so its outcome comes as mail")
    for member in served.members.values():
        for handle in member.turns:
            if handle.id == id and handle.place.conversation in names:
                return handle

    def stored(db: Connection) -> Outcome | None:
        rows = turns.latest(db, names, 1, id)
        return queries.outcome(db, rows[0].key, store.secrets) if rows else None

    if outcome := await store.read(stored):
        return outcome
    raise InputError(f"{me} has started no turn named {id}; the team's status lists the latest")
