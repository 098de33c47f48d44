"""The default policy on the trace of real calls."""

from pathlib import Path

from supervisor import Profile
from supervisor._cli._trace import read_trace
from supervisor._core.deadlines.policy import Policy
from supervisor._core.deadlines.replay import replay, score

from .common import Result

TRACE = Path(__file__).parent / "traces/claude-code.csv"
# Change the policy by looking at these alone, so that the others stay a fair test.
TUNED_ON = {"lightfastai/lightfast", "ASRagab/optimize-anything", "EntityProcess/agentv"}


def measure():
    every = read_trace(str(TRACE)).calls
    for part, calls in (
        ("all projects", every),
        ("tuned on", [call for call in every if call.project in TUNED_ON]),
        ("held out", [call for call in every if call.project not in TUNED_ON]),
    ):
        for learn in (True, False):
            deadlines = replay(Policy({"*": Profile(learn=learn)}), calls)
            s = score(list(zip(calls, deadlines, strict=True)))
            what = f"{part}, learning {'on' if learn else 'off'}"
            figures = (
                f"{s.outlived} of {s.healthy:,} healthy calls outlive their deadline;"
                f" mean {s.mean:.1f} s, median {s.median:.0f} s, p95 {s.p95:.0f} s"
            )
            if calls is every and learn:
                yield Result(what, figures, "at most 11, 84 s", s.outlived <= 11 and s.mean <= 84)
            else:
                yield Result(what, figures)
