"""Leave AI coding agents unattended."""

from ._core.checkpoint import Checkpoint
from ._core.errors import BusyError, InputError, StoreError
from ._core.outcome import Cause, Outcome, Tokens
from ._core.requests import Request
from ._core.settings import Limits, PoolSettings, Profile, Retry
from ._core.tiebreak import Overdue, Verdict
from ._runtime.conversation import Conversation
from ._runtime.job import Job
from ._runtime.run import Run
from ._runtime.supervisor import Supervisor, open_supervisor
from ._watchdog.watchdog import CallTooSlowError, Watchdog, open_watchdog

__all__ = [
    "BusyError",
    "CallTooSlowError",
    "Cause",
    "Checkpoint",
    "Conversation",
    "InputError",
    "Job",
    "Limits",
    "Outcome",
    "Overdue",
    "PoolSettings",
    "Profile",
    "Request",
    "Retry",
    "Run",
    "StoreError",
    "Supervisor",
    "Tokens",
    "Verdict",
    "Watchdog",
    "open_supervisor",
    "open_watchdog",
]
