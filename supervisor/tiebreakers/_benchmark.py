"""Try a tiebreaker on late calls whose right verdicts are known."""

import tomllib
from collections.abc import Mapping

import attrs
import trio

from .._core.calls import Deadline
from .._core.diagnosis.evidence import Evidence
from .._core.secrets import Secrets
from .._core.tiebreak import Overdue, Tiebreaker, Verdict
from .._watchdog.tiebreak import SECONDS

_DEADLINE = Deadline(seconds=300, floor=60, ceiling=3600, cold_start=300, basis="cold start")


@attrs.frozen
class Judged:
    """What a tiebreaker made of one call."""

    command: str
    """The call's command."""
    is_healthy: bool
    """Whether the call would have ended by itself."""
    verdict: Verdict | None
    """What the tiebreaker said, or None if it gave no verdict."""
    problem: str = ""
    """Why there is no verdict."""

    @property
    def is_spared(self) -> bool:
        """Without a verdict a call is stopped, as it is without a tiebreaker."""
        return self.verdict is not None and self.verdict.action == "extend"


async def benchmark(tiebreaker: Tiebreaker) -> list[Judged]:
    """Ask about 32 calls in turn, of which half are healthy. Each has the usual time limit."""
    text = await trio.Path(__file__).with_name("_calls.toml").read_text(encoding="utf-8")
    return [await _judge(tiebreaker, call) for call in tomllib.loads(text)["calls"]]


async def _judge(tiebreaker: Tiebreaker, call: Mapping[str, str]) -> Judged:
    command, seen = call["command"], call["seen"]
    elapsed = _DEADLINE.seconds
    overdue = Overdue(
        tool="Bash",
        input={"command": command},
        elapsed=elapsed,
        deadline=_DEADLINE,
        evidence=Evidence(
            "unknown" if "connection" in seen else "idle",
            seen,
            listening="listens" in seen,
            finding="serving" if "listens" in seen else "doubtful",
        ),
        since_last_token=elapsed,
        remaining=_DEADLINE.ceiling - elapsed,
        output=call.get("output", ""),
    )
    verdict, problem = None, f"it did not answer in {SECONDS:g} s"
    with trio.move_on_after(SECONDS):
        try:
            verdict, problem = await tiebreaker(overdue), ""
        except Exception as error:
            problem = Secrets(getattr(tiebreaker, "secrets", {})).mask(f"it failed: {error}")
    return Judged(command, call["right"] == "extend", verdict, problem)
