"""What travels through Temporal, as JSON that fits its limits. Every later release must read it."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import attrs

from .._core.calls import CallRecord
from .._core.checkpoint import Checkpoint, clip
from .._core.decision import Decision
from .._core.errors import InputError
from .._core.outcome import Outcome
from .._core.secrets import Secrets
from .._runtime.job_spec import Job
from .._store.codec import decode, to_data
from ..agents import Agent
from .workspace import Workspace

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
_DETAILED, _BRIEF = 2_000, 150  # characters of a call's input, and of its result


@attrs.frozen(kw_only=True)
class Order:
    """A job. It has only the name of its agent, and no variables: those are the worker's."""

    id: str
    prompt: str
    agent: str | None
    cwd: str
    model: str | None = None
    limits: dict[str, float] = attrs.Factory(dict)
    attempts: int | None = None
    check: tuple[str, ...] = ()
    """An argument list or, with `shell`, one command line."""
    shell: bool = False
    progress: Any = None
    """From the `Result` of an earlier workflow, which this one carries on."""

    def job(self, agent_named: Callable[[str | None], Agent]) -> Job:
        return Job(
            self.prompt,
            id=self.id,
            agent=agent_named(self.agent),
            cwd=self.cwd,
            model=self.model,
            limits=self.limits,
            attempts=self.attempts,
            check=self.check[0] if self.shell else self.check or None,
        )


@attrs.frozen(kw_only=True)
class Progress:
    """What a heartbeat holds: all that the next worker needs, should this be the last one."""

    checkpoint: Checkpoint
    marker: str | None = None
    workspace: Workspace = "shared"
    """Once it has been gone, sharing what replaced it does not bring the files back."""


@attrs.frozen
class Result:
    outcome: Outcome
    progress: Any = None
    """Kept if the job failed for its surroundings, such as a login, and so may go on later."""


def workflow_id(batch: str, job: str) -> str:
    """The hash makes it unique. The rest is for a person, and short enough for Temporal."""
    digest = hashlib.sha256(json.dumps([batch, job]).encode()).hexdigest()[:16]
    name = "".join(c if c.isprintable() else "_" for c in f"{batch[-60:]}/{job[:100]}")
    return f"{name.lstrip('/')}-{digest}"


def unpack(data: Any, cls: type[T]) -> T:
    try:
        return decode(json.dumps(data), cls)
    except Exception:  # cattrs has no one class for its failures
        raise InputError(f"this release cannot read its {cls.__name__.lower()}") from None


def pack_order(order: Order) -> Any:
    data = attrs.asdict(order)
    if _size(data) > MAX_PAYLOAD:
        raise InputError(
            f"job {order.id} is over the limit of {MAX_PAYLOAD >> 10} KiB for a job on Temporal"
        )
    return data


def pack_result(result: Result, secrets: Secrets) -> Any:
    data = to_data(result.outcome, secrets)
    data["stops"] = _newest(data["stops"], MAX_PAYLOAD // 8)
    data["ended_background"] = _newest(data["ended_background"], MAX_PAYLOAD // 8)
    data["text"] = _fit(data["text"], MAX_PAYLOAD - _size({**data, "text": ""}))
    return {"outcome": data, "progress": result.progress}


def pack_progress(progress: Progress, secrets: Secrets) -> Any:
    """Short of room, older calls lose their results, and then are left out."""
    whole = progress.checkpoint
    bare = attrs.evolve(whole, task="", calls=(), cut_off=(), stops=())
    data = to_data(attrs.evolve(progress, checkpoint=bare), secrets)
    fitted = data["checkpoint"]
    if _size(fitted["state"]) > _STATE:
        fitted["state"] = None
    for name in ("text", "thinking"):
        fitted[name] = _fit(fitted[name], _TEXT)
    fitted["stops"] = _newest([_stop(stop, secrets) for stop in whole.stops], _STOPS)
    fitted["cut_off"] = _calls(whole.cut_off, _CUT_OFF, secrets)
    fitted["calls"] = _calls(whole.calls, MAX_HEARTBEAT - _size(data), secrets)
    return data


def _stop(stop: Decision, secrets: Secrets) -> Any:
    return to_data(attrs.evolve(stop, evidence=None), secrets)


def _calls(records: tuple[CallRecord, ...], room: int, secrets: Secrets) -> list[Any]:
    kept, plenty = [], room * 2 // 3
    for record in reversed(records):
        # Masked before it is cut short, or half of a secret could stay.
        data = to_data(attrs.evolve(record, deadline=None), secrets)
        call, limit = data["call"], _DETAILED if room > plenty else _BRIEF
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
    fitted, limit = text, len(text)
    while (size := _size(fitted)) > room and limit > 2:  # a character takes from 1 to 12 bytes
        limit = limit * room // size * 9 // 10
        fitted = clip(text, max(limit, 2))
    return fitted


def _size(data: Any) -> int:
    return len(json.dumps(data, separators=(",", ":")))
