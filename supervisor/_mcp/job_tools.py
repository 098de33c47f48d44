"""The tools with which a client hands jobs to supervised agents."""

import math
import os
from functools import partial
from sqlite3 import Connection
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

from .._core.errors import InputError
from .._core.result import Result
from .._core.secrets import Secrets
from .._os.child import mark_for
from .._store import history, job_rows, queries
from .._store.job_rows import JobRow
from .._work.diff import diff_of
from .jobs import ClientJobs
from .results import PAGE, Answer, Offset, Page, answer_of, line, note, progress_of
from .server import Tool
from .waiting import DEFAULT_WAIT, Wait, reporting_progress, seconds_of

LISTED = 50
DETAILS = 10

JobId = Annotated[str, Field(description="The id that start_job gave.")]


class JobLine(BaseModel):
    id: str
    status: str
    agent: str
    directory: str
    prompt: str


class JobList(BaseModel):
    jobs: list[JobLine]


class JobDetails(JobLine):
    cause: str | None
    attempts: int
    seconds: float
    tokens: int
    dollars: float | None = Field(description="Null if any part of the cost is unknown.")
    calls: int
    last_calls: list[str]
    decisions: list[str] = Field(description="The last things that the supervisor did, and why.")
    refusals: list[str] = Field(description="The calls that were denied.")
    check_output: str


class Patch(Page):
    commit: str = Field(description="It holds the exact work. In the patch, secrets are masked.")
    files: int
    added: int
    removed: int


class JobTools:
    """Turns each call of a tool into calls on `ClientJobs`, and the store's rows into results."""

    instructions = (
        "Hand work to another coding agent with start_job. A supervisor stops its hung commands "
        "and retries it. A job goes on when your wait runs out, and wait_for_job gets its answer."
    )

    def __init__(self, jobs: ClientJobs) -> None:
        self._jobs = jobs
        self._store = jobs.store
        # A supervisor that runs our client cannot tell a long wait from a hang, and would stop it.
        is_supervised = any(name.startswith(mark_for("")) for name in os.environ)
        self._longest_wait = DEFAULT_WAIT if is_supervised else math.inf

    def tools(self) -> list[Tool]:
        grant = self._jobs.grant
        choices = (
            f"The agents are: {', '.join(grant.agents)}. "
            f"The directory must be in: {', '.join(grant.directories)}."
        )
        return [
            Tool(self.start_job, more=choices),
            Tool(self.wait_for_job),
            Tool(self.list_jobs, read_only=True),
            Tool(self.show_job, read_only=True),
            Tool(self.diff_job, read_only=True),
            Tool(self.cancel_job),
        ]

    async def start_job(
        self,
        prompt: Annotated[str, Field(description="The whole task. The agent sees nothing else.")],
        context: Context[Any, Any],
        agent: Annotated[str, Field(description="By default, the first that is listed.")] = "",
        directory: Annotated[str, Field(description="By default, the first that is listed.")] = "",
        worktree: Annotated[
            bool,
            Field(
                description="Work in a new git worktree, made from HEAD, and leave the directory "
                "as it is. diff_job then shows the changes."
            ),
        ] = False,
        wait: Wait = DEFAULT_WAIT,
    ) -> Answer:
        """Give a task to a supervised coding agent, and wait for its answer. If `done` is false,
        call wait_for_job with the id, and do not start the job again.
        """
        id = await self._jobs.start(prompt, agent, directory, worktree=worktree)
        return await self.wait_for_job(id, context, wait)

    async def wait_for_job(
        self, id: JobId, context: Context[Any, Any], wait: Wait = DEFAULT_WAIT, offset: Offset = 0
    ) -> Answer:
        """Wait for a job's answer, or read it again at any later time. A job that was interrupted,
        because this server was closed, is first resumed.
        """

        async def describe() -> str:
            return progress_of(await self._answer(id))

        async with reporting_progress(context, describe):
            await self._jobs.see_through(id, min(seconds_of(wait), self._longest_wait))
        return await self._answer(id, offset)

    async def list_jobs(self, last: Annotated[int, Field(ge=1, le=LISTED)] = 20) -> JobList:
        """List the jobs that were started with start_job, newest first."""
        rows = await self._jobs.latest(last)
        return JobList(jobs=[_line_of(row, line(prompt)) for row, prompt in rows])

    async def show_job(self, id: JobId) -> JobDetails:
        """Show what a job has done, such as its last calls, its cost, and why it failed."""
        row = await self._jobs.find(id)
        return await self._store.read(partial(_details_of, row))

    async def diff_job(self, id: JobId, offset: Offset = 0) -> Patch:
        """Show what a job changed, as a patch. It must have run in a worktree, and have ended."""
        row = await self._jobs.find(id)
        result = row.outcome.result
        if result is None:
            if not row.has_worktree:
                raise InputError(f"{id} had no worktree, so its changes are in its directory")
            raise InputError(f"{id} has left no result: it is {row.standing}")
        page = await self._store.clock.run_blocking(
            partial(_page_of_patch, result, self._store.secrets, offset)
        )
        return Patch(
            commit=result.commit,
            files=result.changed,
            added=result.added,
            removed=result.removed,
            **dict(page),
        )

    async def cancel_job(self, id: JobId) -> Answer:
        """End a job and all its processes. What it has changed stays changed."""
        await self._jobs.cancel(id)
        return await self._answer(id)

    async def _answer(self, id: str, offset: int = 0) -> Answer:
        row = await self._jobs.find(id)
        done = row.outcome.status not in job_rows.UNFINISHED
        text = row.outcome.text
        if not done:
            text = await self._store.read(lambda db: queries.said(db, row.key))
        cause = row.outcome.cause.message if row.outcome.cause else None
        return answer_of(id, row.standing, done=done, text=text, cause=cause, offset=offset)


def _page_of_patch(result: Result, secrets: Secrets, offset: int) -> Page:
    """Pages are counted in the masked patch, which may be far shorter than git's. This blocks."""
    end = offset + PAGE
    limit = 2 * end
    while (diff := diff_of(result, secrets, limit)).is_cut and len(diff.text) <= end:
        limit *= 4
    return Page.of(diff.text, offset)


def _line_of(row: JobRow, prompt: str) -> JobLine:
    return JobLine(
        id=row.id,
        status=row.standing,
        agent=row.outcome.agent or row.asked_agent or "",
        directory=row.cwd or "",
        prompt=prompt,
    )


def _details_of(row: JobRow, db: Connection) -> JobDetails:
    outcome = row.outcome
    calls = queries.calls(db, row.key)[-DETAILS:]
    decisions = queries.decisions(db, row.key)[-DETAILS:]
    return JobDetails(
        **dict(_line_of(row, note(history.prompt(db, row.key)))),
        cause=note(outcome.cause.message) if outcome.cause else None,
        attempts=outcome.attempts,
        seconds=round(outcome.elapsed, 1),
        tokens=outcome.tokens.total,
        dollars=outcome.cost,
        calls=outcome.calls,
        last_calls=[line(f"{record.status}: {record.call}") for record in calls],
        decisions=[line(f"{decision.action}: {decision.reason}") for decision in decisions],
        refusals=[line(refusal) for refusal in outcome.refusals[-DETAILS:]],
        check_output=note(outcome.check_output),
    )
