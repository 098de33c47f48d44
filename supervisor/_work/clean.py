"""Remove the worktrees whose work is in a result. No result and no branch is ever deleted."""

from collections.abc import Callable, Container

import attrs
import trio

from .._core.errors import InputError
from .checkout import Checkout, remove_checkout, remove_empty_parents
from .record import WorktreeRecord, read_record, recorded_names, write_record
from .repository import InUseError, Repository
from .results import is_saved


@attrs.frozen
class Cleaned:
    path: str
    kept_because: str | None = None
    has_failed: bool = False


async def clean(
    repository: Repository,
    *,
    only: Container[str] | None,
    unfinished: Container[str],
    dry_run: bool,
    on_each: Callable[[Cleaned], object],
) -> None:
    """`only` and `unfinished` hold names of worktrees. The jobs of the latter may yet go on."""
    for name in await recorded_names(repository):
        if only is not None and name not in only:
            continue
        record = await read_record(repository, name)
        if record is None or not await trio.Path(record.path).exists():
            continue
        try:
            async with repository.lock(name, wait=0):
                # A job may have changed it since it was read without the lock.
                record = await read_record(repository, name) or record
                reason = await _reason_to_keep(repository, record, name in unfinished)
                if not (reason or dry_run):
                    await _remove(repository, record)
        except InUseError:
            on_each(Cleaned(record.path, "its job is running"))
        except InputError as error:
            on_each(Cleaned(record.path, str(error), has_failed=True))
        else:
            on_each(Cleaned(record.path, reason))


async def _reason_to_keep(
    repository: Repository, record: WorktreeRecord, is_unfinished: bool
) -> str | None:
    if not record.is_whole:
        return None
    if is_unfinished:
        return "its job has not finished"
    if record.result is None:
        return "it has no result"
    if await trio.Path(record.git_dir, "locked").exists():
        return "it is locked with `git worktree lock`"
    if not await is_saved(Checkout(repository, record.path, record.git_dir), record):
        return "it has changed since its result was made"
    return None


async def _remove(repository: Repository, record: WorktreeRecord) -> None:
    # This is written first, so that half of a worktree is never taken for a job's work.
    record = attrs.evolve(record, is_whole=False)
    await write_record(repository, record)
    await remove_checkout(repository, record.path, record.git_dir)
    await remove_empty_parents(record.path)
