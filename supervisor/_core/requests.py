"""An agent's request for a decision that is not its own to make."""

import attrs

from .calls import ToolCall, as_text
from .errors import InputError
from .secrets import Secrets


@attrs.frozen
class Request:
    """An agent waits for a person: to be allowed a call, or for the answer to a question."""

    id: str
    """The id by which it is answered."""
    job: str
    """The id of the job that waits."""
    call: ToolCall | None = None
    """The call that it wants to make, or None for a question."""
    question: str | None = None
    """Its question, or None for a call."""


def in_words(request: Request, secrets: Secrets) -> tuple[str, str]:
    """Return what is asked, masked and whole, and a command's options, which may matter as much."""
    call = request.call
    if call is None:
        return secrets.mask(request.question or ""), ""
    if not call.command:
        return secrets.mask(as_text(secrets.mask_data(call.input))), ""
    given = call.input
    if isinstance(given, dict):
        given = {name: value for name, value in given.items() if value != call.command} or None
    return secrets.mask(call.command), secrets.mask(as_text(secrets.mask_data(given)))


def check_answer(answer: bool | str, *, is_call: bool) -> None:
    if is_call and isinstance(answer, str):
        raise InputError("that is a call, to approve or deny")
    if not is_call and answer is True:
        raise InputError("that is a question, to answer or deny")
