"""How an attempt's agent was started."""

from typing import Any

import attrs


@attrs.frozen
class LaunchRecord:
    """What a person needs in order to start the same agent by hand. It is stored masked."""

    command: tuple[str, ...] = ()
    host: str | None = None
    """The SSH host, or None for this machine."""
    cwd: str | None = None
    settings: dict[str, Any] = attrs.field(factory=dict, hash=False)
    """Names, each with a value that JSON can hold."""
    account: str | None = None
    """Who pays, if the agent has said."""
