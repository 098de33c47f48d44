"""Make, fill and remove the folder of one git worktree."""

import os
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from .._core.errors import InputError
from .._os import tree
from .._os.child import mark_for
from .._os.git import Git
from .._store.log import digest
from . import entries
from .repository import Repository
from .snapshot import snapshot
from .submodules import fill_submodules

# With any of these settings, a worktree needs more than the three files that we write for one.
_UNUSUAL = r"^(extensions\.|worktree\.|core\.(sparsecheckout|sharedrepository)$)"
_MERGE = (
    "merge", "--quiet", "--commit", "--no-squash", "--no-edit", "--no-log", "--no-verify",
    "--no-gpg-sign", "--no-verify-signatures", "--strategy=ort",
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
        lines = await self.git.fields("ls-files", "-z", "--unmerged")
        return list(dict.fromkeys(line.partition("\t")[2] for line in lines))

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
    is_ordinary = (await repository.git.attempt("config", "--get-regexp", _UNUSUAL)).code == 1
    async with repository.lock("worktrees"):
        if is_ordinary:
            try:
                await trio.to_thread.run_sync(entries.write_entry, repository, path, commit)
            except OSError as error:
                raise InputError(f"cannot make {error.filename}: {error.strerror}") from None
        else:
            await _add_with_git(repository, path, commit)
    checkout = await find_checkout(repository, path)
    if checkout is None:
        raise InputError(f"the worktree in {path} was removed as soon as it was made")
    return checkout


async def _add_with_git(repository: Repository, path: str, commit: str) -> None:
    # Forcing it twice takes over the entry of a folder that is missing, even one that is locked.
    add = ("worktree", "add", "--force", "--force", "--no-checkout", "--detach", path, commit)
    # A stop would leave half of an entry. The command writes no other files, and is bounded.
    with trio.CancelScope(shield=True):
        if (await repository.git.attempt(*add)).code:
            await trio.to_thread.run_sync(entries.remove_torn_entries, repository)
            await repository.git.run(*add)


async def find_checkout(repository: Repository, path: str) -> Checkout | None:
    """Return the worktree at `path`, if that is one of this repository's."""
    entry = await trio.to_thread.run_sync(entries.find_entry, repository, path)
    return Checkout(repository, path, entry) if entry else None


async def remove_checkout(repository: Repository, path: str, git_dir: str | None = None) -> None:
    """Delete a worktree and git's entry for it, or whatever an earlier try has left of them."""
    if await trio.Path(path).exists():
        await tree.end_marked(mark_of(path))  # After a crash, they may still be writing there.
    entry = git_dir or await trio.to_thread.run_sync(entries.find_entry, repository, path)
    try:
        if entry:  # This goes first, since the folder is how a later try would find it.
            async with repository.lock("worktrees"):
                await trio.to_thread.run_sync(entries.remove_entry, repository, entry, path)
        await trio.to_thread.run_sync(entries.remove_folder, path, abandon_on_cancel=True)
    except OSError as error:
        raise InputError(f"cannot remove {error.filename}: {error.strerror}") from None


async def remove_empty_parents(path: str) -> None:
    """Remove the folders of a worktree's batch and of all worktrees, if nothing is left in them."""
    with suppress(OSError):
        await trio.Path(path).parent.rmdir()
        await trio.Path(path).parent.parent.rmdir()
