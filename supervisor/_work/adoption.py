"""Give a record, and a repository of its own, to a worktree that lacks one.

Earlier releases made linked worktrees. Each is converted when it is first needed, so nothing else
has to know of them. A record that a power cut has emptied is made up in the same way.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import trio

from .._core.errors import InputError
from .._core.names import UNRECORDED_RUN
from .._core.result import Result
from .._os.git import Git
from .._store.codec import decode
from .._store.job_rows import JobRow
from . import borrowing, results, snapshot
from .checkout import Checkout, on_disk
from .record import WorktreeRecord, name_and_run, read_record, record_file, write_record
from .repository import Repository, find_repository

_LOCK_SECONDS = 30.0  # A `clean` that is at work on the worktree lets go within this.
_NOT_CARRIED = shutil.ignore_patterns("commondir", "gitdir", "config.worktree", "supervisor-*")


async def result_of(row: JobRow, cwd: str | None) -> Result | None:
    """Return a job's result. The first release left only a worktree, which has one made of it."""
    if row.outcome.result or not (row.worktree and row.outcome.status == "succeeded"):
        return row.outcome.result
    repository = await find_repository(cwd or os.getcwd())
    name, run = name_and_run(row.worktree)
    with await repository.lock(name, wait=_LOCK_SECONDS):
        record = await find_record(repository, name)
    return record.result if record and record.run == run else None


async def as_it_stands(repository: Repository, result: Result) -> tuple[Result, list[str]]:
    """Return a result with a person's commits, and their other edits, while nobody is there."""
    name, _ = name_and_run(result.ref)
    with await repository.lock(name, wait=_LOCK_SECONDS):
        await find_record(repository, name)
        edits = await results.edits_by_hand(repository, result)
        return await results.with_persons_commits(repository, result), edits


async def find_record(repository: Repository, name: str) -> WorktreeRecord | None:
    """Return the record of a worktree, whose lock the caller holds."""
    record = await read_record(repository, name)
    if record is None:
        record = await _from_old_record(repository, name) or await _make_up(repository, name)
    elif not await trio.Path(record.path).exists():
        # The folder that holds both the checkout and its worktrees may have been moved.
        path = os.path.join(await repository.worktrees_folder(), name)
        record = attrs.evolve(record, path=path)
    if record and record.is_whole:
        checkout = Checkout(repository, record.path)
        if await checkout.exists() and not await trio.Path(checkout.view_dir, "index").exists():
            record = await _adopt(checkout, record)
    return record


async def _from_old_record(repository: Repository, name: str) -> WorktreeRecord | None:
    try:
        old: dict[str, Any] = json.loads(await trio.Path(record_file(repository, name)).read_text())
        if conflict := old["conflict"]:
            conflict["sides"] = [conflict["ours"], *conflict["commits"]]
        old["from_setup"] += old.get("from_check", [])
        old["run"] = UNRECORDED_RUN if old["run"].startswith("found-") else old["run"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    fork = await repository.git.attempt("merge-base", "HEAD", old["base"] or "HEAD")
    record = decode(
        json.dumps({**old, "origin": fork.stdout.strip() or old["base"]}), WorktreeRecord
    )
    return await write_record(repository, record)


async def _make_up(repository: Repository, name: str) -> WorktreeRecord | None:
    path = os.path.join(await repository.worktrees_folder(), name)
    if not await trio.Path(path).is_dir() or not list(await trio.Path(path).iterdir()):
        return None
    checkout = Checkout(repository, path)
    is_ours = await trio.Path(checkout.view_dir).is_dir() or await _linked_entry(checkout)
    if not (is_ours and (head := await checkout.head())):
        raise InputError(f"{path} is in the way, and is no worktree of {repository.root}; move it")
    fork = await checkout.own_git.attempt("merge-base", head, await repository.commit_named(None))
    base = fork.stdout.strip() or await repository.commit_named(None)
    return WorktreeRecord(
        name=name, run=UNRECORDED_RUN, path=path, origin=base, base=base, is_whole=True
    )


async def _adopt(checkout: Checkout, record: WorktreeRecord) -> WorktreeRecord:
    """Each step can be repeated. The view's index is written last, and says that it is done."""
    repository = checkout.repository
    record = await write_record(
        repository, attrs.evolve(record, branch=record.branch or f"supervisor/{record.name}")
    )
    await checkout.end_leftovers()
    draft = Path(f"{checkout.view_dir}.git")
    if entry := await _linked_entry(checkout):
        head = await checkout.head() or record.base
        on = await Git(checkout.path).attempt("symbolic-ref", "--quiet", "--short", "HEAD")
        await on_disk(lambda: borrowing.remove_path(draft))
        # The index and whatever git was in the middle of are carried over.
        await on_disk(lambda: shutil.copytree(entry, draft, ignore=_NOT_CARRIED))
        await checkout.write_repository(draft, head, on.stdout.strip() or None)
        await on_disk(lambda: borrowing.remove_path(entry))
    if await trio.Path(draft).is_dir():
        await on_disk(lambda: borrowing.remove_path(Path(checkout.path, ".git")))
        await on_disk(lambda: draft.rename(Path(checkout.path, ".git")))
    checkout.clear_locks()

    if record.result is None:
        message = f"Keep the work of {record.name}"
        return await write_record(repository, await results.save(checkout, record, message))
    files = await snapshot.take(checkout, record.base, record.from_setup)
    if files.tree != await checkout.view.tree_of(record.result.commit):
        # The view must have what was saved, or `clean` would take these edits for that.
        await checkout.view.run("read-tree", "--reset", record.result.commit)
    if entry is None or record.conflict:
        return record
    # It is put on its result, as a new one is, so that a commit in it is known to be a person's.
    commit = record.result.commit
    if not await checkout.view.contains(commit, head):
        await snapshot.take(checkout, record.base, record.from_setup)
        commit = await checkout.view.commit(files.tree, [commit, head], f"Join {record.branch}")
    await checkout.settle(commit, record.branch)
    return await write_record(repository, attrs.evolve(record, is_settled=True))


async def _linked_entry(checkout: Checkout) -> Path | None:
    """Return the folder in `.git/worktrees` by which git knows a linked worktree."""
    with suppress(InputError):
        entry = await on_disk(lambda: borrowing.git_dir_of(checkout.path))
        is_ours = entry.parent == Path(checkout.repository.common_dir, "worktrees")
        if is_ours and await trio.Path(entry, "HEAD").is_file():
            return entry
    return None
