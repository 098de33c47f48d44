"""What a person can see of a live supervisor beyond its store, and do to it."""

from __future__ import annotations

import heapq
from collections import OrderedDict
from typing import TYPE_CHECKING

import attrs
import trio

from .._core import events
from .._core.calls import as_text, one_line
from .._core.checkpoint import clip
from .._core.errors import InputError
from .._core.requests import Request
from .._runtime.calls import CallWatch
from .._runtime.desk import Answer
from .._runtime.job import Job
from .._runtime.supervisor import Supervisor
from .._store import queries, view
from .._store.log import Filing
from .._store.view import TEAM, Data
from . import messages

if TYPE_CHECKING:
    from .._team.team import Team

MOST_CALLS = 200
MOST_REQUESTS = 50
REQUEST_SIZE = 100_000  # characters; a person should see all that they approve
MOST_RETRIES = 1_000
TELL_SECONDS = 5.0
RETRIED = "Your last attempt did not succeed, and a person has asked for another."


class Controls:
    def __init__(self, supervisor: Supervisor, team: Team | None) -> None:
        self.store = supervisor._services.store
        self._supervisor = supervisor
        self._runs = supervisor._runner.runs
        self._desk = supervisor._services.desk
        self._team = team
        self._shown: dict[str, Data] = {}
        self._unsuccessful: OrderedDict[str, tuple[Job, Filing]] = OrderedDict()

    def remember(self, event: events.Event) -> None:
        """Keep what a retry needs. The store holds neither a job's agent nor its environment."""
        if isinstance(event, events.Finished) and event.outcome.status != "succeeded":
            for key, run in self._runs.items():
                if run.outcome is event.outcome:
                    # A batch retries its own jobs, and a team its own tasks.
                    filing = run._journal.log.filing
                    if filing.batch is None and not (filing.conversation or "").startswith(TEAM):
                        self._unsuccessful[key] = run.job, filing
                    break
            if len(self._unsuccessful) > MOST_RETRIES:
                self._unsuccessful.popitem(last=False)

    def status(self, conversations: list[Data]) -> Data:
        """This also gives `conversations` their states."""
        opened = self._supervisor._directory.opened
        for entry in conversations:
            entry["state"] = "asleep"
            if conversation := opened.get(entry["name"]):
                status = conversation.status
                entry["state"], entry["queued"] = status.state, entry["queued"] + status.queued
        watches = (
            (key, watch)
            for key, run in self._runs.items()
            if run._attempt and run._attempt.journal is run._journal
            for watch in run._attempt.calls.open.values()
        )
        latest = heapq.nlargest(MOST_CALLS, watches, lambda w: w[1].elapsed / w[1].deadline.seconds)
        return {
            "owner": view.owner(*self.store.owner),
            "requests": self._requests(),
            "asks": len(self._desk.requests),
            "calls": [self._call(key, watch) for key, watch in latest],
            "retryable": list(self._unsuccessful),
        }

    def _requests(self) -> list[Data]:
        """The oldest, as many as fit a page. Each is put into words once, since it may be large."""
        known, self._shown, room = self._shown, {}, view.PAGE_SIZE
        for request in self._desk.requests[:MOST_REQUESTS]:
            shown = self._shown[request.id] = known.get(request.id) or self._request(request)
            if (room := room - len(shown["text"])) <= 0:
                break
        return list(self._shown.values())

    def _request(self, request: Request) -> Data:
        secrets, call = self.store.secrets, request.call
        # Ids can repeat, but a request's own begins with its job's key.
        keys = (k for k, run in self._runs.items() if run.id == request.job)
        key = next((k for k in keys if request.id.startswith(k[:8])), None)
        text = request.question or ""
        if call:
            given = call.input
            if call.command and isinstance(given, dict):  # its other options may matter as much
                given = {
                    name: value for name, value in given.items() if value != call.command
                } or None
            text = "\n\n".join(filter(None, (call.command, as_text(secrets.mask_data(given)))))
        return {
            "id": request.id,
            "job": key,
            "tool": call and clip(secrets.mask(call.tool), 200),
            "text": clip(secrets.mask(text), REQUEST_SIZE),
        }

    def _call(self, key: str, watch: CallWatch) -> Data:
        return {
            "job": key,
            "seq": watch.seq,
            "label": one_line(self.store.secrets.mask(_label(watch)), 120),
            "elapsed": round(watch.elapsed, 1),
            "deadline": watch.deadline.seconds,
            "due": round(watch.due, 3),
            "ceiling": watch.deadline.ceiling,
            "paused": watch.paused,
        }

    async def act(self, action: messages.Action) -> bool:
        """False if it concerns a job that is not this supervisor's to cancel or retry."""
        match action:
            case messages.Approve(id):
                self._answer(id, True)
            case messages.Deny(id):
                self._answer(id, False)
            case messages.Answer(id, text):
                self._answer(id, text)
            case messages.Extend(key, seq, seconds):
                watch = self._watch(key, seq)
                if watch.due >= watch.deadline.ceiling:
                    raise InputError(f"it may already run to its ceiling of {watch.due:g} s")
                watch.extend(min(seconds, watch.deadline.ceiling), "a person gave it more time")
            case messages.Stop(key, seq):
                if (watch := self._watch(key, seq)).paused:
                    raise InputError("that call is not running: it waits for an answer")
                watch.stop("a person asked for that", learn=False)
            case messages.Cancel(key) if key in self._runs:
                self._runs[key].cancel()
            case messages.Retry(key) if key in self._unsuccessful:
                await self._retry(key)
            case messages.Tell(key, text):
                await self._tell(key, _not_empty(text))
            case messages.Send(name, text):
                await self._send(name, _not_empty(text))
            case messages.OpenGate(id) | messages.RefuseGate(id):
                if self._team is None:
                    raise InputError("there is no team here, and so no gate")
                await self._team.answer(id, isinstance(action, messages.OpenGate))
            case _:
                return False
        return True

    def _answer(self, id: str, answer: Answer) -> None:
        request = next((request for request in self._desk.requests if request.id == id), None)
        if request is None:
            raise InputError("that request is no longer open")
        if request.call and isinstance(answer, str):
            raise InputError("that is a call, to approve or deny")
        if not request.call and answer is True:
            raise InputError("that is a question, to answer or deny")
        self._desk.answer(id, answer)

    def _watch(self, key: str, seq: int) -> CallWatch:
        run = self._runs.get(key)
        if run and run._attempt and not run._attempt.closing:
            for watch in run._attempt.calls.open.values():
                if watch.journal is run._journal and watch.seq == seq and not watch.stopped:
                    return watch
        raise InputError("that call is not running here")

    async def _retry(self, key: str) -> None:
        checkpoint = await self.store.read(lambda db: queries.checkpoint(db, key))
        if key not in self._unsuccessful:
            raise InputError("it has been retried already")
        job, filing = self._unsuccessful.pop(key)
        if filing.conversation is not None:
            await self._send(filing.conversation, job.prompt, job.images)
            return
        # It gets its attempts and its time again. What it has spent still counts against its caps.
        checkpoint = checkpoint and attrs.evolve(checkpoint, attempts=0, elapsed=0.0)
        try:
            run = self._supervisor._runner.start(
                job, checkpoint=checkpoint, filing=filing, why=RETRIED
            )
        except RuntimeError:
            raise InputError("the supervisor has finished") from None
        run._journal.decide("retry", "a person asked for that")

    async def _tell(self, key: str, text: str) -> None:
        run = self._runs.get(key)
        if not (run and (attempt := run._attempt) and attempt.in_turn):
            raise InputError("that job's agent is not in a turn here")
        taken = None
        with trio.move_on_after(TELL_SECONDS):
            # In the attempt's own task, so that a client that leaves cannot cut a write in half.
            send, receive = trio.open_memory_channel[bool](1)

            async def tell() -> None:
                try:
                    send.send_nowait(await attempt.session.tell(text))
                except Exception:  # which, left to the attempt, would fail the job
                    send.send_nowait(False)

            attempt.start_chore(tell)
            taken = await receive.receive()
        if not taken:
            raise InputError(f"this {run.job.agent.kind} agent did not take a message in mid-turn")
        run._journal.diagnostic(f"a person said: {text}")

    async def _send(self, name: str, text: str, images: tuple[str, ...] = ()) -> None:
        if self._team and name.startswith(TEAM):
            await self._team.say(name.removeprefix(TEAM), text)
            return
        if name not in [status.name for status in await self._supervisor.conversations()]:
            raise InputError("there is no such conversation")
        conversation = await self._supervisor.conversation(name)
        try:
            conversation.send(text, images=images)
        except RuntimeError:
            raise InputError("the supervisor has finished") from None


def _label(watch: CallWatch) -> str:
    """Far longer than is shown, so that a secret is not cut in two before it is masked."""
    command = watch.call.command
    return f"{watch.tool}: {command[:10_000]}" if command else watch.tool


def _not_empty(text: str) -> str:
    if not text.strip():
        raise InputError("the message is empty")
    return text
