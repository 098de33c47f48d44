"""Fill a worktree's submodules, and keep the commits that are made in them."""

import os
import re
from collections.abc import Callable

import attrs
import trio

from .._os.git import Git, GitError
from .repository import Repository

GITLINK = "160000"


@attrs.frozen
class Submodule:
    """An entry of `.gitmodules`."""

    name: str
    path: str
    url: str
    is_optional: bool
    """Whether it has `update = none`, so that git leaves it empty unless asked."""


async def declared_submodules(git: Git) -> dict[str, Submodule]:
    """Return the submodules that `.gitmodules` lists, by their paths."""
    if not await trio.Path(git.cwd, ".gitmodules").is_file():
        return {}
    reply = await git.attempt("config", "-z", "--file", ".gitmodules", "--list")
    sections: dict[str, dict[str, str]] = {}
    for entry in reply.stdout.split("\0"):
        key, _, value = entry.partition("\n")
        name, _, field = key.removeprefix("submodule.").rpartition(".")
        sections.setdefault(name, {})[field] = value
    return {
        path: Submodule(name, path, fields.get("url", ""), fields.get("update") == "none")
        for name, fields in sections.items()
        if (path := fields.get("path"))
    }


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
                await _clone(git, declared[path], original)
            if await is_checked_out(inner.cwd):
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


async def _clone(git: Git, submodule: Submodule, original: str) -> None:
    """`git submodule update --init` would write to the config that the user's checkout shares."""
    outer = git.at(git.cwd)
    path = submodule.path
    source = os.path.join(original, path)
    clone = ("clone", "--quiet", "--no-checkout", "--")
    if await is_checked_out(source):
        # The user's own copy needs no network, and has the commits that were never pushed.
        await outer.run(*clone, source, path, on_files=True)
        if url := await _setting(git.at(source), "remote.origin.url"):
            await git.at(os.path.join(git.cwd, path)).run("config", "remote.origin.url", url)
    elif not submodule.is_optional:
        url = await _setting(git, f"submodule.{submodule.name}.url") or submodule.url
        url = _resolve(url, await _setting(git, "remote.origin.url") or original)
        # The variable makes git as wary of this address as it is of any in `.gitmodules`.
        await outer.with_env(GIT_PROTOCOL_FROM_USER="0").run(*clone, url, path, on_files=True)


async def _setting(git: Git, key: str) -> str:
    return (await git.attempt("config", "--get", key)).stdout.strip()


def _resolve(url: str, outer_url: str) -> str:
    """A relative address starts from that of the outer repository, as gitmodules(5) says."""
    if not url.startswith(("./", "../")):
        return url
    folder = f"{outer_url.rstrip('/')}/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            folder = re.sub(r"[^/:]+/$", "", folder)
    return folder + url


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
