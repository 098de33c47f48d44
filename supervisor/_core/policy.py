"""From a call and what earlier calls took, to its deadline."""

import fnmatch
from collections import OrderedDict
from collections.abc import Mapping

import attrs

from .calls import Deadline, Kind
from .estimator import Estimate
from .settings import Profile
from .shape import shape, visible_wait

MIN_SAMPLES = 3
MARGIN = 2  # the bare RTO expires on about one healthy call in seventeen
DECLARED_GRACE = 15.0  # lets the agent's own timeout act first
MAX_KEYS = 20_000

# floor, cold start, ceiling
DEFAULTS: dict[Kind, tuple[float, float, float]] = {
    "file": (30.0, 60.0, 180.0),
    "shell": (60.0, 135.0, 3600.0),
    "web": (60.0, 300.0, 600.0),
    "mcp": (60.0, 300.0, 600.0),
    "other": (60.0, 300.0, 600.0),
    "subagent": (600.0, 900.0, 2700.0),
}


@attrs.frozen
class Rules:
    """A tool's profile with every gap filled."""

    floor: float
    cold_start: float
    ceiling: float
    ceiling_is_configured: bool
    learn: bool
    tiebreaker: bool
    detect_loops: bool


class Policy:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = profiles
        self._rules: dict[tuple[str, Kind], Rules] = {}
        self.estimates: OrderedDict[str, Estimate] = OrderedDict()
        """By key, the least recently used first."""
        self.changed: set[str] = set()
        """The keys whose estimates a store has not yet seen."""

    def rules(self, tool: str, kind: Kind) -> Rules:
        rules = self._rules.get((tool, kind))
        if rules is None:
            if len(self._rules) >= MAX_KEYS:
                self._rules.clear()
            rules = self._rules[tool, kind] = self._resolve(tool, kind)
        return rules

    def _resolve(self, tool: str, kind: Kind) -> Rules:
        globs = [g for g in self._profiles if g not in DEFAULTS and fnmatch.fnmatchcase(tool, g)]
        # The later wins: the kind, then globs from the shortest, then the tool's own name.
        given = {
            field: value
            for name in (kind, *sorted(globs, key=len), tool)
            for field, value in attrs.asdict(self._profiles.get(name, Profile())).items()
            if value is not None
        }
        floor, cold_start, ceiling = DEFAULTS[kind]
        floor, cold_start = given.get("floor", floor), given.get("cold_start", cold_start)
        # A default yields to whatever was configured.
        ceiling = given.get("ceiling", max(ceiling, floor, cold_start))
        if "floor" not in given:
            floor = min(floor, cold_start)
        return Rules(
            floor=min(floor, ceiling),
            cold_start=cold_start,
            ceiling=ceiling,
            ceiling_is_configured="ceiling" in given,
            learn=given.get("learn", True),
            tiebreaker=given.get("tiebreaker", True),
            detect_loops=given.get("detect_loops", True),
        )

    def deadline(
        self,
        project: str,
        tool: str,
        kind: Kind,
        command: str | None = None,
        timeout: float | None = None,
        background: bool = False,
    ) -> Deadline:
        rules = self.rules(tool, kind)
        key, estimate = "", None
        if rules.learn:
            key = f"{project}\t{tool}\t{'&' if background else ''}{shape(command or '')}"
            estimate = self.estimates.get(key)
        floor, ceiling = rules.floor, rules.ceiling

        if timeout:
            seconds, basis = timeout + DECLARED_GRACE, "declared"
            if not rules.ceiling_is_configured:
                ceiling = max(ceiling, seconds)
        elif estimate and estimate.samples >= MIN_SAMPLES:
            seconds, basis = MARGIN * estimate.rto, "learned"
        else:
            seconds, basis = rules.cold_start, "cold start"
        if seconds < floor:
            seconds, basis = floor, "floor"
        if estimate:
            seconds *= estimate.backoff
        if command and not timeout:
            seconds += visible_wait(command)
        if seconds > ceiling:
            seconds, basis = ceiling, "ceiling"

        if estimate and estimate.samples:
            learned = estimate.samples, estimate.srtt, estimate.rttvar
            return Deadline(seconds, floor, ceiling, rules.cold_start, basis, key, *learned)
        return Deadline(seconds, floor, ceiling, rules.cold_start, basis, key)

    def returned(self, deadline: Deadline, seconds: float) -> None:
        """Learn from a call that ran its course, however late."""
        if deadline.key:
            self._touch(deadline.key).observe(seconds)

    def stopped(self, deadline: Deadline) -> None:
        if deadline.key:
            self._touch(deadline.key).back_off()

    def _touch(self, key: str) -> Estimate:
        estimate = self.estimates.get(key)
        if estimate is None:
            estimate = self.estimates[key] = Estimate()
            if len(self.estimates) > MAX_KEYS:
                self.changed.discard(self.estimates.popitem(last=False)[0])
        else:
            self.estimates.move_to_end(key)
        self.changed.add(key)
        return estimate
