"""What has been learned of each command, as `supervisor deadlines` and the live view show it."""

from typing import Any

from .policy import BACKGROUND, STEP, Key, Policy


def describe(policy: Policy, key: Key) -> dict[str, Any]:
    """Return one estimate, with the deadline that the next such call would get."""
    estimate = policy.estimates["\t".join(key)]
    deadline = policy.deadline_for(*key)
    return {
        "project": key.project,
        "tool": key.tool,
        "kind": key.kind,
        "command": "" if key.shape == BACKGROUND else key.shape,
        "background": key.shape == BACKGROUND,
        "samples": estimate.samples,
        "srtt": estimate.srtt if estimate.samples else None,
        "rttvar": estimate.rttvar if estimate.samples else None,
        "backoff": deadline.backoff,
        "deadline": deadline.seconds,
        "basis": deadline.basis,
        "floor": deadline.floor,
        "ceiling": deadline.ceiling,
    }


def latest(policy: Policy, most: int) -> list[dict[str, Any]]:
    """Describe the most recently used estimates, each with the `key` that its calls carry."""
    rows = []
    for stored in reversed(policy.estimates):
        key = Key.parse(stored)
        if key and not key.shape.startswith(STEP):
            rows.append({"key": stored, **describe(policy, key)})
        if len(rows) == most:
            break
    return rows
