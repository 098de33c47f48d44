"""The `[batch]` table of the config."""

from typing import Any, Literal

import attrs

from .._core.errors import InputError, check_word
from .._core.settings import Caps, check_kinds, not_negative, positive
from .._runtime.jobs.spec import Job, Worktree, a_command, a_ref, as_globs

AT_ONCE = 4
_Permissions = Literal["allow", "deny", "ask"]


def _a_share(_: object, field: "attrs.Attribute[Any]", value: float | None) -> None:
    if value is not None and not 0 < value <= 1:
        raise InputError(f"{field.name} must be a share such as 0.8, not {value!r:.30}")


@attrs.frozen(kw_only=True)
class BatchSettings:
    """How a batch runs its jobs. In a config it is ``[batch]``.

    Times are in seconds. Each command is a string for the shell, or a list of words.
    """

    jobs: int | None = attrs.field(default=None, validator=positive)
    """How many jobs run at once. By default that is 4, but only one in any git checkout."""
    stagger: float = attrs.field(default=0.5, validator=not_negative)
    """The mean seconds between two starts."""
    worktrees: bool = False
    """Whether each job gets a git worktree and a branch of its own."""
    cost: float | None = attrs.field(default=None, validator=positive)
    """A cap for the whole batch in US dollars, over all its runs."""
    tokens: int | None = attrs.field(default=None, validator=positive)
    """Such a cap on tokens."""
    calls: int | None = attrs.field(default=None, validator=positive)
    """Such a cap on tool calls."""
    allowance: float | None = attrs.field(default=None, validator=_a_share)
    """The batch halts once this share of any window of a subscription's allowance is gone."""
    min_memory_mb: float = attrs.field(default=256, validator=not_negative)
    """No job starts while less memory is available. 0 turns this off."""
    min_disk_mb: float = attrs.field(default=256, validator=not_negative)
    """The same, for each disk that the batch writes to."""
    notify: Any = attrs.field(default=None, validator=a_command)
    """A shell command or an argument list, which gets the summary on its stdin."""
    on_event: Any = attrs.field(default=None, validator=a_command)
    """A command that is run for each event, and gets it as one line of JSON on its stdin.

    Each has ``event``, ``batch``, ``time``, ``job`` and ``message``, which is one line for a
    person. Secrets are masked. ``event`` is one of these:

    - ``job_ended``, with ``status`` and the ``outcome``, whose long answer is clipped. If the job
      is held, the message begins "Held".
    - ``paused``: a job waits for its provider, or the batch for memory or disk.
    - ``halted``: the batch has halted.
    - ``request``: an agent waits for permission or asks a question. It has ``request``, ``tool``,
      ``text``, and the ``command`` that answers it.

    Up to eight copies run at once, and each has 60 s. When the batch ends, those that are left get
    10 s.
    """
    total: float | None = attrs.field(default=None, validator=positive)
    """How long one run of the batch may take. What is cut off goes on in the next run."""
    setup: Any = attrs.field(default=None, validator=a_command)
    """A command that is run in each new worktree, before the agent."""
    teardown: Any = attrs.field(default=None, validator=a_command)
    """A command that is run there at the end, however the job ends."""
    checks: int | None = attrs.field(default=None, validator=positive)
    """How many checks may run at once in one repository. By default they take turns."""
    protect: tuple[str, ...] = attrs.field(default=(), converter=as_globs)
    """Globs for the files that a job in a worktree must not change."""
    base: str | None = attrs.field(default=None, validator=a_ref)
    """The commit that worktrees start from, by any name that git knows. By default that is HEAD."""
    check: Any = attrs.field(default=None, validator=a_command)
    """The check of each job that has none. It runs at the top of the job's checkout."""
    permissions: _Permissions | None = None
    """The permissions of each job whose agent has none set."""
    sandbox: bool = False
    """Whether every job runs in the sandbox."""
    sandbox_writable: tuple[str, ...] = ()
    """More paths that each job in the sandbox may write to."""

    def __attrs_post_init__(self) -> None:
        check_kinds(self)
        if self.permissions is not None:
            check_word("permissions", self.permissions, _Permissions)


def caps_of(settings: BatchSettings) -> Caps:
    return Caps(cost=settings.cost, tokens=settings.tokens, calls=settings.calls)


def in_worktree(job: Job, settings: BatchSettings) -> Job:
    """Give a job a worktree. Where its own says nothing, these settings hold."""
    own = job.worktree or Worktree()
    worktree = attrs.evolve(
        own,
        base=own.base or settings.base,
        setup=own.setup or settings.setup,
        teardown=own.teardown or settings.teardown,
        checks=own.checks or settings.checks,
        protect=own.protect or settings.protect,
    )
    return attrs.evolve(job, worktree=worktree)
