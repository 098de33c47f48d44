"""Find the tasks that are not to be done again: merged, rejected or in a pull request."""

from collections.abc import Callable

import attrs

from .._core.errors import InputError
from .._core.names import task_name
from .._core.outcome import Outcome
from .._core.result import Result
from .._core.task import task_digest
from .._runtime.jobs.spec import Job
from .._runtime.review.github import GitHub
from .._store.reviews import TURNED_DOWN
from .._work import results, tasks
from .._work.message import task_trailer
from .._work.repository import Repository


@attrs.frozen
class Recalled:
    outcome: Outcome
    columns: dict[str, str]
    """What its row is to say has become of it."""


@attrs.frozen
class Memory:
    """What one repository knows, as seen from one base."""

    repository: Repository
    base: str
    merged: dict[str, str]
    rejected: dict[str, str]
    pushed: dict[str, tuple[str, str]]
    """By task, the remote that has had its branch, and the commit that we last knew there."""

    @classmethod
    async def read(cls, repository: Repository, base: str) -> "Memory":
        git = repository.git
        refs = await tasks.refs_below(
            git, tasks.REJECTED, tasks.PUSHED, "refs/remotes/*/supervisor/*"
        )
        pushed = {}
        for ref, commit in refs.items():  # The remotes' own refs come first.
            if ref.startswith("refs/remotes/"):
                *_, remote, _, task = ref.split("/")
                pushed[task] = remote, commit
            elif ref.startswith(tasks.PUSHED):
                pushed.setdefault(ref.split("/")[-2], ("origin", commit))
        return cls(repository, base, await tasks.merged_tasks(git, base), refs, pushed)

    async def recall(
        self, job: Job, say: Callable[[str], object], *, is_rerun: bool
    ) -> Recalled | None:
        """GitHub is asked only about a task whose branch has been pushed.

        If the job `is_rerun`, that branch has its own earlier work, which is to be replaced.
        """
        id, prompt = job.id or "", task_digest(job.prompt)
        task = task_name(id, prompt)
        if commit := self.merged.get(task_trailer(id, prompt)):
            text = f"its work is in the base already, since {commit[:12]}"
            return Recalled(Outcome(id, "succeeded", text), {"verdict": "already_merged"})
        if tasks.REJECTED + task in self.rejected:
            return _rejected(id)
        if is_rerun or task not in self.pushed:
            return None
        remote, tip = self.pushed[task]
        branch = tasks.branch_for(id, prompt)
        try:
            request = await GitHub.of(self.repository, remote).pull_request(branch)
        except InputError as error:
            say(f"{id}: its pull request is taken to be open, since we cannot ask: {error}")
            where = f"{remote}/{branch}"
        else:
            if request and not (request.is_open or request.is_merged):
                return _rejected(id)
            where = request.url if request else f"{remote}/{branch}"
        outcome = Outcome(
            id, "succeeded", f"its work is in {where}", result=await self._result(tip)
        )
        return Recalled(outcome, {"pull_request": where})

    async def _result(self, tip: str) -> Result:
        """The jobs that come after it build on this."""
        repository = self.repository
        start = await repository.git.run("merge-base", self.base, tip)
        ref = f"{tasks.PULLED}{tip}"
        await repository.set_ref(ref, tip)
        return await results.counted(repository, Result(ref, tip, start, repository.root, ""))


def _rejected(id: str) -> Recalled:
    return Recalled(Outcome(id, "cancelled", cause=TURNED_DOWN), {"review": "rejected"})
