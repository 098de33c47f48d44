"""A team's verbs, as one caller may use them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from sqlite3 import Connection
from typing import TypeVar

import attrs
import trio

from .._core.errors import BusyError, InputError
from .._runtime.run import Run
from .._store import mail, tasks
from .._store.mail import PERSON, Delivery
from .._store.tasks import TeamTask
from .dispatch import MOST_OPEN, earlier
from .served import ServedTeam
from .settings import check_name
from .status import TeamStatus, status_of

T = TypeVar("T")

LONGEST_TEXT = 100_000
LONGEST_WAIT = 3600.0
MOST_UNREAD = 1000
MOST_DEPENDENCIES = 100


class Team:
    """Made by `open_team`, to act as the person. Whatever is refused raises `InputError`."""

    def __init__(self, served: ServedTeam, address: str = PERSON) -> None:
        self._served = served
        self._state = served.state
        self._store = served.state.store
        self._me = address

    def acting_as(self, address: str) -> Team:
        """For a function agent, which has no process by which the socket could know it."""
        self._person_only("act as a member")
        return Team(self._served, self._served.member(address).address)

    async def status(self) -> TeamStatus:
        return await status_of(self._served, self._me)

    async def mail(self, to: str, text: str, *, request: str | None = None) -> int:
        """Return the message's id once it is on disk. A repeated `request` sends nothing."""
        if to != PERSON:
            self._served.member(to)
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
        if (delivery := await self._store.transact(self._read)) or not wait:
            return delivery
        member = self._served.members.get(self._me)
        with (
            member.waiting_for_mail() if member else nullcontext(),
            self._state.services.watcher.timer.move_on_after(wait),
        ):
            while delivery is None:
                await change.wait()
                change = self._state.next_change(self._me)
                delivery = await self._store.transact(self._read)
        return delivery

    async def ack(self, batch: int) -> None:
        await self._store.transact(lambda db: mail.acknowledge(db, self._me, batch))
        self._state.notify(self._me)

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
        me = self._served.members.get(self._me)
        parent = me.working_on if me else None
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
        self._served.member(self._me).reported(id, stored, failed=failed)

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
        me = self._served.members.get(self._me)
        pending = me.requests if me else self._state.services.requests
        if request := next((r for r in pending.open if r.id == id), None):
            pending.answer(id, _yes(answer) if request.call else self._text(str(answer), "answer"))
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
                "only a person can use `say`. To reach another agent, use `supervisor team mail`."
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
        await self._served.member(address).slot.sleep()

    async def stop(self, address: str) -> None:
        """Cancel its turns and end its process. Only `wake` and `say` start it again."""
        self._person_only("stop a member")
        member = self._served.member(address)
        await member.set_stopped(True)
        await member.slot.sleep()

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
        if self._me not in (PERSON, coordinator):
            who = f"the coordinator is {coordinator}" if coordinator else "there is no coordinator"
            raise InputError(f"{self._me} can dispatch only while it works on a task: {who}")
        return (self._me,)

    def _read(self, db: Connection) -> Delivery | None:
        return mail.read(db, self._me)

    def _count(self, db: Connection) -> None:
        tasks.count_message(db, self._me, self._state.settings.messages)

    def _person_only(self, what: str) -> None:
        if self._me != PERSON:
            raise InputError(f"only a person can {what}")

    def _text(self, text: str, what: str = "message") -> str:
        if len(text) > LONGEST_TEXT:
            raise InputError(
                f"the {what} is over the limit of {LONGEST_TEXT:,} characters; send a file's path"
            )
        if not text.strip():
            raise InputError(f"the {what} is empty")
        return self._store.text(text)

    async def _once(self, request: str | None, what: object, act: Callable[[Connection], T]) -> T:
        if request is not None:
            check_name(request, "a request id")
        return await self._store.transact(
            lambda db: mail.once(db, self._me, request, what, lambda: act(db))
        )


def _yes(answer: bool | str) -> bool:
    if isinstance(answer, bool):
        return answer
    if (word := answer.strip().lower()) not in ("yes", "y", "no", "n"):
        raise InputError(f"answer yes or no, not {answer!r:.60}")
    return word.startswith("y")
