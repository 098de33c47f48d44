"""Fill a worktree's submodules, and keep the commits that are made in them."""

import os
from collections.abc import Callable

import trio

from .git import Git, GitError
from .repository import Repository

GITLINK = "160000"


async def declared_submodules(git: Git) -> set[str]:
    """Return the paths that `.gitmodules` lists."""
    if not await trio.Path(git.cwd, ".gitmodules").is_file():
        return set()
    reply = await git.attempt("config", "-z", "-f", ".gitmodules", "--get-regexp", r"\.path$")
    return {entry.partition("\n")[2] for entry in reply.stdout.split("\0") if entry}


async def is_checked_out(folder: str) -> bool:
    return await trio.Path(folder, ".git").exists()


async def fill_submodules(
    repository: Repository, git: Git, original: str, say: Callable[[str], object]
) -> None:
    """Check out each submodule at the commit in the index, and likewise the ones inside it.

    `original` is the folder of the user's checkout that matches `git.cwd`.
    """
    if not (declared := await declared_submodules(git)):
        return
    for entry in await git.fields("ls-files", "-z", "--stage", "--", *sorted(declared)):
        details, _, path = entry.partition("\t")
        mode, commit, stage = details.split()
        # In a conflict, stage 2 is our side.
        if mode != GITLINK or stage not in ("0", "2") or path not in declared:
            continue
        inner = git.at(os.path.join(git.cwd, path))
        source = os.path.join(original, path)
        try:
            if not await is_checked_out(inner.cwd):
                await _clone(repository, git, path, source)
            if await is_checked_out(inner.cwd):  # One with `update = none` is left empty.
                await _check_out(repository, inner, source, commit)
                await fill_submodules(repository, inner, source, say)
        except GitError as error:
            if await is_checked_out(source) or await is_checked_out(inner.cwd):
                raise GitError(f"cannot check out the submodule {path}: {error}") from None
            # The user works without it too, perhaps because they have no access to it.
            say(f"the submodule {path} stays empty: {error}")


async def keep_commit(repository: Repository, folder: str, source: str, commit: str) -> None:
    """Copy a commit of the submodule in `folder` to where it outlives the worktree."""
    keeper = repository.git.at(await _keeper(repository, source))
    ref = f"refs/supervisor/submodules/{commit}"
    if not await keeper.resolve(ref):
        await _fetch(keeper, folder, f"{commit}:{ref}")


async def _clone(repository: Repository, git: Git, path: str, source: str) -> None:
    outer = git.at(git.cwd)
    if await is_checked_out(source):
        # The user's own copy needs no network, and has the commits that were never pushed.
        await outer.run("clone", "--quiet", "--no-checkout", "--", source, path, on_files=True)
        url = await git.at(source).attempt("config", "remote.origin.url")
        if not url.code:
            inner = git.at(os.path.join(git.cwd, path))
            await inner.run("config", "remote.origin.url", url.checked())
        return
    async with repository.lock("worktrees"):  # This writes to the config that they all share.
        await outer.run("submodule", "init", "--", path)
    reply = await outer.attempt("submodule", "update", "--checkout", "--", path, on_files=True)
    # With a clone made, only the commit is missing, and that may be one that we have kept.
    if not await is_checked_out(os.path.join(git.cwd, path)):
        reply.checked()


async def _check_out(repository: Repository, inner: Git, source: str, commit: str) -> None:
    if not await inner.resolve(commit):
        try:
            await _fetch(inner, await _keeper(repository, source), commit)
        except GitError:
            await _fetch(inner, "origin", commit)
    await inner.run("checkout", "--quiet", "--force", "--detach", commit, on_files=True)


async def _keeper(repository: Repository, source: str) -> str:
    """The user's copy of a submodule is where `git submodule update` will look for a commit."""
    if await is_checked_out(source):
        return source
    return repository.root


async def _fetch(git: Git, remote: str, refspec: str) -> None:
    options = ("--quiet", "--no-tags", "--no-recurse-submodules")
    await git.run("fetch", *options, "--", remote, refspec, on_files=True)
