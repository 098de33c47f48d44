"""A web service that runs jobs in worktrees, streams their events, and merges their results.

It carries its jobs on after a restart or a kill. Run it at the top of a git checkout:

    pip install starlette "hypercorn[trio]"
    hypercorn --worker-class trio path/to/service.py:app

    POST   /jobs            {"prompt": "...", "id": "optional", "user": "optional"}
    GET    /jobs?user=NAME
    GET    /jobs/ID
    GET    /jobs/ID/events  server-sent events, from the one after Last-Event-ID
    GET    /jobs/ID/diff
    POST   /jobs/ID/merge   into the branch `agents`
    DELETE /jobs/ID

It has no authentication. Add some before you give it an agent that can run commands.
Its tests are in test_service.py.
"""

import functools
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs
import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from supervisor import (
    BusyError,
    InputError,
    Job,
    JobRecord,
    Run,
    Supervisor,
    event,
    open_supervisor,
)
from supervisor.agents import Agent, Context, Function

BRANCH = "agents"
GRACE_SECONDS = 1.0  # Keep this well below Hypercorn's `shutdown_timeout`, which is 60.
FINISHED_RUNS_KEPT = 100

logger = logging.getLogger(__name__)


async def take_notes(ctx: Context) -> str:
    """Stands in for a real agent, such as `ClaudeCode()`. It copies its task a word at a time."""
    words = ctx.task.split()
    slug = "".join(filter(str.isalnum, words[0]))[:40] or "notes"
    first = (ctx.checkpoint and ctx.checkpoint.state) or 0
    for number in range(first, len(words)):
        await trio.Path(ctx.cwd, f"{slug}.txt").write_text(" ".join(words[: number + 1]) + "\n")
        ctx.save(number + 1)
        ctx.say(f"{words[number]} ")
        await trio.sleep(0.1)
    return f"Wrote {len(words)} words, from word {first + 1}."


@attrs.frozen(kw_only=True)
class Settings:
    """All that a test may want to replace."""

    store: str = os.path.expanduser("~/.local/state/agent-service.db")
    repository: str = "."
    agent: Agent = attrs.field(default=Function(take_notes))
    check: str | None = "! grep -n ' $' *.txt"  # It stands in for your tests.
    worktrees: bool = True
    concurrency: int = 4


@attrs.define
class Service:
    supervisor: Supervisor
    settings: Settings
    runs: dict[str, Run] = attrs.Factory(dict)
    """A `Run` has its job's events. The store has only the outcome of one that is dropped."""

    def keep(self, run: Run) -> None:
        self.runs[run.id] = run
        finished = [id for id, kept in self.runs.items() if kept.outcome]
        for id in finished[:-FINISHED_RUNS_KEPT]:
            del self.runs[id]

    async def find(self, id: str) -> JobRecord:
        record = await self.supervisor.job(id)
        if record is None:
            raise HTTPException(404, "there is no such job")
        return record


@asynccontextmanager
async def lifespan(settings: Settings, app: Starlette) -> AsyncIterator[None]:
    async with open_supervisor(
        store=settings.store, concurrency=settings.concurrency
    ) as supervisor:
        service = app.state.service = Service(supervisor, settings)
        for record in await supervisor.jobs(status="interrupted"):
            try:
                service.keep(await supervisor.resume(record.id, agent=settings.agent))
            except (BusyError, InputError) as error:  # Another process may have resumed it first.
                logger.warning("%s", error)
        yield
        # Without this, leaving the block would wait for every job.
        await supervisor.shutdown(grace=GRACE_SECONDS)


async def submit(request: Request) -> Response:
    service: Service = request.app.state.service
    settings = service.settings
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise HTTPException(400, "send a JSON object")
    if "/" in str(body.get("id")):
        raise HTTPException(400, "an id is part of an address, so it cannot hold a slash")
    job = Job(
        body.get("prompt", ""),
        id=body.get("id"),
        labels={"user": body.get("user", "")},
        agent=settings.agent,
        cwd=settings.repository,
        check=settings.check,
        worktree=settings.worktrees,
    )
    run = service.supervisor.start(job)
    service.keep(run)
    # The record comes from the store, so a client is never told of a job that a kill could lose.
    return JSONResponse(attrs.asdict(await service.find(run.id)), 201)


async def list_jobs(request: Request) -> Response:
    service: Service = request.app.state.service
    labels = {"user": request.query_params.get("user", "")}
    records = await service.supervisor.jobs(labels=labels, last=100)
    return JSONResponse([attrs.asdict(record) for record in records])


async def show(request: Request) -> Response:
    service: Service = request.app.state.service
    return JSONResponse(attrs.asdict(await service.find(request.path_params["id"])))


async def diff(request: Request) -> Response:
    service: Service = request.app.state.service
    record = await service.find(request.path_params["id"])
    return PlainTextResponse(await service.supervisor.diff(record.id))


async def merge(request: Request) -> Response:
    """The branch moves only if the job's check passes on the merged files."""
    service: Service = request.app.state.service
    record = await service.find(request.path_params["id"])
    *_, step = await service.supervisor.merge(record.id, into=BRANCH)
    return JSONResponse(attrs.asdict(step), 409 if step.verdict in ("left_out", "skipped") else 200)


async def cancel(request: Request) -> Response:
    service: Service = request.app.state.service
    if run := service.runs.get(request.path_params["id"]):
        run.cancel()
        await run.wait()
    return await show(request)


async def stream(request: Request) -> Response:
    service: Service = request.app.state.service
    record = await service.find(request.path_params["id"])
    try:
        since = int(request.headers.get("Last-Event-ID", 0))
    except ValueError:
        raise HTTPException(400, "Last-Event-ID must be a number") from None

    async def follow(run: Run) -> AsyncIterator[str]:
        with run.events(since=since) as events:
            async for item in events:
                yield as_server_sent(item)

    if run := service.runs.get(record.id):
        return StreamingResponse(follow(run), media_type="text/event-stream")
    if record.outcome is None:
        raise HTTPException(409, "another process runs this job")
    last = event.Finished(record.id, record.outcome.elapsed, record.outcome, time=record.updated)
    return Response(as_server_sent(last), media_type="text/event-stream")


def as_server_sent(item: event.Event) -> str:
    """A client should close its stream when it gets `Finished`."""
    lines = [
        f"event: {type(item).__name__}",
        f"data: {json.dumps(attrs.asdict(item), default=str)}",
    ]
    if not isinstance(item, event.Missed) and item.seq:
        lines.append(f"id: {item.seq}")
    return "\n".join(lines) + "\n\n"


async def refuse(request: Request, error: Exception) -> Response:
    """The library's messages are one line each, and fit to show."""
    return PlainTextResponse(str(error), 409 if isinstance(error, BusyError) else 400)


def make_app(settings: Settings) -> Starlette:
    return Starlette(
        lifespan=functools.partial(lifespan, settings),
        exception_handlers={InputError: refuse, BusyError: refuse},
        routes=[
            Route("/jobs", submit, methods=["POST"]),
            Route("/jobs", list_jobs),
            Route("/jobs/{id}", show),
            Route("/jobs/{id}", cancel, methods=["DELETE"]),
            Route("/jobs/{id}/events", stream),
            Route("/jobs/{id}/diff", diff),
            Route("/jobs/{id}/merge", merge, methods=["POST"]),
        ],
    )


app = make_app(Settings())
