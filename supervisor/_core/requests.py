"""An agent's request for a decision that is not its own to make."""

import attrs

from .calls import ToolCall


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
