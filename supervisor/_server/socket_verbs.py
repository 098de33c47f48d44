"""Turn one request from the socket into one reply."""

import inspect
import json
import math
from collections.abc import Awaitable, Callable
from typing import Any

from .._core.errors import BusyError, InputError, StoreError
from .._core.secrets import Secrets
from .._store.codec import to_data
from .._team.identity import identify
from .._team.questions import Reply
from .._team.served import ServedTeam
from .._team.team import Team, check_wait


async def _say(
    team: Team, to: str, text: str, *, queue: bool = True, wait: float = math.inf
) -> Reply:
    """The caller's patience, and its going away, leave the turn running."""
    check_wait(wait)
    run = await team.say(to, text, queue=queue)
    return await team.result(run.id, wait=wait)


VERBS: dict[str, Callable[..., Awaitable[object]]] = {
    "status": Team.status,
    "mail": Team.mail,
    "read": Team.read,
    "ack": Team.ack,
    "ask": Team.ask,
    "result": Team.result,
    "dispatch": Team.dispatch,
    "report": Team.report,
    "cancel": Team.cancel,
    "answer": Team.answer,
    "say": _say,
    "wake": Team.wake,
    "sleep": Team.sleep,
    "stop": Team.stop,
    "promote": Team.promote,
}
# Every other field is a string.
_TYPES = {"wait": float, "batch": int, "after": list, "failed": bool, "queue": bool}


def parse(line: bytes) -> tuple[str, str | None, dict[str, Any]]:
    """The verb, who the caller says that it is, and the verb's arguments."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InputError("a request is one JSON object on one line")
    fields = {name: value for name, value in fields.items() if value is not None}
    for name, value in fields.items():
        mixed = isinstance(value, list) and not all(isinstance(item, str) for item in value)
        if mixed or type(value) is not _TYPES.get(name, str):
            raise InputError(f"{name!r:.60} has a value of the wrong type")
    verb, claimed = fields.pop("verb", ""), fields.pop("from", None)
    if verb not in VERBS:
        raise InputError(f"unknown verb {verb!r:.60}")
    try:
        inspect.signature(VERBS[verb]).bind(None, **fields)
    except TypeError as error:
        raise InputError(f"{verb}: {error!s:.100}") from None
    return verb, claimed, fields


async def reply_to(served: ServedTeam, peer: int, line: bytes) -> dict[str, Any]:
    try:
        verb, claimed, fields = parse(line)
        team = await identify(served, peer, claimed)
        # The verb has masked what its caller may not see. Ids and addresses must stay whole.
        return {"answer": to_data(await VERBS[verb](team, **fields), Secrets())}
    except (InputError, StoreError, BusyError) as error:
        return {"error": str(error), "busy": isinstance(error, BusyError)}
