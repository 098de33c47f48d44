"""The config's `[mcp]` table, which says what an MCP client may use."""

from collections.abc import Sequence

import attrs

from .._core.settings import positive
from ..agents._interface import Permissions


@attrs.frozen(kw_only=True)
class McpSettings:
    """What `supervisor mcp` gives its client. No argument of a tool can widen it."""

    agents: Sequence[str] | None = None
    """By default those that the config defines or, if it defines none, the built-in ones."""
    directories: Sequence[str] | None = None
    """Jobs run in or below these. By default that is where the server was started."""
    permissions: Permissions | None = None
    """By default each agent keeps its own."""
    members: Sequence[str] | None = None
    """The members of the team that it may reach. By default that is all of them."""
    check: str | None = None
    """A shell command whose exit status decides whether a job succeeded."""
    jobs: int = attrs.field(default=4, validator=positive)
    """How many of its jobs may run at once."""
