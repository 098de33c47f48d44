"""Say what a call is waiting for, from snapshots of its processes.

Activity is the wrong question. Many hangs show some, as a retry loop does, and many healthy calls
show none, as a wait for a lock does. So we follow each wait to whatever can end it, as a database's
deadlock detector does. `Diagnoser._find` gives the first of these findings that holds:

    working    It computes, moves data in bulk, or says something new.
    stuck      Nothing can wake any of its threads, and all that they wait for is in the call.
               This alone is proof.
    waiting    It waits for a process that is working, or it sleeps for a long time.
    serving    It listens on a port or watches files.
    waiting    It, or a process that it waits for, has a long timeout running.
    doubtful   Anything else, and anything that we could not read.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import attrs

from .evidence import BUSY_CPU, BUSY_READ, Finding
from .novelty import Novelty
from .snapshot import ProcessState, Snapshot, Source, Thread

# Loops that poll or retry wake more often than this, and so do the runtimes of several languages.
LONG_TIMER = 15.0
STARVED = 0.5  # A thread that is ready to run for this share of the time wants to work.
BULK_WRITE = 10_000  # These are in bytes a second.
BULK_TRAFFIC = 5_000
ONE_WAY_TRAFFIC = 200  # A poll sends as well as receives. A download, however slow, does not.
RECURRENCES = 2
_FOR_ITSELF = "waits for a lock or an event that only it could give"


@attrs.frozen
class Diagnosis:
    finding: Finding
    reason: str
    recurs: bool = False
    """Whether its timer may be mere housekeeping, which runs out and is set again to no effect."""
    ends_in: float = math.inf
    """The most seconds for which the present wait can last."""
    is_blocked: bool = False
    """Whether it would be stuck, had it not woken since the last look."""


@attrs.frozen
class _Timer:
    """A thread's timeout, on the call's own clock. We may not know exactly when it began."""

    wakeups: int
    length: float
    earliest_end: float
    latest_end: float
    is_sleep: bool


@attrs.frozen
class _Step:
    process: ProcessState
    source: Source
    peer: ProcessState


class Diagnoser:
    """Follows one call from look to look. It has no clock, and is told the time."""

    def __init__(self, ceiling: float) -> None:
        self._ceiling = ceiling
        self._novelty = Novelty()
        self._snapshot = Snapshot(())
        self._at = 0.0
        self._window = 0.0
        self._now: dict[int, ProcessState] = {}
        self._before: dict[int, ProcessState] = {}
        self._timers: dict[int, _Timer] = {}
        self._awaited: _Timer | None = None
        self._recurrences = 0

    def diagnose(self, snapshot: Snapshot, elapsed: float) -> Diagnosis:
        """Take in a snapshot that was read when the call had run for `elapsed` seconds."""
        earlier, self._snapshot = self._snapshot, snapshot
        self._window = max(elapsed - self._at, 0.1)
        self._at = elapsed
        self._before = self._now
        self._now = {process.pid: process for process in (*snapshot.own, *snapshot.others)}
        self._timers = dict(self._read_timers())

        said = {snapshot.output, *snapshot.files} - {earlier.output, *earlier.files, ""}
        # Each text must be taken in, so this cannot stop at the first that is new.
        is_new = [self._novelty.is_new(text) for text in said]
        work = self._work_of(snapshot.own) or ("printed something new" if any(is_new) else None)
        if work:
            self._awaited = None
            self._recurrences = 0
            return Diagnosis("working", f"it {work}", is_blocked=self._is_stuck(need_rest=False))
        return self._find(output_repeats=bool(said))

    def _find(self, *, output_repeats: bool) -> Diagnosis:
        snapshot = self._snapshot
        if self._is_stuck(need_rest=True):
            return Diagnosis("stuck", self._explain_stuck())
        if path := self._path_to(lambda process: self._work_of([process])):
            return Diagnosis("waiting", f"it {_tell(path)}, which is working")
        for process in snapshot.own:
            timer = self._long_timer(process)
            if timer and timer.is_sleep and not process.ports:
                return self._waits_for(timer, f"{process} sleeps")

        # An idle MCP server listens and keeps timers whether or not our call is getting anywhere.
        if snapshot.ownership != "shared":
            if service := self._service():
                return Diagnosis("serving", f"{service}, and does nothing else")
            for process in snapshot.own:
                if timer := self._long_timer(process):
                    return self._waits_for(timer, f"{process} waits")
            if path := self._path_to(self._long_timer):
                timer = self._long_timer(path[-1].peer)
                assert timer is not None
                diagnosis = self._waits_for(timer, f"it {_tell(path)}, which waits")
                # A daemon waits on many things at once, and most have nothing to do with our call.
                if any(len(set(_sources(step.process))) > 1 for step in path[1:]):
                    return attrs.evolve(diagnosis, recurs=True)
                return diagnosis
        reason = self._explain_doubt(output_repeats)
        return Diagnosis("doubtful", reason, is_blocked=self._is_stuck(need_rest=False))

    # Work.

    def _work_of(self, processes: Iterable[ProcessState]) -> str | None:
        """Say what these processes have done since the last look, if it amounts to work."""
        window = self._window
        pairs = [(old, new) for new in processes if (old := self._earlier(new))]

        # This goes process by process, so that one which left cannot cancel out another's work.
        def rate(total: Callable[[ProcessState], float]) -> float:
            return sum(max(0.0, total(new) - total(old)) for old, new in pairs) / window

        cpu = rate(lambda process: process.cpu)
        received = rate(lambda process: process.received)
        sent = rate(lambda process: process.sent)
        if cpu > BUSY_CPU:
            return f"uses {cpu:.0%} of a core"
        if any(self._is_starved(old, new) for old, new in pairs):
            return "is ready to run, but gets little of the processor"
        if (written := rate(lambda process: process.written)) > BULK_WRITE:
            return f"writes {written:,.0f} bytes a second"
        if (read := rate(lambda process: process.read)) > BUSY_READ:
            return f"reads {read:,.0f} bytes a second"
        is_one_way = not (received and sent)
        if received + sent > (ONE_WAY_TRAFFIC if is_one_way else BULK_TRAFFIC):
            return f"moves {received + sent:,.0f} bytes a second over the network"
        return None

    def _earlier(self, process: ProcessState) -> ProcessState | None:
        """Return the process as it was at the last look, or None if we cannot know."""
        if process.pid in self._before:
            return self._before[process.pid]
        if process.age <= self._window + 1:
            return ProcessState(process.pid, "")
        return None

    def _is_starved(self, old: ProcessState, new: ProcessState) -> bool:
        threads = {thread.id: thread for thread in old.threads}
        for thread in new.threads:
            before = threads.get(thread.id)
            if before is None:
                continue
            # The kernel adds up a thread's time in the queue only once the thread gets to run.
            never_slept = before.is_running and thread.wakeups == before.wakeups
            if never_slept or thread.runnable - before.runnable > STARVED * self._window:
                return True
        return False

    # Timers.

    def _read_timers(self) -> Iterator[tuple[int, _Timer]]:
        now = self._at
        for process in self._now.values():
            for thread in process.threads:
                timeout = thread.timeout
                if timeout is None:
                    continue
                known = self._timers.get(thread.id)
                if known and known.wakeups == thread.wakeups:
                    yield thread.id, known
                    continue
                end = now + timeout.seconds
                asleep_at_most = process.age
                if self._has_woken(process, thread) and process.pid in self._before:
                    asleep_at_most = min(asleep_at_most, self._window)
                earliest = end if timeout.is_remaining else end - asleep_at_most
                timer = _Timer(thread.wakeups, timeout.seconds, earliest, end, timeout.is_sleep)
                yield thread.id, timer

    def _live_timer(self, thread: Thread) -> _Timer | None:
        """A timer that must end past the ceiling is as good as none."""
        timer = self._timers.get(thread.id)
        return timer if timer and timer.earliest_end <= self._ceiling else None

    def _long_timer(self, process: ProcessState) -> _Timer | None:
        timers = [timer for thread in process.threads if (timer := self._live_timer(thread))]
        long = [timer for timer in timers if timer.length >= LONG_TIMER]
        # A runtime that ticks keeps long timeouts too, deadlocked or not. A sleep is deliberate.
        if len(long) < len(timers):
            long = [timer for timer in long if timer.is_sleep]
        return max(long, key=lambda timer: (timer.is_sleep, timer.length), default=None)

    def _waits_for(self, timer: _Timer, who: str) -> Diagnosis:
        last, self._awaited = self._awaited, timer
        if last and last is not timer and last.earliest_end <= self._at:
            is_backing_off = timer.length > 1.5 * last.length
            self._recurrences = 0 if is_backing_off else self._recurrences + 1
        recurs = self._recurrences >= RECURRENCES
        reason = f"{who} on a timer of {timer.length:.0f} s"
        if recurs:
            reason += ", over and over"
        return Diagnosis("waiting", reason, recurs, ends_in=timer.latest_end - self._at)

    # Following waits to their other side.

    def _steps_from(self, process: ProcessState) -> Iterator[_Step]:
        for thread in process.threads:
            for source in thread.sources:
                for pid in source.peers:
                    if pid != process.pid and pid in self._now:
                        yield _Step(process, source, self._now[pid])
        # A daemon's work is often its child's, and it may hear of the child's end by a signal.
        for other in self._snapshot.others:
            if other.parent == process.pid:
                yield _Step(process, Source("child", "waits for"), other)

    def _path_to(self, is_goal: Callable[[ProcessState], object]) -> list[_Step] | None:
        """Find the shortest chain of waits from the call to a process outside it."""
        paths: dict[int, list[_Step]] = {process.pid: [] for process in self._snapshot.own}
        queue = list(self._snapshot.own) if self._snapshot.others else []
        for process in queue:
            for step in self._steps_from(process):
                if step.peer.pid not in paths:
                    path = paths[step.peer.pid] = [*paths[process.pid], step]
                    if is_goal(step.peer):
                        return path
                    queue.append(step.peer)
        return None

    def _is_stuck(self, *, need_rest: bool) -> bool:
        """Whether the call's processes are a closed set that nothing can wake."""
        snapshot = self._snapshot
        if snapshot.ownership != "certain" or not snapshot.own:
            return False
        # Whoever started a process outside the call may end it, as `timeout` does, or as we do when
        # it is another call's. That would free its locks and close its pipes.
        if snapshot.others:
            return False
        return all(self._cannot_wake(process, need_rest) for process in snapshot.own)

    def _cannot_wake(self, process: ProcessState, need_rest: bool) -> bool:
        if process.may_have_alarm or not process.threads or self._may_await_signal(process):
            return False
        for thread in process.threads:
            if thread.is_running or self._live_timer(thread):
                return False
            if need_rest and self._has_woken(process, thread):
                return False
            for source in thread.sources:
                if not source.sealed or not self._now.keys() >= set(source.peers):
                    return False
        return True

    def _may_await_signal(self, process: ProcessState) -> bool:
        """Whether a signal could be the very thing that the process is there to wait for.

        Test runners and build tools catch signals too, but only to tidy up, and what they wait for
        is another process. A child that sleeps and does nothing else is how a shell pauses.
        """
        kinds = {source.kind for source in _sources(process)}
        if not process.handles_signals or kinds - {"own", "child"}:
            return False
        children = (child for child in self._snapshot.own if child.parent == process.pid)
        return not any(any(_sources(child)) for child in children)

    def _has_woken(self, process: ProcessState, thread: Thread) -> bool:
        earlier = self._before.get(process.pid)
        threads = earlier.threads if earlier else ()
        return not any(old.id == thread.id and old.wakeups == thread.wakeups for old in threads)

    # Putting it into words.

    def _service(self) -> str | None:
        for process in self._snapshot.own:
            if process.ports:
                return f"{process} listens on port {process.ports[0]}"
        for process in self._snapshot.own:
            if any(source.kind == "files" for source in _sources(process)):
                return f"{process} watches files"
        return None

    def _waits_for_itself(self, process: ProcessState) -> bool:
        kinds = {source.kind for source in _sources(process)}
        return kinds == {"own"} and self._cannot_wake(process, need_rest=True)

    def _explain_stuck(self) -> str:
        process = self._snapshot.own[0]
        path: list[_Step] = []
        while True:
            # A wait for a child only leads down the tree, so any other wait says more.
            steps = sorted(self._steps_from(process), key=lambda step: step.source.kind == "child")
            if not steps:
                break
            path.append(steps[0])
            process = steps[0].peer
            for index, step in enumerate(path):
                if step.process is process:
                    return f"it is deadlocked: {process} {_tell(path[index:])}"

        while path and path[0].source.kind == "child":
            del path[0]
        who = f"{path[0].process} {_tell(path)}, which" if path else str(process)
        if timers := [self._timers[t.id] for t in process.threads if t.id in self._timers]:
            seconds = min(timer.length for timer in timers)
            timer = f"a timer of {seconds:,.0f} s" if seconds < 1e8 else "a timer of years"
            return f"{who} waits on {timer}, which ends past the ceiling of {self._ceiling:g} s"
        if len(process.threads) > 1:
            count = len(process.threads)
            return f"it is deadlocked: {who} has {count} threads, and each waits for another"
        if not any(_sources(process)):
            return f"nothing can wake it: {who} sleeps for ever"
        return f"nothing can wake it: {who} {_FOR_ITSELF}"

    def _explain_doubt(self, output_repeats: bool) -> str:
        snapshot = self._snapshot
        if output_repeats:
            return "its output only repeats itself, and it shows no other sign of work"
        if snapshot.ownership == "shared":
            return "none of the agent's servers and hooks shows any sign of work"
        for process in reversed(snapshot.own):
            if not process.threads:
                return f"we cannot read what {process} waits for"
            for source in _sources(process):
                if source.kind == "unseen":
                    return f"{process} {source.words}"
        for process in snapshot.own:
            for step in self._steps_from(process):
                if step.peer in snapshot.others:
                    return f"{process} {_tell([step])}, which shows no sign of work"
        for process in reversed(snapshot.own):
            if any(self._has_woken(process, t) or self._live_timer(t) for t in process.threads):
                reason = f"{process} wakes now and then, and gets nowhere that we can see"
                # A test runner that ticks is seldom at fault, and the model needs to know who is.
                if blocked := next(filter(self._waits_for_itself, snapshot.own), None):
                    return f"{blocked} {_FOR_ITSELF}, while {reason}"
                return reason
        for process in reversed(snapshot.own):
            if any(source.kind == "port" for source in _sources(process)):
                return f"{process} waits for a client"
            if process.may_have_alarm:
                return f"it shows no sign of work, but {process} may have set an alarm"
            if self._may_await_signal(process):
                return f"it shows no sign of work, but {process} may be waiting for a signal"
        return "it shows no sign of work, but something that we cannot see may yet wake it"


def _sources(process: ProcessState) -> Iterator[Source]:
    for thread in process.threads:
        yield from thread.sources


def _tell(path: list[_Step]) -> str:
    return ", which ".join(f"{step.source.words} {step.peer}" for step in path)
