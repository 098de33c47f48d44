"""Say what a call is waiting for, from snapshots of its processes.

Activity is the wrong question. Many hangs show some, as a retry loop does, and many healthy calls
show none, as a wait for a lock does. So we follow each wait to whatever can end it, as a database's
deadlock detector does. `Diagnoser._find` gives the first of these findings that holds:

    working    It computes, moves data in bulk, or prints something that is not a mere repeat.
    stuck      Nothing can wake any of its threads, and all that they wait for is in the call.
               This alone is proof.
    waiting    It waits for a process that is working, or it sleeps for a long time.
    serving    It listens on a port or watches files.
    waiting    It waits for a process that sleeps for a long time.
    doubtful   Anything else, and anything that we could not read.

A timeout on a wait is a limit, and says nothing of how long the wait should take. So it keeps a
call from being stuck, and does not make it waiting.
"""

import math
from collections.abc import Callable, Iterator, Mapping

import attrs

from .evidence import Finding
from .novelty import Change, Novelty
from .snapshot import ProcessState, Snapshot, Source, Thread
from .stacks import Stacks
from .work import Interval, Sign, Work

# Loops that poll or retry wake more often than this, and so do the runtimes of several languages.
LONG_TIMER = 15.0
RECURRENCES = 2
YEARS = 1e8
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
    sign: Sign | None = None
    """What shows that it is working."""
    has_prospect: bool = False
    """Whether something in a doubtful call is moving toward an end, as a timeout or a count is."""
    is_hidden: bool = False
    """Whether a doubtful call may be doing work that we could not see."""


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
        self._interval = Interval({}, 0.0)
        self._now: dict[int, ProcessState] = {}
        self._timers: dict[int, _Timer] = {}
        self._asleep_since: dict[int, float] = {}
        self._awaited: _Timer | None = None
        self._recurrences = 0
        self._stacks: Mapping[int, Stacks] = {}

    def diagnose(
        self, snapshot: Snapshot, elapsed: float, stacks: Mapping[int, Stacks] | None = None
    ) -> Diagnosis:
        """Take in a snapshot that was read when the call had run for `elapsed` seconds.

        `stacks` holds what has been read of its processes, by pid, since it last did any work.
        """
        earlier, self._snapshot = self._snapshot, snapshot
        self._interval = Interval(self._now, max(elapsed - self._at, 0.1))
        self._at = elapsed
        self._stacks = stacks or {}
        self._now = {process.pid: process for process in (*snapshot.own, *snapshot.others)}
        self._timers = dict(self._read_timers())
        self._asleep_since = {
            thread.id: elapsed
            if self._has_woken(process, thread)
            else self._asleep_since[thread.id]
            for process in self._now.values()
            for thread in process.threads
        }

        said = {snapshot.output, *snapshot.files} - {earlier.output, *earlier.files, ""}
        changes = {self._novelty.judge(text) for text in said}
        # The end of a flood of equal lines is the same at every look.
        has_grown = (snapshot.printed or 0) > (earlier.printed or 0)
        repeats = "\n" in snapshot.output and (has_grown or snapshot.output in said)
        if work := self._work(earlier, changes, repeats):
            self._awaited = None
            self._recurrences = 0
            is_blocked = self._is_stuck(need_rest=False)
            return Diagnosis("working", f"it {work.words}", is_blocked=is_blocked, sign=work.sign)

        diagnosis = self._find(output_repeats=repeats or bool(said))
        return attrs.evolve(
            diagnosis,
            has_prospect=diagnosis.has_prospect or "numbers" in changes,
            is_hidden=self._is_hidden() or self._interval.work_of(snapshot.own) is not None,
        )

    def asleep_for(self, thread: int) -> float:
        """Return the seconds for which we have seen a thread stay in one wait."""
        return self._at - self._asleep_since.get(thread, self._at)

    def busy_commands(self) -> list[str]:
        """Return the command lines of the busiest process and of its ancestors in the call."""
        own = {process.pid: process for process in self._snapshot.own}
        process = self._interval.busiest(own.values())
        commands = []
        while process:
            commands.append(process.command)
            process = own.pop(process.parent, None)
        return commands

    def holds_blocked_process(self) -> bool:
        """Whether some process waits for itself with no timeout, so that stacks may give proof."""
        return any(
            self._cannot_wake(process, need_rest=False)
            and any(source.kind == "own" for source in _sources(process))
            for process in self._snapshot.own
        )

    def _work(self, earlier: Snapshot, changes: set[Change], repeats: bool) -> Work | None:
        snapshot, interval = self._snapshot, self._interval
        if "news" in changes:
            return Work("news", "printed something new")
        work = interval.work_of(snapshot.own, repeats=repeats and "numbers" not in changes)
        if work and work.sign == "data":
            return work
        if earlier.own and snapshot.stored > earlier.stored:
            return Work("data", "adds to a file")
        # An idle MCP server logs and gets pings, whether or not our call is getting anywhere.
        if snapshot.ownership == "shared":
            return work
        # A shell that prints a dot for each try starts a new `sleep` each time.
        if "marks" in changes and all(process.pid in interval.before for process in snapshot.own):
            return Work("life", "adds to a row of marks")
        if flow := interval.flow_in(snapshot.own, repeats=repeats):
            return flow
        # What an agent shows of a call may be only its description, and none of its output.
        is_unheard = snapshot.printed is None and not changes
        if is_unheard and not any(process.fed_by for process in snapshot.own):
            return interval.unheard_from(snapshot.own) or work
        return work

    def _is_hidden(self) -> bool:
        snapshot = self._snapshot
        # What a shared server does, or fails to do, may have nothing to do with this call.
        if snapshot.ownership == "shared" or not snapshot.own:
            return True
        return any(process.connected for process in snapshot.own)

    def _find(self, *, output_repeats: bool) -> Diagnosis:
        snapshot = self._snapshot
        if self._is_stuck(need_rest=True):
            return Diagnosis("stuck", self._explain_stuck())
        if path := self._path_to(lambda process: self._interval.work_of([process])):
            return Diagnosis("waiting", f"it {_tell(path)}, which is working")
        for process in snapshot.own:
            timer = self._long_timer(process)
            if timer and timer.is_sleep and not process.ports:
                return self._waits_for(timer, f"{process} sleeps")

        # An idle MCP server listens and keeps timers whether or not our call is getting anywhere.
        if snapshot.ownership != "shared":
            if service := self._service():
                return Diagnosis("serving", f"{service}, and does nothing else")
            if path := self._path_to(self._long_sleep):
                return self._waits_through(path)
            # A parent's timeout is only its guard against the child, so the child says more.
            for process in reversed(snapshot.own):
                if timer := self._long_timer(process):
                    return self._waits_for(timer, f"{process} waits")
            if path := self._path_to(self._long_timer):
                return self._waits_through(path)
        reason = self._explain_doubt(output_repeats)
        return Diagnosis("doubtful", reason, is_blocked=self._is_stuck(need_rest=False))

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
                if self._has_woken(process, thread) and process.pid in self._interval.before:
                    asleep_at_most = min(asleep_at_most, self._interval.seconds)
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

    def _long_sleep(self, process: ProcessState) -> bool:
        timer = self._long_timer(process)
        return timer is not None and timer.is_sleep

    def _waits_for(self, timer: _Timer, who: str) -> Diagnosis:
        last, self._awaited = self._awaited, timer
        if last and last is not timer and last.earliest_end <= self._at:
            is_backing_off = timer.length > 1.5 * last.length
            self._recurrences = 0 if is_backing_off else self._recurrences + 1
        recurs = self._recurrences >= RECURRENCES
        reason = f"{who} on a timer of {timer.length:.0f} s"
        if recurs:
            reason += ", over and over"
        if timer.is_sleep:
            return Diagnosis("waiting", reason, recurs, ends_in=timer.latest_end - self._at)
        return Diagnosis("doubtful", f"{reason}, which may be only a timeout", has_prospect=True)

    def _waits_through(self, path: list[_Step]) -> Diagnosis:
        timer = self._long_timer(path[-1].peer)
        assert timer is not None
        diagnosis = self._waits_for(timer, f"it {_tell(path)}, which waits")
        # A daemon waits on many things at once, and most have nothing to do with our call.
        if any(len(set(_sources(step.process))) > 1 for step in path[1:]):
            return attrs.evolve(diagnosis, recurs=True)
        return diagnosis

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
        wakeful = [process for process in snapshot.own if not self._cannot_wake(process, need_rest)]
        if len(wakeful) == len(snapshot.own):
            return False
        runners = self._runners_of_blocked_tests(wakeful)
        return all(self._only_filters(process) or process in runners for process in wakeful)

    def _only_filters(self, process: ProcessState) -> bool:
        """A filter may have threads that tick, but it acts only on input, and none is coming."""
        if not (process.is_passive and process.threads):
            return False
        if process.may_have_alarm or self._long_timer(process):
            return False
        awaited = (_sources(other) for other in self._snapshot.own if other is not process)
        is_needed = any(
            process.pid in source.peers and source.kind != "child"
            for sources in awaited
            for source in sources
        )
        return not is_needed and all(source.sealed for source in _sources(process))

    def _runners_of_blocked_tests(self, wakeful: list[ProcessState]) -> list[ProcessState]:
        """Find the processes above a test that nothing can wake, which only keep watch on it.

        A test runner ticks, and `timeout` has an alarm, but all that either can do for such a test
        is to fail it. A parent that runs the project's own code might yet send what it waits for.
        """
        own = {process.pid: process for process in self._snapshot.own}
        runners = []
        for pid, stacks in self._stacks.items():
            process = own.get(pid)
            if process is None or process in wakeful or process.handles_signals:
                continue
            tests = (thread for thread in process.threads if thread.id in stacks.tests)
            if any({source.kind for source in test.sources} == {"own"} for test in tests):
                while process := own.get(process.parent):
                    if self._only_keeps_watch(process):
                        runners.append(process)
        return runners

    def _only_keeps_watch(self, process: ProcessState) -> bool:
        sources = list(_sources(process))
        if not sources or not all(source.sealed for source in sources):
            return False
        if process.pid in self._stacks:
            return not self._stacks[process.pid].threads
        return all(source.kind == "child" for source in sources) and len(process.threads) == 1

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
        earlier = self._interval.before.get(process.pid)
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
        for process in self._snapshot.own:
            tests = self._stacks[process.pid].tests if process.pid in self._stacks else ()
            for thread in process.threads:
                kinds = {source.kind for source in thread.sources}
                if thread.id in tests and kinds == {"own"} and not thread.timeout:
                    return f"nothing can wake it: a test in {process} {_FOR_ITSELF}"

        process = self._snapshot.own[0]
        path: list[_Step] = []
        while True:
            # A wait for a child only leads down the tree, so any other wait says more.
            steps = [step for step in self._steps_from(process) if not step.peer.fed_by]
            steps.sort(key=lambda step: step.source.kind == "child")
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
            if seconds >= YEARS:
                return f"{who} waits on a timer of years"
            timer = f"a timer of {seconds:,.0f} s"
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
        # A filter waits only because the others do, and its threads may tick.
        suspects = [process for process in reversed(snapshot.own) if not process.is_passive]
        for process in suspects:
            for source in _sources(process):
                if source.kind == "neglect":
                    return f"{self._lead_up_to(process)} {source.words}"
        for process in suspects:
            if not process.threads:
                return f"we cannot read what {process} waits for"
            for source in _sources(process):
                if source.kind == "unseen":
                    return f"{process} {source.words}"
        for process in snapshot.own:
            for step in self._steps_from(process):
                if step.peer in snapshot.others:
                    return f"{process} {_tell([step])}, which shows no sign of work"
        for process in suspects:
            timers = [timer for thread in process.threads if (timer := self._live_timer(thread))]
            if timers or any(self._has_woken(process, thread) for thread in process.threads):
                reason = f"{process} wakes now and then, and gets nowhere that we can see"
                if len(timers) == 1:
                    reason += f"; a timer of {timers[0].length:.2g} s keeps it alive"
                # A test runner that ticks is seldom at fault, and the model needs to know who is.
                if blocked := next(filter(self._waits_for_itself, snapshot.own), None):
                    return f"{blocked} {_FOR_ITSELF}, while {reason}"
                return reason
        for process in suspects:
            if any(source.kind == "port" for source in _sources(process)):
                return f"{process} waits for a client"
            if process.may_have_alarm:
                return f"it shows no sign of work, but {process} may have set an alarm"
            if self._may_await_signal(process):
                return f"it shows no sign of work, but {process} may be waiting for a signal"
        return "it shows no sign of work, but something that we cannot see may yet wake it"

    def _lead_up_to(self, process: ProcessState) -> str:
        for other in self._snapshot.own:
            for step in self._steps_from(other):
                if step.peer is process and not other.fed_by:
                    return f"{other} {_tell([step])}, which"
        return str(process)


def _sources(process: ProcessState) -> Iterator[Source]:
    for thread in process.threads:
        yield from thread.sources


def _tell(path: list[_Step]) -> str:
    return ", which ".join(f"{step.source.words} {step.peer}" for step in path)
