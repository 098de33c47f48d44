"""One member while its team is served: its turns, and the pointers to its mail."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from sqlite3 import Connection
from typing import NoReturn

import attrs
import trio

from .._core.errors import InputError
from .._runtime.conversations.pooled_slot import PooledSlot
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.spec import limits_for
from .._runtime.pending import Ask, PendingRequests
from .._store import conversations, history, mail, queries, tasks
from ..agents import _team_server
from . import wording
from .settings import Member
from .state import TeamState

Forwarder = Callable[[str, Callable[[Connection], tuple[str, ...]]], Ask]


class LiveMember:
    """Starts a member's jobs, and tells it when it has mail. The `ServedTeam` owns it."""

    def __init__(
        self,
        state: TeamState,
        address: str,
        member: Member,
        slot: PooledSlot,
        open_slot: Callable[[str], Awaitable[PooledSlot]],
        forwarder: Forwarder,
    ) -> None:
        self.address = address
        self.settings = member
        self.slot = slot
        """Its own conversation, which takes its tasks, its mail and what the person says."""
        self.answering: dict[str, PooledSlot] = {}
        """One more conversation for each asker of questions, by the asker's address."""
        self.has_tools: bool = _team_server.OFFERED in slot.template.env
        self.approval_seconds: float = limits_for(slot.template, state.services.limits).approval
        self.requests: PendingRequests = PendingRequests(None)
        """The requests that other agents have forwarded to this one."""
        self.stopped: bool = False
        self.tasks_in_turn: trio.StrictFIFOLock = trio.StrictFIFOLock()
        self.task: tuple[str, JobHandle] | None = None
        self._state = state
        self._open_slot = open_slot
        self._forwarder = forwarder
        self._readers = 0
        self._insisted = False  # a person wants a pointer, even to a batch that has been read
        self._nursery: trio.Nursery

    @property
    def working_on(self) -> str | None:
        """The task whose turn it is in."""
        queue = self.slot.queue
        return self.task[0] if self.task and queue and queue[0] is self.task[1] else None

    @property
    def slots(self) -> list[PooledSlot]:
        return [self.slot, *self.answering.values()]

    @property
    def turns(self) -> list[JobHandle]:
        """Those that run or are queued, in any of its conversations."""
        return [handle for slot in self.slots for handle in slot.queue]

    def is_answering(self, asker: str) -> bool:
        return asker in self.answering and self.answering[asker].busy

    def start(
        self,
        prompt: str,
        givers: Callable[[Connection], tuple[str, ...]] = lambda db: (),
        *,
        slot: PooledSlot | None = None,
        id: str | None = None,
        key: str | None = None,
    ) -> JobHandle:
        slot = slot or self.slot
        job = attrs.evolve(slot.template, prompt=prompt, id=id)
        handle = slot.start(job, key=key, forward=self._forwarder(self.address, givers))
        if self.stopped:
            handle.cancel()
        return handle

    async def resume(
        self,
        key: str,
        prompt: str,
        givers: Callable[[Connection], tuple[str, ...]] = lambda db: (),
        *,
        slot: PooledSlot | None = None,
    ) -> JobHandle:
        slot = slot or self.slot
        job = attrs.evolve(slot.template, prompt=prompt)
        handle = await slot.resume(key, job, forward=self._forwarder(self.address, givers))
        if self.stopped:
            handle.cancel()
        return handle

    def reported(self, task: str, text: str, *, failed: bool) -> None:
        """So that the turn's own outcome agrees with its task's."""
        if self.task and self.task[0] == task:
            self.task[1].gave_up = text if failed else ""

    def say(self, text: str) -> JobHandle:
        handle = self.start(text)
        self._nursery.start_soon(self._follow_words, handle)
        return handle

    async def prepare_to_answer(self, asker: str) -> None:
        if asker not in self.answering:
            self.answering[asker] = await self._open_slot(f"{self.slot.name}/{asker}")

    def answer(self, asker: str, question: str) -> JobHandle:
        """Start a turn in the conversation that `prepare_to_answer` has opened."""
        # It has no givers: the asker is busy waiting, so any request goes straight to the person.
        prompt = wording.question(asker, self.address, question)
        handle = self.start(prompt, slot=self.answering[asker])
        self._nursery.start_soon(self._follow_words, handle)
        return handle

    async def sleep(self) -> None:
        for slot in self.slots:
            await slot.sleep()

    async def set_stopped(self, stopped: bool) -> None:
        """At a person's word."""

        def change(db: Connection) -> None:
            mail.set_stopped(db, self.address, stopped)
            tasks.count_message(db, mail.PERSON, 0)

        await self._state.store.transact(change)
        self.stopped = stopped
        if stopped:
            self.deny_requests()
            for handle in self.turns:
                handle.cancel()
        self._state.notify(self.address)

    async def wake(self) -> None:
        await self.set_stopped(False)
        self._insisted = True
        await self.slot.wake()

    def deny_requests(self) -> None:
        for request in self.requests.open:
            self.requests.answer(request.id, None)

    @contextmanager
    def reading_mail(self) -> Iterator[None]:
        """While it waits for mail, it needs no turn that points to it."""
        self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            self._state.notify(self.address)

    async def wait_until_mail_is_left(self) -> None:
        """Wait until it is idle, and is owed no further turn for the mail that it has."""
        state = self._state
        while True:
            change = state.next_change(self.address)
            box = await state.persist(lambda db: mail.mailbox(db, self.address))
            if not (self.slot.queue or self._readers or box.needs_pointer):
                return
            await change.wait()

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with self.slot.observe(self._notify_if_idle):
            async with trio.open_nursery() as self._nursery:
                pointer = await self._carry_on()
                task_status.started()
                if pointer:
                    await self._follow_pointer(pointer)
                await self._keep_pointing()

    async def _carry_on(self) -> JobHandle | None:
        """Resume the turns that a shutdown or a kill cut off. The dispatcher resumes its own."""
        store = self._state.store
        box = await store.read(lambda db: mail.mailbox(db, self.address))
        self.stopped = box.stopped
        prefix = f"{self.slot.name}/"
        for name, _ in await store.read(conversations.listing):
            if name.startswith(prefix):
                await self.prepare_to_answer(name.removeprefix(prefix))
        pointer = None
        for slot in self.slots:
            for key, prompt in await store.transact(partial(self._cut_off_turns, slot.name)):
                if key == box.job:
                    pointer = await self.resume(key, prompt, self._mail_givers)
                else:
                    turn = await self.resume(key, prompt, slot=slot)
                    self._nursery.start_soon(self._follow_words, turn)
        return pointer

    def _cut_off_turns(self, conversation: str, db: Connection) -> list[tuple[str, str]]:
        """Return keys and prompts. A turn whose prompt holds a secret that we lack is cancelled."""
        turns = []
        for key, id, _ in conversations.cut_off_turns(db, conversation):
            if tasks.is_dispatch(db, key) or key in self._state.runner.running:
                continue
            try:
                prompt = queries.prompt_to_run(db, key, self._state.store.secrets)
            except InputError as error:
                history.request_cancel(db, key)
                text = f"The turn {id} of {self.address} was cut off, and cannot go on: {error}"
                mail.post(db, mail.RUNTIME, mail.PERSON, text)
            else:
                turns.append((key, prompt))
        return turns

    async def _keep_pointing(self) -> NoReturn:
        state, address = self._state, self.address
        while True:
            change = state.next_change(address)
            box, coordinator = await state.persist(
                lambda db: (mail.mailbox(db, address), tasks.coordinator(db))
            )
            await state.hold_if_closing()
            if not (self.slot.queue or self._readers or box.stopped):
                insisted, self._insisted = self._insisted, False
                if box.needs_pointer or (insisted and box.unread):
                    prompt = wording.pointer(address, coordinator, box.unread, tools=self.has_tools)
                    handle = self.start(prompt, self._mail_givers)
                    key = handle.place.key
                    mail.pointer_started(state.store, address, key, box.newest)
                    await self._follow_pointer(handle)
                    continue
            await change.wait()

    async def _follow_pointer(self, handle: JobHandle) -> None:
        state, address, delivered = self._state, self.address, False

        def deliver_once_accepted() -> None:
            nonlocal delivered
            if handle.accepted and handle.outcome is None and not delivered:
                delivered = True
                mail.pointer_spent(state.store, address)

        with self.slot.observe(deliver_once_accepted):
            deliver_once_accepted()
            outcome = await handle.finish(resumable=True)
        if outcome.status == "interrupted":
            await trio.sleep_forever()  # the supervisor is closing, and we with it
        # Even if it was never accepted, its attempts are spent. New mail or a person buys more.
        mail.pointer_spent(state.store, address)

        def note(db: Connection) -> None:
            box = mail.mailbox(db, address)
            trouble = None
            if outcome.status != "cancelled" and box.unread and not box.needs_pointer:
                trouble = state.store.text(wording.trouble(outcome, box.batch))
            mail.note_trouble(db, address, trouble)
            if trouble and not box.trouble:
                mail.post(db, mail.RUNTIME, mail.PERSON, f"{address} has mail, but {trouble}.")

        await state.persist(note)
        state.notify(mail.PERSON)

    async def _follow_words(self, handle: JobHandle) -> None:
        outcome = await handle.finish(resumable=True)
        if handle.job.prompt.strip() == "/clear" and outcome.status == "succeeded":
            # It has forgotten any pointer that it did not act on.
            await self._state.persist(lambda db: mail.forget_pointer(db, self.address))
            self._state.notify(self.address)

    def _mail_givers(self, db: Connection) -> tuple[str, ...]:
        return (mail.first_sender(db, self.address),)

    def _notify_if_idle(self) -> None:
        if not self.slot.queue:
            self._state.notify(self.address)
