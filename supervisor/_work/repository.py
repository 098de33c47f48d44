"""The user's repository, and the names and locks of what we keep in it.

REPO.worktrees/BATCH/ID                 a job's worktree
refs/heads/supervisor/BATCH/ID          its branch
refs/supervisor/results/BATCH/ID/RUN    the result of each run of the job
refs/supervisor/bases/BATCH/ID/RUN      what the run began with, if that had a conflict
.git/supervisor/BATCH/ID.json           its `WorktreeRecord`, and beside that its lock
"""

import fcntl
import math
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import attrs
import trio

from .._core.errors import InputError
from .._os.git import Git, GitError
from .._store.log import digest

_LOCK_POLL = 0.02
_STALE_REF_LOCK = 2.0  # Git holds the lock of a ref for milliseconds.
_NO_IDENTITY = ("supervisor", "supervisor@localhost")


class InUseError(InputError):
    """Another task or process holds the lock."""


@attrs.frozen
class Lock:
    """A lock on a file, which the kernel releases however its holder ends."""

    path: str
    descriptor: int

    async def was_broken(self) -> bool:
        try:
            return not os.path.samestat(
                await trio.Path(self.path).stat(), os.fstat(self.descriptor)
            )
        except OSError:
            return True


@attrs.frozen
class Repository:
    """One checkout of a repository. We read its HEAD, and never change its files or its index."""

    root: str
    common_dir: str
    """The `.git` folder that all of the repository's worktrees share."""
    git: Git

    @property
    def worktrees_folder(self) -> str:
        return f"{self.root}.worktrees"

    @property
    def records_folder(self) -> str:
        return os.path.join(self.common_dir, "supervisor")

    async def head(self) -> str:
        return await self.git.run("rev-parse", "--verify", "HEAD^{commit}")

    def lock(self, name: str, *, wait: float = math.inf) -> AbstractAsyncContextManager[Lock]:
        """Exclude other tasks and processes, or raise `InUseError` after `wait` seconds."""
        return _hold_lock(self._lock_file(name), wait)

    async def break_lock(self, name: str) -> None:
        """Take a lock from a holder that is known to have stopped, such as a frozen worker."""
        with suppress(OSError):
            await trio.Path(self._lock_file(name)).unlink()

    def _lock_file(self, name: str) -> str:
        return os.path.join(self.records_folder, f"{name}.lock")

    async def set_ref(self, ref: str, commit: str, *, expected: str | None = None) -> None:
        """With `expected`, fail unless the ref still has that value. An empty one means none."""
        arguments = ["update-ref", "-m", "supervisor", ref, commit]
        if expected is not None:
            arguments.append(expected)
        await self.clear_ref_lock(ref)
        await self.git.run(*arguments)

    async def clear_ref_lock(self, ref: str) -> None:
        """Remove the lock that a killed git has left on a ref of ours."""
        lock = trio.Path(self.common_dir, f"{ref}.lock")
        with suppress(OSError):
            before = await lock.stat()
            age = max(0.0, time.time() - before.st_mtime)
            await trio.sleep(max(0.0, _STALE_REF_LOCK - age))
            if (await lock.stat()).st_mtime_ns == before.st_mtime_ns:
                await lock.unlink()


async def find_repository(cwd: str) -> Repository:
    """Return the checkout that holds `cwd`, which must have a commit to start from."""
    git = Git(cwd)
    try:
        found = await git.run("rev-parse", "--show-toplevel", "--git-common-dir", "HEAD")
    except GitError as error:
        raise InputError(f"worktrees need a git commit in {cwd}; {error}") from None
    root, common_dir, _ = found.split("\n")
    identity = await git.attempt("var", "GIT_COMMITTER_IDENT")
    known = re.match(r"(.+) <(.+)>", identity.stdout)
    name, email = known.groups() if known else _NO_IDENTITY
    return Repository(
        root,
        str(await trio.Path(cwd, common_dir).resolve()),
        Git(root, settings=(f"user.name={name}", f"user.email={email}")),
    )


def worktree_name(batch: str | None, id: str) -> str:
    """Return the BATCH/ID that names a job's worktree, branch and refs."""
    if batch is None:
        return f"run/{slug(id)}"
    # Two files of one name may hold the same ids.
    stem = os.path.splitext(os.path.basename(batch))[0]
    return f"{slug(batch, stem)}/{slug(id)}"


def slug(name: str, shown: str | None = None) -> str:
    """Safe in a path and a ref, and distinct for distinct names even where case is ignored."""
    text = name if shown is None else shown
    safe = re.sub(r"[^a-z0-9_]+", "-", text.lower())[:60].strip("-")
    if safe == name:
        return safe
    return f"{safe}-{digest(name)[:8]}".lstrip("-")


@asynccontextmanager
async def _hold_lock(path: str, wait: float) -> AsyncIterator[Lock]:
    def open_file() -> int:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    try:
        descriptor = await trio.to_thread.run_sync(open_file)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        deadline = trio.current_time() + wait
        while not _try_lock(descriptor, path):
            if trio.current_time() >= deadline:
                raise InUseError(f"another supervisor holds {path}")
            await trio.sleep(_LOCK_POLL)
        yield Lock(path, descriptor)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, path: str) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise InputError(f"cannot lock {path}: {error.strerror}") from None
    return True
