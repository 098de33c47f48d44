"""From a call and what earlier calls took, to its deadline."""

import fnmatch
import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from ..calls import Deadline, Kind
from ..errors import InputError, check_type
from ..settings import Profile
from .estimator import MAX_BACKOFF, Estimate
from .shape import shape, visible_sleep, visible_wait

MIN_SAMPLES = 3
MARGIN = 2  # the bare RTO expires on about one healthy call in seventeen
DECLARED_GRACE = 15.0  # lets the agent's own timeout act first
FIRST_LOOK = 8.0  # This is when we look at a call of which nothing has been learned.
EARLIEST_LOOK = 3.0
MAX_KEYS = 20_000
# No shape holds the first, or begins with the second.
BACKGROUND, STEP = "&", ";"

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
    configured_floor: float
    """The floor that the user has set, or 0. Unlike a default floor, it holds off proof too."""
    ceiling_is_configured: bool
    cold_start_is_configured: bool
    learn: bool
    tiebreaker: bool
    detect_loops: bool


class Key(NamedTuple):
    """Which calls share an estimate. It is stored, and passed around, joined by tabs."""

    project: str
    tool: str
    kind: Kind
    shape: str
    """A command's shape, `BACKGROUND`, or `STEP` and then one step of a shape."""

    @classmethod
    def parse(cls, key: str) -> "Key | None":
        fields = key.rsplit("\t", 3)
        if len(fields) < 4 or fields[2] not in DEFAULTS:
            return None
        return cls(fields[0], fields[1], fields[2], fields[3])


def step_keys(key: str) -> list[str]:
    """For each step of a command, the key that learns from every command with that step."""
    head, _, steps = key.rpartition("\t")
    if steps in ("", BACKGROUND):
        return []
    return [f"{head}\t{STEP}{step}" for step in steps.split("; ")]


class Policy:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        check_type("tools", profiles, Mapping)
        for name, profile in profiles.items():
            check_type(f"tools[{name!r}]", profile, Profile)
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
        if kind not in DEFAULTS:
            raise InputError(f"kind must be one of {', '.join(DEFAULTS)}, not {kind!r}")
        globs = [g for g in self._profiles if g not in DEFAULTS and fnmatch.fnmatchcase(tool, g)]
        own = [] if tool in DEFAULTS else [tool]  # `[tools.file]` means the kind
        # The later wins: the kind, then globs from the shortest, then the tool's own name.
        given = {
            field: value
            for name in (kind, *sorted(globs, key=len), *own)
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
            configured_floor=min(given.get("floor", 0.0), ceiling),
            ceiling_is_configured="ceiling" in given,
            cold_start_is_configured="cold_start" in given,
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
        # A call in the background returns at once, whatever it runs.
        steps, wait = BACKGROUND if background else "", 0.0
        if command and not background:
            steps, wait = shape(command), visible_wait(command)
        sleep = visible_sleep(command) if command and wait else 0.0
        return self.deadline_for(project, tool, kind, steps, timeout, wait, sleep)

    def deadline_for(
        self,
        project: str,
        tool: str,
        kind: Kind,
        steps: str,
        timeout: float | None = None,
        wait: float = 0.0,
        sleep: float = 0.0,
    ) -> Deadline:
        """The same, from the fields of a `Key`."""
        rules = self.rules(tool, kind)
        key, estimate = "", None
        if rules.learn:
            name = tool.replace("\t", " ")
            key = f"{project}\t{name}\t{kind}\t{steps}"
            estimate = self.estimates.get(key)
        ceiling = rules.ceiling
        first_look = FIRST_LOOK
        learned = None
        if estimate and estimate.samples >= MIN_SAMPLES:
            learned = MARGIN * estimate.rto
            first_look = learned if learned > EARLIEST_LOOK else EARLIEST_LOOK

        if timeout:
            seconds, basis = timeout + DECLARED_GRACE, "declared"
            wait = 0.0
            if not rules.ceiling_is_configured:
                ceiling = max(ceiling, seconds)
        elif learned is not None:
            seconds, basis = learned, "learned"
        elif (seconds := self._from_steps(key, estimate)) < rules.cold_start:
            basis = "steps"
        else:
            seconds, basis = rules.cold_start, "cold start"
        if seconds < rules.floor:
            seconds, basis = rules.floor, "floor"

        backoff = 1
        if estimate and estimate.backoff > 1:
            backoff = min(estimate.backoff, MAX_BACKOFF)  # An old store may hold a larger one.
            seconds *= backoff
            basis += f", x{backoff} after a stop"
        if wait:
            seconds += wait
            basis += f", plus a wait of {wait:g} s in the command"
        if seconds > ceiling:
            seconds, basis = ceiling, "ceiling"
        # Comparing is much quicker than `min` and `max`, and this runs for every call.
        if first_look < rules.configured_floor:
            first_look = rules.configured_floor
        if first_look > seconds:
            first_look = seconds

        samples, srtt, rttvar = 0, None, None
        if estimate and estimate.samples:
            samples, srtt, rttvar = estimate.samples, estimate.srtt, estimate.rttvar
        return Deadline(
            seconds,
            rules.floor,
            ceiling,
            rules.cold_start,
            basis,
            key,
            samples,
            srtt,
            rttvar,
            first_look,
            backoff,
            sleep,
        )

    def _from_steps(self, key: str, own: Estimate | None) -> float:
        """A deadline for a new mix of familiar steps.

        A step is charged the whole time of each command that it is in, so this errs long.
        """
        steps = [self.estimates.get(step) for step in step_keys(key)]
        known = [step for step in steps if step and step.samples >= MIN_SAMPLES]
        if not steps or len(known) < len(steps):
            return math.inf
        together = Estimate(0, sum(s.srtt for s in known), max(s.rttvar for s in known))
        return MARGIN * max(together.rto, own.rto if own else 0.0)

    def usual(self, deadline: Deadline, busy: Sequence[str]) -> Estimate | None:
        """What has been learned of a call, in which the command lines `busy` are running.

        A model seldom types the same command twice. So for a new one, this is what the commands
        with the busy program in them have taken.
        """
        own = self.estimates.get(deadline.key)
        if own and own.samples >= MIN_SAMPLES:
            return own
        # A script runs as the first argument of its interpreter.
        programs = {word.rpartition("/")[2] for line in busy for word in line.split(maxsplit=2)[:2]}
        estimates = [
            self.estimates.get(key) or Estimate()
            for key in step_keys(deadline.key)
            if key.rpartition(STEP)[2].partition(" ")[0] in programs
        ]
        if not estimates or any(estimate.samples < MIN_SAMPLES for estimate in estimates):
            return None
        slowest = max(estimates, key=lambda estimate: estimate.rto)
        # Even one run of this very command must keep us from making the same mistake again.
        return own if own and own.samples and own.rto > slowest.rto else slowest

    def returned(self, deadline: Deadline, seconds: float) -> None:
        """Learn from a call that ran its course, however late."""
        if key := deadline.key:
            # No deadline passes the ceiling, so more would only take longer to unlearn.
            if seconds > deadline.ceiling:
                seconds = deadline.ceiling
            self._touch(key).observe(seconds)
            if key[-1] != "\t":  # most calls have no command
                for step in step_keys(key):
                    self._touch(step).observe(seconds)

    def stopped(self, deadline: Deadline) -> None:
        if deadline.key:
            self._touch(deadline.key).back_off(deadline.backoff)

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
