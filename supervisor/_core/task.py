"""What makes a job the same task from one run to the next."""

from collections.abc import Sequence

import attrs

from .names import digest

_OPENS = "\n\n<backlog>\n"
_CLOSES = "\n</backlog>"


def with_context(task: str, context: str) -> str:
    """Return a prompt that also tells where the task stands in its backlog.

    That changes whenever a box is moved or the file's introduction is edited. So it is set apart,
    and no change in it makes a finished job run again.
    """
    return f"{task}{_OPENS}{context.replace(_OPENS, ' ')}{_CLOSES}" if context else task


def task_of(prompt: str) -> str:
    """Return a prompt without its context."""
    task, opens, _ = prompt.rpartition(_OPENS)
    return task if opens and prompt.endswith(_CLOSES) else prompt


def task_digest(prompt: str) -> str:
    return digest(task_of(prompt))


@attrs.frozen
class Wording:
    """One way to put a row of a job file."""

    id: str
    prompt: str
    check: str | Sequence[str] | None
    first_prompt: str
    """The prompt that release 0.1 made of the row. The work that it finished still counts."""
    first_check: str | Sequence[str] | None


@attrs.frozen
class Part:
    """A box that is indented below a ticked one."""

    title: str
    of: str
    """The id of the ticked box."""


@attrs.frozen(kw_only=True)
class Source:
    """What a job file says of a job, by which a batch knows it again after the file has changed."""

    wording: Wording
    as_twin: Wording | None = None
    """How a box is put if another box with the same words has its plain id."""
    is_done: bool = False
    """Whether the file marks it as done. It then never runs, but its result may yet be merged."""
    part: Part | None = None
    is_order_inferred: bool = False
    """Whether we have read its `after` from the file's numbers or links."""
