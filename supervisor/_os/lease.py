"""A time after which reapers end their trees, unless it is put off again and again.

A lifeline closes when the supervisor dies, but not when it is suspended. Whoever must not go on
working then, since the job will be given to another, holds its children under a lease.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from .context_vars import setting
from .reaper import lease_clock

_current: ContextVar["Lease | None"] = ContextVar("lease", default=None)


def current_lease() -> "Lease | None":
    return _current.get()


class Lease:
    """Covers each `Child` that is made inside `covering`, or in a task that was started there."""

    def __init__(self, seconds: float) -> None:
        self.ends_at = lease_clock() + seconds
        """On the reaper's `lease_clock`, so that a delay in telling it cannot add any time."""
        self._listeners: list[Callable[[float], None]] = []

    @property
    def expired(self) -> bool:
        return lease_clock() >= self.ends_at

    def renew(self, seconds: float) -> None:
        """Make it end `seconds` from now. A tree that has been ended stays so."""
        self.ends_at = lease_clock() + seconds
        for listener in self._listeners:
            listener(self.ends_at)

    def covering(self) -> AbstractContextManager[None]:
        return setting(_current, self)

    @contextmanager
    def telling(self, listener: Callable[[float], None]) -> Iterator[None]:
        """Call `listener` with the lease's end, now and at each renewal."""
        listener(self.ends_at)
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
