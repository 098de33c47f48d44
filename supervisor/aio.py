"""The supervisor, for an asyncio app. Its own work goes on in Trio, in a thread.

Each class mirrors the one of the same name in `supervisor`, where its methods are described.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Self, Unpack

import attrs

from ._core.checkpoint import Checkpoint
from ._core.errors import check_type
from ._core.events import Event, State
from ._core.outcome import Outcome, Status
from ._core.settings import Limits
from ._core.tiebreak import Tiebreaker
from ._portal.asyncio_host import AsyncioHost, finish
from ._portal.portal import Portal, open_portal
from ._portal.shared import BaseConversation, BaseEvents, BaseRun, Block, Settings
from ._runtime.conversations.pooled_slot import ConversationStatus
from ._runtime.jobs.records import JobRecord
from ._runtime.jobs.spec import AgentLike, CheckFunction, Command, Job, Path
from ._runtime.merging.candidate import MergeStep
from ._runtime.pending import Ask
from ._runtime.services import CheckpointHook
from ._runtime.supervisor import Supervisor as TrioSupervisor
from ._work.clean import Cleaned
from .agents import Agent
from .agents._interface import as_agent

__all__ = ["Conversation", "Run", "Subscription", "Supervisor", "open_supervisor"]


class Subscription(BaseEvents):
    """A stream of events, for ``with`` or ``async with``, and then ``async for``."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while (event := self._take()) is None:
            if self._has_ended and not self._batch:
                raise StopAsyncIteration
            await finish(self._portal.start(self._fill))
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Run(BaseRun):
    """A job that has been started, and is already running. See `supervisor.Run`."""

    async def wait(self) -> Outcome:
        """Wait for the outcome. Cancelling this leaves the job running."""
        return await finish(self._portal.start(self._run.wait))

    def events(self, *, since: int | None = 0) -> Subscription:
        """See `supervisor.Run.events`."""
        return Subscription(self._portal, partial(self._run.events, since=since))

    async def checkpoint(self) -> Checkpoint:
        """See `supervisor.Run.checkpoint`."""
        return await finish(self._portal.start(self._run.checkpoint))


class Conversation(BaseConversation):
    """An agent that keeps its history between messages. See `supervisor.Conversation`."""

    def send(self, text: str, *, images: Iterable[Path] = (), queue: bool = True) -> Run:
        """See `supervisor.Conversation.send`."""
        send = partial(self._conversation.send, text, images=images, queue=queue)
        return Run(self._portal, self._portal.call(send))

    async def wake(self) -> None:
        """See `supervisor.Conversation.wake`."""
        await finish(self._portal.start(self._conversation.wake))

    async def sleep(self) -> None:
        """See `supervisor.Conversation.sleep`."""
        await finish(self._portal.start(self._conversation.sleep))

    async def history(self, last: int = 100) -> list[tuple[str, Outcome | None]]:
        """See `supervisor.Conversation.history`."""
        return await finish(self._portal.start(partial(self._conversation.history, last)))


class Supervisor:
    """Runs jobs and conversations inside the block of `open_supervisor`, which makes it."""

    def __init__(self, portal: Portal, host: AsyncioHost, supervisor: TrioSupervisor) -> None:
        self._portal = portal
        self._host = host
        self._supervisor = supervisor

    def start(self, job: Job, *, checkpoint: Checkpoint | None = None) -> Run:
        """See `supervisor.Supervisor.start`."""
        start = partial(self._supervisor.start, self._job_on_loop(job), checkpoint=checkpoint)
        return Run(self._portal, self._portal.call(start))

    async def run(self, job: Job, *, checkpoint: Checkpoint | None = None) -> Outcome:
        """Run a job to its outcome. Cancelling this cancels the job, and waits for its end."""
        run = partial(self._supervisor.run, self._job_on_loop(job), checkpoint=checkpoint)
        return await self._host.wait(run)

    async def jobs(
        self,
        *,
        status: State | Status | None = None,
        labels: Mapping[str, str] | None = None,
        last: int | None = None,
    ) -> list[JobRecord]:
        """See `supervisor.Supervisor.jobs`."""
        jobs = partial(self._supervisor.jobs, status=status, labels=labels, last=last)
        return await self._host.wait(jobs)

    async def job(self, id: str) -> JobRecord | None:
        """See `supervisor.Supervisor.job`."""
        return await self._host.wait(partial(self._supervisor.job, id))

    async def resume(
        self,
        id: str,
        *,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
        check: CheckFunction | None = None,
    ) -> Run:
        """See `supervisor.Supervisor.resume`."""
        resume = partial(self._supervisor.resume, id, agent=self._on_loop(agent), env=env)
        return Run(self._portal, await self._host.wait(partial(resume, check=self._check(check))))

    async def diff(self, id: str) -> str:
        """See `supervisor.Supervisor.diff`."""
        return await self._host.wait(partial(self._supervisor.diff, id))

    async def accept(self, *ids: str) -> None:
        """See `supervisor.Supervisor.accept`."""
        await self._host.wait(partial(self._supervisor.accept, *ids))

    async def reject(self, *ids: str) -> None:
        """See `supervisor.Supervisor.reject`."""
        await self._host.wait(partial(self._supervisor.reject, *ids))

    async def revise(
        self,
        id: str,
        feedback: str,
        *,
        agent: AgentLike | None = None,
        env: Mapping[str, str] | None = None,
        check: CheckFunction | None = None,
    ) -> Run:
        """See `supervisor.Supervisor.revise`."""
        revise = partial(self._supervisor.revise, id, feedback, agent=self._on_loop(agent), env=env)
        return Run(self._portal, await self._host.wait(partial(revise, check=self._check(check))))

    async def merge(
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
        return await self._host.wait(partial(merge, agent=self._on_loop(agent)))

    async def clean(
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
        return await self._host.wait(partial(clean, dry_run=dry_run))

    async def shutdown(self, *, grace: float = 0.0) -> None:
        """See `supervisor.Supervisor.shutdown`."""
        await self._host.wait(partial(self._supervisor.shutdown, grace=grace))

    def events(self) -> Subscription:
        """See `supervisor.Supervisor.events`."""
        return Subscription(self._portal, self._supervisor.events)

    async def conversation(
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
        agent = self._on_loop(agent)
        find = partial(self._supervisor.conversation, key, agent=agent, cwd=cwd, model=model)
        found = await self._host.wait(partial(find, env=env, limits=limits))
        return Conversation(self._portal, found)

    async def conversations(self) -> list[ConversationStatus]:
        """See `supervisor.Supervisor.conversations`."""
        return await self._host.wait(self._supervisor.conversations)

    def _on_loop(self, agent: AgentLike | None) -> Agent | None:
        return None if agent is None else self._host.adopt(as_agent(agent))

    def _job_on_loop(self, job: Job) -> Job:
        check_type("job", job, Job)
        check = self._check(job.check) if callable(job.check) else job.check
        return attrs.evolve(job, agent=self._host.adopt(job.agent), check=check)

    def _check(self, check: CheckFunction | None) -> CheckFunction | None:
        return self._host.hook(check)


@asynccontextmanager
async def open_supervisor(
    *,
    ask: Ask | None = None,
    on_checkpoint: CheckpointHook | None = None,
    tiebreaker: Tiebreaker | None = None,
    **settings: Unpack[Settings],
) -> AsyncIterator[Supervisor]:
    """Open a supervisor, with the arguments of `supervisor.open_supervisor`.

    Function agents, checks and hooks run on the current loop.
    """
    with open_portal() as portal:
        host = AsyncioHost(portal)
        # Our own tiebreakers are written for Trio.
        is_ours = type(tiebreaker).__module__.startswith(f"{__package__}.")
        hooks = {
            "ask": host.hook(ask),
            "on_checkpoint": host.hook(on_checkpoint),
            "tiebreaker": tiebreaker if is_ours else host.hook(tiebreaker),
        }
        block = Block(portal, {**settings, **hooks})
        try:
            if supervisor := await host.wait(block.supervisor):
                yield Supervisor(portal, host, supervisor)
        except BaseException:
            block.task.cancel()
            raise
        finally:
            block.leave()
            await finish(block.task)
