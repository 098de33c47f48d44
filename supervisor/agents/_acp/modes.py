"""Which of an ACP agent's modes lets our permission policy decide.

The protocol gives modes no meaning, so we go by the names that the tested agents use.
"""

from collections.abc import Set

import attrs

from .._interface import Permissions
from .._jsonrpc import Json
from . import wire

_COPILOT = "https://agentclientprotocol.com/protocol/session-modes#"
_ASK = ("default", "approve", f"{_COPILOT}agent")
# opencode's "build" asks because of what we put in its environment.
_ASK_OR_REFUSE = (*_ASK, "plan", f"{_COPILOT}plan", "chat", "build")
_MAY_REFUSE = ("auto", "dontAsk")


@attrs.frozen
class Modes:
    """The modes that a session offers."""

    offered: Set[str] = frozenset()
    option: str | None = None
    """The id of the config option that sets the mode, if that is the only way to set it."""

    def to_try(self, policy: Permissions | None, current: str | None) -> list[str]:
        """List the modes to move to, best first. There are none if the current one will do."""
        if policy is None or current is None or current in _ASK_OR_REFUSE:
            return []
        if policy != "allow":
            return [mode for mode in _ASK if mode in self.offered]
        if current not in _MAY_REFUSE:
            return []
        # Qwen Code's background subagents cannot ask, so only "yolo" lets them work.
        return [mode for mode in ("yolo", "default") if mode in self.offered]

    def warning(self, policy: Permissions | None, current: str | None) -> str | None:
        """Say so if the agent may act unasked, and we know no mode in which it would not."""
        if policy in (None, "allow") or current in (None, *_ASK_OR_REFUSE):
            return None
        if self.to_try(policy, current):
            return None
        return (
            f"the agent is in its mode {current!r}, and has none in which it is known to ask, so "
            f"the policy `{policy}` covers only the calls that it does ask about"
        )


def modes_in(session: Json) -> tuple[Modes, str | None]:
    """Return what a session offers, and the mode that it is in."""
    if state := session.get("modes"):
        offered = {mode["id"] for mode in state.get("availableModes") or ()}
        return Modes(offered), state.get("currentModeId")
    if option := wire.option_in(session, "mode"):
        return Modes(wire.choices_of(option).keys(), option["id"]), option.get("currentValue")
    return Modes(), None


def allows_everything(session: Json) -> bool:
    """Copilot CLI has a switch for this beside its modes."""
    option = wire.option_in(session, "permissions") or {}
    return (option.get("id"), option.get("currentValue")) == ("allow_all", "on")
