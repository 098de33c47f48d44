"""An agent's request for a decision that is not its own to make."""

import attrs

from .calls import ToolCall


@attrs.frozen
class Request:
    """Leave to make `call` or, if `question` is set, a question for a person."""

    id: str
    job: str
    call: ToolCall | None = None
    question: str | None = None
