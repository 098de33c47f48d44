"""What a person can see of a live supervisor beyond its store, and do to it."""

from __future__ import annotations

import heapq
from collections import OrderedDict
from typing import TYPE_CHECKING

import trio

from .._core import events
from .._core.calls import as_text
from .._core.checkpoint import clip
from .._core.errors import InputError
from .._core.requests import Request
from .._core.text import one_line
from .._runtime.jobs.handle import JobHandle, OpenCallStatus
from .._runtime.jobs.spec import Job
from .._runtime.pending import Answer
from .._runtime.supervisor import Supervisor, directory_of, runner_of
from .._store import view
from .._store.log import JobPlace
from .._store.view import TEAM, Data
from . import messages

if TYPE_CHECKING:
    from .._team.team import Team

MOST_CALLS = 200
MOST_REQUESTS = 50
REQUEST_SIZE = 100_000  # characters; a person should see all that they approve
MOST_RETRIES = 1_000


class Controls:
    def __init__(self, supervisor: Supervisor, team: Team | None) -> None:
        self._runner = runner_of(supervisor)
        self.store = self._runner.services.store
        self._supervisor = supervisor
        self._handles = self._runner.running
        self._pending = self._runner.services.requests
        self._team = team
        self._shown: dict[str, Data] = {}
        self._unsuccessful: OrderedDict[str, tuple[Job, JobPlace]] = OrderedDict()

    def remember(self, event: events.Event) -> None:
        """Keep what a retry needs. The store holds no function and no secret."""
        if isinstance(event, events.Finished) and event.outcome.status != "succeeded":
            for key, handle in self._handles.items():
                if handle.outcome is event.outcome:
                    # A batch retries its own jobs, and a team its own tasks.
                    place = handle.place
                    if place.batch is None and not (place.conversation or "").startswith(TEAM):
                        self._unsuccessful[key] = handle.job, place
                    break
            if len(self._unsuccessful) > MOST_RETRIES:
                self._unsuccessful.popitem(last=False)

    def status(self, conversations: list[Data]) -> Data:
        """This also gives `conversations` their states."""
        opened = directory_of(self._supervisor).slots
        for entry in conversations:
            entry["state"] = "asleep"
            if conversation := opened.get(entry["name"]):
                status = conversation.status
                entry["state"], entry["queued"] = status.state, entry["queued"] + status.queued
        calls = (
            (key, status) for key, handle in self._handles.items() for status in handle.open_calls()
        )
        latest = heapq.nlargest(MOST_CALLS, calls, lambda w: w[1].elapsed / w[1].deadline.seconds)
        return {
            "owner": view.owner(*self.store.owner),
            "requests": self._requests(),
            "asks": len(self._pending.open),
            "calls": [self._call(key, status) for key, status in latest],
            "retryable": list(self._unsuccessful),
            "has_team": self._team is not None,
            "our_batches": sorted({h.place.batch for h in self._handles.values() if h.place.batch}),
            "pauses": self._pauses(),
        }

    def requests_of(self, key: str) -> list[Data]:
        # A request's id begins with its job's key.
        requests = (request for request in self._pending.open if request.id.startswith(key[:8]))
        return [self._shown.get(request.id) or self._request(request) for request in requests]

    def _pauses(self) -> list[Data]:
        """Say why each provider that holds up a job is paused, and when it is next tried."""
        services = self._runner.services
        paused = (handle for handle in self._handles.values() if handle.state == "paused")
        offset = self.store.wall_clock() - services.watcher.timer.now()
        providers = dict.fromkeys(services.provider(h.job.agent.provider) for h in paused)
        return [
            {
                "reason": one_line(self.store.secrets.mask(provider.reason), 400),
                "until": round(provider.resumes_at + offset),
            }
            for provider in providers
            if provider.paused
        ]

    def _requests(self) -> list[Data]:
        """The oldest, as many as fit a page. Each is put into words once, since it may be large."""
        known, self._shown, room = self._shown, {}, view.PAGE_SIZE
        for request in self._pending.open[:MOST_REQUESTS]:
            shown = self._shown[request.id] = known.get(request.id) or self._request(request)
            if (room := room - len(shown["text"])) <= 0:
                break
        return list(self._shown.values())

    def _request(self, request: Request) -> Data:
        secrets, call = self.store.secrets, request.call
        # Ids can repeat, but a request's own begins with its job's key.
        keys = (k for k, handle in self._handles.items() if handle.id == request.job)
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
            "whole": len(text) <= REQUEST_SIZE,
        }

    def _call(self, key: str, status: OpenCallStatus) -> Data:
        return {
            "job": key,
            "seq": status.seq,
            "label": one_line(self.store.secrets.mask(_label(status)), 120),
            "elapsed": round(status.elapsed, 1),
            "deadline": status.deadline.seconds,
            "due": round(status.due, 3),
            "ceiling": status.deadline.ceiling,
            "paused": status.paused,
            "finding": status.evidence and status.evidence.finding,
            "diagnosis": status.evidence and one_line(status.evidence.reason, 500),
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
                self._running(key, "that call is not running here").extend_call(seq, seconds)
            case messages.Stop(key, seq):
                self._running(key, "that call is not running here").stop_call(seq)
            case messages.Cancel(key) if key in self._handles:
                self._handles[key].cancel()
            case messages.Retry(key) if key in self._unsuccessful:
                await self._retry(key)
            case messages.Tell(key, text):
                _not_empty(text)
                await self._running(key, "that job's agent is not in a turn here").tell(text)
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
        request = next((request for request in self._pending.open if request.id == id), None)
        if request is None:
            raise InputError("that request is no longer open")
        if request.call and isinstance(answer, str):
            raise InputError("that is a call, to approve or deny")
        if not request.call and answer is True:
            raise InputError("that is a question, to answer or deny")
        self._pending.answer(id, answer)

    def _running(self, key: str, refusal: str) -> JobHandle:
        if key not in self._handles:
            raise InputError(refusal)
        return self._handles[key]

    async def _retry(self, key: str) -> None:
        job, place = self._unsuccessful[key]
        if place.conversation is not None:
            del self._unsuccessful[key]
            await self._send(place.conversation, job.prompt, job.images)
            return
        try:
            handle = await self._runner.resume(key, job, is_retry=True)
        except trio.ClosedResourceError:
            raise InputError("the supervisor has finished") from None
        self._unsuccessful.pop(key, None)
        handle.note_decision("retry", "a person asked for that")

    async def _send(self, name: str, text: str, images: tuple[str, ...] = ()) -> None:
        if self._team and name.startswith(TEAM):
            await self._team.say(name.removeprefix(TEAM), text)
            return
        if name not in [status.name for status in await self._supervisor.conversations()]:
            raise InputError("there is no such conversation")
        conversation = await self._supervisor.conversation(name)
        try:
            conversation.send(text, images=images)
        except trio.ClosedResourceError:
            raise InputError("the supervisor has finished") from None


def _label(status: OpenCallStatus) -> str:
    """Far longer than is shown, so that a secret is not cut in two before it is masked."""
    command = status.call.command
    return f"{status.call.tool}: {command[:10_000]}" if command else status.call.tool


def _not_empty(text: str) -> str:
    if not text.strip():
        raise InputError("the message is empty")
    return text
