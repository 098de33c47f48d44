"""Remove the worktrees whose work is in a result, and if asked the refs of work that is merged."""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress

import attrs
import trio

from .._core.errors import InputError
from .._store.job_rows import JobRow
from .._watchdog.nursery import open_quiet_nursery
from . import changes, results
from .adoption import find_record
from .checkout import Checkout
from .conflicts import quote_names
from .record import WorktreeRecord, name_and_run, read_record, record_file, recorded_names
from .repository import InUseError, Repository, find_repository

# Deleting a large tree mostly waits for the disk, so several worktrees go side by side.
_AT_ONCE = 4


@attrs.frozen
class Cleaned:
    """What `clean` did with one worktree or branch."""

    path: str
    """A worktree's folder, or the ref of a branch."""
    kept_because: str | None = None
    """None if it was removed."""
    has_failed: bool = False
    """Whether it stays because of an error."""
    is_branch: bool = False
    """Whether `path` is the ref of a branch."""


def _by_worktree(rows: Iterable[JobRow]) -> dict[str | None, JobRow]:
    return {row.worktree: row for row in rows}


@attrs.frozen(kw_only=True)
class Cleaning:
    """One run of `clean`."""

    rows: Mapping[str | None, JobRow] = attrs.field(converter=_by_worktree)
    """What the store knows of the jobs that have had worktrees."""
    merged: bool
    force: bool
    dry_run: bool
    on_each: Callable[[Cleaned], object]
    _deleting_refs: trio.Lock = attrs.field(factory=trio.Lock, init=False)
    """Git locks `packed-refs` and its config to delete a branch, and gives up on a held lock."""

    async def clean_folder(self, cwd: str) -> None:
        """Clean all the worktrees of the repository that holds `cwd`."""
        try:
            repository = await find_repository(cwd)
        except InputError:
            raise InputError(
                f"{cwd} is in no repository; clean from one, or name the jobs to clean"
            ) from None
        await self._clean(repository, None)

    async def clean_jobs(self, rows: Sequence[JobRow], *, and_the_rest: bool = False) -> None:
        """Clean these jobs' worktrees or, with `and_the_rest`, all those of their repositories."""
        names = {name_and_run(row.worktree)[0] for row in rows if row.worktree}
        folders = {row.outcome.result.repository if row.outcome.result else row.cwd for row in rows}
        found: dict[str, Repository] = {}
        for folder in sorted(filter(None, {*folders, os.getcwd() if and_the_rest else None})):
            with suppress(InputError):  # It has been deleted, or is no repository.
                repository = await find_repository(folder)
                found.setdefault(repository.common_dir, repository)
        for repository in found.values():
            await self._clean(repository, None if and_the_rest else names)

    async def _clean(self, repository: Repository, only: Container[str] | None) -> None:
        merged = set()
        if self.merged:
            # The branch of a later job has the earlier ones' work too, but that is no merge.
            others = ("--exclude=supervisor[/-]*", "--branches", "--remotes")
            merged = await changes.results_in(repository.git, *others)
        names = [name for name in await recorded_names(repository) if only is None or name in only]
        waiting = iter(names)

        async def work() -> None:
            for name in waiting:
                await self._lock_and_clean(repository, name, merged)

        async with open_quiet_nursery() as nursery:
            for _ in range(_AT_ONCE):
                nursery.start_soon(work)

    async def _lock_and_clean(self, repository: Repository, name: str, merged: set[str]) -> None:
        try:
            with await repository.lock(name):
                if self.dry_run and not await read_record(repository, name):
                    why = "it has to be converted before we can tell, and a dry run does not"
                    self.on_each(Cleaned(await _path(repository, name), why))
                elif record := await find_record(repository, name):
                    await self._clean_one(Checkout(repository, record.path), record, merged)
        except InUseError:
            self.on_each(Cleaned(await _path(repository, name), "its job is running"))
        except InputError as error:
            self.on_each(Cleaned(await _path(repository, name), str(error), has_failed=True))

    async def _clean_one(
        self, checkout: Checkout, record: WorktreeRecord, merged: set[str]
    ) -> None:
        repository = checkout.repository
        result = record.result
        if result and self.merged:
            result = await results.with_persons_commits(repository, result)
        exists = await checkout.exists()
        if exists and (reason := await self._reason_to_keep(checkout, record)):
            self.on_each(Cleaned(record.path, reason))
            return
        if not self.dry_run:
            await checkout.remove()
            await checkout.twin.remove()
            await checkout.remove_empty_parents()
        if exists:
            self.on_each(Cleaned(record.path))
        if (
            result
            and self.merged
            and (result.commit in merged or (record.is_settled and not result.changed))
        ):
            if not self.dry_run:
                async with self._deleting_refs:
                    await _forget(repository, record, result.branch)
            self.on_each(Cleaned(f"refs/heads/{result.branch}", is_branch=True))

    async def _reason_to_keep(self, checkout: Checkout, record: WorktreeRecord) -> str | None:
        if not record.is_whole:
            return None
        row = self.rows.get(f"{record.name}/{record.run}")
        # A job that goes on may need files that git ignores.
        may_go_on = row.may_go_on if row else not (record.is_settled or self.force)
        if may_go_on and not (row and row.replaced):
            return "its job has not finished"
        if record.result is None or not await checkout.repository.git.resolve(record.result.commit):
            return "it has no result"
        if await trio.Path(record.path, ".git/locked").exists():
            return "it has a file named .git/locked"
        await checkout.connect(record.base)
        head = await checkout.head() if record.is_settled else None
        if changed := await results.unsaved_files(checkout):
            return f"it has changed since its result was made: {quote_names(changed)}"
        if head not in (None, record.result.commit):
            return "it has commits that were added since its result was made"
        if self.force:
            return None
        if row and row.standing == "blocked" and not row.replaced:
            return "its job is held; --force removes it"
        if row and row.verdict == "left_out":
            return "its result was left out of the merge; --force removes it"
        if branches := await checkout.side_work():
            return f"its result lacks the commits of {quote_names(branches)}; --force removes it"
        if lacking := [*record.result.ignored, *record.result.unreadable]:
            return f"its result lacks {quote_names(lacking)}; --force removes it"
        return None


async def _path(repository: Repository, name: str) -> str:
    return f"{await repository.worktrees_folder()}/{name}"


async def _forget(repository: Repository, record: WorktreeRecord, branch: str) -> None:
    git = repository.git
    if await git.resolve(f"refs/heads/{branch}"):
        await git.run("branch", "--delete", "--force", branch)
    await git.run(
        "update-ref", "--stdin", stdin=f"delete {record.ref}\ndelete {record.ref}-by-hand\n"
    )
    await trio.Path(record_file(repository, record.name)).unlink()
