"""The branch that results are merged into."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ..._core.errors import InputError
from ..._core.figures import counted
from ..._core.names import slug
from ..._core.result import Result
from ..._os.git import GitError
from ..._work import changes
from ..._work.repository import InUseError, Repository


class TargetBranch:
    """A branch of one repository, which moves only to a commit that has passed its checks.

    That move is a single update of a ref. So a merge that was killed has nothing to recover from.
    """

    def __init__(self, repository: Repository, name: str) -> None:
        self.repository = repository
        self.name = name
        self.tip = ""
        self.worktree = f"merge.queue/{slug(name)}"  # No batch's folder has a dot in its name.
        self._ref = f"refs/heads/{name}"
        self._merged: dict[str, set[str]] = {}

    @asynccontextmanager
    async def opened(self, base: str | None, say: Callable[[str], object]) -> AsyncIterator[None]:
        """Take the branch for this merge, and make it at `base` if it does not exist."""
        repository = self.repository
        checked = await repository.git.attempt("check-ref-format", "--branch", self.name)
        if checked.code or checked.checked() != self.name:
            raise InputError(f"git does not allow a branch to be named {self.name!r}")
        try:
            lock = await repository.lock(self.worktree)
        except InUseError:
            raise InputError(f"a merge into {self.name} is running already") from None
        with lock:
            start = await repository.commit_named(base)
            base = base or "HEAD"
            if tip := await repository.git.resolve(self._ref):
                self.tip = tip
                await self._refuse_if_in_use()
                say(await self._standing(start, base))
            else:
                await self._create(start)
                say(f"the new branch {self.name} starts at {base} of {repository.root}")
            yield

    async def merged_before(self, result: Result) -> set[str]:
        """Return the results that it had, of those which are no older than this one's origin."""
        if result.origin not in self._merged:
            git = self.repository.git
            since = [f"^{result.origin}"] if await git.resolve(result.origin) else []
            self._merged[result.origin] = await changes.results_in(git, self.tip, *since)
        return self._merged[result.origin]

    async def has(self, result: Result) -> bool:
        if result.commit in await self.merged_before(result):
            return True
        # A person may have merged its branch. Its commit could also be one from before its base.
        git = self.repository.git
        is_there = await git.resolve(result.commit) and await git.contains(self.tip, result.commit)
        return bool(is_there) and await git.contains(result.commit, result.base)

    async def move_to(self, commit: str) -> None:
        if commit == self.tip:
            return
        await self._refuse_if_in_use()
        try:
            await self.repository.set_ref(self._ref, commit, expected=self.tip)
        except GitError as error:
            raise InputError(f"cannot move {self.name}, so merge again; {error}") from None
        self.tip = commit

    async def _create(self, commit: str) -> None:
        try:
            await self.repository.set_ref(self._ref, commit, expected="")
        except GitError as error:
            raise InputError(f"cannot make the branch {self.name}; {error}") from None
        self.tip = commit

    async def _standing(self, start: str, base: str) -> str:
        git = self.repository.git
        counts = await git.run("rev-list", "--left-right", "--count", f"{start}...{self.tip}")
        behind, ahead = map(int, counts.split())
        results = await changes.results_in(git, self.tip, f"^{start}")
        return (
            f"the branch {self.name} exists: it has {counted(ahead, 'commit')} that {base} lacks, "
            f"with {counted(len(results), 'result')}, "
            f"and is {counted(behind, 'commit')} behind {base}"
        )

    async def _refuse_if_in_use(self) -> None:
        """Moving such a branch would make its checkout look changed, or break a rebase."""
        columns = "--format=%(refname)%00%(symref)%00%(worktreepath)"
        listed = await self.repository.git.run("for-each-ref", columns, self._ref)
        if not listed.startswith(f"{self._ref}\0"):
            return
        _, alias, folder = listed.split("\0")
        if alias:
            raise InputError(f"{self.name} is only another name for {alias}")
        if folder:
            raise InputError(
                f"the branch {self.name} is checked out in {folder}, whose files a merge never "
                "touches; give another branch, or switch that checkout to another"
            )
        try:
            await self.repository.force_branch(self.name, self._ref)  # This moves nothing.
        except GitError as error:
            raise InputError(
                f"the branch {self.name} is being rebased or bisected; finish that first; {error}"
            ) from None
