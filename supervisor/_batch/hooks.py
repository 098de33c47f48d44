"""The user's own commands, `on_event` and `notify`, which tell a person how a batch is going."""

import json
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import attrs
import trio

from .._core.checkpoint import clip
from .._core.outcome import Outcome
from .._core.text import one_line
from .._os.child import run_briefly
from .._os.environment import child_environment
from .._runtime.services import Services
from .._store import job_rows
from .._store.requests import Waiting
from .._watchdog.nursery import open_quiet_nursery
from .._watchdog.timer import Timer
from .summary import why_held

Command = str | Sequence[str]

HOOK_SECONDS = 60.0
AT_ONCE = 8
HEAD_START = 0.5  # Quick hooks get their events in order, and a slow one delays the next this long.
LAST_EVENTS = 10.0
WHEN_STOPPING = 2.0
MOST_COMPLAINTS = 3
LONGEST_REQUEST = 20_000


async def run_hook(command: Command, text: str, timer: Timer, seconds: float) -> str | None:
    """Run a command with `text` on its stdin, and return what went wrong, if anything did."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    with timer.move_on_after(seconds):
        try:
            env = child_environment({})
            done = await run_briefly(argv, env=env, cwd=os.getcwd(), stdin=text.encode(), keep=1)
        except OSError as error:
            return f"could not start: {error.strerror}"
        if done.returncode == 0:
            return None
        return f"exited with {done.returncode}: {one_line(done.stderr, 300)}"
    return f"did not finish in {seconds:g} s"


@attrs.frozen
class _Notice:
    line: str
    at: float


class EventHook:
    """Runs the `on_event` command once for each event. Nothing else ever waits for it."""

    def __init__(
        self, command: Command | None, services: Services, batch: str, say: Callable[[str], object]
    ) -> None:
        self._command = command
        self._store = services.store
        self._timer = services.watcher.timer
        self._batch = batch
        self._say = say
        # There is no bound, since events are small, and there are only a few for each job.
        self._send, self._receive = trio.open_memory_channel[_Notice](float("inf"))
        self._untold = 0
        self._complaints = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """As the block ends, the last events get a few seconds, even if it was cancelled."""
        scope = trio.CancelScope(shield=True)
        seconds = WHEN_STOPPING
        async with open_quiet_nursery() as nursery:
            nursery.start_soon(self._deliver_all, scope)
            try:
                yield
                seconds = LAST_EVENTS
            finally:
                self._send.close()
                scope.deadline = trio.current_time() + seconds

    def job_ended(self, outcome: Outcome) -> None:
        if self._command:
            data = json.loads(self._store.encode(job_rows.brief(outcome)))
            message = f"{outcome.id} {outcome.status}"
            if outcome.status == "blocked":
                message = why_held(outcome)
            elif outcome.cause:
                message += f": {outcome.cause.message}"
            self._tell("job_ended", message, job=outcome.id, status=outcome.status, outcome=data)

    def paused(self, reason: str, job: str | None = None) -> None:
        self._tell("paused", f"{job or 'the batch'} pauses: {reason}", job=job)

    def halted(self, reason: str) -> None:
        self._tell("halted", f"the batch halted: {reason}", job=None)

    def request(self, request: Waiting) -> None:
        wish = f"asks to use {request.tool}" if request.tool else "asks"
        text = clip(request.text, LONGEST_REQUEST)
        self._tell(
            "request",
            f"{request.job_id} {wish}: {text}",
            job=request.job_id,
            request=request.id,
            tool=request.tool,
            text=text,
            command=request.command,
        )

    def _tell(self, kind: str, message: str, **details: object) -> None:
        if not self._command:
            return
        when = datetime.fromtimestamp(self._store.wall_clock(), UTC)
        event = {
            "event": kind,
            "batch": self._batch,
            "time": when.isoformat(timespec="seconds"),
            "message": one_line(self._store.secrets.mask(message), 500),
            **details,
        }
        self._untold += 1
        self._send.send_nowait(_Notice(json.dumps(event) + "\n", trio.current_time()))

    async def _deliver_all(self, scope: trio.CancelScope) -> None:
        slots = trio.Semaphore(AT_ONCE)
        with scope:
            async with trio.open_nursery() as nursery:
                previous = None
                async for event in self._receive:
                    if previous is not None:
                        with trio.move_on_at(event.at + HEAD_START):
                            await previous.wait()
                    await slots.acquire()
                    previous = trio.Event()
                    nursery.start_soon(self._deliver, event, slots, previous)
        if self._untold:
            self._say(f"the on_event command had yet to finish with {self._untold:,} of the events")

    async def _deliver(self, event: _Notice, slots: trio.Semaphore, done: trio.Event) -> None:
        assert self._command is not None
        # The command may at once look up, or answer, what it is told of.
        await self._store.try_flush()
        trouble = await run_hook(self._command, event.line, self._timer, HOOK_SECONDS)
        self._untold -= 1
        slots.release()
        done.set()
        if trouble and self._complaints < MOST_COMPLAINTS:
            self._complaints += 1
            self._say(f"the on_event command {trouble}")
