"""Leave AI coding agents unattended."""

from typing import TYPE_CHECKING

from ._core.lazy import lazy_exports

if TYPE_CHECKING:
    from . import agents as agents
    from . import aio as aio
    from . import batch as batch
    from . import event as event
    from . import live as live
    from . import sync as sync
    from . import team as team
    from . import testing as testing
    from . import tiebreakers as tiebreakers
    from ._core.calls import Kind
    from ._core.checkpoint import Checkpoint
    from ._core.errors import BusyError, InputError, StoreError, SupervisorError
    from ._core.events import State
    from ._core.job_phase import JobPhase
    from ._core.outcome import Cause, CauseKind, Outcome, Status, Tally, Tokens
    from ._core.requests import Request
    from ._core.result import FileChange, Result
    from ._core.settings import Caps, Limits, Mode, PoolSettings, Profile, Retry
    from ._core.tiebreak import Overdue, Tiebreaker, Verdict
    from ._runtime.bus import Subscription
    from ._runtime.conversations.conversation import Conversation
    from ._runtime.conversations.pooled_slot import ConversationStatus
    from ._runtime.jobs.records import JobRecord
    from ._runtime.jobs.run import Run
    from ._runtime.jobs.spec import Job, Worktree
    from ._runtime.merging.candidate import MergeStep, MergeVerdict
    from ._runtime.supervisor import Supervisor, open_supervisor
    from ._watchdog.watchdog import CallTooSlowError, Watchdog, WatchedCall, open_watchdog
    from ._work.clean import Cleaned
else:
    # Every command imports this package, and a team's verbs need none of it.
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "._runtime.bus": ["Subscription"],
            "._core.job_phase": ["JobPhase"],
            "._core.calls": ["Kind"],
            "._core.events": ["State"],
            ".": [
                "agents",
                "aio",
                "batch",
                "event",
                "live",
                "sync",
                "team",
                "testing",
                "tiebreakers",
            ],
            "._core.checkpoint": ["Checkpoint"],
            "._core.errors": ["SupervisorError", "BusyError", "InputError", "StoreError"],
            "._core.outcome": ["CauseKind", "Status", "Cause", "Outcome", "Tally", "Tokens"],
            "._core.requests": ["Request"],
            "._core.settings": ["Mode", "Caps", "Limits", "PoolSettings", "Profile", "Retry"],
            "._core.tiebreak": ["Tiebreaker", "Overdue", "Verdict"],
            "._runtime.conversations.conversation": ["Conversation"],
            "._runtime.jobs.spec": ["Job", "Worktree"],
            "._runtime.merging.candidate": ["MergeVerdict", "MergeStep"],
            "._work.clean": ["Cleaned"],
            "._core.result": ["FileChange", "Result"],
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
    "CauseKind",
    "Checkpoint",
    "Cleaned",
    "Conversation",
    "ConversationStatus",
    "FileChange",
    "InputError",
    "Job",
    "JobPhase",
    "JobRecord",
    "Kind",
    "Limits",
    "MergeStep",
    "MergeVerdict",
    "Mode",
    "Outcome",
    "Overdue",
    "PoolSettings",
    "Profile",
    "Request",
    "Result",
    "Retry",
    "Run",
    "State",
    "Status",
    "StoreError",
    "Subscription",
    "Supervisor",
    "SupervisorError",
    "Tally",
    "Tiebreaker",
    "Tokens",
    "Verdict",
    "Watchdog",
    "WatchedCall",
    "Worktree",
    "open_supervisor",
    "open_watchdog",
]
