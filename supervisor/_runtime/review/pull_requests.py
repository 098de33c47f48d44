"""Push each result as one commit on a branch of its own, and open a pull request for it.

All the progress is on the remote, and the same result always makes the same commit. So a run that
is repeated, after a crash or a revision, does only what is still missing.
"""

from collections.abc import Callable
from typing import Literal

import attrs

from ..._core.errors import InputError
from ..._core.result import Result, remarks_on
from ..._core.task import task_of
from ..._core.text import one_line
from ..._store import queries, reviews
from ..._store.engine.store import Store
from ..._store.job_rows import JobRow, by_key
from ..._work import changes, results, tasks
from ..._work.adoption import as_it_stands, result_of
from ..._work.conflicts import quote_names
from ..._work.message import result_trailer, subject_of, task_trailer
from ..._work.repository import Repository
from ..merging.selection import Listed, Selection
from .description import describe, inert, renew
from .github import GitHub, PullRequest

Verdict = Literal[
    "opened",
    "updated",
    "up_to_date",
    "already_merged",
    "unchanged",
    "closed",
    "left_out",
    "skipped",
]


@attrs.frozen
class PullStep:
    """What became of one job."""

    id: str
    verdict: Verdict
    reason: str = ""
    url: str | None = None


@attrs.frozen
class _Target:
    """The branch of a remote that pull requests are for."""

    github: GitHub
    branch: str
    tips: dict[str, str]
    merged: dict[str, str]
    """The tasks that it has, each with its commit."""


@attrs.frozen
class _Stacked:
    """Where a job's work is on the remote, for those that come after it."""

    commit: str
    branch: str | None = None
    """None once it is merged."""
    below: frozenset[str] = frozenset()
    """The branches that it holds, its own among them."""


@attrs.define(kw_only=True)
class PullRequests:
    """One run of `supervisor pr`."""

    store: Store
    remote: str
    into: str | None
    is_draft: bool
    on_step: Callable[[PullStep], object]
    say: Callable[[str], object]
    _targets: dict[str, _Target] = attrs.field(factory=dict, init=False)
    _stacked: dict[str, list[_Stacked]] = attrs.field(factory=dict, init=False)

    async def run(self, selection: Selection) -> list[PullStep]:
        if selection.note:
            self.say(selection.note)
        steps = []
        for group in selection.groups:
            job = next((job for job in group if job.row and job.row.standing == "succeeded"), None)
            step = PullStep(group[0].id, "skipped", group[0].why_not)
            if job and job.row:
                try:
                    step = await self._take(job, job.row, selection.base)
                except InputError as error:
                    reason = one_line(self.store.secrets.mask(str(error)), 1_000)
                    step = PullStep(job.id, "left_out", reason)
            steps.append(step)
            self.on_step(step)
        return steps

    async def _take(self, job: Listed, row: JobRow, base: str | None) -> PullStep:
        if job.outdated:
            raise InputError(f"{job.outdated}; run it again")
        result = await result_of(row, row.cwd)
        if result is None:
            if not row.is_recalled:
                raise InputError("it ran without a worktree, so has no result")
            self._stacked[job.id] = []
            return PullStep(job.id, "already_merged", row.outcome.text)
        repository = await results.repository_of(result)
        target = await self._target(repository, base)
        branch = tasks.branch_for(job.task, row.digest)
        request = await target.github.pull_request(branch)
        checked = result
        result, edits = await as_it_stands(repository, result)
        if edits:
            self.say(
                f"{job.id}: these edits are not committed, so not pushed: {quote_names(edits)}"
            )

        merged_as = target.merged.get(task_trailer(job.task, row.digest))
        if merged_as or (request and request.is_merged and request.base == target.branch):
            earlier = [_Stacked(merged_as or target.tips[target.branch])]
            taken = await _merged_version(target, result, request)
            if taken in (None, result.commit):
                self._stacked[job.id] = earlier
                await self.store.transact(lambda db: reviews.note(db, row.key, verdict="merged"))
                return PullStep(job.id, "already_merged", url=request.url if request else None)
            # It has been revised since, and what is new gets a request of its own.
            result = attrs.evolve(result, base=taken)
        elif missing := [id for id in job.after if id not in self._stacked]:
            raise InputError(f"it comes after {missing[0]}, which was not taken")
        else:
            earlier = [each for id in job.after for each in self._stacked[id]]
        if not result.changed:
            self._stacked[job.id] = earlier
            return PullStep(job.id, "unchanged", "it changed nothing")
        if request and not request.is_open and (row.is_recalled or result.commit in request.body):
            how = f"merged into {request.base}" if request.is_merged else "closed"
            return PullStep(job.id, "closed", f"its pull request was {how}", request.url)

        remarks = remarks_on(result)
        if result.commit != checked.commit:
            remarks.append(
                "a person has added commits since its check ran, and those are unchecked"
            )
        parent = await self._parent(target, result, earlier)
        return await self._publish(job, row, result, remarks, target, parent, request)

    async def _publish(
        self,
        job: Listed,
        row: JobRow,
        result: Result,
        remarks: list[str],
        target: _Target,
        parent: _Stacked,
        request: PullRequest | None,
    ) -> PullStep:
        github = target.github
        secrets = self.store.secrets
        row, prompt = await self.store.read(
            lambda db: (
                by_key(db, row.key),
                queries.prompt_to_run(db, row.key, secrets, strict=False),
            )
        )
        task = secrets.mask(task_of(prompt))
        title = inert(subject_of(job.id, task))
        trailers = f"{task_trailer(job.task, row.digest)}\n{result_trailer(result.commit)}"
        branch = tasks.branch_for(job.task, row.digest)
        if row.is_recalled:  # Its branch is another run's, and may have been revised since.
            await github.fetch(commit := target.tips.get(branch, result.commit))
        else:
            commit = await _commit(
                github.repository, result, parent.commit, f"{title}\n\n{trailers}"
            )
        tip = await self._push(target, branch, commit, result)
        self._stacked[job.id] = [_Stacked(tip, branch, parent.below | {branch})]

        body = secrets.mask(describe(row, task, remarks, trailers))
        onto = parent.branch or target.branch
        verdict: Verdict = "up_to_date" if tip == target.tips.get(branch) else "updated"
        if request is None or not request.is_open:
            verdict = "opened"
            fields = {"title": title, "body": body, "base": onto, "draft": self.is_draft}
            request = await github.open(head=branch, **fields)
            for other in target.tips:
                if other != branch and other.rpartition("-")[0] == branch.rpartition("-")[0]:
                    self.say(
                        f"{job.id}: {other} is for an earlier wording of it; close its request"
                    )
        elif not row.is_recalled and (result.commit not in request.body or request.base != onto):
            verdict = "updated"
            request = await github.update(request.number, body=renew(request.body, body), base=onto)
        url = request.url
        await self.store.transact(lambda db: reviews.note(db, row.key, pull_request=url))
        return PullStep(job.id, verdict, url=url)

    async def _target(self, repository: Repository, base: str | None) -> _Target:
        if repository.common_dir not in self._targets:
            github = GitHub.of(repository, self.remote)
            tips, default = await github.branches()
            own = (await repository.git.attempt("symbolic-ref", "--short", "HEAD")).stdout.strip()
            named = (base or own).removeprefix(f"{self.remote}/")
            branch = self.into or (named if named in tips else default)
            if branch is None or branch not in tips:
                raise InputError(f"{self.remote} has no branch {branch or named}; give --into")
            await github.fetch(tips[branch])
            merged = await tasks.merged_tasks(repository.git, tips[branch])
            self._targets[repository.common_dir] = _Target(github, branch, tips, merged)
        return self._targets[repository.common_dir]

    async def _parent(self, target: _Target, result: Result, earlier: list[_Stacked]) -> _Stacked:
        """Return the oldest commit on the remote that has all that a result was built on."""
        git = target.github.repository.git
        if unmerged := [each for each in earlier if each.branch]:
            top = max(unmerged, key=lambda each: len(each.below))
            if not all(each.below <= top.below for each in unmerged):
                raise InputError("it comes after several pull requests; merge all but one first")
            for each in earlier:
                if not (each.branch or await git.contains(top.commit, each.commit)):
                    raise InputError(f"it has to wait until {top.branch} is merged")
            return top
        if not await git.contains(target.tips[target.branch], result.origin):
            raise InputError(
                f"it began at {result.origin[:12]}, which {self.remote}/{target.branch} lacks; "
                "push that first, or name another branch with --into"
            )
        commit = result.origin
        for each in earlier:
            if not await git.contains(commit, each.commit):
                commit = each.commit
        return _Stacked(commit)

    async def _push(self, target: _Target, branch: str, commit: str, result: Result) -> str:
        """Return the tip of the branch, which then holds the work of `commit`."""
        github = target.github
        git = github.repository.git
        ours = tasks.PUSHED + branch.rpartition("/")[2]
        if tip := target.tips.get(branch):
            await github.fetch(tip)
            is_ours = await git.resolve(f"{ours}/{tip}")
            is_same = await git.tree_of(commit) == await git.tree_of(tip)
            if await git.contains(tip, commit) or (is_same and not is_ours):
                return tip
            if not is_ours and await git.contains(result.commit, tip):
                # A person has merged that into the result, so ours goes on top. It is not noted as
                # ours, since to replace it would be to drop theirs.
                message = await git.run("log", "-1", "--format=%B", commit)
                commit = await git.commit(f"{commit}^{{tree}}", [tip], message)
                await github.push(commit, branch, over=tip)
                return commit
            if not is_ours:
                raise InputError(
                    f"{branch} on {self.remote} has a commit that was not made here, {tip[:12]}, "
                    f"and that is never overwritten; merge it into {result.branch} first"
                )
        await github.repository.set_ref(f"{ours}/{commit}", commit)
        await github.push(commit, branch, over=tip)
        return commit


async def _merged_version(
    target: _Target, result: Result, request: PullRequest | None
) -> str | None:
    """Return the latest commit behind a result that the target has taken, if we can tell."""
    git = target.github.repository.git
    merged = await changes.results_in(git, target.tips[target.branch], f"^{result.origin}")
    if request and request.is_merged:
        merged |= changes.results_named_in(request.body)
    return await changes.latest_merged(git, attrs.evolve(result, origin=result.base), merged)


async def _commit(repository: Repository, result: Result, parent: str, message: str) -> str:
    git = repository.git
    merged = await changes.apply(git, parent, result.base, result.commit)
    if merged.conflicts:
        raise InputError(
            f"it conflicts with what it comes after, in {quote_names(merged.conflicts)}"
        )
    dated = await git.dated_as(result.commit)
    return await dated.commit(merged.tree, [parent], message)
