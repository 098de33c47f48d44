"""What spans and metrics say of a job, apart from what its events tell."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class Subject:
    id: str
    agent: str
    """The name of its first agent."""
    kind: str
    model: str | None
    labels: Mapping[str, str]
    batch: str | None
    conversation: str | None
