"""Turn what is in a worktree into a result."""

import os

import attrs
import trio

from .._core.errors import InputError
from .._core.result import FileChange, Result
from .checkout import Checkout, find_checkout
from .conflicts import printable
from .record import FOUND, WorktreeRecord, read_record, write_record
from .repository import Repository
from .snapshot import without_changes

MOST_FILES = 200  # that a result names


async def current_tree(checkout: Checkout, record: WorktreeRecord) -> str:
    """Return the tree that a result would have now."""
    tree = await checkout.snapshot(record.base)
    if not_work := (*record.from_setup, *record.from_check):
        return await without_changes(checkout.git, checkout.git_dir, tree, not_work)
    return tree


async def save_result(
    checkout: Checkout, record: WorktreeRecord, message: str, *, label: str | None = None
) -> WorktreeRecord:
    """Commit the worktree under a ref of ours, and return its record with that result."""
    git = checkout.git
    repository = checkout.repository
    tree = await current_tree(checkout, record)
    about = await git.attempt("rev-parse", "HEAD", "HEAD^{tree}")
    # After `git checkout --orphan`, HEAD names no commit.
    head, head_tree = (record.base, "") if about.code else about.stdout.split()
    merging = await checkout.merging()
    commit = head
    if merging or tree != head_tree:
        commit = await git.commit(tree, [head, *merging], message)
    ref = f"refs/supervisor/results/{record.name}/{label or record.run}"
    await repository.set_ref(ref, commit)

    counts = await git.compare(record.base, commit, "--numstat")
    files = [_file_change(line) for line in counts]
    result = Result(
        ref=ref,
        commit=commit,
        base=record.base,
        repository=repository.root,
        path=checkout.path,
        files=tuple(files[:MOST_FILES]),
        changed=len(files),
        added=sum(file.added or 0 for file in files),
        removed=sum(file.removed or 0 for file in files),
        branch=record.branch,
    )
    record = attrs.evolve(record, result=result)
    await write_record(repository, record)
    return record


async def is_saved(checkout: Checkout, record: WorktreeRecord) -> bool:
    """Whether the worktree's result holds all of its files and commits."""
    git = checkout.git
    if record.result is None or not await git.resolve(record.result.commit):
        return False
    head = await git.resolve("HEAD")
    if head and not await git.contains(record.result.commit, head):
        return False
    return not await git.changed_paths(record.result.commit, await current_tree(checkout, record))


async def keep_work(repository: Repository, record: WorktreeRecord) -> WorktreeRecord:
    """Save whatever a worktree holds that is in no result, as after a crash or an edit by hand."""
    checkout = Checkout(repository, record.path, record.git_dir)
    if not (record.is_whole and await checkout.exists()) or await is_saved(checkout, record):
        return record
    # A stored outcome may name the earlier result, so that one keeps its ref.
    label = None
    if record.result:
        label = f"{record.run}-after-{record.result.commit[:8]}"
    return await save_result(checkout, record, f"Keep the work of {record.name}", label=label)


async def find_record(repository: Repository, name: str) -> WorktreeRecord | None:
    """Return a worktree's record. One is made up for a worktree from a release that kept none."""
    path = os.path.join(repository.worktrees_folder, name)
    record = await read_record(repository, name)
    if record and record.path == path and not await _has_lost_its_entry(record):
        return record
    checkout = await find_checkout(repository, path)
    if checkout is None:
        if await trio.Path(path).is_dir() and list(await trio.Path(path).iterdir()):
            raise InputError(
                f"{path} is in the way, and git does not know it as a worktree of "
                f"{repository.root}; move it away, or run `git worktree repair` on it"
            )
        return None
    git = checkout.git
    head = await git.run("rev-parse", "HEAD")
    fork = await git.attempt("merge-base", head, await repository.head())
    return WorktreeRecord(
        name=name,
        run=f"{FOUND}{head[:8]}",
        path=path,
        git_dir=checkout.git_dir,
        branch=await git.run("branch", "--show-current"),
        is_whole=True,
        base=fork.stdout.strip() or head,
    )


async def _has_lost_its_entry(record: WorktreeRecord) -> bool:
    if not record.is_whole or await trio.Path(record.git_dir).is_dir():
        return False
    return await trio.Path(record.path).is_dir()


def _file_change(line: str) -> FileChange:
    added, removed, path = line.split("\t", 2)
    if added == "-":
        return FileChange(printable(path))
    return FileChange(printable(path), int(added), int(removed))
