"""A web service that takes jobs, streams their events, and carries them on after a restart.

    pip install starlette "hypercorn[trio]"
    hypercorn --worker-class trio service:app

    POST   /jobs            {"prompt": "...", "id": "optional", "user": "optional"}
    GET    /jobs?user=NAME
    GET    /jobs/ID
    GET    /jobs/ID/events  server-sent events, from the one after Last-Event-ID
    DELETE /jobs/ID

It has no authentication. Add some before you give it an agent that can run commands.
"""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import attrs
import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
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
from supervisor.agents import Context

GRACE_SECONDS = 1.0  # Keep this well below Hypercorn's `shutdown_timeout`, which is 60.
FINISHED_RUNS_KEPT = 100

logging.basicConfig(level=logging.INFO)
logger = logging.getLogger(__name__)


async def read_aloud(ctx: Context) -> str:
    """Stands in for a real agent, such as `ClaudeCode()`. It says its task a word at a time."""
    words = ctx.task.split()
    first = 0
    if ctx.checkpoint and ctx.checkpoint.state:
        first = ctx.checkpoint.state
    for number in range(first, len(words)):
        ctx.say(f"{words[number]} ")
        ctx.save(number + 1)
        await trio.sleep(0.1)
    return f"Read {len(words)} words, from word {first + 1}."


@attrs.define
class Service:
    supervisor: Supervisor
    runs: dict[str, Run] = attrs.Factory(dict)
    """A `Run` has its job's events. The store has only the outcome of one that is dropped."""

    def keep(self, run: Run) -> None:
        self.runs[run.id] = run
        finished = [id for id, kept in self.runs.items() if kept.outcome]
        for id in finished[:-FINISHED_RUNS_KEPT]:
            del self.runs[id]


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Service]]:
    async with open_supervisor(store="service.db", concurrency=4) as supervisor:
        service = Service(supervisor)
        for record in await supervisor.jobs(status="interrupted"):
            try:
                service.keep(await supervisor.resume(record.id, agent=read_aloud))
            except InputError as error:  # Another process may have resumed it first.
                logger.warning("%s", error)
        yield {"service": service}
        # Without this, leaving the block would wait for every job.
        await supervisor.shutdown(grace=GRACE_SECONDS)


async def submit(request: Request) -> Response:
    service: Service = request.state.service
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict) or not isinstance(body.get("id", ""), str):
        raise HTTPException(400, "send a JSON object of strings")
    try:
        labels = {"user": body.get("user", "")}
        job = Job(body.get("prompt", ""), id=body.get("id"), agent=read_aloud, labels=labels)
        run = service.supervisor.start(job)
    except BusyError as error:
        raise HTTPException(409, str(error)) from None
    except InputError as error:
        raise HTTPException(400, str(error)) from None
    service.keep(run)
    # Reading the job back puts it on disk, so a client is never told of one that a kill could lose.
    return JSONResponse(attrs.asdict(await find(service, run.id)), 201)


async def list_jobs(request: Request) -> Response:
    service: Service = request.state.service
    labels = {"user": request.query_params.get("user", "")}
    records = await service.supervisor.jobs(labels=labels, last=100)
    return JSONResponse([attrs.asdict(record) for record in records])


async def show(request: Request) -> Response:
    return JSONResponse(attrs.asdict(await find(request.state.service, request.path_params["id"])))


async def cancel(request: Request) -> Response:
    service: Service = request.state.service
    if run := service.runs.get(request.path_params["id"]):
        run.cancel()
        await run.wait()
    return await show(request)


async def stream(request: Request) -> Response:
    service: Service = request.state.service
    record = await find(service, request.path_params["id"])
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


async def find(service: Service, id: str) -> JobRecord:
    record = await service.supervisor.job(id)
    if record is None:
        raise HTTPException(404, "there is no such job")
    return record


app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/jobs", submit, methods=["POST"]),
        Route("/jobs", list_jobs),
        Route("/jobs/{id}", show),
        Route("/jobs/{id}", cancel, methods=["DELETE"]),
        Route("/jobs/{id}/events", stream),
    ],
)
