"""Which of an ACP agent's modes lets our permission policy decide.

The protocol gives modes no meaning, so we go by the names that the tested agents share.
"""

from collections.abc import Set

from .._interface import Permissions

_ASKS = "default"
_ASK_OR_REFUSE = (_ASKS, "plan")
_MAY_REFUSE = ("auto", "dontAsk")


def modes_to_try(policy: Permissions | None, current: str | None, offered: Set[str]) -> list[str]:
    """List the modes to move to, best first. There are none if the current one will do."""
    if policy is None or current is None or current in _ASK_OR_REFUSE:
        return []
    if policy != "allow":
        return [_ASKS] if _ASKS in offered else []
    if current not in _MAY_REFUSE:
        return []
    # Qwen Code's background subagents cannot ask, so only "yolo" lets them work.
    return [mode for mode in ("yolo", _ASKS) if mode in offered]


def warning(policy: Permissions | None, current: str | None, offered: Set[str]) -> str | None:
    """Say so if the agent may act unasked, and we know no mode in which it would not."""
    if policy in (None, "allow") or current in (None, *_ASK_OR_REFUSE) or _ASKS in offered:
        return None
    return (
        f"the agent is in its mode {current!r}, and has none in which it is known to ask, so the "
        f"policy `{policy}` covers only the calls that it does ask about"
    )
