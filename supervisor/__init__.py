"""Leave AI coding agents unattended."""

from typing import TYPE_CHECKING

from ._core.lazy import lazy_exports

if TYPE_CHECKING:
    from ._core.checkpoint import Checkpoint
    from ._core.errors import BusyError, InputError, StoreError
    from ._core.outcome import Cause, Outcome, Tally, Tokens
    from ._core.requests import Request
    from ._core.result import Result
    from ._core.settings import Caps, Limits, PoolSettings, Profile, Retry
    from ._core.tiebreak import Overdue, Verdict
    from ._runtime.conversations.conversation import Conversation
    from ._runtime.conversations.pooled_slot import ConversationStatus
    from ._runtime.jobs.records import JobRecord
    from ._runtime.jobs.run import Run
    from ._runtime.jobs.spec import Job, Worktree
    from ._runtime.merging.candidate import MergeStep
    from ._runtime.supervisor import Supervisor, open_supervisor
    from ._watchdog.watchdog import CallTooSlowError, Watchdog, WatchedCall, open_watchdog
    from ._work.clean import Cleaned
else:
    # Every command imports this package, and a team's verbs need none of it.
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            ".": ["agents", "aio", "sync"],
            "._core.checkpoint": ["Checkpoint"],
            "._core.errors": ["BusyError", "InputError", "StoreError"],
            "._core.outcome": ["Cause", "Outcome", "Tally", "Tokens"],
            "._core.requests": ["Request"],
            "._core.settings": ["Caps", "Limits", "PoolSettings", "Profile", "Retry"],
            "._core.tiebreak": ["Overdue", "Verdict"],
            "._runtime.conversations.conversation": ["Conversation"],
            "._runtime.jobs.spec": ["Job", "Worktree"],
            "._runtime.merging.candidate": ["MergeStep"],
            "._work.clean": ["Cleaned"],
            "._core.result": ["Result"],
            "._runtime.conversations.pooled_slot": ["ConversationStatus"],
            "._runtime.jobs.run": ["Run"],
            "._runtime.jobs.records": ["JobRecord"],
            "._runtime.supervisor": ["Supervisor", "open_supervisor"],
            "._watchdog.watchdog": ["CallTooSlowError", "Watchdog", "WatchedCall", "open_watchdog"],
        },
    )

__all__ = [
    "BusyError",
    "CallTooSlowError",
    "Caps",
    "Cause",
    "Checkpoint",
    "Cleaned",
    "Conversation",
    "ConversationStatus",
    "InputError",
    "Job",
    "JobRecord",
    "Limits",
    "MergeStep",
    "Outcome",
    "Overdue",
    "PoolSettings",
    "Profile",
    "Request",
    "Result",
    "Retry",
    "Run",
    "StoreError",
    "Supervisor",
    "Tally",
    "Tokens",
    "Verdict",
    "Watchdog",
    "WatchedCall",
    "Worktree",
    "open_supervisor",
    "open_watchdog",
]
