"""Write all that is in a worktree as a git tree, and leave its files, index and HEAD alone."""

import os
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import trio

from .._os.git import Change, Git
from .repository import Repository
from .submodules import GITLINK, declared_submodules, is_checked_out, keep_commit

_LIST_FILES = ("ls-files", "-z", "-v", "--stage", "--others", "--exclude-standard")
# These are the tags with which that command begins an entry.
_UNTRACKED = "?"
_SKIPPED = "Ss"


async def snapshot(repository: Repository, git: Git, git_dir: str, original: str, base: str) -> str:
    """Return the tree of everything in `git.cwd` that git does not ignore.

    `original` is the folder of the user's checkout that matches `git.cwd`, and `base` is the
    commit at which the work began.
    """
    async with _temporary_index(git, git_dir) as indexed:
        entries = await _start_from_index(indexed, git_dir)
        is_sparse = await _is_sparse(git, entries)
        await _reveal_hidden_changes(indexed, entries, is_sparse)
        declared = await declared_submodules(git)
        opened: set[str] = set()
        inner = _repositories(entries)
        while inner:
            opened.update(inner)
            others = []
            for path in inner:
                if not await is_checked_out(os.path.join(git.cwd, path)):
                    continue
                if path in declared:
                    await _add_submodule(repository, indexed, path, original, base)
                else:
                    others.append(path)
            inner = [path for path in await _open_up(indexed, others) if path not in opened]
        options = ["--all", "--sparse"] if is_sparse else ["--all"]
        await indexed.run("add", *options, on_files=True)
        return await indexed.run("write-tree")


async def without_changes(git: Git, git_dir: str, tree: str, changes: Iterable[Change]) -> str:
    """Undo `changes` in `tree`, except where a file has since been changed again or committed."""
    head = await git.resolve("HEAD") or await git.run("mktree")
    uncommitted = {change.path: change.new for change in await git.changes(head, tree)}
    entries = [f"{c.old}\t{c.path}" for c in changes if uncommitted.get(c.path) == c.new]
    async with _temporary_index(git, git_dir) as indexed:
        await indexed.run("read-tree", tree)
        await _set_entries(indexed, entries)
        return await indexed.run("write-tree")


@asynccontextmanager
async def _temporary_index(git: Git, git_dir: str) -> AsyncIterator[Git]:
    # With a new name each time, the lock that a killed git leaves is never in the way.
    path = os.path.join(git_dir, f"supervisor-index-{secrets.token_hex(4)}")
    try:
        yield git.with_env(GIT_INDEX_FILE=path)
    finally:
        with trio.CancelScope(shield=True), suppress(OSError):
            await trio.Path(path).unlink()


async def _start_from_index(indexed: Git, git_dir: str) -> list[str]:
    """Copy the real index, which spares git from reading every file, and list the files."""
    copy = indexed.env["GIT_INDEX_FILE"]
    with suppress(OSError):
        # The copy keeps the time of the original, by which git knows which entries to distrust.
        await trio.to_thread.run_sync(shutil.copy2, os.path.join(git_dir, "index"), copy)
        listed = await indexed.attempt(*_LIST_FILES)
        if not listed.code:
            return listed.stdout.split("\0")[:-1]
    await trio.Path(copy).unlink(missing_ok=True)
    await indexed.run("read-tree", "HEAD")
    return await indexed.fields(*_LIST_FILES)


async def _is_sparse(git: Git, entries: list[str]) -> bool:
    if not any(entry[0] in _SKIPPED for entry in entries):
        return False
    return (await git.attempt("config", "--bool", "core.sparseCheckout")).stdout.strip() == "true"


async def _reveal_hidden_changes(indexed: Git, entries: list[str], is_sparse: bool) -> None:
    """Git overlooks a file that is flagged as unchanged, or as outside a sparse checkout."""
    assumed = [_path(entry) for entry in entries if entry[0].islower()]
    skipped = [_path(entry) for entry in entries if entry[0] in _SKIPPED]
    if is_sparse:

        def present() -> list[str]:
            return [path for path in skipped if os.path.lexists(os.path.join(indexed.cwd, path))]

        skipped = await trio.to_thread.run_sync(present)
    for flag, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
        if paths:
            await indexed.run("update-index", flag, "-z", "--stdin", stdin=_joined(paths))


async def _open_up(indexed: Git, folders: list[str]) -> list[str]:
    """Have git take the files of repositories that were made inside, as `cargo new` makes one.

    It would record only the id of their commit. But it treats a folder as an ordinary one once the
    index has a file in it, and `git add` then drops that entry, since no such file exists.
    Return the repositories that are inside those.
    """
    if not folders:
        return []
    empty = await indexed.run("hash-object", "-w", "--stdin")
    entries = [f"100644 {empty}\t{folder}/.supervisor-placeholder" for folder in folders]
    await _set_entries(indexed, entries)
    return _repositories(await indexed.fields(*_LIST_FILES, "--", *folders))


async def _add_submodule(
    repository: Repository, indexed: Git, path: str, original: str, base: str
) -> None:
    """Commit what a submodule holds, and put that commit in the index."""
    folder = os.path.join(indexed.cwd, path)
    source = os.path.join(original, path)
    inner_base = (await indexed.attempt("rev-parse", "-q", "--verify", f"{base}:{path}")).stdout
    async with _without_its_config(indexed.at(folder)) as (git, git_dir):
        commit, committed_tree = (await git.run("rev-parse", "HEAD", "HEAD^{tree}")).split()
        tree = await snapshot(repository, git, git_dir, source, inner_base.strip())
        if tree != committed_tree:
            # With its parent's date, the same files always give the same commit.
            date = await git.run("log", "-1", "--no-show-signature", "--format=%cI")
            dated = git.with_env(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
            commit = await dated.commit(tree, [commit], "Keep a job's uncommitted work")
    if commit != inner_base.strip():
        await keep_commit(repository, folder, source, commit)
    await _set_entries(indexed, [f"{GITLINK} {commit}\t{path}"])
    # Without this flag, `git add` would run `git status` in it, and so obey its config after all.
    await indexed.run("update-index", "--assume-unchanged", "--", path)


@asynccontextmanager
async def _without_its_config(git: Git) -> AsyncIterator[tuple[Git, str]]:
    """Yield git for a submodule's files and objects, and the submodule's own `.git` folder.

    An agent in a sandbox can write that folder's config, and a config can name commands to run.
    """
    git_dir, head = (await git.run("rev-parse", "--absolute-git-dir", "HEAD")).split("\n")
    with tempfile.TemporaryDirectory(prefix="supervisor-") as scratch:
        hashes = "sha1" if len(head) == 40 else "sha256"
        await git.at(scratch).run("init", "-q", "--bare", f"--object-format={hashes}")
        with suppress(OSError):
            await trio.to_thread.run_sync(shutil.copy, os.path.join(git_dir, "shallow"), scratch)
        objects = os.path.join(git_dir, "objects")
        plain = git.with_env(GIT_DIR=scratch, GIT_WORK_TREE=git.cwd, GIT_OBJECT_DIRECTORY=objects)
        await plain.run("update-ref", "HEAD", head)
        yield plain, git_dir


def _repositories(entries: list[str]) -> list[str]:
    """Git lists an untracked repository as a folder, and a tracked one with a mode of its own."""
    untracked = [e[2:-1] for e in entries if e[0] == _UNTRACKED and e.endswith("/")]
    tracked = [_path(e) for e in entries if e[0] != _UNTRACKED and e[2:].startswith(GITLINK)]
    return list(dict.fromkeys(untracked + tracked))


async def _set_entries(indexed: Git, entries: list[str]) -> None:
    await indexed.run("update-index", "--replace", "-z", "--index-info", stdin=_joined(entries))


def _path(entry: str) -> str:
    return entry.partition("\t")[2]


def _joined(items: Iterable[str]) -> str:
    return "".join(f"{item}\0" for item in items)
