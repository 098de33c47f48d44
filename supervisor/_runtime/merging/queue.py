"""One merge: find each result, put those that pass on the branch, and have the rest mended."""

import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from sqlite3 import Connection

import attrs
import trio

from ..._core.errors import BusyError, InputError
from ..._core.result import Result
from ..._core.text import one_line
from ..._store import history, job_rows, queries
from ..._store.job_rows import JobRow
from ..._work import results, submodules
from ..._work.adoption import as_it_stands, result_of
from ..._work.conflicts import quote_names
from ..._work.message import subject_of
from ..._work.protect import protected
from ..._work.repository import Repository
from ...agents import Agent
from ...agents._interface import Permissions, with_settings
from ...agents._process import in_place_of
from ..jobs.runner import Runner
from ..jobs.spec import (
    Command,
    Job,
    Worktree,
    as_script,
    check_command,
    name_of,
    secrets_of,
    with_fallbacks,
)
from ..jobs.stored import Supplied, read_job
from .branch import TargetBranch
from .candidate import IS_IN, Candidate, MergeStep, Refusal
from .fix import Fix
from .proving import Proof, Prover
from .selection import Listed, Selection
from .trials import Group, Trials


@attrs.frozen(kw_only=True)
class MergeOptions:
    into: str
    check: Command | None = None
    """A check of the whole."""
    fix: bool = False
    agent: Agent | None = None
    """The agent for fixes, if not each job's own. `permissions` is for fixes too."""
    permissions: Permissions | None = None
    setup: Command | None = None
    """By default this is what each job ran with, and so is `protect`."""
    protect: Sequence[str] = ()
    supplied: Supplied = attrs.Factory(Supplied)


class MergeQueue:
    """One run of a merge. All its progress is in the branch, so it can be repeated."""

    def __init__(
        self,
        runner: Runner,
        options: MergeOptions,
        *,
        on_step: Callable[[MergeStep], object] = lambda step: None,
        say: Callable[[str], object],
    ) -> None:
        self._runner = runner
        self._store = runner.services.store
        self._options = options
        self._on_step = on_step
        self._say = say
        self._steps: dict[str, MergeStep] = {}
        self._keys: dict[str, str] = {}
        self._candidates: dict[str, Candidate] = {}
        self._repositories: dict[str, Repository] = {}
        self._branches: dict[str, TargetBranch] = {}
        self._trials: dict[TargetBranch, Trials] = {}

    async def run(self, selection: Selection) -> list[MergeStep]:
        """Return the last word on each job, in order."""
        if selection.note:
            self._say(selection.note)
        listed = [job for group in selection.groups for job in group]
        self._keys = {job.id: job.row.key for job in listed if job.row}
        async with AsyncExitStack() as stack:
            # Every branch is opened first, so that none moves if another cannot be used.
            for job in listed:
                await self._admit(job, selection.base, stack)
            self._tell_subjects_apart()
            groups = [
                [self._candidates[j.id] for j in g if j.id in self._candidates]
                for g in selection.groups
            ]
            groups = [group for group in groups if group]
            await self._merge(groups)
            for group in groups if self._options.fix else ():
                await self._fix_one_of(group)
                await self._merge(groups)
            for group in groups:
                self._conclude(group)
        return [self._steps[job.id] for job in listed]

    # Finding the results.

    async def _admit(self, listed: Listed, base: str | None, stack: AsyncExitStack) -> None:
        """Make a job a candidate, or say why it is none."""
        id = listed.id
        row = listed.row
        if row is None or row.outcome.status != "succeeded":
            self._note(MergeStep(id, "skipped", listed.why_not))
            return
        if listed.outdated:
            self._note(MergeStep(id, "left_out", f"{listed.outdated}; run it again"))
            return
        if row.is_recalled and row.outcome.result is None:
            self._note(MergeStep(id, "already_merged", row.outcome.text))
            return
        try:
            job = await self._job_of(row, attrs.evolve(self._options.supplied, is_for_checks=True))
            result = await result_of(row, job.cwd)
            if result is None:
                raise InputError("it ran without a worktree, so has no result")
            if result.repository not in self._repositories:
                self._repositories[result.repository] = await results.repository_of(result)
        except InputError as error:
            self._note(MergeStep(id, "left_out", str(error)))
            return
        branch = await self._branch_in(self._repositories[result.repository], base, stack)
        try:
            self._candidates[id] = await self._candidate(listed, row, job, result, branch)
        except InputError as error:
            self._note(MergeStep(id, "left_out", str(error)))

    async def _job_of(self, row: JobRow, supplied: Supplied) -> Job:
        """Return a job as the agent that finished it had it."""
        secrets = self._store.secrets
        supplied = attrs.evolve(supplied, is_for_merge=True)
        await self._runner.services.learn_secrets(row.cwd, is_thorough=row.has_worktree)
        job = await self._store.read(lambda db: read_job(db, row, secrets, supplied))
        for variables in secrets_of(job):
            secrets.add(variables)
        jobs = with_fallbacks(job)
        last = next(
            (n for n, each in enumerate(jobs) if name_of(each.agent) == row.outcome.agent), 0
        )
        agent = attrs.evolve(jobs[last].agent, fallback=[each.agent for each in jobs[last + 1 :]])
        return attrs.evolve(jobs[last], agent=agent)

    async def _branch_in(
        self, repository: Repository, base: str | None, stack: AsyncExitStack
    ) -> TargetBranch:
        """Jobs may have begun in several checkouts of one repository, and the branch uses one."""
        if repository.common_dir not in self._branches:
            branch = self._branches[repository.common_dir] = TargetBranch(
                repository, self._options.into
            )
            await stack.enter_async_context(branch.opened(base, self._say))
            prover = await stack.enter_async_context(
                Prover.opened(self._runner.services, branch, self._say)
            )
            self._trials[branch] = Trials(branch, prover, self._candidates, self._is_in, self._note)
        return self._branches[repository.common_dir]

    async def _candidate(
        self, listed: Listed, row: JobRow, job: Job, result: Result, branch: TargetBranch
    ) -> Candidate:
        repository = branch.repository
        rules = self._rules(job)
        if await repository.git.resolve(result.commit):
            if rules.protect and (
                files := await self._protected(repository, result, rules.protect)
            ):
                raise InputError(f"it changes protected files: {quote_names(files)}")
            result, files = await as_it_stands(repository, result)
            if files:
                self._say(
                    f"{listed.id}: these edits in {result.path} are not committed, "
                    f"and so are not merged: {quote_names(files)}"
                )
        elif result.changed and not await branch.has(result):
            raise InputError(f"its result, {result.ref}, is not in {repository.root}")
        await self._refuse_second_version(row, result, branch)
        stored = await self._store.read(lambda db: queries.spec(db, row.key, self._store.secrets))
        if unset := ", ".join(name for name in stored.get("secret_env", ()) if name not in job.env):
            self._say(
                f"{listed.id}: its secrets are not stored; if its check needs them, set {unset}"
            )

        inside = os.path.relpath(await trio.Path(job.cwd or "").resolve(), result.repository)  # noqa: ASYNC240
        if stored.get("has_check_function"):
            self._say(f"{listed.id}: its check is a function, so it is not run on the merged files")
        command = check_command(job)
        checks = [Proof.of(job, command, f"check of {listed.id}", inside)] if command else []
        own = job.worktree.check if job.worktree else None
        for whole in filter(None, (own, self._options.check)):
            checks.append(Proof.of(job, whole, "check of the whole"))
        return Candidate(
            listed=listed,
            row=row,
            job=job,
            inside=inside,
            result=result,
            branch=branch,
            subject=subject_of(listed.id, self._store.secrets.mask(job.prompt)),
            setup=Proof.of(job, rules.setup, "setup command", is_setup=True)
            if rules.setup
            else None,
            checks=checks,
        )

    async def _refuse_second_version(
        self, row: JobRow, result: Result, branch: TargetBranch
    ) -> None:
        def earlier(db: Connection) -> set[str]:
            runs = (job_rows.by_key(db, key).outcome for key in job_rows.earlier_runs(db, row))
            return {run.result.commit for run in runs if run.result}

        commits = await self._store.read(earlier)
        if (
            commits
            and commits & await branch.merged_before(result)
            and not await branch.has(result)
        ):
            raise InputError(
                f"{branch.name} has the work of its earlier run; merge into a new branch"
            )

    def _rules(self, job: Job) -> Worktree:
        own = job.worktree or Worktree()
        options = self._options
        return Worktree(
            setup=options.setup or own.setup,
            teardown=own.teardown,
            checks=own.checks,
            protect=options.protect or own.protect,
            check=options.check or own.check,
        )

    async def _protected(
        self, repository: Repository, result: Result, globs: Sequence[str]
    ) -> list[str]:
        """The merge's own config may protect more than the job's did."""
        changed = await submodules.changed_files(repository, result.base, result.commit)
        return protected(changed, globs, result.resolved)

    def _tell_subjects_apart(self) -> None:
        tasks = {(each.subject, each.listed.task) for each in self._candidates.values()}
        counts = Counter(subject for subject, _ in tasks)
        for candidate in self._candidates.values():
            if counts[candidate.subject] > 1:
                candidate.subject += f" ({candidate.listed.task})"

    # Merging.

    def _is_in(self, id: str) -> bool:
        return id in self._steps and self._steps[id].verdict in IS_IN

    async def _merge(self, groups: Sequence[Group]) -> None:
        """Try all that has not been refused, and then what was only waiting for some of that."""
        while untried := [group for group in groups if self._may_try(group)]:
            for branch, trials in self._trials.items():
                await trials.merge([group for group in untried if group[0].branch is branch])

    def _may_try(self, group: Group) -> bool:
        if any(self._is_in(copy.id) for copy in group):
            return False
        for copy in group:
            if (
                copy.refusal
                and copy.refusal.waits_for
                and all(map(self._is_in, copy.refusal.waits_for))
            ):
                copy.refusal = None
        return any(copy.refusal is None for copy in group)

    async def _fix_one_of(self, group: Group) -> None:
        fixable = next((copy for copy in group if copy.refusal and copy.refusal.is_fixable), None)
        if fixable is None or any(self._is_in(copy.id) for copy in group):
            return
        refusal = fixable.refusal
        assert refusal is not None
        self._say(f"{fixable.id} goes back to an agent: {refusal.reason}")
        try:
            fixable.refusal = await self._fix(fixable, refusal)
        except (InputError, BusyError) as error:
            fixable.refusal = Refusal(
                f"{refusal.reason}; its fix could not start: {error}", refusal.output
            )
        if fixable.refusal is None:
            self._steps[fixable.id] = attrs.evolve(self._steps[fixable.id], reason=refusal.reason)

    async def _fix(self, candidate: Candidate, refusal: Refusal) -> Refusal | None:
        branch = candidate.branch
        trials = self._trials[branch]
        git = branch.repository.git
        base = await trials.base_of(candidate)
        own_files = set(await git.changed_paths(base, candidate.result.commit))

        async def merge(mended: Result) -> Refusal | None:
            if own_files.isdisjoint(await git.changed_paths(mended.origin, mended.commit)):
                return Refusal(f"{refusal.reason}; its fix threw its work away")
            candidate.mended, candidate.refusal = mended, None
            await trials.merge([[candidate]])
            return candidate.refusal

        job = await self._fixer(candidate)
        rules = self._rules(job)
        if refusal.proof and refusal.proof not in candidate.checks:
            # It broke another job's check, so its fix must pass that one too.
            both = [f"({as_script(rules.check)}\n)"] if rules.check else []
            folder = shlex.quote(f"./{refusal.proof.folder}")
            both.append(f"(cd {folder} || exit\n{as_script(refusal.proof.command)}\n)")
            rules = attrs.evolve(rules, check=" && ".join(both))
        fix = Fix(
            runner=self._runner,
            branch=branch,
            job=attrs.evolve(job, cwd=os.path.join(branch.repository.root, candidate.inside)),
            mends=candidate.row.key,
            worktree=rules,
            result=attrs.evolve(candidate.result, origin=base),
            refusal=refusal,
            say=self._say,
        )
        return await fix.run(merge)

    async def _fixer(self, candidate: Candidate) -> Job:
        """Return the job with the agent that is to mend it, which is no less confined."""
        options = self._options
        if options.agent is None:
            job = await self._job_of(candidate.row, options.supplied)
            job = attrs.evolve(job, model=job.model or candidate.row.outcome.model)
        else:
            before = candidate.job.agent
            agent = in_place_of(before, options.agent)
            agent = attrs.evolve(agent, permissions=agent.permissions or before.permissions)
            job = await self._job_of(candidate.row, attrs.evolve(options.supplied, agent=agent))
            scrub_env = job.scrub_env or getattr(before, "scrub_env", False)
            job = attrs.evolve(job, agent=agent, model=None, args=(), scrub_env=scrub_env)
        if options.permissions:
            job = attrs.evolve(job, agent=with_settings(job.agent, permissions=options.permissions))
        return job

    # Saying what became of each.

    def _conclude(self, group: Group) -> None:
        chosen = next((copy.id for copy in group if self._is_in(copy.id)), None)
        for copy in group:
            if chosen is None:
                assert copy.refusal is not None
                self._note(
                    MergeStep(copy.id, "left_out", copy.refusal.reason, output=copy.refusal.output)
                )
            elif copy.id != chosen:
                self._note(MergeStep(copy.id, "passed_over", f"{chosen} was taken instead"))

    def _note(self, step: MergeStep) -> None:
        mask = self._store.secrets.mask
        step = attrs.evolve(
            step, reason=one_line(mask(step.reason), 1_000), output=mask(step.output)
        )
        self._steps[step.id] = step
        if step.verdict != "skipped":
            history.note_verdict(self._store, self._keys[step.id], step.verdict)
        self._on_step(step)
