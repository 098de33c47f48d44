"""When to look at a late call, and what the looks so far add up to."""

import math

import attrs

from ..calls import Deadline
from ..secrets import Secrets
from ..text import one_line
from .diagnoser import Diagnoser, Diagnosis
from .evidence import Evidence, Sample, weigh
from .snapshot import Snapshot

# All of these are in seconds.
SECOND_LOOK = 3.0
CONFIRMATION = 2.0  # A call must be found stuck or serving twice, this far apart.
PATIENCE_IN_DOUBT = 20.0
SHORTEST_GAP = 5.0
LONGEST_GAP = 120.0
# A call that works, or waits for another's work, can hang at any moment. A sleeping one cannot.
LONGEST_GAPS = {"working": 10.0, "waiting": 30.0}

SHOWN_OUTPUT = 2000


class Looks:
    """The history of one call's looks. The call's watch owns it, and tells it the time.

    Early looks diagnose the call, and space out while nothing changes. Two more looks belong to
    each deadline, one half-way and one at its end. They measure plain activity, which decides the
    fate of a call that we can neither diagnose nor hand back.
    """

    def __init__(self, deadline: Deadline, secrets: Secrets, *, early: bool) -> None:
        """Without `early`, the call has no processes, and is looked at only when it is overdue."""
        self._deadline = deadline
        self._secrets = secrets
        self._has_processes = early
        self._diagnoser = Diagnoser(deadline.ceiling)
        self._diagnosis: Diagnosis | None = None
        self._next = deadline.first_look if early else math.inf
        self._planned = -math.inf
        self._since = 0.0
        self._healthy_at = -math.inf
        self._baseline: Sample | None = None
        self._baseline_at = 0.0
        self._count = 0
        self._gave_up = False
        self.is_diagnosed = False
        """Whether the latest look could read the call's processes, and compare two snapshots."""
        self.was_healthy_lately = False
        """Whether it has been found working or waiting in the last half of its deadline."""
        self.output = ""
        """The end of what the call has printed, with secrets masked."""

    def next_at(self, due: float) -> float:
        """Return how long the call will have run at its next look. It is overdue at `due`."""
        if self._gave_up:
            return math.inf
        if self.awaits_proof:
            return self._next
        fixed = due
        half = due - self._deadline.seconds / 2
        if self._has_processes and half > self._planned:
            fixed = half
        # Two looks that are too close together would have nothing between them to compare.
        return self._next if self._next < fixed - CONFIRMATION else fixed

    def give_up(self) -> None:
        """Look no more."""
        self._gave_up = True

    def take(
        self,
        sample: Sample | None,
        *,
        planned: float,
        elapsed: float,
        due: float,
        reported: str | None,
        keep_looking: bool,
    ) -> Evidence:
        """Judge one look. `reported` is a sign of work that no sample shows, if there is one."""
        half = self._deadline.seconds / 2
        window = elapsed - self._baseline_at if self._has_processes else half
        evidence = _measure_activity(self._baseline, sample, window)
        # Starting up always looks like work, so only the last half of a deadline counts.
        if planned <= due - half:
            self._baseline = sample
            self._baseline_at = elapsed

        if isinstance(sample, Snapshot):
            diagnosis = self._diagnoser.diagnose(sample, elapsed)
            self.output = self._secrets.mask(sample.output)[-SHOWN_OUTPUT:]
        elif evidence.state == "working":
            diagnosis = Diagnosis("working", evidence.reason)
        else:
            diagnosis = Diagnosis("doubtful", evidence.reason)
        if reported and diagnosis.finding != "working":
            diagnosis = Diagnosis("working", reported)

        self._note(diagnosis, planned)
        self.is_diagnosed = isinstance(sample, Snapshot) and self._count > 1
        self.was_healthy_lately = isinstance(sample, Snapshot) and self._healthy_at > due - half
        if not (sample is None or isinstance(sample, Snapshot) or keep_looking):
            self._next = math.inf  # Totals alone can decide nothing before the deadline.

        mask = self._secrets.mask
        return attrs.evolve(
            evidence,
            state="working" if diagnosis.finding == "working" else evidence.state,
            reason=mask(diagnosis.reason),
            processes=tuple(one_line(mask(command), 200) for command in evidence.processes),
            finding=diagnosis.finding,
        )

    def missed(self, planned: float) -> Evidence:
        """Note a look that did not finish. A slow disk or a busy machine must not cost a call."""
        reason = "its processes could not be read in time"
        self._note(Diagnosis("doubtful", reason), planned)
        self.was_healthy_lately = True
        return Evidence("unknown", reason, finding="doubtful")

    @property
    def is_healthy(self) -> bool:
        return self._finding in ("working", "waiting") or self.was_healthy_lately

    @property
    def proves_stuck(self) -> bool:
        return self._finding == "stuck" and self._may_act and self._lasted >= CONFIRMATION

    @property
    def awaits_proof(self) -> bool:
        """Whether the call has been found stuck once, and the next look is to confirm it."""
        return self._finding == "stuck" and self._may_act and not self.proves_stuck

    @property
    def is_in_doubt(self) -> bool:
        """Whether only the model can know if the call is worth waiting for."""
        if self._finding == "serving":
            return True
        recurs = self._diagnosis is not None and self._diagnosis.recurs
        is_doubtful = self._finding == "doubtful" or recurs
        return is_doubtful and self._planned >= min(self._deadline.expected, self._deadline.seconds)

    def calls_for_hand_back(self, *, overdue: bool) -> bool:
        if not (self._may_act and self.is_in_doubt):
            return False
        if overdue and not self.was_healthy_lately:
            return True
        if self._finding == "serving" and not self._deadline.expected:
            return self._lasted >= CONFIRMATION
        return self._lasted >= PATIENCE_IN_DOUBT

    @property
    def _finding(self) -> str | None:
        return self._diagnosis.finding if self._diagnosis else None

    @property
    def _may_act(self) -> bool:
        return self._planned >= self._deadline.first_look

    @property
    def _lasted(self) -> float:
        """For how long the looks have had the same finding."""
        return round(self._planned - self._since, 6)

    def _note(self, diagnosis: Diagnosis, planned: float) -> None:
        if diagnosis.finding != self._finding:
            self._since = planned
        if diagnosis.finding in ("working", "waiting") and not diagnosis.recurs:
            self._healthy_at = planned
        self._diagnosis = diagnosis
        self._planned = planned
        self._count += 1
        if self._has_processes:
            self._next = max(planned + self._gap(diagnosis), self._deadline.first_look)

    def _gap(self, diagnosis: Diagnosis) -> float:
        finding = diagnosis.finding
        if finding in ("stuck", "serving") and self._lasted < CONFIRMATION:
            return CONFIRMATION
        if self._count == 1 or diagnosis.is_blocked:
            return SECOND_LOOK
        if finding == "doubtful" and self._lasted < PATIENCE_IN_DOUBT:
            return SHORTEST_GAP
        longest = LONGEST_GAPS.get(finding, LONGEST_GAP)
        if diagnosis.ends_in < math.inf:
            longest = min(diagnosis.ends_in, LONGEST_GAP)
        return max(SHORTEST_GAP, min(self._lasted, longest))


def _measure_activity(before: Sample | None, after: Sample | None, window: float) -> Evidence:
    evidence = weigh(before, after, window)
    if not isinstance(after, Snapshot):
        return evidence
    if after.output != (before.output if isinstance(before, Snapshot) else ""):
        return attrs.evolve(evidence, state="working")
    # What a shared server does, or fails to do, may have nothing to do with this call.
    if after.ownership == "shared" or not after.own:
        return attrs.evolve(evidence, state="unknown", listening=False)
    return evidence
