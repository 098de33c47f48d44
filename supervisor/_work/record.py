"""What we know of each worktree. It is kept in the repository, where every process can read it."""

import json
from pathlib import Path

import attrs
import trio

from .._core.result import Result
from .._os.git import PathChange
from .._store.codec import decode_if_sound
from .borrowing import write_if_changed
from .changes import Conflict
from .checkout import on_disk
from .repository import RESULTS, Repository


@attrs.frozen(kw_only=True)
class WorktreeRecord:
    """It is written before a worktree is made, so that half of one is never taken for work."""

    name: str
    """BATCH/ID, as `run_name` gives it."""
    run: str
    """Which run of the job the worktree belongs to."""
    path: str
    origin: str
    """The commit of the user's that it began from."""
    base: str
    """That commit, with the work of earlier jobs."""
    branch: str = ""
    is_whole: bool = False
    """False while the worktree is being made. Its files then count for nothing."""
    from_setup: tuple[PathChange, ...] = ()
    """What `setup` and the post-checkout hook wrote that git does not ignore. It is not work."""
    from_tools: tuple[str, ...] = ()
    """What they and the checks wrote that git ignores."""
    conflict: Conflict | None = None
    needs_setup: bool = False
    """Whether `setup` failed while there was a conflict, and so must run once that is resolved."""
    is_torn_down: bool = False
    """Whether `teardown` has begun, so that `setup` must run again before the job goes on."""
    port: int | None = None
    """The first of the ports that `setup` was given."""
    fails_as_base: bool = False
    """Whether its check last failed just as the base's, so that it moves to a newer base."""
    revises: str | None = None
    """The result that a person sent back. It may have been merged, so the next is its child."""
    result: Result | None = None
    is_checking: bool = False
    """Whether what differs from the result is a check's, and is to be undone."""
    is_settled: bool = False
    """Whether the job is over and the worktree on its result, so that a commit is a person's."""

    @property
    def ref(self) -> str:
        return f"{RESULTS}/{self.name}/{self.run}"


def name_and_run(run_name: str) -> tuple[str, str]:
    """Take apart BATCH/ID/RUN, or the ref of a result."""
    batch, id, run = run_name.split("/")[-3:]
    return f"{batch}/{id}", run


async def read_record(repository: Repository, name: str) -> WorktreeRecord | None:
    """Return None also for a record that is damaged, or of an earlier release."""
    try:
        text = await trio.Path(record_file(repository, name)).read_text()
    except (OSError, ValueError):
        return None
    return decode_if_sound(text, WorktreeRecord)


async def write_record(repository: Repository, record: WorktreeRecord) -> WorktreeRecord:
    file = record_file(repository, record.name)
    await on_disk(lambda: write_if_changed(file, json.dumps(attrs.asdict(record))))
    return record


async def recorded_names(repository: Repository) -> list[str]:
    files = await trio.Path(repository.records_folder).glob("*/*.json")
    return sorted(f"{file.parent.name}/{file.stem}" for file in files)


def record_file(repository: Repository, name: str) -> Path:
    return Path(repository.records_folder, f"{name}.json")
