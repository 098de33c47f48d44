"""What a scripted call's processes look like. These go through the real diagnosis."""

from typing import Literal

import attrs

from .._core.diagnosis.evidence import ProcessSample, Sample
from .._core.diagnosis.snapshot import ProcessState, Snapshot, Source, Thread, Timeout

Looks = Literal["working", "unknown", "idle", "waiting", "stuck", "serving", "doubtful"]
"""What the supervisor sees when it inspects a scripted call's processes.

``idle``, ``working`` and ``unknown`` show only whether there is any activity, and such a call is
judged at its deadline. The others give that `~supervisor.event.Finding` from the first look on, and
such a shell call can be handed back. If the script is later asked whether it still needs that work,
it replies ``WAIT`` when the work has an end.
"""
FINDINGS = ("waiting", "stuck", "serving", "doubtful")


def sample_of(looks: Looks, age: float) -> Sample | None:
    """Return what a look would show of a call that has run for `age` seconds."""
    process = ProcessState(1, "scripted", name="scripted", age=age)

    def with_thread(thread: Thread) -> ProcessState:
        return attrs.evolve(process, threads=(thread,))

    match looks:
        case "unknown":
            return None
        case "idle":
            return (ProcessSample(0, "scripted"),)
        case "working":
            return (ProcessSample(0, "scripted", cpu=age),)
        case "waiting":
            lock = Source("lock", "waits for a lock, held by", (2,), sealed=True)
            holder = ProcessState(2, "holder", cpu=age, name="holder", age=age)
            return Snapshot((with_thread(Thread(1, sources=(lock,))),), (holder,))
        case "stuck":
            own = Source("own", "waits for one of its own threads", sealed=True)
            return Snapshot((with_thread(Thread(1, sources=(own,))),))
        case "serving":
            server = with_thread(Thread(1, sources=(Source("port", "waits for a client"),)))
            return Snapshot((attrs.evolve(server, listening=True, ports=(8000,)),))
        case "doubtful":
            return Snapshot((with_thread(Thread(1, int(age), timeout=Timeout(1.0))),))
