"""An agent that is kept, and talked to. Each message to it is a job."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import trio

from ..._core.errors import BusyError, InputError, check_strings
from ..._core.outcome import Outcome
from ..._core.secrets import MASK
from ..._core.settings import PoolSettings
from ..._store import conversations
from ..._store.codec import storable
from ..._store.engine.store import Store
from ...agents._interface import as_agent
from ..jobs.run import Run
from ..jobs.runner import Runner
from ..jobs.spec import Job, Path, launch_for
from ..jobs.stored import Supplied, from_stored, to_stored
from .pool import Pool
from .pooled_slot import UNPROMPTED, ConversationStatus, PooledSlot


class Conversation:
    """An agent that keeps its history between messages. `Supervisor.conversation` makes one.

    Each message starts a turn, which is supervised as a job is. The conversation outlives both its
    agent's process and the supervisor.
    """

    def __init__(self, slot: PooledSlot, store: Store) -> None:
        self.name: str = slot.name
        """Its key, with the parts joined by slashes."""
        self._slot = slot
        self._store = store

    def send(self, text: str, *, images: Iterable[Path] = (), queue: bool = True) -> Run:
        """Start a turn after any that are ahead of it, and return at once. With ``queue=False``, a
        conversation that is busy raises `BusyError`.
        """
        slot = self._slot
        if slot.busy and not queue:
            raise BusyError(f"{self.name} is busy")
        return Run(slot.start(attrs.evolve(slot.template, prompt=text, images=images)))

    async def wake(self) -> None:
        """Start its process ahead of a message. Raises `InputError` if it cannot start."""
        await self._slot.wake()

    async def sleep(self) -> None:
        """End its process once its turns are over. The next message resumes it."""
        await self._slot.sleep()

    @property
    def status(self) -> ConversationStatus:
        """How it stands now."""
        return self._slot.status

    async def history(self, last: int = 100) -> list[tuple[str, Outcome | None]]:
        """Return the last messages with their outcomes, oldest first. A turn that has not ended, or
        that a kill cut off, has None.
        """
        store = self._store
        return await store.read(
            lambda db: conversations.recent_turns(db, self.name, last, store.secrets)
        )


class Directory:
    """The conversations that this supervisor has opened, by name."""

    def __init__(self, runner: Runner, nursery: trio.Nursery, settings: PoolSettings) -> None:
        self._runner = runner
        self._store = runner.services.store
        self._nursery = nursery
        self._pool = Pool(settings)
        self._opening = trio.Lock()
        self._closed = trio.Event()
        self._conversations: dict[str, Conversation] = {}
        self.slots: dict[str, PooledSlot] = {}

    async def conversation(self, key: str | Sequence[str], given: dict[str, Any]) -> Conversation:
        slot = await self.open(key, given)
        return self._conversations.setdefault(slot.name, Conversation(slot, self._store))

    async def open(self, key: str | Sequence[str], given: dict[str, Any]) -> PooledSlot:
        """Find or make a conversation. Settings that are not `given` stay as they were stored."""
        name = key if isinstance(key, str) else "/".join(map(_escape, check_strings("key", key)))
        if not name.strip() or name != storable(name):
            raise InputError(f"a conversation cannot be named {name!r}")
        async with self._opening:
            if (slot := self.slots.get(name)) is None:
                return await self._claim(name, given)
            if given:  # A process that is live keeps the settings that it began with.
                template, record = self._record(attrs.evolve(slot.template, **given))
                await self._store.transact(lambda db: conversations.save(db, name, record))
                slot.template = template
            return slot

    async def _claim(self, name: str, given: dict[str, Any]) -> PooledSlot:
        store = self._store
        stored = await store.read(lambda db: conversations.load(db, name))
        job = (
            _restore(name, store.secrets.unseal_data(stored), given) if stored else Job(UNPROMPTED)
        )
        template, record = self._record(attrs.evolve(job, **given))
        conversation_id = await store.transact(
            lambda db: conversations.claim(db, name, record, store.wall_clock(), store.owner)
        )
        where = store.path or (store.owner, id(self))
        slot = self.slots[name] = PooledSlot(
            self._runner,
            self._nursery,
            self._pool,
            key=hashlib.sha256(repr((where, name)).encode()).hexdigest()[:16],
            name=name,
            template=template,
            conversation_id=conversation_id,
            may_have_leftovers=stored is not None,
        )
        self._nursery.start_soon(self._hold, slot)
        return slot

    def _record(self, job: Job) -> tuple[Job, str]:
        job = attrs.evolve(job, cwd=launch_for(job).cwd)
        for variables in (job.env, job.agent.secrets):
            self._store.secrets.add(variables)
        # A conversation stays with the agent that has its history, so it needs no fallback.
        alone = (
            attrs.evolve(job, agent=attrs.evolve(job.agent, fallback=()))
            if job.agent.fallback
            else job
        )
        return job, self._store.encode_sealed(to_stored(alone))

    async def _hold(self, slot: PooledSlot) -> None:
        try:
            await self._closed.wait()
        finally:
            with trio.CancelScope(shield=True):  # An agent bounds its own ending.
                await slot.vacate()
            conversations.release(self._store, slot.name)

    async def statuses(self) -> list[ConversationStatus]:
        return [
            self.slots[name].status
            if name in self.slots
            else ConversationStatus(name, "asleep", conversation_id=id)
            for name, id in await self._store.read(conversations.listing)
        ]

    def close(self) -> None:
        self._closed.set()


def _escape(part: str) -> str:
    return part.replace("%", "%25").replace("/", "%2F")


def _restore(name: str, stored: dict[str, Any], given: dict[str, Any]) -> Job:
    """Return what is stored of the settings that are not given."""
    replaced = {
        *given,
        *(["secret_env"] if "env" in given else []),
        *(["agents"] if "agent" in given else []),
    }
    kept = {key: value for key, value in stored.items() if key not in replaced}
    for key, value in kept.items():
        if MASK in repr(value):
            raise InputError(f"the store cannot hold the {key} of {name}, so pass it again")
    agent = as_agent(given["agent"]) if "agent" in given else None
    return from_stored(
        kept, UNPROMPTED, Supplied(agent=agent, secrets=given.get("env", {})), what=name
    )
