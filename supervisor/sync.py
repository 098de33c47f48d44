"""The supervisor, for code that is not async. Its own work goes on in Trio, in a thread.

Each class mirrors the one of the same name in `supervisor`, where its methods are described. Any
thread may use them.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import Self, TypeVar, Unpack

import trio

from ._core.checkpoint import Checkpoint
from ._core.errors import InputError, check_takes_one, is_async
from ._core.events import Event, State
from ._core.outcome import Outcome, Status
from ._core.requests import Request
from ._core.settings import Limits
from ._core.tiebreak import Overdue, Tiebreaker, Verdict
from ._portal.portal import Pending, Portal, open_portal
from ._portal.shared import BaseConversation, BaseEvents, BaseRun, Block, Settings
from ._runtime.conversations.pooled_slot import ConversationStatus
from ._runtime.jobs.records import JobRecord
from ._runtime.jobs.spec import AgentLike, CheckFunction, Command, Job, Path
from ._runtime.merging.candidate import MergeStep
from ._runtime.pending import Answer, Ask
from ._runtime.supervisor import Supervisor as TrioSupervisor
from ._work.clean import Cleaned

__all__ = ["Conversation", "Run", "Subscription", "Supervisor", "open_supervisor"]

_T = TypeVar("_T")


def _finish(pending: Pending[_T], timeout: float | None = None) -> _T:
    """Block on work in Trio. A timeout or Ctrl-C cancels the work, and waits for its end."""
    try:
        return pending.future.result(timeout)
    finally:
        if not pending.future.done():
            pending.cancel()
            wait([pending.future])  # The supervisor bounds its own clean-up.


class Subscription(BaseEvents):
    """A stream of events. Open it with ``with``, and read it with ``for``."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while (event := self._take()) is None:
            if self._has_ended and not self._batch:
                raise StopIteration
            _finish(self._portal.start(self._fill))
        return event


class Run(BaseRun):
    """A job that has been started, and is already running. See `supervisor.Run`."""

    def wait(self, timeout: float | None = None) -> Outcome:
        """Wait for the outcome, or raise `TimeoutError` and leave the job running."""
        if not isinstance(timeout, int | float | None):
            raise InputError(f"timeout must be a number of seconds, not {timeout!r:.60}")
        if self.outcome:  # A timeout of 0 leaves no time to ask Trio.
            return self.outcome
        return _finish(self._portal.start(self._run.wait), timeout)

    def events(self, *, since: int | None = 0) -> Subscription:
        """See `supervisor.Run.events`."""
        return Subscription(self._portal, partial(self._run.events, since=since))

    def checkpoint(self) -> Checkpoint:
        """See `supervisor.Run.checkpoint`."""
        return _finish(self._portal.start(self._run.checkpoint))


class Conversation(BaseConversation):
    """An agent that keeps its history between messages. See `supervisor.Conversation`."""

    def send(self, text: str, *, images: Iterable[Path] = (), queue: bool = True) -> Run:
        """See `supervisor.Conversation.send`."""
        send = partial(self._conversation.send, text, images=images, queue=queue)
        return Run(self._portal, self._portal.call(send))

    def wake(self) -> None:
        """See `supervisor.Conversation.wake`."""
        _finish(self._portal.start(self._conversation.wake))

    def sleep(self) -> None:
        """See `supervisor.Conversation.sleep`."""
        _finish(self._portal.start(self._conversation.sleep))

    def history(self, last: int = 100) -> list[tuple[str, Outcome | None]]:
        """See `supervisor.Conversation.history`."""
        return _finish(self._portal.start(partial(self._conversation.history, last)))


class Supervisor:
    """Runs jobs and conversations inside the block of `open_supervisor`, which makes it."""

    def __init__(self, portal: Portal, supervisor: TrioSupervisor) -> None:
        self._portal = portal
        self._supervisor = supervisor

    def start(self, job: Job, *, checkpoint: Checkpoint | None = None) -> Run:
        """See `supervisor.Supervisor.start`."""
        start = partial(self._supervisor.start, job, checkpoint=checkpoint)
        return Run(self._portal, self._portal.call(start))

    def run(self, job: Job, *, checkpoint: Checkpoint | None = None) -> Outcome:
        """Run a job to its outcome. Ctrl-C cancels the job, and waits for its end."""
        return self._wait(partial(self._supervisor.run, job, checkpoint=checkpoint))

    def jobs(
        self,
        *,
        status: State | Status | None = None,
        labels: Mapping[str, str] | None = None,
        last: int | None = None,
    ) -> list[JobRecord]:
        """See `supervisor.Supervisor.jobs`."""
        return self._wait(partial(self._supervisor.jobs, status=status, labels=labels, last=last))

    def job(self, id: str) -> JobRecord | None:
        """See `supervisor.Supervisor.job`."""
        return self._wait(partial(self._supervisor.job, id))

    def resume(
        self,
        id: str,
        *,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
        check: CheckFunction | None = None,
    ) -> Run:
        """See `supervisor.Supervisor.resume`."""
        run = self._wait(partial(self._supervisor.resume, id, agent=agent, env=env, check=check))
        return Run(self._portal, run)

    def diff(self, id: str) -> str:
        """See `supervisor.Supervisor.diff`."""
        return self._wait(partial(self._supervisor.diff, id))

    def accept(self, *ids: str) -> None:
        """See `supervisor.Supervisor.accept`."""
        self._wait(partial(self._supervisor.accept, *ids))

    def reject(self, *ids: str) -> None:
        """See `supervisor.Supervisor.reject`."""
        self._wait(partial(self._supervisor.reject, *ids))

    def revise(
        self,
        id: str,
        feedback: str,
        *,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
        check: CheckFunction | None = None,
    ) -> Run:
        """See `supervisor.Supervisor.revise`."""
        revise = partial(self._supervisor.revise, id, feedback, agent=agent, env=env, check=check)
        return Run(self._portal, self._wait(revise))

    def merge(
        self,
        ids: str | Iterable[str],
        *,
        into: str,
        check: Command | None = None,
        fix: bool = False,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[MergeStep]:
        """See `supervisor.Supervisor.merge`."""
        merge = partial(self._supervisor.merge, ids, into=into, check=check, fix=fix, env=env)
        return self._wait(partial(merge, agent=agent))

    def clean(
        self,
        ids: str | Iterable[str] | None = None,
        *,
        cwd: Path | None = None,
        merged: bool = False,
        force: bool = False,
        dry_run: bool = False,
    ) -> list[Cleaned]:
        """See `supervisor.Supervisor.clean`."""
        clean = partial(self._supervisor.clean, ids, cwd=cwd, merged=merged, force=force)
        return self._wait(partial(clean, dry_run=dry_run))

    def shutdown(self, *, grace: float = 0.0) -> None:
        """See `supervisor.Supervisor.shutdown`."""
        self._wait(partial(self._supervisor.shutdown, grace=grace))

    def events(self) -> Subscription:
        """See `supervisor.Supervisor.events`."""
        return Subscription(self._portal, self._supervisor.events)

    def conversation(
        self,
        key: str | Sequence[str],
        *,
        agent: AgentLike | None = None,
        cwd: Path | None = None,
        model: str | None = None,
        env: Mapping[str, str] | None = None,
        limits: Limits | Mapping[str, float | None] | None = None,
    ) -> Conversation:
        """See `supervisor.Supervisor.conversation`."""
        find = partial(self._supervisor.conversation, key, agent=agent, cwd=cwd, model=model)
        return Conversation(self._portal, self._wait(partial(find, env=env, limits=limits)))

    def conversations(self) -> list[ConversationStatus]:
        """See `supervisor.Supervisor.conversations`."""
        return self._wait(self._supervisor.conversations)

    def _wait(self, work: Callable[[], Awaitable[_T]]) -> _T:
        return _finish(self._portal.start(work))


def _in_thread(hook: Callable[[_T], object] | None) -> Callable[[_T], object] | None:
    """A plain function may block, so it gets a thread. An async one stays in Trio."""
    if is_async(hook) or not callable(hook):
        return hook
    check_takes_one("a hook", hook)

    async def in_thread(argument: _T) -> object:
        # A lambda may give a coroutine, which Trio would refuse as a thread's bare result.
        (result,) = await trio.to_thread.run_sync(lambda: [hook(argument)], abandon_on_cancel=True)
        return await result if inspect.isawaitable(result) else result

    return in_thread


@contextmanager
def open_supervisor(
    *,
    ask: Callable[[Request], Answer] | Ask | None = None,
    on_checkpoint: Callable[[Checkpoint], object] | None = None,
    tiebreaker: Callable[[Overdue], Verdict] | Tiebreaker | None = None,
    **settings: Unpack[Settings],
) -> Iterator[Supervisor]:
    """Open a supervisor, as `supervisor.open_supervisor` does. Hooks may be plain functions."""
    hooks = {
        "ask": _in_thread(ask),
        "on_checkpoint": _in_thread(on_checkpoint),
        "tiebreaker": _in_thread(tiebreaker),
    }
    with open_portal() as portal:
        block = Block(portal, {**settings, **hooks})
        try:
            if supervisor := _finish(portal.start(block.supervisor)):
                yield Supervisor(portal, supervisor)
        except BaseException:
            block.task.cancel()
            raise
        finally:
            block.leave()
            _finish(block.task)
