"""A job's `JobRow`, as the page gets it. The page works out nothing of how a job stands."""

from .._core.checkpoint import clip
from .._core.figures import counted
from .._core.job_phase import JobPhase
from .._core.result import remarks_on
from .._core.text import one_line, uncoloured
from .._store import reviews
from .._store.activity import Activity, OpenCall
from .._store.engine.owners import Owner
from .._store.job_rows import UNFINISHED, JobRow
from .._store.log import BRIEF_ANSWER
from .clipping import Data

LINE_SIZE = 200  # characters of a prompt
NEWS_SIZE = 400


def name_of(owner: Owner) -> str:
    return "{}@{}".format(*owner)


def summary(row: JobRow, prompt: str, doing: Activity | None, now: float) -> Data:
    """`prompt` need be only its start. A job that is under way has `doing`."""
    outcome = row.outcome
    spent = row.spent
    is_done = row.phase is JobPhase.DONE and row.state is None
    data: Data = {
        "key": row.key,
        "id": row.id,
        "batch": row.batch,
        "conversation": row.place.conversation,
        "agent": row.agent,
        "prompt": prompt[:LINE_SIZE],
        "standing": row.standing,
        "sign": doing.sign(now) if doing else _sign(row),
        "news": clip(uncoloured(doing.news if doing else _news(row)), NEWS_SIZE),
        "can": _actions(row),
        "fate": row.fate,
        "live": row.state is not None,
        "phase": row.phase,
        "state": "done" if is_done else row.state,
        "status": outcome.status if is_done else None,
        "at": row.at,
        "is_ticking": row.time_at(row.updated + 1) > row.at,
        "created": row.created,
        "updated": row.updated,
        "heard": row.heard,
        "until": row.note_until,
        "rev": row.rev,
        "owner": name_of(row.owner),
        "replaced": row.replaced,
        "calls": spent.calls,
        "tokens": spent.tokens,
        "cost": spent.cost if spent.cost or outcome.cost is not None else None,
        "price": spent.price() if outcome.attempts and (spent.exact or spent.cost) else None,
        "stops": len(outcome.stops),
        "cause": outcome.cause and uncoloured(outcome.cause.message),
        "attempts": outcome.attempts,
        "agent_name": outcome.agent,
        "model": outcome.model,
        "changed": outcome.result and outcome.result.changed,
    }
    if len(prompt) > LINE_SIZE:
        data["cut"] = {"prompt": f"prompt/{row.key}"}
    if row.place.conversation is not None and is_done:
        # The row has the answer with its middle left out already, which is not to be cut again.
        data["answer"] = uncoloured(outcome.text)
        if len(outcome.text) > BRIEF_ANSWER:
            data.setdefault("cut", {})["answer"] = f"answer/{row.key}"
    return data


def _sign(row: JobRow) -> str:
    return row.fate if row.fate in ("held", "rejected", "outdated") else row.standing


def _news(row: JobRow) -> str:
    outcome = row.outcome
    if row.review == "outdated":
        return reviews.BUILT_ON_REVISED
    if outcome.cause:
        return outcome.cause.message
    if row.phase is not JobPhase.DONE and outcome.attempts:
        return "its supervisor ended before it did"
    if row.fate:
        return row.fate
    if outcome.result and not outcome.result.changed:
        return "it changed no file"
    if outcome.result and (remarks := remarks_on(outcome.result)):
        return "; ".join(remarks)
    return f"it recovered from {counted(len(outcome.stops), 'stop')}" if outcome.stops else ""


def _actions(row: JobRow) -> list[str]:
    """A retry also needs the job's batch to be running."""
    actions = reviews.open_to(row)
    if not row.replaced and row.outcome.status in UNFINISHED:
        actions.append("cancel")
    elif not row.replaced and row.batch and row.standing in ("failed", "blocked", "cancelled"):
        actions.append("retry")
    return actions


def open_call(doing: Activity, call: OpenCall, now: float) -> Data:
    record, clock = call.record, call.clock
    at = doing.row.time_at(now)
    deadline = record.deadline
    elapsed = call.elapsed(at)
    is_past = bool(deadline and not clock.is_moved and elapsed > deadline.seconds)
    is_late = is_past or call.finding in ("stuck", "doubtful", "waiting")
    return {
        "job": doing.row.key,
        "seq": call.seq,
        "label": one_line(str(record.call), 200),
        "elapsed": round(elapsed, 1),
        "deadline": deadline and deadline.seconds,
        "due": deadline and round(clock.due or deadline.seconds, 3),
        "granted": round(clock.granted, 3),
        "ceiling": deadline and deadline.ceiling,
        "paused": clock.stopped_at is not None,
        "is_current": call is doing.current,
        "is_late": is_late and clock.stopped_at is None,
        "concern": call.concern(at),
        "finding": call.finding,
        "diagnosis": record.evidence and one_line(record.evidence.reason, 500),
        "places": record.evidence.places if record.evidence else (),
    }
