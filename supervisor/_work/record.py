"""What we know of each worktree. It is kept in the repository, where every process can read it."""

import json
from pathlib import Path

import attrs
import trio

from .._core.errors import InputError
from .._core.result import Result
from .._os.git import Change
from .._store.codec import DamagedRowError, decode
from .conflicts import Conflict
from .repository import Repository

FOUND = "found-"


@attrs.frozen(kw_only=True)
class WorktreeRecord:
    """It is written before a worktree is made, so that half of one is never taken for work."""

    name: str
    """BATCH/ID, as `worktree_name` gives it."""
    run: str
    """Which run of the job the worktree belongs to."""
    path: str
    git_dir: str = ""
    branch: str = ""
    is_whole: bool = False
    """False while the worktree is being made or removed. Its files then count for nothing."""
    base: str = ""
    from_setup: tuple[Change, ...] = ()
    """What `setup` and the post-checkout hook wrote that git does not ignore. It is not work."""
    from_check: tuple[Change, ...] = ()
    """The new files that a check left, such as caches and reports. They are not work either."""
    conflict: Conflict | None = None
    needs_setup: bool = False
    """Whether `setup` failed while there was a conflict, and so must run once that is resolved."""
    result: Result | None = None

    @property
    def was_found(self) -> bool:
        """Whether the worktree had no record, so that its run is unknown."""
        return self.run.startswith(FOUND)


async def read_record(repository: Repository, name: str) -> WorktreeRecord | None:
    try:
        return decode(await trio.Path(_file(repository, name)).read_text(), WorktreeRecord)
    except (OSError, ValueError, DamagedRowError):
        return None  # A worktree with no record is looked at afresh, and its work is kept.


async def write_record(repository: Repository, record: WorktreeRecord) -> None:
    file = _file(repository, record.name)

    def write() -> None:
        draft = file.with_suffix(".new")
        draft.write_text(json.dumps(attrs.asdict(record)))
        draft.replace(file)

    try:
        await trio.to_thread.run_sync(write)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None


async def recorded_names(repository: Repository) -> list[str]:
    files = await trio.Path(repository.records_folder).glob("*/*.json")
    return sorted(f"{file.parent.name}/{file.stem}" for file in files)


def _file(repository: Repository, name: str) -> Path:
    return Path(repository.records_folder, f"{name}.json")
