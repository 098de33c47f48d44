"""Tell who is calling from the process tree that it is in. This prevents mistakes, no more."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from .._core.errors import InputError
from .._os import tree
from .._os.child import mark_for
from .._store.mail import CLIENT, PERSON
from .served import ServedTeam
from .team import Team


async def identify(served: ServedTeam, peer: int, claimed: str | None) -> Team:
    """Return the team as the caller may use it. Every request passes here before any effect."""
    agents = {
        agent.session.pid: (address, slot, agent)
        for address, member in served.members.items()
        for slot in member.slots
        if (agent := slot.live) and agent.session.pid
    }
    # A person's process may say that it is an MCP client, since that only gives up rights.
    caller = CLIENT if claimed == CLIENT else PERSON
    slot = None
    if (root := await tree.in_thread(lambda: _agent_above(peer, agents))) is not None:
        caller, slot, agent = agents[root]
        if agent.closing:
            raise InputError(f"the process of {caller} that you run in is being ended")
    if claimed not in (None, caller):
        raise InputError(f"you are {caller}, so you cannot act as {claimed!r:.80}")
    return Team(served, caller, slot)


def _agent_above(peer: int, agents: Collection[int]) -> int | None:
    """The agent in whose tree `peer` is, or None if it is a person's."""
    roots = {pid: pid for pid in agents}
    for pid in agents:
        # An agent's orphans go to its reaper, so that is where its tree begins.
        above = [process.pid for process in tree.lineage(pid)[1:]]
        if os.getpid() in above[1:]:
            roots[above[0]] = pid
    if not (line := tree.lineage(peer)):
        raise InputError("your process cannot be seen from the server")
    for process in line:
        if process.pid in roots:
            return roots[process.pid]
    # A job, another team's agent or a leftover of ours is no member, and is no person either.
    for process in line:
        if process.pid != os.getpid() and _is_supervised(process.environ):
            raise InputError("you run under an agent that is not a live member of this team")
    return None


def _is_supervised(variables: Callable[[], Iterable[str]]) -> bool:
    with suppress(*tree.VANISHED):
        return any(n.startswith(mark_for("")) and n not in os.environ for n in variables())
    return False
