"""An agent that is kept, and talked to. A job is a conversation of one turn."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

import attrs
import trio

from .._core.checkpoint import Checkpoint
from .._core.errors import BusyError, InputError
from .._core.events import State
from .._core.outcome import Outcome
from .._core.secrets import MASK, looks_secret
from .._core.settings import Limits, PoolSettings
from .._os import tree
from .._store import conversations
from .._store.codec import storable
from .._store.log import Filing
from .._watchdog.timer import off_loop, on_mock_clock
from ..agents import ProcessAgent
from ..agents._registry import agent_from, settings_of
from .desk import Ask
from .job import Job, Path, launch_for, preflight
from .pool import Pool, PooledSeat
from .run import Run
from .runner import RESTARTED, Runner
from .turn import Turn

UNPROMPTED = "Deal with the background work that has just reported back."


@attrs.frozen
class ConversationStatus:
    name: str
    state: State | Literal["idle", "asleep"]
    queued: int = 0
    """Messages behind the one that is being served."""
    pid: int | None = None
    conversation_id: str | None = None
    """The agent's own id, which `/clear` changes."""


class Conversation:
    """Made by `Supervisor.conversation`."""

    def __init__(self, runner: Runner, seat: PooledSeat, template: Job) -> None:
        self.name = seat.name
        self._runner = runner
        self._seat = seat
        self._template = template
        seat.on_unprompted = self._adopt

    def send(self, text: str, *, images: Iterable[Path] = (), queue: bool = True) -> Run:
        """Start a turn, after any that are ahead. Without `queue`, that raises `BusyError`."""
        if self._busy and not queue:
            raise BusyError(f"{self.name} is busy")
        return self._start(attrs.evolve(self._template, prompt=text, images=images))

    async def wake(self) -> None:
        """Start its process ahead of a message. Raises `InputError` if it cannot start."""
        seat, job = self._seat, self._template
        await off_loop(lambda: preflight(job))
        if seat.queue or seat.live:
            return
        # A run that is over already: it holds the place, and nothing of it is stored.
        run = self._runner.prepare(attrs.evolve(job, id=self.name), Filing())
        run._journal.state = "done"
        seat.queue.append(run)
        try:
            await seat.claim(run)
            real = isinstance(job.agent, ProcessAgent) and not on_mock_clock()
            if seat.may_have_leftovers and real:
                await tree.end_marked(seat.mark)
            seat.may_have_leftovers = False
            launch = attrs.evolve(launch_for(job), resume=seat.conversation_id)
            await seat.occupy(job.agent, launch, run._journal)
        finally:
            seat.release(run)

    async def sleep(self) -> None:
        """End its process once its turns are over. The next message resumes it."""
        await trio.lowlevel.checkpoint()
        while self._seat.queue:
            await self._seat.wait_for_change()
        await self._seat.vacate()

    @property
    def status(self) -> ConversationStatus:
        seat, live = self._seat, self._seat.live
        state: State | Literal["idle", "asleep"] = "asleep"
        if seat.queue:
            state = "working" if seat.queue[0].state == "done" else seat.queue[0].state
        elif live:
            state = "idle" if seat.is_idle else "monitoring"
        pid = live.session.pid if live else None
        behind = max(0, len(seat.queue) - 1)
        return ConversationStatus(self.name, state, behind, pid, seat.conversation_id)

    async def history(self, last: int = 100) -> list[tuple[str, Outcome | None]]:
        """Messages with their outcomes, oldest first. An unfinished turn has None."""
        store = self._runner.services.store
        return await store.read(lambda db: conversations.recent_turns(db, self.name, last))

    @property
    def _busy(self) -> bool:
        return any(run.state != "done" for run in self._seat.queue)

    def _start(
        self,
        job: Job,
        *,
        key: str | None = None,
        checkpoint: Checkpoint | None = None,
        forward: Ask | None = None,
        unprompted: bool = False,
    ) -> Run:
        """With the `key` and `checkpoint` of a turn that was cut off, this carries it on."""
        filing = Filing(key or Filing().key, conversation=self.name)
        run = self._runner.prepare(job, filing, checkpoint)
        why = RESTARTED if checkpoint else ""
        turn = Turn(self._runner.services, self._seat, run, why, unprompted=unprompted)
        self._runner.spawn(run, turn.take)
        self._seat.queue.append(run)
        if forward:
            self._seat.forwards[run] = forward
        return run

    def _adopt(self) -> None:
        attempt = self._seat.attempt
        assert attempt is not None
        run = next((run for run in self._seat.queue if run.state != "done"), None)
        with suppress(RuntimeError):  # the supervisor is closing, and the process ends with it
            run = run or self._start(
                attrs.evolve(self._template, prompt=UNPROMPTED), unprompted=True
            )
            run._journal.begin()
            run._attempt = attempt
            attempt.take_on(run._journal)


class Directory:
    """The conversations that this supervisor has opened, by name."""

    def __init__(self, runner: Runner, nursery: trio.Nursery, settings: PoolSettings) -> None:
        self._runner = runner
        self._store = runner.services.store
        self._nursery = nursery
        self._pool = Pool(settings)
        self._opening = trio.Lock()
        self._closed = trio.Event()
        self.opened: dict[str, Conversation] = {}

    async def open(self, key: str | Sequence[str], given: dict[str, Any]) -> Conversation:
        name = key if isinstance(key, str) else "/".join(map(_escape, key))
        if not name.strip() or name != storable(name):
            raise InputError(f"a conversation cannot be named {name!r}")
        async with self._opening:
            if (conversation := self.opened.get(name)) is None:
                return await self._claim(name, given)
            if given:  # a live process keeps the settings that it began with
                template, record = self._record(attrs.evolve(conversation._template, **given))
                await self._store.transact(lambda db: conversations.save(db, name, record))
                conversation._template = template
            return conversation

    async def _claim(self, name: str, given: dict[str, Any]) -> Conversation:
        store = self._store

        stored = await store.read(lambda db: conversations.load(db, name))
        settings = _restore(name, stored or {}, given)
        template, record = self._record(Job(UNPROMPTED, **settings, **given))
        place = store.path or (store.owner, id(self))
        mark = hashlib.sha256(repr((place, name)).encode()).hexdigest()[:16]
        seat = PooledSeat(self._runner.services, self._nursery, mark, name, self._pool)
        seat.may_have_leftovers = stored is not None
        seat.conversation_id = await store.transact(
            lambda db: conversations.claim(db, name, record, store.wall_clock(), store.owner)
        )
        self._nursery.start_soon(self._hold, seat)
        self.opened[name] = Conversation(self._runner, seat, template)
        return self.opened[name]

    def _record(self, job: Job) -> tuple[Job, str]:
        job = attrs.evolve(job, cwd=launch_for(job).cwd)
        for variables in (job.env, job.agent.secrets):
            self._store.secrets.add(variables)
        return job, self._store.encode(_settings(job))

    async def _hold(self, seat: PooledSeat) -> None:
        try:
            await self._closed.wait()
        finally:
            with trio.CancelScope(shield=True):  # an attempt bounds its own ending
                await seat.vacate()
            conversations.release(self._store, seat.name)

    async def statuses(self) -> list[ConversationStatus]:
        return [
            self.opened[name].status
            if name in self.opened
            else ConversationStatus(name, "asleep", conversation_id=id)
            for name, id in await self._store.read(conversations.listing)
        ]

    def close(self) -> None:
        self._closed.set()


def _escape(part: str) -> str:
    return part.replace("%", "%25").replace("/", "%2F")


def _settings(job: Job) -> dict[str, Any]:
    limits = attrs.asdict(job.limits) if isinstance(job.limits, Limits) else dict(job.limits)
    env = {name: value for name, value in job.env.items() if not looks_secret(name, value)}
    agent = settings_of(job.agent)
    return {"agent": agent, "cwd": job.cwd, "model": job.model, "env": env, "limits": limits}


def _restore(name: str, stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    settings = {key: value for key, value in stored.items() if key not in given}
    for key, value in settings.items():
        if MASK in repr(value) or (key == "agent" and value is None):
            raise InputError(f"the store cannot hold the {key} of {name}, so pass it again")
    if "agent" in settings:
        settings["agent"] = agent_from(settings["agent"])
    return settings
