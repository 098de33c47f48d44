"""One member while its team is served: its turns, and the pointers to its mail."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from sqlite3 import Connection
from typing import NoReturn

import attrs
import trio

from .._core.checkpoint import Checkpoint
from .._runtime.conversation import Conversation
from .._runtime.desk import Ask, Desk
from .._runtime.run import Run
from .._store import conversations, mail, queries, tasks
from . import wording
from .office import Office
from .settings import Member

Forwarder = Callable[[str, Callable[[Connection], tuple[str, ...]]], Ask]


class Resident:
    def __init__(
        self,
        office: Office,
        address: str,
        member: Member,
        conversation: Conversation,
        forwarder: Forwarder,
    ) -> None:
        self.address = address
        self.member = member
        self.conversation = conversation
        self.seat = conversation._seat
        self.desk = Desk(None)
        """The requests that other agents have forwarded to this one."""
        self.stopped = False
        self.tasks_in_turn = trio.StrictFIFOLock()
        self.task: tuple[str, Run] | None = None
        self._office = office
        self._forwarder = forwarder
        self._readers = 0
        self._insisted = False  # a person wants a pointer, even to a batch that has been read
        self._nursery: trio.Nursery

    @property
    def working_on(self) -> str | None:
        """The task whose turn it is in."""
        queue = self.seat.queue
        return self.task[0] if self.task and queue and queue[0] is self.task[1] else None

    def start(
        self,
        prompt: str,
        givers: Callable[[Connection], tuple[str, ...]] = lambda db: (),
        *,
        id: str | None = None,
        key: str | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Run:
        job = attrs.evolve(self.conversation._template, prompt=prompt, id=id)
        forward = self._forwarder(self.address, givers)
        run = self.conversation._start(job, key=key, checkpoint=checkpoint, forward=forward)
        if self.stopped:
            run.cancel()
        return run

    def reported(self, task: str, text: str, *, failed: bool) -> None:
        """So that the turn's own outcome agrees with its task's."""
        if self.task and self.task[0] == task:
            self.task[1]._gave_up = text if failed else ""

    def say(self, text: str) -> Run:
        run = self.start(text)
        self._nursery.start_soon(self._follow_words, run)
        return run

    async def set_stopped(self, stopped: bool) -> None:
        """At a person's word."""

        def change(db: Connection) -> None:
            mail.set_stopped(db, self.address, stopped)
            tasks.count_message(db, mail.PERSON, 0)

        await self._office.store.transact(change)
        self.stopped = stopped
        if stopped:
            self.deny_requests()
            for run in self.seat.queue:
                run.cancel()
        self._office.ring(self.address)

    async def wake(self) -> None:
        await self.set_stopped(False)
        self._insisted = True
        await self.conversation.wake()

    def deny_requests(self) -> None:
        for request in self.desk.requests:
            self.desk.answer(request.id, None)

    @contextmanager
    def waiting_for_mail(self) -> Iterator[None]:
        attempt = self.seat.live
        self._readers += 1
        try:
            with attempt.waiting() if attempt else nullcontext():
                yield
        finally:
            self._readers -= 1
            self._office.ring(self.address)

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with self._observing(self._ring_if_idle):
            async with trio.open_nursery() as self._nursery:
                pointer = await self._carry_on()
                task_status.started()
                if pointer:
                    await self._follow_pointer(pointer)
                await self._keep_pointing()

    async def _carry_on(self) -> Run | None:
        """Resume the turns that a shutdown or a kill cut off. The dispatcher resumes its own."""

        def load(db: Connection) -> list[tuple[str, str, str, Checkpoint | None]]:
            turns = conversations.cut_off_turns(db, self.conversation.name)
            return [
                (key, id, prompt, queries.checkpoint(db, key))
                for key, id, prompt in turns
                if not tasks.is_dispatch(db, key) and key not in self._office.runner.runs
            ]

        store, pointer = self._office.store, None
        box, turns = await store.read(lambda db: (mail.mailbox(db, self.address), load(db)))
        self.stopped = box.stopped
        for key, id, prompt, checkpoint in turns:
            if key == box.job:
                pointer = self.start(
                    prompt, self._mail_givers, id=id, key=key, checkpoint=checkpoint
                )
            else:
                run = self.start(prompt, id=id, key=key, checkpoint=checkpoint)
                self._nursery.start_soon(self._follow_words, run)
        return pointer

    async def _keep_pointing(self) -> NoReturn:
        office, address = self._office, self.address
        while True:
            bell = office.bell(address)
            box, coordinator = await office.persist(
                lambda db: (mail.mailbox(db, address), tasks.coordinator(db))
            )
            if not (self.seat.queue or self._readers or box.stopped):
                insisted, self._insisted = self._insisted, False
                if box.needs_pointer or (insisted and box.unread):
                    prompt = wording.pointer(address, coordinator, box.unread)
                    run = self.start(prompt, self._mail_givers)
                    key = run._journal.log.filing.key
                    mail.pointer_started(office.store, address, key, box.newest)
                    await self._follow_pointer(run)
                    continue
            await bell.wait()

    async def _follow_pointer(self, run: Run) -> None:
        office, address, delivered = self._office, self.address, False

        def deliver_once_accepted() -> None:
            nonlocal delivered
            if run._accepted.is_set() and run.outcome is None and not delivered:
                delivered = True
                mail.pointer_spent(office.store, address)

        with self._observing(deliver_once_accepted):
            deliver_once_accepted()
            outcome = await office.runner.finish(run, resumable=True)
        if outcome.status == "interrupted":
            await trio.sleep_forever()  # the supervisor is closing, and we with it
        # Even if it was never accepted, its attempts are spent. New mail or a person buys more.
        mail.pointer_spent(office.store, address)

        def note(db: Connection) -> None:
            box = mail.mailbox(db, address)
            trouble = None
            if outcome.status != "cancelled" and box.unread and not box.needs_pointer:
                trouble = office.store.text(wording.trouble(outcome, box.batch))
            mail.note_trouble(db, address, trouble)
            if trouble and not box.trouble:
                mail.post(db, mail.RUNTIME, mail.PERSON, f"{address} has mail, but {trouble}.")

        await office.persist(note)
        office.ring(mail.PERSON)

    async def _follow_words(self, run: Run) -> None:
        outcome = await self._office.runner.finish(run, resumable=True)
        if run.job.prompt.strip() == "/clear" and outcome.status == "succeeded":
            # It has forgotten any pointer that it did not act on.
            await self._office.persist(lambda db: mail.forget_pointer(db, self.address))
            self._office.ring(self.address)

    def _mail_givers(self, db: Connection) -> tuple[str, ...]:
        return (mail.first_sender(db, self.address),)

    def _ring_if_idle(self) -> None:
        if not self.seat.queue:
            self._office.ring(self.address)

    @contextmanager
    def _observing(self, observer: Callable[[], None]) -> Iterator[None]:
        self.seat.observers.append(observer)
        try:
            yield
        finally:
            self.seat.observers.remove(observer)
