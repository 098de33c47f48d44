"""Turn what is in a worktree into a result, and find a result again as it stands now."""

import os
from collections.abc import Iterable
from contextlib import suppress

import attrs

from .._core.errors import InputError
from .._core.result import FileChange, Result
from .._os.git import GitError
from . import changes, ignored, snapshot, submodules
from .checkout import Checkout
from .conflicts import printable, quote_names
from .record import WorktreeRecord, name_and_run, read_record, write_record
from .repository import RESULTS, Repository, find_repository

MOST_FILES = 200  # that a result names


async def save(checkout: Checkout, record: WorktreeRecord, message: str) -> WorktreeRecord:
    """Commit the worktree in the user's repository, and return its record with that result.

    The caller writes the record.
    """
    repository = checkout.repository
    files = await snapshot.take(checkout, record.base, record.from_setup)
    commit = await _commit(checkout, record, files.tree, message)
    await repository.set_ref(record.ref, commit)
    made = set(await ignored.ignored_paths(checkout)) - set(record.from_tools)
    result = Result(
        ref=record.ref,
        commit=commit,
        base=record.base,
        origin=record.origin,
        repository=repository.root,
        path=checkout.path,
        branch=await put_on_branch(repository, record, commit),
        ignored=named(await ignored.like_source(checkout, sorted(made))),
        unreadable=named(files.unreadable),
        resolved=record.conflict.files if record.conflict else (),
    )
    return attrs.evolve(record, result=await counted(repository, result), is_settled=False)


def named(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(printable, paths))[:MOST_FILES]


async def _commit(checkout: Checkout, record: WorktreeRecord, tree: str, message: str) -> str:
    parent = record.revises or record.base
    for known in (record.result.commit if record.result else None, parent):
        has_it = known and await checkout.repository.git.resolve(known)
        if known and has_it and await checkout.view.tree_of(known) == tree:
            return known
    commit = await checkout.view.commit(tree, [parent], message)
    await export(checkout, parent, commit)
    return commit


async def export(checkout: Checkout, base: str | None, commit: str) -> None:
    """Copy a commit to the user's repository, and those of its submodules to theirs."""
    modules = await submodules.checked_out(checkout)
    for path, inner in modules.items():
        wanted = await submodules.commit_at(checkout.view, commit, path)
        before = base and await submodules.commit_at(checkout.view, base, path)
        if wanted and wanted != before:
            await inner.connect(wanted)
            is_known = before and await inner.repository.git.resolve(before)
            await export(inner, before if is_known else None, wanted)
            await inner.repository.set_ref(submodules.keeping_ref(wanted), wanted)
    await checkout.export(commit, [base] if base else [])


async def counted(repository: Repository, result: Result) -> Result:
    counts = await repository.git.compare(result.base, result.commit, "--numstat")
    files = [_file_change(line) for line in counts]
    return attrs.evolve(
        result,
        files=tuple(files[:MOST_FILES]),
        changed=len(files),
        added=sum(file.added or 0 for file in files),
        removed=sum(file.removed or 0 for file in files),
    )


def _file_change(line: str) -> FileChange:
    added, removed, path = line.split("\t", 2)
    if added == "-":
        return FileChange(printable(path))
    return FileChange(printable(path), int(added), int(removed))


async def put_on_branch(
    repository: Repository, record: WorktreeRecord, commit: str, earlier: Result | None = None
) -> str:
    """Move the job's branch in the user's repository, and return its name.

    Git refuses the usual name if the user has a branch named `supervisor`, or is on the job's one.
    """
    name = record.name
    ours = {record.base, *(each.commit for each in (record.result, earlier) if each)}
    names = (
        f"supervisor/{name}",
        f"supervisor-{name}",
        f"supervisor-{name}.{record.run}".replace("/", "."),
    )
    for branch in dict.fromkeys(filter(None, (record.branch, *names))):
        try:
            tip = await repository.git.resolve(f"refs/heads/{branch}")
            if tip and tip != commit and tip not in ours:  # It may have a person's commits.
                await repository.set_ref(f"{RESULTS}/{name}/branch-{tip[:8]}", tip)
            if tip is None:
                await repository.set_ref(f"refs/heads/{branch}", commit, expected="")
            elif tip != commit:
                await repository.force_branch(branch, commit)
        except GitError as error:
            refusal = error
        else:
            return branch
    raise InputError(f"cannot make a branch for it: {refusal}")


async def note_setup(checkout: Checkout, record: WorktreeRecord, commit: str) -> WorktreeRecord:
    """Note all that differs from a commit or a tree, so that it is never taken for work."""
    from_tools = await ignored.ignored_paths(checkout)
    # They stay ignored even if the agent rewrites the rules that now cover them.
    await checkout.exclude(from_tools)
    files = await snapshot.take(checkout, record.base if record.is_whole else commit)
    from_setup = await checkout.view.changes(commit, files.tree)
    return attrs.evolve(record, from_setup=tuple(from_setup), from_tools=tuple(from_tools))


async def bring_in(checkout: Checkout, record: WorktreeRecord, before: str, commit: str) -> None:
    """Move a settled worktree to a later commit, and keep the edits that are not in the way."""
    await checkout.view.attempt("update-index", "-q", "--refresh", on_files=True)
    await checkout.view.run("read-tree", "-m", "-u", before, commit, on_files=True)
    await settle(checkout, commit, record.branch)


async def undo(checkout: Checkout) -> None:
    """Put the files back as they were last saved, in submodules too."""
    async for each, inner in submodules.walk(checkout):
        await each.undo(inner)


async def undo_check(checkout: Checkout, record: WorktreeRecord) -> WorktreeRecord:
    """Take back what a check wrote. What git ignores stays, but is never taken for work."""
    if not record.is_checking or record.result is None:
        return record
    await checkout.unstage()
    await checkout.connect(record.base)
    await undo(checkout)
    made = set(await ignored.ignored_paths(checkout)) - set(record.result.ignored)
    record = attrs.evolve(record, is_checking=False, from_tools=tuple(sorted(made)))
    return await write_record(checkout.repository, record)


async def settle(checkout: Checkout, commit: str, branch: str | None) -> None:
    """Put a worktree whose job is over on its result, so that a person can go on from there."""
    for path, inner in (await submodules.checked_out(checkout)).items():
        wanted = await submodules.commit_at(checkout.view, commit, path)
        if wanted and wanted != await inner.head():
            await settle(inner, wanted, None)
    await checkout.settle(commit, branch)


async def unsaved_files(checkout: Checkout) -> list[str]:
    """Return the paths that differ from what was last saved. This needs no free space."""
    paths = []
    async for each, inner in submodules.walk(checkout):
        changed, new = await each.unsaved(inner)
        inside = f"{each.path}/".removeprefix(f"{checkout.path}/")
        paths += [inside + path for path in changed + new]
    return paths


async def keep_work(checkout: Checkout, record: WorktreeRecord) -> WorktreeRecord:
    """Save whatever a worktree holds that is in no result, as after a crash or an edit by hand."""
    if not (record.is_whole and await checkout.exists()):
        return record
    record = await undo_check(checkout, record)
    if record.result is None:
        return await save(checkout, record, f"Keep the work of {record.name}")
    files = await snapshot.take(checkout, record.base, record.from_setup)
    commit = await _commit(checkout, record, files.tree, f"Keep the work of {record.name}")
    if commit == record.result.commit:
        return record
    # A stored outcome may name the earlier result, so that one keeps its ref.
    ref = f"{record.ref}-after-{record.result.commit[:8]}"
    await checkout.repository.set_ref(ref, commit)
    kept = await counted(checkout.repository, attrs.evolve(record.result, ref=ref, commit=commit))
    await put_on_branch(checkout.repository, record, commit)
    return attrs.evolve(record, result=kept)


async def repository_of(result: Result) -> Repository:
    """Return the checkout that has a result: the one where it was made, or else the current one."""
    found = None
    for folder in (result.repository, os.getcwd()):
        with suppress(InputError):  # It may have been renamed.
            repository = await find_repository(folder)
            if await repository.git.resolve(result.commit):
                return repository
            found = found or (repository if repository.root == result.repository else None)
    if found is None:
        raise InputError(
            f"{result.repository} is gone; run this in the checkout, wherever it is now"
        )
    return found


async def with_persons_commits(repository: Repository, result: Result) -> Result:
    """Return a result with what a person has since committed to its branch, in either place."""
    name, run = name_and_run(result.ref)
    record = await read_record(repository, name)
    if not (record and record.run == run and record.is_settled):
        return result
    git = repository.git
    tips = [await git.resolve(f"refs/heads/{result.branch}")]
    checkout = Checkout(repository, record.path)
    if await checkout.exists():
        await checkout.connect(record.base)
        tips.append(tip := await checkout.head(f"refs/heads/{record.branch}"))
        if tip and not await git.resolve(tip):
            await export(checkout, result.commit, tip)
    commit = result.commit
    for tip in tips:
        if tip is None or tip == commit or await git.contains(commit, tip):
            continue
        is_enough = commit == result.commit or await git.contains(tip, commit)
        commit = tip if is_enough else await _join(repository, result, commit, tip)
    if commit == result.commit:
        return result
    await repository.set_ref(f"{result.ref}-by-hand", commit)
    return await counted(repository, attrs.evolve(result, commit=commit))


async def edits_by_hand(repository: Repository, result: Result) -> list[str]:
    """Return the files that a person has edited in a finished job's worktree, and not committed."""
    name, run = name_and_run(result.ref)
    record = await read_record(repository, name)
    if not (record and record.run == run and record.is_settled):
        return []
    if not await (checkout := Checkout(repository, record.path)).exists():
        return []
    await checkout.connect(record.base)
    if not (edited := await unsaved_files(checkout)):
        return []
    agents_index = checkout.view.with_env(GIT_INDEX_FILE=f"{checkout.path}/.git/index")
    head = await checkout.head() or result.commit
    differing = await agents_index.fields("--no-optional-locks", "diff", "--name-only", "-z", head)
    differing += await agents_index.fields("ls-files", "-z", "--others", "--exclude-standard")
    return [path for path in edited if any(f"{path}/".startswith(f"{each}/") for each in differing)]


async def _join(repository: Repository, result: Result, one: str, other: str) -> str:
    merged = await changes.merge(repository.git, one, other)
    if merged.conflicts:
        raise InputError(
            f"{result.branch} has gained commits both here and in its worktree, and they conflict "
            f"in {quote_names(merged.conflicts)}"
        )
    dated = await repository.git.dated_as(other)
    return await dated.commit(merged.tree, [one, other], f"Join the commits of {result.branch}")
