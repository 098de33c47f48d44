"""What travels through Temporal, as JSON that fits its limits."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs

from .._core.calls import CallRecord
from .._core.checkpoint import Checkpoint, clip
from .._core.decision import Decision
from .._core.errors import InputError
from .._core.outcome import Cause, Outcome, Status
from .._core.secrets import Secrets
from .._core.settings import Caps
from .._runtime.jobs.place import refuse_on_host
from .._runtime.jobs.spec import Job, with_fallbacks
from .._runtime.jobs.stored import Supplied, fenced, from_stored
from .._store.codec import DamagedRowError, decode, to_data
from ..agents import Agent
from .workspace import Files

T = TypeVar("T")

# In bytes of JSON. Temporal refuses a payload of over 2 MiB, and ends the workflow for it.
MAX_PAYLOAD = 1536 << 10
# A heartbeat is sent every few seconds, so it stays far below that. An order or a result may hold
# one as well.
MAX_HEARTBEAT = 256 << 10
_STATE = 64 << 10
_TEXT = 16 << 10
_STOPS = 16 << 10
_CUT_OFF = 32 << 10
_ANSWER = 64 << 10
# In characters of a call's input, and of its result.
_DETAILED = 2_000
_BRIEF = 150


@attrs.frozen(kw_only=True)
class Order:
    """A job for a worker. Of its agent it has only the name, since the rest is the worker's."""

    id: str
    prompt: str
    job: dict[str, Any]
    """The job in its stored form."""
    worktree: str | None = None
    """The BATCH/ID/RUN of its worktree, by which a worker that takes it over finds that."""
    progress: Any = None
    """From the `Completion` of an earlier workflow, which this one carries on."""
    allowance: Caps = attrs.Factory(Caps)
    """The totals past which the job alone has used up what was left under its batch's caps."""

    @property
    def cwd(self) -> str:
        return str(self.job.get("cwd"))

    def job_for(self, agent_named: Callable[[str | None], Agent]) -> Job:
        try:
            (named,) = self.job["agents"]
            agent = fenced(agent_named(named["name"]), named["fence"])
            if self.job.get("trial_of"):  # Each agent must stand or fall by its own work.
                agent = attrs.evolve(agent, fallback=())
            job = from_stored(
                self.job, self.prompt, Supplied(agent=agent), what=self.id, id=self.id
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"this release cannot read its order: {error!r}") from None
        for each in with_fallbacks(job):
            refuse_on_host(each.agent, "a Temporal worker")
        return job


@attrs.frozen(kw_only=True)
class Progress:
    """What a heartbeat holds: all that the next worker needs, should this be the last one."""

    checkpoint: Checkpoint
    marker: str | None = None
    workspace: Files = "shared"
    """Once it has been gone, sharing what replaced it does not bring the files back."""


@attrs.frozen
class Completion:
    outcome: Outcome
    progress: Any = None
    """Kept if the job may go on later: it was stopped, or failed for its surroundings."""


def workflow_id(batch: str, job: str) -> str:
    """The hash makes it unique. The rest is for a person, and short enough for Temporal."""
    digest = hashlib.sha256(json.dumps([batch, job]).encode()).hexdigest()[:16]
    name = "".join(c if c.isprintable() else "_" for c in f"{batch[-60:]}/{job[:100]}")
    return f"{name.lstrip('/')}-{digest}"


def unpack(data: Any, cls: type[T]) -> T:
    try:
        return decode(json.dumps(data), cls)
    except DamagedRowError:
        raise InputError(f"this release cannot read its {cls.__name__.lower()}") from None


def pack_order(order: Order) -> Any:
    data = attrs.asdict(order)
    if _size({**data, "progress": None}) > MAX_PAYLOAD:
        raise InputError(
            f"job {order.id} is over the limit of {MAX_PAYLOAD >> 10} KiB for a job on Temporal"
        )
    return data


def carried_by(order: Any) -> Any:
    """Return the progress that a packed order carries on from, if any."""
    return order.get("progress") if isinstance(order, dict) else None


def outcome_so_far(id: str, status: Status, cause: Cause, done: Checkpoint) -> Outcome:
    """Return the outcome of a job of which there is only a checkpoint."""
    tally = done.tally
    has_begun = bool(tally.calls or tally.tokens.total or tally.cost)
    return Outcome(
        id,
        status,
        text=done.text,
        attempts=max(done.attempts, int(has_begun)),
        calls=tally.calls,
        stops=done.stops,
        tool_timeouts=tally.tool_timeouts,
        tokens=tally.tokens,
        cost=None if tally.unpriced else tally.cost,
        cause=cause,
        conversation_id=done.conversation_id,
        elapsed=done.elapsed,
        agent=done.agent,
        known_cost=tally.cost or 0.0,
        refusals=done.refusals,
    )


def pack_completion(result: Completion, secrets: Secrets) -> Any:
    data = to_data(result.outcome, secrets)
    data["stops"] = _newest(data["stops"], MAX_PAYLOAD // 8)
    data["ended_background"] = _newest(data["ended_background"], MAX_PAYLOAD // 8)
    data["text"] = _fit(data["text"], MAX_PAYLOAD - _size({**data, "text": ""}))
    return {"outcome": data, "progress": result.progress}


def pack_progress(progress: Progress, secrets: Secrets) -> Any:
    """Short of room, older calls lose their results, and then are left out."""
    whole = progress.checkpoint
    bare = attrs.evolve(whole, task="", calls=(), cut_off=(), stops=(), answer=None)
    data = to_data(attrs.evolve(progress, checkpoint=bare), secrets)
    fitted = data["checkpoint"]
    # The next worker gives these two back to the job, so they are sealed rather than masked.
    state = secrets.seal_data(whole.state)
    fitted["state"] = state if _size(state) <= _STATE else None
    fitted["answer"] = whole.answer and _fit(secrets.seal(whole.answer), _ANSWER)
    for name in ("text", "thinking"):
        fitted[name] = _fit(fitted[name], _TEXT)
    fitted["stops"] = _newest([_stop(stop, secrets) for stop in whole.stops], _STOPS)
    fitted["cut_off"] = _calls(whole.cut_off, _CUT_OFF, secrets)
    fitted["calls"] = _calls(whole.calls, MAX_HEARTBEAT - _size(data), secrets)
    return data


def _stop(stop: Decision, secrets: Secrets) -> Any:
    return to_data(attrs.evolve(stop, evidence=None), secrets)


def _calls(records: tuple[CallRecord, ...], room: int, secrets: Secrets) -> list[Any]:
    kept = []
    plenty = room * 2 // 3
    for record in reversed(records):
        # Masked before it is cut short, or half of a secret could stay.
        data = to_data(attrs.evolve(record, deadline=None), secrets)
        call = data["call"]
        limit = _DETAILED if room > plenty else _BRIEF
        data["result"] = clip(data["result"], limit) if room > plenty else ""
        call["command"] = call["command"] and clip(call["command"], limit)
        if len(given := json.dumps(call["input"], ensure_ascii=False)) > limit:
            call["input"] = clip(given, limit)
        if (room := room - _size(data) - 1) < 0:
            break
        kept.append(data)
    return kept[::-1]


def _newest(items: Iterable[Any], room: int) -> list[Any]:
    kept = []
    for item in reversed(list(items)):
        if (room := room - _size(item) - 1) < 0:
            break
        kept.append(item)
    return kept[::-1]


def _fit(text: str, room: int) -> str:
    fitted = text
    limit = len(text)
    while (size := _size(fitted)) > room and limit > 2:  # a character takes from 1 to 12 bytes
        limit = limit * room // size * 9 // 10
        fitted = clip(text, max(limit, 2))
    return fitted


def _size(data: Any) -> int:
    return len(json.dumps(data, separators=(",", ":")))
