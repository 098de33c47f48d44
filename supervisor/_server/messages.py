"""What a client can send. Each class is one `type` of message, and its fields are the keys."""

import json
import re

import attrs

from .._core.errors import InputError
from .._core.settings import positive
from .._core.structure import structure
from .._store.codec import storable
from .job_pages import Cursor

Id = int | str | None

_CURSOR = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18}){3,}")


@attrs.frozen
class Follow:
    since: int = attrs.field(default=0)

    @since.validator
    def _is_a_revision(self, _: object, since: int) -> None:
        if not 0 <= since < 1 << 63:
            raise InputError("since is not a cursor that we gave")


@attrs.frozen
class Watch:
    job: str = ""
    since: str = ""


@attrs.frozen
class Tools:
    command: str = ""


@attrs.frozen
class Whole:
    ref: str


@attrs.frozen
class Patch:
    job: str
    file: int
    whole: bool = False


@attrs.frozen
class Compare:
    batch: str


@attrs.frozen
class Approve:
    request: str


@attrs.frozen
class Deny:
    request: str


@attrs.frozen
class Answer:
    request: str
    text: str


@attrs.frozen
class OpenGate:
    gate: str


@attrs.frozen
class RefuseGate:
    gate: str


@attrs.frozen
class Extend:
    job: str
    call: int
    seconds: float = attrs.field(validator=positive)


@attrs.frozen
class Stop:
    job: str
    call: int


@attrs.frozen
class Cancel:
    job: str


@attrs.frozen
class Retry:
    job: str


@attrs.frozen
class Tell:
    job: str
    text: str


@attrs.frozen
class Send:
    to: str
    text: str


@attrs.frozen
class Accept:
    job: str


@attrs.frozen
class Reject:
    job: str


@attrs.frozen
class Revise:
    job: str
    text: str


Answering = Approve | Deny | Answer
Steering = OpenGate | RefuseGate | Extend | Stop | Cancel | Retry | Tell | Send
Reviewing = Accept | Reject | Revise
Action = Answering | Steering | Reviewing
Message = Follow | Watch | Tools | Compare | Whole | Patch | Action

TYPES: dict[str, type[Message]] = {
    re.sub(r"\B([A-Z])", r"_\1", cls.__name__).lower(): cls for cls in Message.__args__
}


def parse(data: str | bytes) -> tuple[Id, Message | InputError]:
    """The message's id, which its reply repeats, and the message or what is wrong with it."""
    try:
        table = json.loads(data)
    except (ValueError, RecursionError):
        table = None
    if not isinstance(table, dict):
        return None, InputError("a message must be one JSON object")
    id, kind = table.pop("id", None), table.pop("type", None)
    if not isinstance(id, Id):
        return None, InputError("id must be a whole number or a string")
    if not isinstance(kind, str) or kind not in TYPES:
        return id, InputError(f"type must be one of {', '.join(TYPES)}")
    table = {k: storable(v) if isinstance(v, str) else v for k, v in table.items()}
    try:
        return id, structure(table, TYPES[kind], kind)
    except InputError as error:
        return id, error


def write_cursor(cursor: Cursor) -> str:
    *places, running = attrs.astuple(cursor)
    return ".".join(map(str, (*places, *running)))


def read_cursor(text: str) -> Cursor:
    if not text:
        return Cursor()
    if not _CURSOR.fullmatch(text):
        raise InputError("since is not a cursor that we gave")
    place, offset, decision, call, *running = map(int, text.split("."))
    return Cursor(place, offset, decision, call, tuple(sorted(set(running))))
