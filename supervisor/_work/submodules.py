"""A worktree's submodules. Each is a checkout in its turn, which borrows from the user's copy.

Where the user has no copy, a bare repository among our records stands in for one.
"""

import os
import re
from collections.abc import AsyncIterator, Callable

import attrs
import trio

from .._core.names import slug
from .._os.git import GITLINK, Git, GitError
from .checkout import Checkout
from .repository import Repository, open_repository


@attrs.frozen
class Submodule:
    """An entry of `.gitmodules`."""

    name: str
    path: str
    url: str
    is_optional: bool
    """Whether it has `update = none`, so that git leaves it empty unless asked."""


async def declared(checkout: Checkout) -> dict[str, Submodule]:
    """Return the submodules that `.gitmodules` lists, by their paths."""
    if not await trio.Path(checkout.path, ".gitmodules").is_file():
        return {}
    reply = await checkout.view.attempt("config", "-z", "--file", ".gitmodules", "--list")
    sections: dict[str, dict[str, str]] = {}
    for entry in reply.stdout.split("\0"):
        key, _, value = entry.partition("\n")
        name, _, field = key.removeprefix("submodule.").rpartition(".")
        sections.setdefault(name, {})[field] = value
    return {
        path: Submodule(name, path, fields.get("url", ""), fields.get("update") == "none")
        for name, fields in sections.items()
        if (path := fields.get("path")) and ".." not in path.split("/") and path[0] != "/"
    }


async def is_checked_out(folder: str) -> bool:
    return await trio.Path(folder, ".git").exists()


async def checked_out(checkout: Checkout) -> dict[str, Checkout]:
    """Return the submodules that have files in a worktree, by their paths."""
    return {
        path: await _inner(checkout, submodule)
        for path, submodule in (await declared(checkout)).items()
        if await is_checked_out(os.path.join(checkout.path, path))
    }


async def walk(checkout: Checkout) -> AsyncIterator[tuple[Checkout, list[str]]]:
    """Yield a worktree and each submodule in it that we have seen, with the paths of its own."""
    inner = await checked_out(checkout)
    yield checkout, list(await declared(checkout))
    for each in inner.values():
        if await trio.Path(each.view_dir, "index").is_file():
            async for found in walk(each):
                yield found


async def commit_at(git: Git, tree: str, path: str) -> str | None:
    """Return the commit at which a tree has a submodule, if it has one there."""
    mode, _, commit, *_ = (await git.run("ls-tree", tree, "--", path)).split() or ["", "", ""]
    return commit if mode == GITLINK else None


async def fill(checkout: Checkout, commit: str, say: Callable[[str], object]) -> None:
    """Check out each submodule as `commit` has it, and likewise the ones inside it."""
    outer = checkout.repository
    for path, submodule in (await declared(checkout)).items():
        user_has_it = await is_checked_out(os.path.join(outer.root, path))
        wanted = await commit_at(checkout.view, commit, path)
        is_shown = await trio.Path(checkout.path, path).is_dir()  # A sparse checkout may omit it.
        if not (wanted and is_shown) or (submodule.is_optional and not user_has_it):
            continue
        inner = await _inner(checkout, submodule)
        try:
            await _fetch(inner.repository, outer, wanted)
        except GitError as error:
            if user_has_it:
                raise GitError(f"cannot check out the submodule {path}: {error}") from None
            # The user works without it too, perhaps because they have no access to it.
            say(f"the submodule {path} stays empty: {error}")
            continue
        await inner.create(wanted)
        await fill(inner, wanted, say)


async def source_of(outer: Repository, path: str) -> Repository | None:
    """Return the repository that keeps the commits of a submodule, if there is one yet."""
    if await is_checked_out(os.path.join(outer.root, path)):
        return await open_repository(os.path.join(outer.root, path))
    if await trio.Path(_stand_in(outer, path), "HEAD").is_file():
        return await open_repository(_stand_in(outer, path))
    return None


async def changed_files(repository: Repository, before: str, after: str) -> dict[str, bool]:
    """Return the paths that differ, with those inside submodules, and whether `before` has each."""
    paths = {}
    for change in await repository.git.changes(before, after):
        paths[change.path] = not change.is_addition
        (old_mode, old), (new_mode, new) = change.old.split(), change.new.split()
        if GITLINK in (old_mode, new_mode) and (source := await source_of(repository, change.path)):
            nothing = await source.git.run("mktree")
            old, new = (
                (old if old_mode == GITLINK else nothing),
                (new if new_mode == GITLINK else nothing),
            )
            for path, existed in (await changed_files(source, old, new)).items():
                paths[f"{change.path}/{path}"] = existed
    return paths


def keeping_ref(commit: str) -> str:
    return f"refs/supervisor/submodules/{commit}"


def _stand_in(outer: Repository, path: str) -> str:
    return os.path.join(outer.records_folder, ".modules", slug(path))


async def _inner(checkout: Checkout, submodule: Submodule) -> Checkout:
    outer = checkout.repository
    path = submodule.path
    source = await source_of(outer, path)
    if source is None:
        folder = _stand_in(outer, path)
        url = outer.settings.get(f"submodule.{submodule.name}.url") or submodule.url
        url = _resolve(url, outer.settings.get("remote.origin.url") or outer.root)
        with await outer.lock(".modules/making", wait=60):
            draft = f"{folder}.new"
            hashes = f"--object-format={outer.object_format}"
            await outer.git.run("init", "--quiet", "--bare", "--template=", hashes, draft)
            await Git(draft).run("config", "remote.origin.url", url)
            await Git(draft).run(
                "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"
            )
            if not await trio.Path(folder).exists():
                await trio.Path(draft).rename(folder)
        source = await open_repository(folder)
    view_dir = checkout.view_dir / "modules" / slug(path)
    return Checkout(source, os.path.join(checkout.path, path), view_dir, checkout.mark)


async def _fetch(source: Repository, outer: Repository, commit: str) -> None:
    """See that a submodule's repository has a commit, and keeps it."""
    with await source.lock("fetching", wait=600):
        if not await source.git.resolve(commit):
            # The variable makes git as wary of an address as it is of any in `.gitmodules`.
            git = source.git.with_env(GIT_PROTOCOL_FROM_USER="0")
            fetch = (
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-recurse-submodules",
                "--refmap=",
                "--no-write-fetch-head",
            )
            if await outer.git.resolve(commit):
                await source.git.run(*fetch, outer.common_dir, commit, on_files=True)
            elif (await git.attempt(*fetch, "origin", commit, on_files=True)).code:
                # Some servers give only the commits that a branch names.
                branches = "+refs/heads/*:refs/supervisor/fetched/*"
                await git.run(*fetch, "origin", branches, on_files=True)
        await source.set_ref(keeping_ref(commit), commit)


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
