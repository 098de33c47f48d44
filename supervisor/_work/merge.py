"""The merge queue: put each successful result of a batch on a branch, if it passes there."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Literal

import attrs
import trio

from .._core.errors import InputError
from .._core.result import Result
from .._core.text import one_line
from .._runtime.jobs.runner import Runner
from .._runtime.jobs.spec import Job
from .._store import basis as terms
from .._store import history, queries
from .._store.basis import Basis
from .._store.history import JobRow
from ..agents import Agent, ClaudeCode
from ..agents._interface import Permissions, with_settings
from .branch import Checks, Refusal, TargetBranch
from .commands import Command
from .conflicts import merge_message, quote_names
from .fix import Fix
from .plan import PlannedJob, read_plan
from .protect import protected
from .repository import find_repository, worktree_name
from .results import find_record, keep_work

Verdict = Literal[
    "merged",
    "fixed",  # It was merged after an agent had mended it.
    "already_merged",
    "unchanged",  # It succeeded, and changed no file.
    "passed_over",  # Another agent's copy of the same job was merged.
    "left_out",
    "skipped",  # The job has not succeeded.
]
_IS_IN: tuple[Verdict, ...] = ("merged", "fixed", "already_merged", "unchanged")


@attrs.frozen
class Step:
    """What became of one job's result."""

    id: str
    verdict: Verdict
    reason: str = ""
    commit: str | None = None
    """The branch's commit once the result was on it, if this run put it there."""
    output: str = ""
    """The end of what a failed check printed."""


@attrs.frozen(kw_only=True)
class MergeOptions:
    batch: str
    into: str
    check: Command | None = None
    only: Sequence[str] = ()
    fix: bool = False
    agent: str | None = None
    """The agent for fixes, if not each job's own. `permissions` is for fixes too."""
    permissions: Permissions | None = None
    setup: Command | None = None
    """By default this is what the batch ran with, and so is `protect`."""
    protect: Sequence[str] = ()


@attrs.frozen
class _Candidate:
    """A successful job, its result, and the branch in its repository."""

    planned: PlannedJob
    row: JobRow
    result: Result
    branch: TargetBranch

    @property
    def id(self) -> str:
        return self.planned.id


class MergeQueue:
    """One run of `supervisor merge`. All its progress is in the branch, so it can be repeated."""

    def __init__(
        self,
        runner: Runner,
        options: MergeOptions,
        *,
        agent_named: Callable[[str | None], Agent],
        on_step: Callable[[Step], object],
        say: Callable[[str], object],
    ) -> None:
        self.steps: dict[str, Step] = {}
        """The latest word on each job so far."""
        self._runner = runner
        self._store = runner.services.store
        self._options = options
        self._agent_named = agent_named
        self._on_step = on_step
        self._say = say
        self._candidates: dict[str, _Candidate] = {}
        self._outdated: dict[str, str] = {}
        self._branches: dict[str, TargetBranch] = {}
        self._branch_by_folder: dict[str, TargetBranch] = {}

    async def run(self) -> None:
        options = self._options
        batch = options.batch
        plan = await self._store.read(lambda db: read_plan(db, batch, self._store.secrets))
        if plan is None:
            raise InputError(
                f"the batch {batch} has no results to merge; run its command with --worktrees"
            )
        self._options = attrs.evolve(
            options, setup=options.setup or plan.setup, protect=options.protect or plan.protect
        )
        rows = await self._store.read(
            lambda db: {row.id: row for row in history.jobs_of(db, batch, answers=False)}
        )
        self._outdated = _outdated(
            rows, await self._store.read(lambda db: terms.of_batch(db, batch))
        )
        groups = _in_order(plan.jobs, options.only)
        if not options.only:
            self._mention_dropped(plan.jobs, rows)
        async with AsyncExitStack() as stack:
            # Every branch is opened first, so that none moves if another cannot be used.
            for group in groups:
                for planned in group:
                    await self._admit(planned, rows.get(planned.id), stack)
            for group in groups:
                copies = [self._candidates[job.id] for job in group if job.id in self._candidates]
                await self._merge_one_of(copies)

    def _mention_dropped(self, jobs: Sequence[PlannedJob], rows: Mapping[str, JobRow]) -> None:
        """The plan is that of the batch's latest run, whose file may lack jobs that ran before."""
        planned = {job.id for job in jobs}
        dropped = [
            id
            for id, row in rows.items()
            if id not in planned and row.outcome.status == "succeeded" and row.outcome.result
        ]
        if dropped:
            self._say(
                "these jobs succeeded, but are not merged now, since the batch's latest run did "
                f"not have them: {quote_names(dropped)}"
            )

    async def _admit(self, planned: PlannedJob, row: JobRow | None, stack: AsyncExitStack) -> None:
        """Make a job a candidate, or say why it is none."""
        if row is None or row.outcome.status != "succeeded":
            standing = row.standing if row else "pending"
            self._note(Step(planned.id, "skipped", f"its status is {standing}"))
            return
        if earlier := self._outdated.get(planned.id):
            reason = f"it was built on an earlier run of {earlier}; run the batch again"
            self._note(Step(planned.id, "left_out", reason))
            return
        if unset := [name for name in planned.secret_names if name not in os.environ]:
            names = ", ".join(unset)
            self._say(
                f"{planned.id}: its secrets are not stored; if its check needs them, set {names}"
            )
        result = row.outcome.result or await self._older_result(planned)
        if result is None:
            self._note(Step(planned.id, "left_out", "it ran without a worktree, so has no result"))
            return
        branch = await self._branch_for(result.repository, stack)
        root = branch.repository.root
        if not await branch.repository.git.resolve(result.commit):
            self._note(Step(planned.id, "left_out", f"its result, {result.ref}, is not in {root}"))
            return
        # Jobs may have begun in several checkouts of one repository, and the branch uses one.
        inside = os.path.relpath(await trio.Path(planned.cwd).resolve(), result.repository)  # noqa: ASYNC240
        planned = attrs.evolve(planned, cwd=os.path.join(root, inside))
        self._candidates[planned.id] = _Candidate(planned, row, result, branch)

    async def _branch_for(self, cwd: str, stack: AsyncExitStack) -> TargetBranch:
        if cwd not in self._branch_by_folder:
            repository = await find_repository(cwd)
            if repository.common_dir not in self._branches:
                services = self._runner.services
                branch = TargetBranch(services, repository, self._options.into, self._say)
                await stack.enter_async_context(branch.opened())
                self._branches[repository.common_dir] = branch
            self._branch_by_folder[cwd] = self._branches[repository.common_dir]
        return self._branch_by_folder[cwd]

    async def _older_result(self, planned: PlannedJob) -> Result | None:
        """A job that an earlier release ran has a worktree, from which a result can be made."""
        repository = await find_repository(planned.cwd)
        name = worktree_name(self._options.batch, planned.id)
        async with repository.lock(name):
            record = await find_record(repository, name)
            if record and record.was_found:
                return (await keep_work(repository, record)).result
        return None

    async def _merge_one_of(self, copies: Sequence[_Candidate]) -> None:
        """Merge the first copy of a job that can be merged. Usually there is only one."""
        refusals: dict[str, Refusal] = {}
        chosen = await self._choose(copies, refusals)
        if chosen:
            self._note(chosen)
        for copy in copies:
            if chosen is None:
                refusal = refusals[copy.id]
                self._note(Step(copy.id, "left_out", refusal.reason, output=refusal.output))
            elif copy.id != chosen.id:
                self._note(Step(copy.id, "passed_over", f"{chosen.id} was taken instead"))

    async def _choose(
        self, copies: Sequence[_Candidate], refusals: dict[str, Refusal]
    ) -> Step | None:
        """Return the step of the copy that got in. Those that did not are put in `refusals`."""
        changed = [copy for copy in copies if copy.result.changed]
        for copy in changed:
            if await copy.branch.has(copy.result.commit):
                return Step(copy.id, "already_merged")
        for copy in changed:
            refusal = await self._merge(copy)
            if refusal is None:
                return Step(copy.id, "merged", commit=copy.branch.tip)
            refusals[copy.id] = refusal
        fixable = next((copy for copy in changed if refusals[copy.id].is_fixable), None)
        if fixable and self._options.fix:
            refusal = await self._fix(fixable, refusals[fixable.id])
            if refusal is None:
                return Step(fixable.id, "fixed", refusals[fixable.id].reason, fixable.branch.tip)
            refusals[fixable.id] = refusal

        for copy in copies:
            if copy.result.changed:
                continue
            if missing := next(self._missing_before(copy), None):
                refusals[copy.id] = Refusal(f"it comes after {missing}, which is not merged")
            elif changed:
                refusals[copy.id] = Refusal("it changed nothing, where another copy did")
            else:
                return Step(copy.id, "unchanged", "it changed nothing")
        return None

    async def _merge(self, candidate: _Candidate) -> Refusal | None:
        """A result holds the work of the jobs before it, so it may bring in one that was left out.

        That is how the resolution of a conflict between two of them gets in. Their checks run too.
        """
        branch = candidate.branch
        commit = candidate.result.commit
        missing = list(self._missing_before(candidate))
        blocked = None
        if missing:
            blocked = Refusal(f"it comes after {missing[0]}, which is not merged")
            for id in missing:
                if not await self._is_held_by(id, candidate):
                    return blocked
        brought = [candidate, *(self._candidates[id] for id in missing)]
        for each in brought:
            if refusal := await self._refuse_protected(branch, each.result):
                return blocked or refusal
        message = merge_message(candidate.id)
        if refusal := await branch.merge(commit, message, self._checks(brought)):
            return blocked or refusal
        for id in missing:
            self._note(Step(id, "merged", f"as a part of {candidate.id}", branch.tip))
        return None

    async def _refuse_protected(self, branch: TargetBranch, result: Result) -> Refusal | None:
        """A job's check runs the agent's code, and does so after its files were compared.

        New files are let through, since a check may leave its caches among the tests.
        """
        if not self._options.protect:
            return None
        git = branch.repository.git
        changed = await git.compare(result.base, result.commit, "--name-only", "--diff-filter=a")
        if files := protected(changed, self._options.protect):
            return Refusal(f"it changes protected files: {quote_names(files)}")
        return None

    async def _is_held_by(self, id: str, candidate: _Candidate) -> bool:
        earlier = self._candidates.get(id)
        step = self.steps.get(id)
        if not (earlier and step and step.verdict == "left_out"):
            return False
        if earlier.branch is not candidate.branch:
            return False
        git = candidate.branch.repository.git
        return await git.contains(candidate.result.commit, earlier.result.commit)

    def _missing_before(self, candidate: _Candidate) -> Iterator[str]:
        """Yield the jobs that it comes after, however far back, whose work is not on the branch."""
        seen = set()
        unvisited = list(reversed(candidate.planned.after))
        while unvisited:
            id = unvisited.pop()
            step = self.steps.get(id)
            if id in seen or (step and step.verdict in _IS_IN):
                continue
            seen.add(id)
            yield id
            if id in self._candidates:
                unvisited += self._candidates[id].planned.after

    async def _fix(self, candidate: _Candidate, refusal: Refusal) -> Refusal | None:
        options = self._options
        outcome = candidate.row.outcome
        key = candidate.row.key
        self._say(f"{candidate.id} goes back to an agent: {refusal.reason}")
        try:
            secrets = self._store.secrets
            prompt = await self._store.read(lambda db: queries.prompt_to_run(db, key, secrets))
            job = candidate.planned.job(prompt, self._agent_named(options.agent or outcome.agent))
        except InputError as error:
            return Refusal(f"{refusal.reason}; its fix could not start: {error}", refusal.output)
        if options.permissions:
            job = attrs.evolve(job, agent=with_settings(job.agent, permissions=options.permissions))
        if options.agent is None:
            job = attrs.evolve(job, model=outcome.model)
        checks = self._checks([candidate])

        branch = candidate.branch

        async def merge(mended: Result) -> Refusal | None:
            if not await branch.repository.git.contains(mended.commit, candidate.result.commit):
                return Refusal(f"{refusal.reason}; its fix threw its work away")
            if changed := await self._refuse_protected(branch, mended):
                return changed
            message = merge_message(candidate.id)
            return await branch.merge(mended.commit, message, checks, fast_forward=True)

        fix = Fix(
            runner=self._runner,
            branch=branch,
            job=job,
            result=candidate.result,
            refusal=refusal,
            checks=checks,
            protect=options.protect,
            say=self._say,
        )
        return await fix.run(merge)

    def _checks(self, candidates: Sequence[_Candidate]) -> Checks:
        jobs = [self._job_for_checks(candidate) for candidate in candidates]
        return Checks(jobs=jobs, setup=self._options.setup, whole=self._options.check)

    def _job_for_checks(self, candidate: _Candidate) -> Job:
        """The job's agent is not started. It only says how the checks are confined."""
        try:
            agent = self._agent_named(candidate.row.outcome.agent)
        except InputError:
            agent = ClaudeCode()  # The batch had another config, or was run from Python.
        return candidate.planned.job("Check the merged files.", agent)

    def _note(self, step: Step) -> None:
        reason = one_line(self._store.secrets.mask(step.reason), 1_000)
        self.steps[step.id] = attrs.evolve(step, reason=reason)
        self._on_step(self.steps[step.id])


def _outdated(rows: Mapping[str, JobRow], terms_by_key: Mapping[str, Basis]) -> dict[str, str]:
    """Return, by id, a job that has run again since this one took in its work.

    `batch --only` leaves such a job as it is. Its result would bring the old work back.
    """
    outdated = {}
    for id, row in rows.items():
        after = terms_by_key[row.key].after if row.key in terms_by_key else {}
        for earlier, key in after.items():
            if earlier in rows and rows[earlier].key != key:
                outdated[id] = earlier
    return outdated


def _in_order(jobs: Sequence[PlannedJob], only: Sequence[str]) -> list[list[PlannedJob]]:
    """Return the copies of each job, in the file's order but after those that they come after."""
    by_id = {job.id: job for job in jobs}
    names = {name for job in jobs for name in (job.id, job.task)}
    for name in only:
        if name not in names:
            raise InputError(f"the batch has no job {name}")
    wanted = [job for job in jobs if not only or job.id in only or job.task in only]
    groups: dict[str, list[PlannedJob]] = {}
    for job in _dependencies_first(wanted, by_id):
        groups.setdefault(job.task, []).append(job)
    return list(groups.values())


def _dependencies_first(
    wanted: Sequence[PlannedJob], by_id: Mapping[str, PlannedJob]
) -> Iterator[PlannedJob]:
    position = {id: number for number, id in enumerate(by_id)}
    done: set[str] = set()
    stack = list(reversed(wanted))  # A chain may be too long for recursion.
    while stack:
        job = stack[-1]
        if waiting := [id for id in job.after if id in by_id and id not in done]:
            stack += [by_id[id] for id in sorted(waiting, key=position.__getitem__, reverse=True)]
            continue
        stack.pop()
        if job.id not in done:
            done.add(job.id)
            yield job
