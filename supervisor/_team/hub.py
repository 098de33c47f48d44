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
from .._runtime.supervisor import Supervisor
from .._store import mail, tasks
from .._store.store import Store
from .._watchdog.nursery import open_quiet_nursery
from .dispatch import Dispatcher
from .forward import forwarder
from .office import Office
from .resident import Resident
from .settings import Member, TeamSettings

_hosts = weakref.WeakSet[Store]()


@attrs.frozen(eq=False)
class Hub:
    office: Office
    residents: Mapping[str, Resident]
    dispatcher: Dispatcher

    def resident(self, address: str) -> Resident:
        if address not in self.residents:
            known = ", ".join(self.residents)
            raise InputError(f"no member is named {address!r:.80}; there are {known}")
        return self.residents[address]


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
async def open_hub(
    supervisor: Supervisor,
    members: Mapping[str, Member],
    settings: TeamSettings,
    env: Mapping[str, str],
) -> AsyncIterator[Hub]:
    """Leaving the block interrupts the team's turns, and the next opening carries them on."""
    office = Office(supervisor._runner, settings)
    residents: dict[str, Resident] = {}
    forward = functools.partial(forwarder, office, residents)
    for address, member in members.items():
        # All of it is given, so that nothing stored outlives a change to the config.
        given = attrs.asdict(member, recurse=False, filter=lambda field, _: field.name != "gated")
        given["env"] = {**member.env, **env, "SUPERVISOR_ADDRESS": address}
        conversation = await supervisor._directory.open(f"team/{address}", given)
        residents[address] = Resident(office, address, member, conversation, forward)

    def prepare(db: Connection) -> None:
        for address in (mail.PERSON, *members):
            mail.create(db, address)
        tasks.configure(db, settings.coordinator, list(members))

    await office.store.transact(prepare)
    hub = Hub(office, residents, Dispatcher(office, residents))
    async with open_quiet_nursery() as nursery:
        for resident in residents.values():
            await nursery.start(resident.serve)
        await nursery.start(hub.dispatcher.serve)
        yield hub
        nursery.cancel_scope.cancel()
