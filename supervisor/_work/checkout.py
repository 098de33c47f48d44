"""Make, fill and remove the folder of one git worktree."""

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from .._core.errors import InputError
from .._os import tree
from .._os.child import mark_for
from .._store.log import digest
from .git import GIT_SECONDS, Git
from .repository import Repository
from .snapshot import snapshot
from .submodules import fill_submodules

_MERGE = (
    "merge", "--quiet", "--commit", "--no-squash", "--no-edit", "--no-log", "--no-verify",
    "--no-gpg-sign", "--no-verify-signatures",
)  # fmt: skip


@attrs.frozen
class Checkout:
    """A worktree of ours. Only the holder of its lock may use it."""

    repository: Repository
    path: str
    git_dir: str
    """Where git keeps its HEAD and index."""

    @property
    def git(self) -> Git:
        # Both places are named, since an agent can delete the `.git` file or point it elsewhere.
        env = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.path}
        return attrs.evolve(self.repository.git, cwd=self.path, env=env, mark=mark_of(self.path))

    async def exists(self) -> bool:
        return await trio.Path(self.path).is_dir()

    async def reset(self, commit: str) -> None:
        """Make the files those of `commit`. A branch that is checked out moves too."""
        await self.git.run("reset", "--quiet", "--hard", commit, on_files=True)

    async def merge(self, commit: str, message: str, *, fast_forward: bool = True) -> list[str]:
        """Merge `commit`, and return the files that conflict, which are left as git leaves them."""
        how = "--ff" if fast_forward else "--no-ff"
        reply = await self.git.attempt(*_MERGE, how, "-m", message, commit, on_files=True)
        if reply.code and (conflicts := await self.unmerged()):
            return conflicts
        reply.checked()
        return []

    async def unmerged(self) -> list[str]:
        entries = await self.git.fields("ls-files", "-z", "--unmerged")
        return list(dict.fromkeys(entry.partition("\t")[2] for entry in entries))

    async def merging(self) -> list[str]:
        """Return the commits of a merge that has begun and is not committed."""
        try:
            return (await trio.Path(self.git_dir, "MERGE_HEAD").read_text()).split()
        except OSError:
            return []

    async def fill_submodules(self, say: Callable[[str], object]) -> None:
        await fill_submodules(self.repository, self.git, self.repository.root, say)

    async def snapshot(self, base: str) -> str:
        """Return the tree of its files. `base` is the commit at which the work on them began."""
        return await snapshot(self.repository, self.git, self.git_dir, self.repository.root, base)

    def clear_locks(self) -> None:
        """A git that was killed leaves its locks. Call this only while no process works here."""
        for name in ("index", "HEAD", "ORIG_HEAD"):
            with suppress(OSError):
                os.unlink(os.path.join(self.git_dir, f"{name}.lock"))


def mark_of(path: str) -> str:
    """Return the variable that marks the commands which we run in a worktree."""
    return mark_for(digest(path)[:16])


async def create_checkout(repository: Repository, path: str, commit: str) -> Checkout:
    """Register a worktree at `path`, with no branch. It has no files until it is reset."""
    # Forcing it twice takes over the entry of a folder that is missing, even one that is locked.
    add = ("worktree", "add", "--force", "--force", "--no-checkout", "--detach", path, commit)
    # Git fails on an entry that another git is still writing, so neither overlap nor stop in one.
    async with repository.lock("worktrees"):
        with trio.move_on_after(GIT_SECONDS, shield=True):
            if (await repository.git.attempt(*add)).code:
                await trio.to_thread.run_sync(_remove_torn_entries, repository)
                await repository.git.run(*add)
    checkout = await find_checkout(repository, path)
    if checkout is None:
        raise InputError(f"git did not make a worktree in {path}")
    return checkout


async def find_checkout(repository: Repository, path: str) -> Checkout | None:
    """Return the worktree at `path`, if that is one of this repository's."""

    def follow_link() -> Checkout | None:
        with suppress(OSError, ValueError):
            link = os.fsdecode(Path(path, ".git").read_bytes()).removeprefix("gitdir:").strip()
            git_dir = Path(path, link).resolve()
            if git_dir.parent == Path(repository.common_dir, "worktrees") and git_dir.is_dir():
                return Checkout(repository, path, str(git_dir))
        return None

    return await trio.to_thread.run_sync(follow_link)


async def remove_checkout(repository: Repository, path: str, git_dir: str | None) -> None:
    """Delete a worktree and git's entry for it, or whatever an earlier try has left of them."""
    if await trio.Path(path).exists():
        await tree.end_marked(mark_of(path))  # After a crash, they may still be writing there.
    try:
        await trio.to_thread.run_sync(_remove_folder, path, abandon_on_cancel=True)
        if git_dir:
            async with repository.lock("worktrees"):
                await trio.to_thread.run_sync(_remove_entry, git_dir, path)
    except OSError as error:
        raise InputError(f"cannot remove {error.filename}: {error.strerror}") from None


async def remove_empty_parents(path: str) -> None:
    """Remove the folders of a worktree's batch and of all worktrees, if nothing is left in them."""
    with suppress(OSError):
        await trio.Path(path).parent.rmdir()
        await trio.Path(path).parent.parent.rmdir()


def _remove_entry(git_dir: str, path: str) -> None:
    # Git reuses the names of entries, so this one may by now be another worktree's.
    if _folder_of(Path(git_dir)) == Path(path).resolve():
        _remove_folder(git_dir)


def _remove_torn_entries(repository: Repository) -> None:
    """An entry with an empty `commondir` makes git refuse to add any other worktree."""
    ours = Path(repository.worktrees_folder).resolve()
    for file in Path(repository.common_dir).glob("worktrees/*/commondir"):
        folder = _folder_of(file.parent)
        with suppress(OSError):
            if folder and folder.is_relative_to(ours) and not file.stat().st_size:
                _remove_folder(str(file.parent))


def _folder_of(entry: Path) -> Path | None:
    try:
        link = os.fsdecode((entry / "gitdir").read_bytes()).strip()
    except OSError:
        return None
    return (entry / link).parent.resolve()


def _remove_folder(path: str) -> None:
    if not os.path.lexists(path):
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Some tools, such as Go, make their folders read-only.
        os.chmod(path, stat.S_IRWXU)
        for folder, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(inner := os.path.join(folder, name)):
                    os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(path)
