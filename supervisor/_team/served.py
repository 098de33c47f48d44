"""A team that is being served."""

import functools
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext
from sqlite3 import Connection
from typing import Any

import attrs

from .._core.errors import InputError, StoreError
from .._os.file_lock import FileLock
from .._runtime.jobs.place import refuse_on_host
from .._runtime.pending import PendingRequests
from .._runtime.supervisor import Supervisor, directory_of, runner_of
from .._store import mail, tasks
from .._store.engine.store import Store
from .._watchdog.nursery import open_quiet_nursery
from ..agents import _team_server
from .dispatch import Dispatcher
from .forward import forwarder
from .member import LiveMember
from .settings import Member, TeamSettings
from .state import TeamState

_hosts = weakref.WeakSet[Store]()


@attrs.frozen(eq=False)
class ServedTeam:
    """The parts of a team while it is served. `serve_team` owns them."""

    state: TeamState
    members: Mapping[str, LiveMember]
    dispatcher: Dispatcher

    def member(self, address: str) -> LiveMember:
        if address not in self.members:
            known = ", ".join(self.members)
            raise InputError(f"no member is named {address!r:.80}; there are {known}")
        return self.members[address]

    def requests_for(self, address: str) -> list[PendingRequests]:
        """Return the places where requests wait that this caller may answer."""
        if address == mail.PERSON:
            return [self.state.services.requests, self.state.forwarded]
        if address in self.members:
            return [self.members[address].requests]
        return []

    def text_for(self, address: str, sealed: str) -> str:
        """A member acts on what it reads, so it gets the text whole. For others it is masked."""
        if address in self.members:
            return self.state.store.secrets.unseal(sealed)
        return self.state.shown(sealed)


@contextmanager
def only_team(store: Store) -> Iterator[None]:
    """A lock that the kernel drops however we die, and that no clock or reused pid can fool."""
    taken = InputError(f"a team is already being served from the store {store.path or ''}".strip())
    if store in _hosts:
        raise taken
    try:
        lock = FileLock(f"{store.path}-team") if store.path else nullcontext()
    except BlockingIOError:
        raise taken from None
    except OSError as error:
        raise StoreError(f"cannot lock the store {store.path}: {error.strerror}") from None
    _hosts.add(store)
    try:
        with lock:
            yield
    finally:
        _hosts.discard(store)


def _conversation_settings(address: str, member: Member, team: Mapping[str, str]) -> dict[str, Any]:
    """Every setting is given, so that nothing stored outlives a change to the config."""
    env = {**member.env, **team, "SUPERVISOR_ADDRESS": address}
    if "SUPERVISOR_SOCKET" in team and _takes_tools(member):
        env[_team_server.OFFERED] = "1"
    return {
        "agent": member.agent,
        "cwd": member.cwd,
        "model": member.model,
        "limits": member.limits,
        "env": env,
    }


def _takes_tools(member: Member) -> bool:
    can_take = member.agent.kind in _team_server.KINDS
    return member.mcp and can_take and _team_server.sdk_is_installed()


@asynccontextmanager
async def serve_team(
    supervisor: Supervisor,
    settings_of: Mapping[str, Member],
    settings: TeamSettings,
    env: Mapping[str, str],
) -> AsyncIterator[ServedTeam]:
    """Leaving the block interrupts the team's turns, and the next opening carries them on."""
    state = TeamState(runner_of(supervisor), settings)
    members: dict[str, LiveMember] = {}
    forward = functools.partial(forwarder, state, members)
    for address, wanted in settings_of.items():
        refuse_on_host(wanted.agent, "a team")  # It could not reach the socket.
        given = _conversation_settings(address, wanted, env)
        open_slot = functools.partial(directory_of(supervisor).open, given=given)
        slot = await open_slot(f"team/{address}")
        members[address] = LiveMember(state, address, wanted, slot, open_slot, forward)

    def prepare(db: Connection) -> None:
        for address in (mail.PERSON, mail.CLIENT, *settings_of):
            mail.create(db, address)
        tasks.configure(db, settings.coordinator, list(settings_of))

    await state.store.transact(prepare)
    served = ServedTeam(state, members, Dispatcher(state, members))
    async with open_quiet_nursery() as nursery:
        for member in members.values():
            await nursery.start(member.serve)
        await nursery.start(served.dispatcher.serve)
        yield served
        nursery.cancel_scope.cancel()
