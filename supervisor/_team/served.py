"""A team that is being served."""

import fcntl
import functools
import os
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from sqlite3 import Connection

import attrs

from .._core.errors import InputError, StoreError
from .._runtime.supervisor import Supervisor, directory_of, runner_of
from .._store import mail, tasks
from .._store.store import Store
from .._watchdog.nursery import open_quiet_nursery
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


@contextmanager
def only_team(store: Store) -> Iterator[None]:
    """A lock that the kernel drops however we die, and that no clock or reused pid can fool."""
    taken = InputError(f"a team is already being served from the store {store.path or ''}".strip())
    if store in _hosts:
        raise taken
    try:
        path = f"{store.path}-team" if store.path else os.devnull
        fd = os.open(path, os.O_CREAT | os.O_RDONLY, 0o600)
    except OSError as error:
        raise StoreError(f"cannot lock the store {store.path}: {error.strerror}") from None
    try:
        try:
            if store.path:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise taken from None
        _hosts.add(store)
        yield
    finally:
        _hosts.discard(store)
        os.close(fd)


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
        # All of it is given, so that nothing stored outlives a change to the config.
        given = attrs.asdict(wanted, recurse=False, filter=lambda field, _: field.name != "gated")
        given["env"] = {**wanted.env, **env, "SUPERVISOR_ADDRESS": address}
        slot = await directory_of(supervisor).open(f"team/{address}", given)
        members[address] = LiveMember(state, address, wanted, slot, forward)

    def prepare(db: Connection) -> None:
        for address in (mail.PERSON, *settings_of):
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
