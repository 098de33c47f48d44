"""A result that may be merged, and what can become of it."""

from typing import Literal

import attrs

from ..._core.result import Result
from ..._store.job_rows import JobRow
from ..jobs.spec import Job
from .branch import TargetBranch
from .proving import Proof
from .selection import Listed

MergeVerdict = Literal[
    "merged", "fixed", "already_merged", "unchanged", "passed_over", "left_out", "skipped"
]  # fmt: skip
"""What a merge made of a job.

- ``merged``: Its result is now on the branch.
- ``fixed``: It was merged after an agent had mended it.
- ``already_merged``: The branch had it before.
- ``unchanged``: It succeeded, and changed no file.
- ``passed_over``: Another try at the same task was merged.
- ``left_out``: It conflicts, or a check fails with it.
- ``skipped``: The job has not succeeded.
"""
IS_IN: tuple[MergeVerdict, ...] = ("merged", "fixed", "already_merged", "unchanged")


@attrs.frozen
class MergeStep:
    """What a merge made of one job."""

    id: str
    """The job's id."""
    verdict: MergeVerdict
    """What became of it."""
    reason: str = ""
    """Why, unless it was simply merged."""
    commit: str | None = None
    """The commit that its result became, if this merge put it on the branch."""
    output: str = ""
    """The end of what a failed check printed."""


@attrs.frozen
class Refusal:
    """Why a result cannot go on the branch."""

    reason: str
    output: str = ""
    is_conflict: bool = False
    is_fixable: bool = False
    """Whether the fault is in the merged files, so that an agent could mend it."""
    proof: Proof | None = None
    """The check that failed, which may be another job's."""
    waits_for: tuple[str, ...] = ()
    """The jobs that it comes after, if the reason is that they are not merged."""


@attrs.define(eq=False, kw_only=True)
class Candidate:
    """A successful job, its result as it stands now, and the branch in its repository."""

    listed: Listed
    row: JobRow
    job: Job
    """The job as its last agent had it. That agent may be a stand-in, which is never started."""
    inside: str
    """The job's folder, from the root of the repository."""
    result: Result
    branch: TargetBranch
    subject: str
    setup: Proof | None
    checks: list[Proof]
    mended: Result | None = None
    """A fix, which takes the place of the result."""
    refusal: Refusal | None = None
    """Once this is set, it is not tried again until something has changed."""

    @property
    def id(self) -> str:
        return self.listed.id
