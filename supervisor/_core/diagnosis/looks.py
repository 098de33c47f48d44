"""When to look at a late call, and what the looks so far add up to."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import attrs

from ..calls import Deadline
from ..deadlines.estimator import Estimate
from ..secrets import Secrets
from ..text import one_line
from .diagnoser import Diagnoser, Diagnosis
from .evidence import Evidence, Sample, weigh
from .snapshot import Snapshot
from .stacks import Stacks, tell_places

# All of these are in seconds.
SECOND_LOOK = 3.0
CONFIRMATION = 2.0  # A call must be found stuck or serving twice, this far apart.
PATIENCE_IN_DOUBT = 20.0
PATIENCE_WITH_A_SERVER = 15.0  # This is for one that may be a test run with a server of its own.
PATIENCE_WITH_COMPUTING = 15.0
STACKS_AFTER = 10.0  # Slow readers begin well before a hand-back, so that it need not wait.
SHORTEST_GAP = 5.0
LONGEST_GAP = 120.0
# A call that works, or waits for another's work, can hang at any moment. A sleeping one cannot.
LONGEST_GAPS = {"working": 5.0, "stuck": 10.0, "waiting": 30.0}

FAR_PAST = 5  # A call is far past what it usually takes at this many times that.
SHOWN_OUTPUT = 2000

Usual = Callable[[Sequence[str]], Estimate | None]
"""Gives what has been learned of a call, in which these command lines are the busy ones."""


class Looks:
    """The history of one call's looks. The call's watch owns it, and tells it the time.

    Looks space out while nothing changes, and one more falls on each deadline. Each gives one
    diagnosis, from which all that is done to the call follows.
    """

    def __init__(
        self, deadline: Deadline, secrets: Secrets, *, early: bool, usual: Usual = lambda _: None
    ) -> None:
        """Without `early`, the call has no processes, and is looked at only when it is overdue."""
        self._deadline = deadline
        self._secrets = secrets
        self._has_processes = early
        self._usual = usual
        self._diagnoser = Diagnoser(deadline.ceiling)
        self._diagnosis = Diagnosis("working", "we have not looked at it yet")
        self._next = deadline.first_look if early else math.inf
        self._planned = -math.inf
        self._baseline: Sample | None = None
        self._baseline_at = 0.0
        self._count = 0
        self._gave_up = False
        self._may_be_a_run = False
        self._depth_read = 0

        # Each of these is the time of a look.
        self._since = 0.0
        """The first of the latest looks that had the same finding."""
        self._healthy_at = -math.inf
        self._idle_since = 0.0
        self._silent_since = 0.0
        self.printed_at: float = 0.0

        self.snapshot: Snapshot | None = None
        self.stacks: dict[int, Stacks] = {}
        """What has been read of its processes, by pid, since it last got anywhere."""
        self.was_healthy_lately: bool = False
        """Whether it has been found working or waiting in the last half of its deadline."""

    def next_at(self, due: float) -> float:
        """Return how long the call will have run at its next look. It is overdue at `due`."""
        if self._gave_up:
            return math.inf
        if self.awaits_proof:
            return self._next
        fixed = due
        half = due - self._deadline.seconds / 2
        # The look at the deadline needs an earlier one to compare with.
        if self._has_processes and half > self._planned and not self.is_diagnosed:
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
        totals = weigh(self._baseline, sample, window)
        # Starting up always looks like work, so only the last half of a deadline counts.
        if planned <= due - half:
            self._baseline = sample
            self._baseline_at = elapsed

        self.snapshot = sample if isinstance(sample, Snapshot) else None
        if self.snapshot is not None:
            diagnosis = self._diagnoser.diagnose(self.snapshot, elapsed, self.stacks)
        elif totals.state == "working":
            diagnosis = Diagnosis("working", totals.reason)
        else:
            diagnosis = Diagnosis("doubtful", totals.reason, is_hidden=totals.state == "unknown")
        if reported and diagnosis.sign != "news":
            diagnosis = Diagnosis("working", reported)

        self._note(diagnosis, planned)
        self.was_healthy_lately = self.snapshot is not None and self._healthy_at > due - half
        if not (sample is None or self.snapshot is not None or keep_looking):
            self._next = math.inf  # Totals alone can decide nothing before the deadline.

        mask = self._secrets.mask
        is_shared = self.snapshot is not None and self.snapshot.ownership == "shared"
        return attrs.evolve(
            totals,
            state=_state_of(diagnosis),
            reason=mask(diagnosis.reason),
            listening=totals.listening and not is_shared,
            processes=tuple(one_line(mask(command), 200) for command in totals.processes),
            finding=diagnosis.finding,
        )

    def missed(self, planned: float) -> Evidence:
        """Note a look that did not finish. A slow disk or a busy machine must not cost a call."""
        reason = "its processes could not be read in time"
        self._note(Diagnosis("doubtful", reason), planned)
        self.was_healthy_lately = True
        return Evidence("unknown", reason, finding="doubtful")

    @property
    def is_diagnosed(self) -> bool:
        """Whether the latest look could read the call's processes, and compare two snapshots."""
        return self.snapshot is not None and self._count > 1

    @property
    def output(self) -> str:
        """The end of what the call has printed, with secrets masked."""
        output = "" if self.snapshot is None else self.snapshot.output
        return self._secrets.mask(output)[-SHOWN_OUTPUT:]

    # What the looks add up to.

    @property
    def is_healthy(self) -> bool:
        return self._finding in ("working", "waiting") or self.was_healthy_lately

    @property
    def has_prospect(self) -> bool:
        return self._diagnosis.has_prospect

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
        if self._finding == "working":
            # A build, an endless loop and a server that logs into a pipe can all look like this.
            return self._diagnosis.sign == "life" or self._computes_in_silence
        return self._is_idle

    def calls_for_hand_back(self, *, overdue: bool) -> bool:
        if not self._may_act:
            return False
        if self._computes_in_silence:
            return self._is_far_past_usual()
        if not self._is_idle:
            return False
        if overdue and not self.was_healthy_lately:
            return True
        if self._finding == "serving" and not (self._may_be_a_run or self._deadline.expected):
            return self._lasted >= CONFIRMATION
        return self._planned >= self._patience_ends

    # Saying where.

    def stacks_wanted(self, *, may_hand_back: bool) -> Literal["quick", "all"] | None:
        """Say which readers of stacks to use before the next look, if any."""
        if not self.is_diagnosed or self._finding not in ("doubtful", "serving"):
            return None
        is_late = self._planned - self._idle_since >= STACKS_AFTER
        if may_hand_back and is_late and self._depth_read < 2:
            return "all"
        is_wanted = is_late or self._diagnoser.holds_blocked_process()
        return "quick" if is_wanted and not self._depth_read else None

    @property
    def has_all_stacks(self) -> bool:
        return self._depth_read == 2

    def take_stacks(self, stacks: Mapping[int, Stacks], readers: Literal["quick", "all"]) -> None:
        known = {**self.stacks, **stacks}
        own = () if self.snapshot is None else self.snapshot.own
        self.stacks = {process.pid: known[process.pid] for process in own if process.pid in known}
        self._depth_read = max(self._depth_read, 2 if readers == "all" else 1)

    @property
    def places(self) -> tuple[str, ...]:
        return tuple(map(self._secrets.mask, tell_places(self.stacks, self._diagnoser.asleep_for)))

    def account(self, reason: str) -> str:
        """Add to a reason where the call is, and how long it usually takes."""
        sentences = [reason]
        if self._computes_in_silence:
            silence = self._planned - self._silent_since
            sentences[0] += f", and has printed nothing new for {silence:.0f} s"
        sentences += self.places
        if self.snapshot is not None and (usual := self._usual(self._diagnoser.busy_commands())):
            sentences.append(f"This command usually takes {max(1, round(usual.srtt))} s")
        return self._secrets.mask(". ".join(sentences))

    @property
    def _finding(self) -> str | None:
        return self._diagnosis.finding if self._count else None

    @property
    def _may_act(self) -> bool:
        return self._planned >= self._deadline.first_look

    @property
    def _lasted(self) -> float:
        """For how long the looks have had the same finding."""
        return round(self._planned - self._since, 6)

    @property
    def _is_idle(self) -> bool:
        if self._finding == "serving":
            return True
        is_doubtful = self._finding == "doubtful" or self._diagnosis.recurs
        return is_doubtful and self._planned >= min(self._deadline.expected, self._deadline.seconds)

    @property
    def _only_computes(self) -> bool:
        return self._diagnosis.sign in ("processor", "blip")

    @property
    def _computes_in_silence(self) -> bool:
        return self._only_computes and self._planned >= self._patience_ends

    @property
    def _patience_ends(self) -> float:
        if self._only_computes:
            return self._silent_since + PATIENCE_WITH_COMPUTING
        if self._finding == "serving" and not self._deadline.expected:
            return self._idle_since + PATIENCE_WITH_A_SERVER
        asleep_until = min(self._deadline.expected, self._deadline.seconds)
        return max(self._idle_since + PATIENCE_IN_DOUBT, asleep_until)

    def _is_far_past_usual(self) -> bool:
        usual = self._usual(self._diagnoser.busy_commands())
        if usual is None:
            return False
        far = max(FAR_PAST * usual.srtt, 2 * usual.rto) * self._deadline.backoff
        return self._planned >= far + self._deadline.expected

    def _note(self, diagnosis: Diagnosis, planned: float) -> None:
        is_first = not self._count
        is_healthy = diagnosis.finding in ("working", "waiting") and not diagnosis.recurs
        is_lone_blip = diagnosis.sign == "blip" and self._diagnosis.sign != "blip"
        was_asleep = self._finding == "waiting" and not self._diagnosis.recurs
        if diagnosis.finding != self._finding:
            self._since = planned
        self._diagnosis = diagnosis
        self._planned = planned
        self._count += 1

        if is_healthy:
            self._healthy_at = planned
        # A wait may have ended just now, while work would have shown in this look.
        if is_first or was_asleep or (is_healthy and not is_lone_blip):
            self._idle_since = planned
            self.stacks = {}
            self._depth_read = 0
        if is_first or was_asleep or (is_healthy and not self._only_computes):
            self._silent_since = planned
        if diagnosis.sign in ("news", "life"):
            self.printed_at = planned
            self._may_be_a_run |= not is_first
        if self.snapshot is not None:
            self._may_be_a_run |= _looks_like_a_run(self.snapshot)

        if self._has_processes:
            following = planned + self._gap(diagnosis)
            is_timed = self._only_computes or not is_healthy
            if is_timed and planned < self._patience_ends < following + CONFIRMATION:
                following = max(self._patience_ends, planned + 1)
            self._next = max(following, self._deadline.first_look)

    def _gap(self, diagnosis: Diagnosis) -> float:
        finding = diagnosis.finding
        if finding in ("stuck", "serving") and self._lasted < CONFIRMATION:
            return CONFIRMATION
        if self._count == 1 or diagnosis.is_blocked:
            return SECOND_LOOK
        if diagnosis.ends_in < math.inf:
            return max(SHORTEST_GAP, min(3 * self._lasted, diagnosis.ends_in, LONGEST_GAP))
        if finding in ("doubtful", "serving") and self._planned < self._patience_ends:
            return SHORTEST_GAP
        return max(SHORTEST_GAP, min(self._lasted, LONGEST_GAPS.get(finding, LONGEST_GAP)))


def _state_of(diagnosis: Diagnosis) -> Literal["working", "unknown", "idle"]:
    if diagnosis.finding == "working":
        return "working"
    return "unknown" if diagnosis.is_hidden else "idle"


def _looks_like_a_run(snapshot: Snapshot) -> bool:
    """Nobody pipes a server into `tail`, and a server has no need to sleep for seconds."""
    timeouts = (thread.timeout for process in snapshot.own for thread in process.threads)
    if any(timeout and timeout.is_sleep and timeout.seconds >= 1 for timeout in timeouts):
        return True
    return any(process.fed_by for process in snapshot.own)
