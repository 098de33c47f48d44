"""What a person can see of a live supervisor beyond its store, and do to it."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs
import trio

from .._core import events
from .._core.errors import InputError
from .._core.requests import Request, check_answer, in_words
from .._core.text import one_line
from .._runtime.jobs.handle import JobHandle
from .._runtime.jobs.runner import SINGLE
from .._runtime.jobs.spec import Job
from .._runtime.jobs.stored import Supplied
from .._runtime.review import decisions
from .._runtime.supervisor import Supervisor, directory_of, runner_of
from .._store.conversations import TEAM
from .._store.job_rows import JobRow
from .._store.log import JobPlace
from . import messages, overview, summaries
from .clipping import Data

if TYPE_CHECKING:
    from .._team.team import Team

MOST_REMEMBERED = 1_000


class Controls:
    def __init__(
        self, supervisor: Supervisor, team: Team | None, supplied: Supplied | None
    ) -> None:
        """`supplied` is for the revision of a job that this supervisor has not run."""
        self._runner = runner_of(supervisor)
        self.store = self._runner.services.store
        self._supervisor = supervisor
        self._handles = self._runner.running
        self._pending = self._runner.services.requests
        self._team = team
        self._supplied = supplied or Supplied(secrets=os.environ)
        self._shown: dict[str, tuple[Data, str]] = {}
        self._unsuccessful: OrderedDict[str, tuple[Job, JobPlace]] = OrderedDict()
        self._finished: OrderedDict[str, Job] = OrderedDict()

    def remember(self, event: events.Event) -> None:
        """Keep what a retry or a revision needs. The store holds no function and no secret."""
        if not isinstance(event, events.Finished):
            return
        for key, handle in self._handles.items():
            if handle.outcome is event.outcome:
                place = handle.place
                self._finished[key] = handle.job
                # A batch retries its own jobs, and a team its own tasks.
                is_ours = place.batch is None and not (place.conversation or "").startswith(TEAM)
                if is_ours and event.outcome.status != "succeeded":
                    self._unsuccessful[key] = handle.job, place
                break
        for kept in (self._unsuccessful, self._finished):
            if len(kept) > MOST_REMEMBERED:
                kept.popitem(last=False)

    def add_to(self, status: Data) -> None:
        """Add what only this supervisor knows."""
        opened = directory_of(self._supervisor).slots
        for entry in status["conversations"]:
            entry["state"] = "asleep"
            if conversation := opened.get(entry["name"]):
                found = conversation.status
                entry["state"], entry["queued"] = found.state, entry["queued"] + found.queued
        status["owner"] = summaries.name_of(self.store.owner)
        status["retryable"] = list(self._unsuccessful)
        status["has_team"] = self._team is not None
        if any(handle.state == "paused" for handle in self._handles.values()):
            status["pauses"] = self._pauses() or status["pauses"]

    def _pauses(self) -> list[Data]:
        """A row says when its provider was to be tried. A probe may since have put that off."""
        services = self._runner.services
        offset = self.store.wall_clock() - services.watcher.timer.now()
        return [
            {
                "reason": one_line(self.store.secrets.mask(provider.reason), 400),
                "until": round(provider.resumes_at + offset),
            }
            for provider in services.paused_providers
        ]

    def runs(self, key: str) -> bool:
        return key in self._handles

    def waits_for_person(self, row: JobRow) -> bool:
        """Only a job's own supervisor knows whom it waits for. In doubt, it is worth a look."""
        has_asked = any(_is_from(request, row.key) for request in self._pending.open)
        return has_asked or not self.runs(row.key)

    def requests(self) -> list[tuple[Data, str]]:
        """Each is put into words once, since it may be large."""
        known = self._shown
        self._shown = {r.id: known.get(r.id) or self._in_words(r) for r in self._pending.open}
        return list(self._shown.values())

    def _in_words(self, request: Request) -> tuple[Data, str]:
        secrets = self.store.secrets
        key = next((key for key in self._handles if _is_from(request, key)), None)
        tool = secrets.mask(request.call.tool) if request.call else None
        return overview.request(request.id, key, tool, *in_words(request, secrets))

    def answer(self, id: str, answer: bool | str) -> bool:
        """Return whether the request is open here."""
        for request in self._pending.open:
            if request.id == id:
                check_answer(answer, is_call=request.call is not None)
                return self._pending.answer(id, answer)
        return False

    async def revise(self, key: str, feedback: str) -> None:
        supplied = self._supplied
        if job := self._finished.get(key):
            check = job.check if callable(job.check) else None
            supplied = attrs.evolve(supplied, agent=job.agent, secrets=job.env, check=check)
        try:
            await decisions.revise(self._runner, key, feedback, supplied, SINGLE)
        except trio.ClosedResourceError:
            raise InputError("the supervisor has finished") from None
        self._unsuccessful.pop(key, None)

    async def act(self, action: messages.Steering) -> bool:
        """False if it concerns a job that is not this supervisor's to cancel or retry."""
        match action:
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


@contextmanager
def controlling(
    supervisor: Supervisor, team: Team | None = None, supplied: Supplied | None = None
) -> Iterator[Controls]:
    """While the block runs, a request for a person waits for one."""
    services = runner_of(supervisor).services
    controls = Controls(supervisor, team, supplied)
    with services.bus.observe(controls.remember), services.requests.attend():
        yield controls


def _is_from(request: Request, key: str) -> bool:
    """Jobs' ids can repeat, but a request's own id begins with its job's key."""
    return request.id.startswith(key[:8])


def _not_empty(text: str) -> str:
    if not text.strip():
        raise InputError("the message is empty")
    return text
