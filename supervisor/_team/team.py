"""A team's verbs, as one caller may use them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from sqlite3 import Connection
from typing import TypeVar

import attrs
import trio

from .._core.errors import BusyError, InputError
from .._core.outcome import Outcome
from .._runtime.conversations.pooled_slot import PooledSlot
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.run import Run
from .._store import mail, tasks
from .._store.mail import CLIENT, PERSON, Delivery
from .._store.tasks import TeamTask
from .dispatch import MOST_OPEN, earlier
from .questions import Reply, find_turn, refuse_circle, reply_of
from .served import ServedTeam
from .settings import LONGEST_WAIT, check_name
from .status import TeamStatus, status_of

T = TypeVar("T")

LONGEST_TEXT = 100_000
MOST_UNREAD = 1000
MOST_DEPENDENCIES = 100
MOST_QUESTIONS = 20


class Team:
    """Made by `open_team`, to act as the person. Whatever is refused raises `InputError`."""

    def __init__(
        self, served: ServedTeam, address: str = PERSON, slot: PooledSlot | None = None
    ) -> None:
        """`slot` is the conversation that a member calls from, if that is known."""
        self._served = served
        self._state = served.state
        self._store = served.state.store
        self._me = address
        self._member = served.members.get(address)
        self._slot = slot

    def acting_as(self, address: str) -> Team:
        """For a function agent, which has no process by which the socket could know it."""
        self._person_only("act as a member")
        return Team(self._served, self._served.member(address).address)

    async def status(self) -> TeamStatus:
        """Return the team as this caller sees it."""
        return await status_of(self._served, self._me)

    async def mail(self, to: str, text: str, *, request: str | None = None) -> int:
        """Return the message's id once it is on disk. A repeated `request` sends nothing."""
        if to not in (PERSON, CLIENT):
            member = self._served.member(to)
            # Mail starts a turn, so a client from outside could use it to get round the gates.
            if member.settings.gated and self._me == CLIENT:
                raise _needs_leave(to)
        stored = self._text(text)

        def post(db: Connection) -> int:
            if mail.mailbox(db, to).unread >= MOST_UNREAD:
                raise InputError(f"{to} has {MOST_UNREAD} unread messages, which is the limit")
            if to != PERSON:
                self._count(db)
            return mail.post(db, self._me, to, stored)

        id = await self._once(request, ("mail", to, text), post)
        self._state.notify(to)
        return id

    async def read(self, *, wait: float = 0) -> Delivery | None:
        """The oldest batch of mail, the same until it is acknowledged. None if `wait` ran out."""
        if not 0 <= wait <= LONGEST_WAIT:
            raise InputError(f"wait must be from 0 to {LONGEST_WAIT:g} s, not {wait}")
        change = self._state.next_change(self._me)
        if (delivery := await self._read()) or not wait:
            return delivery
        with self._member.reading_mail() if self._member else nullcontext(), self._waiting(wait):
            while delivery is None:
                await change.wait()
                change = self._state.next_change(self._me)
                delivery = await self._read()
        return delivery

    async def ack(self, batch: int) -> None:
        """Say that a `Delivery` has been dealt with, so that the next can be read."""
        await self._store.transact(lambda db: mail.acknowledge(db, self._me, batch))
        self._state.notify(self._me)

    async def ask(self, to: str, text: str, *, wait: float = math.inf) -> Reply:
        """Ask a member, in the conversation that the two of you share, and wait for the answer.

        If `wait` runs out first the turn goes on, and `result` gives the answer later.
        """
        member = self._served.member(to)
        check_wait(wait)
        self._text(text, "question")
        if member.settings.gated and self._me != PERSON:
            raise _needs_leave(to)
        self._check_askable(to)
        await self._store.transact(self._count)
        await member.prepare_to_answer(self._me)
        # Others may have asked meanwhile, and nothing can come between this check and the start.
        self._check_askable(to)
        return await self._reply(member.answer(self._me, text), wait)

    async def result(self, id: str, *, wait: float = math.inf) -> Reply:
        """Return the answer to an earlier `ask` or `say`, waiting for it up to `wait` seconds."""
        check_wait(wait)
        turn = await find_turn(self._served, self._me, check_name(id, "a turn's id"))
        return await self._reply(turn, wait)

    async def dispatch(
        self,
        to: str,
        prompt: str,
        *,
        id: str | None = None,
        after: Iterable[str] = (),
        gate: str | None = None,
        request: str | None = None,
    ) -> str:
        """Return the task's id once it is on disk. Its outcome comes as mail."""
        worker = self._served.member(to)
        after = tuple(dict.fromkeys([after] if isinstance(after, str) else after))
        if len(after) > MOST_DEPENDENCIES:
            raise InputError(f"a task can come after at most {MOST_DEPENDENCIES} others")
        for name in after if id is None else (id, *after):
            check_name(name, "a task's id")
        question = None if gate is None else self._text(gate, "gate")
        if question is None and worker.settings.gated:
            question = f"Every task for {to} needs a person's leave."
        draft = TeamTask("", to, self._text(prompt, "prompt"), (), after, question)
        # A turn that answers a question is no part of the task that the member works on.
        me = self._member
        parent = me.working_on if me and self._slot in (None, me.slot) else None
        added: list[tuple[TeamTask, list[TeamTask]]] = []

        def add(db: Connection) -> str:
            givers = self._givers(db, parent)
            if to in givers:
                raise InputError(f"{to} is waiting for this work, so it cannot be given it")
            if tasks.count_open(db) >= MOST_OPEN:
                raise InputError(f"the team has {MOST_OPEN} open tasks, which is the limit")
            self._count(db)
            task = attrs.evolve(draft, id=id or tasks.free_id(db), givers=givers)
            task = attrs.evolve(task, state="gated" if task.gate else "queued")
            added.append((task, earlier(db, task)))
            tasks.add(db, task)
            if task.gate:
                mail.post(db, mail.RUNTIME, PERSON, f"{task.id} waits at a gate: {task.gate}")
            return task.id

        answer = await self._once(request, ("dispatch", to, prompt, id, after, gate), add)
        for task, before in added:
            self._served.dispatcher.add(task, before)
            self._state.notify(PERSON)
        return answer

    async def report(self, ticket: str, text: str, *, failed: bool = False) -> None:
        """A worker's own word on its task, which is reported when its turn has ended."""
        id, _, number = ticket.partition("@")
        if not (number.isascii() and number.isdigit() and len(number) < 10):
            raise InputError(f"{ticket!r:.80} is not TASK@DISPATCH, such as task-1@1")
        check_name(id, "a task's id")
        stored = self._text(text)

        def record(db: Connection) -> None:
            task = tasks.get(db, id)
            if task.worker != self._me:
                raise InputError(f"only {task.worker} can report on {id}")
            if not tasks.is_current(task, int(number)):
                now = f"{task.state}, after {task.dispatches} of its dispatches began"
                raise InputError(f"the report is stale: {id} is {now}")
            tasks.set_verdict(db, id, failed, stored)

        await self._store.transact(record)
        self._served.member(self._me).reported(id, text, failed=failed)

    async def cancel(self, task: str) -> None:
        """End a task, and skip those that come after it."""
        check_name(task, "a task's id")

        def cancel(db: Connection) -> TeamTask:
            found = tasks.get(db, task)
            if self._me not in (PERSON, *found.givers):
                raise InputError(f"{self._me} cannot cancel {task}, which is {found.givers[0]}'s")
            if not found.is_open and found.state != "cancelled":
                raise InputError(f"{task} is over already: {found.state}")
            return tasks.finish(db, task, "cancelled", f"{self._me} cancelled it.")

        self._served.dispatcher.cancelled(await self._store.transact(cancel))

    async def answer(self, id: str, answer: bool | str) -> None:
        """Decide a gate, which has its task's id, or a request: yes or no, or a question's text."""
        await trio.lowlevel.checkpoint()
        for pending in self._served.requests_for(self._me):
            if request := next((r for r in pending.open if r.id == id), None):
                if request.call is None:
                    self._text(str(answer), "answer")
                pending.answer(id, _yes(answer) if request.call else str(answer))
                return

        def decide(db: Connection) -> TeamTask:
            task = tasks.find(db, check_name(id, "an id"))
            if task is None or task.state != "gated":
                raise InputError(f"nothing named {id} waits for an answer from {self._me}")
            self._person_only("decide a gate")
            self._count(db)
            if not _yes(answer):
                return tasks.finish(db, id, "cancelled", "A person refused it at its gate.")
            tasks.queue(db, id)
            return tasks.get(db, id)

        if (task := await self._store.transact(decide)).is_open:
            self._served.dispatcher.gate_opened(id)
        else:
            self._served.dispatcher.cancelled(task)

    async def say(self, to: str, text: str, *, queue: bool = True) -> Run:
        """Start a turn with exactly these words, which may be a command such as `/clear`."""
        if self._me != PERSON:
            raise InputError(
                "only a person can use `say`. To reach another agent, use `supervisor team mail` "
                "or `supervisor team ask`."
            )
        member = self._served.member(to)
        self._text(text)
        await member.set_stopped(False)
        if not queue and member.slot.busy:
            raise BusyError(f"{to} is busy")
        return Run(member.say(text))

    async def wake(self, address: str) -> None:
        """Undo a stop, start its process, and point it to any mail that it has not dealt with."""
        self._person_only("wake a member")
        await self._served.member(address).wake()

    async def sleep(self, address: str) -> None:
        """End its process once its turns are over. Mail or a task resumes it."""
        self._person_only("put a member to sleep")
        await self._served.member(address).sleep()

    async def stop(self, address: str) -> None:
        """Cancel its turns and end its process. Only `wake` and `say` start it again."""
        self._person_only("stop a member")
        member = self._served.member(address)
        await member.set_stopped(True)
        await member.sleep()

    async def promote(self, address: str) -> None:
        """Replace the coordinator. Its open tasks, and their reports, go to the new one."""
        self._person_only("replace the coordinator")
        self._served.member(address)

        def promote(db: Connection) -> str | None:
            before = tasks.coordinator(db)
            tasks.promote(db, address)
            return before

        before = await self._store.transact(promote)
        if before != address and (replaced := self._served.members.get(before or "")):
            replaced.deny_requests()
        self._state.notify(address)

    def _givers(self, db: Connection, parent: str | None) -> tuple[str, ...]:
        coordinator, depth = tasks.coordinator(db), self._state.settings.depth
        if parent and (task := tasks.get(db, parent)).is_open:
            if len(task.givers) >= depth:
                raise InputError(f"tasks may be nested only {depth} deep, so do this one yourself")
            return (self._me, *task.givers)
        if self._me not in (PERSON, CLIENT, coordinator):
            who = f"the coordinator is {coordinator}" if coordinator else "there is no coordinator"
            raise InputError(f"{self._me} can dispatch only while it works on a task: {who}")
        return (self._me,)

    async def _read(self) -> Delivery | None:
        stored = await self._store.transact(lambda db: mail.read(db, self._me))
        if stored is None:
            return None
        messages = (attrs.evolve(m, text=self._for_me(m.text)) for m in stored.mail)
        return Delivery(stored.id, tuple(messages))

    def _check_askable(self, to: str) -> None:
        member = self._served.member(to)
        if member.stopped:
            raise InputError(f"{to} is stopped until a person wakes it")
        slot = member.answering.get(self._me)
        if slot and len(slot.queue) >= MOST_QUESTIONS:
            raise InputError(
                f"{to} has {MOST_QUESTIONS} open questions of yours, which is the limit"
            )
        refuse_circle(self._served.members, self._me, to)

    async def _reply(self, turn: JobHandle | Outcome, wait: float) -> Reply:
        if wait and isinstance(turn, JobHandle):
            with self._waiting(wait):
                await turn.wait()
        reply = reply_of(turn)
        text = self._for_me(self._store.seal(reply.text))
        return attrs.evolve(reply, text=text, cause=reply.cause and self._store.text(reply.cause))

    @contextmanager
    def _waiting(self, seconds: float) -> Iterator[None]:
        """Bound a wait, and stop the caller's clocks, since waiting for others is not a hang."""
        # A function agent does not say which of its conversations it calls from.
        slots = self._member.slots if self._member else []
        with ExitStack() as stack:
            for slot in slots:
                if self._slot in (None, slot):
                    stack.enter_context(slot.waiting())
            with self._state.services.watcher.timer.move_on_after(seconds):
                yield

    def _for_me(self, sealed: str) -> str:
        return self._served.text_for(self._me, sealed)

    def _count(self, db: Connection) -> None:
        tasks.count_message(db, self._me, self._state.settings.messages)

    def _person_only(self, what: str) -> None:
        if self._me != PERSON:
            raise InputError(f"only a person can {what}")

    def _text(self, text: str, what: str = "message") -> str:
        """Check a text, and return it in the form that the store keeps."""
        if len(text) > LONGEST_TEXT:
            raise InputError(
                f"the {what} is over the limit of {LONGEST_TEXT:,} characters; send a file's path"
            )
        if not text.strip():
            raise InputError(f"the {what} is empty")
        return self._store.seal(text)

    async def _once(self, request: str | None, what: object, act: Callable[[Connection], T]) -> T:
        if request is not None:
            check_name(request, "a request id")
        return await self._store.transact(
            lambda db: mail.once(db, self._me, request, what, lambda: act(db))
        )


def _needs_leave(address: str) -> InputError:
    return InputError(f"all work for {address} needs a person's leave, so dispatch a task to it")


def check_wait(seconds: float) -> None:
    if not seconds >= 0:
        raise InputError(f"wait must be 0 or more, not {seconds}")


def _yes(answer: bool | str) -> bool:
    if isinstance(answer, bool):
        return answer
    if (word := answer.strip().lower()) not in ("yes", "y", "no", "n"):
        raise InputError(f"answer yes or no, not {answer!r:.60}")
    return word.startswith("y")
