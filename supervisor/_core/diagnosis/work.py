"""Whether some processes have got anywhere between two snapshots."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import attrs

from .evidence import BUSY_CPU, BUSY_READ
from .snapshot import ProcessState

STARVED = 0.5  # A thread that is ready to run for this share of the time wants to work.
BULK_WRITE = 10_000  # These are in bytes a second.
BULK_TRAFFIC = 5_000
ONE_WAY_TRAFFIC = 200  # A poll sends as well as receives. A download, however slow, does not.
BLIP = 0.5  # An idle runtime may use this many seconds of the processor to collect its garbage.
AGE_SLACK = 1.0  # A system may give the start of a process only to the second.
START_UP = 0.005  # Even `sleep` uses up to this many seconds of it.

Sign = Literal[
    "news",  # It printed something that it had not said before.
    "data",
    "life",  # It printed something, and we cannot tell whether that is new.
    "processor",  # An endless loop looks the same.
    "blip",
]


@attrs.frozen
class Work:
    sign: Sign
    words: str


@attrs.frozen
class Interval:
    """The time between two looks, and the processes as they were at the first."""

    before: Mapping[int, ProcessState]
    seconds: float

    def work_of(self, processes: Iterable[ProcessState], *, repeats: bool = False) -> Work | None:
        """`repeats` says that all the output of these processes has said nothing new."""
        pairs = self._pairs(processes)
        if repeats:
            pairs = [(old, new) for old, new in pairs if not self._only_churns(old, new)]

        # This goes process by process, so that one which left cannot cancel out another's work.
        def rate(total: Callable[[ProcessState], float]) -> float:
            return sum(max(0.0, total(new) - total(old)) for old, new in pairs) / self.seconds

        received = rate(lambda process: process.received)
        sent = rate(lambda process: process.sent)
        is_one_way = not (received and sent)
        if (written := rate(lambda process: process.written)) > BULK_WRITE:
            return Work("data", f"writes {written:,.0f} bytes a second")
        if (read := rate(lambda process: process.read)) > BUSY_READ:
            return Work("data", f"reads {read:,.0f} bytes a second")
        if received + sent > (ONE_WAY_TRAFFIC if is_one_way else BULK_TRAFFIC):
            return Work("data", f"moves {received + sent:,.0f} bytes a second over the network")
        if (cpu := rate(lambda process: process.cpu)) > BUSY_CPU:
            sign: Sign = "processor" if cpu * self.seconds > BLIP else "blip"
            return Work(sign, f"uses {cpu:.0%} of a core")
        if any(self._is_starved(old, new) for old, new in pairs):
            return Work("processor", "is ready to run, but gets little of the processor")
        if self._runs_busy_children([new for _, new in pairs]):
            return Work("processor", "runs one short process after another")
        return None

    def flow_in(self, processes: Iterable[ProcessState], *, repeats: bool) -> Work | None:
        """Find bytes that have flowed from one of these processes into a pipe's reader."""
        for old, new in self._pairs(processes):
            # What `tee` passes on can be read, and has been judged.
            if repeats and new.written > old.written:
                continue
            earlier = {thread.id: thread for thread in old.threads}
            for thread in new.threads:
                before = earlier.get(thread.id)
                if thread.piped is None or before is None or before.piped is None:
                    continue
                # A shell that polls with `$(...)` reads a new pipe each time.
                is_same_pipe = new.fed_by or before.sources == thread.sources
                if is_same_pipe and thread.piped > before.piped:
                    return Work("life", f"prints into a pipe that {new} reads")
        return None

    def unheard_from(self, processes: Iterable[ProcessState]) -> Work | None:
        """Find output that has gone to somebody else, such as to a terminal."""
        for old, new in self._pairs(processes):
            if not new.fed_by and new.said > old.said and new.written > old.written:
                return Work("life", "prints something that we cannot read")
        return None

    def busiest(self, processes: Iterable[ProcessState]) -> ProcessState | None:
        pairs = self._pairs(processes)
        return max(pairs, key=lambda pair: pair[1].cpu - pair[0].cpu)[1] if pairs else None

    def _pairs(self, processes: Iterable[ProcessState]) -> list[tuple[ProcessState, ProcessState]]:
        """Pair each process with what it was at the last look, unless we cannot know that."""
        pairs = []
        for process in processes:
            if process.pid in self.before:
                pairs.append((self.before[process.pid], process))
            elif process.age <= self.seconds + AGE_SLACK:
                pairs.append((ProcessState(process.pid, ""), process))
        return pairs

    def _only_churns(self, old: ProcessState, new: ProcessState) -> bool:
        """Whether all that a process does may be the cost of repeating the same words."""
        is_short = new.pid not in self.before
        starts_short_ones = (new.children_cpu or 0.0) > (old.children_cpu or 0.0)
        floods = (new.written - old.written) / self.seconds > BULK_WRITE
        return bool(self.before) and (is_short or starts_short_ones or floods)

    def _is_starved(self, old: ProcessState, new: ProcessState) -> bool:
        threads = {thread.id: thread for thread in old.threads}
        for thread in new.threads:
            before = threads.get(thread.id)
            if before is None:
                continue
            # The kernel adds up a thread's time in the queue only once the thread gets to run.
            never_slept = before.is_running and thread.wakeups == before.wakeups
            if never_slept or thread.runnable - before.runnable > STARVED * self.seconds:
                return True
        return False

    def _runs_busy_children(self, processes: list[ProcessState]) -> bool:
        """Where children that have exited leave no trace, those that are alive stand for them."""
        return any(
            process.children_cpu is None
            and process.pid not in self.before
            and process.cpu > max(START_UP, BUSY_CPU * (process.age - AGE_SLACK))
            for process in processes
        )
