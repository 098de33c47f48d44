"""A git worktree and a branch for each job. Nothing here ever deletes one."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress

import attrs
import trio

from .._core.errors import InputError
from .._core.text import one_line
from .._os.child import run_briefly
from .._os.environment import child_environment
from .._store.log import digest

GIT_SECONDS = 600.0
_IDENTITY = ("-c", "user.name=supervisor", "-c", "user.email=supervisor@localhost")


@attrs.frozen
class Worktree:
    cwd: str
    """The place in it that matches the job's own directory."""
    branch: str
    index_lock: str

    def unlock(self) -> None:
        """A git that was killed leaves its lock. Call this only while the job has no process."""
        with suppress(OSError):
            os.unlink(self.index_lock)


class Worktrees:
    def __init__(self, batch: str) -> None:
        # Two files of one name may hold the same ids.
        stem = os.path.splitext(os.path.basename(batch))[0]
        self._batch = _slug(batch, stem)
        self._lock = trio.Lock()  # git does not wait for its own locks

    async def root(self, cwd: str) -> str:
        """The top of the checkout that holds `cwd`, which must have a commit to start from."""
        try:
            return (await _git(cwd, "rev-parse", "--show-toplevel", "HEAD")).split("\n")[0]
        except InputError as error:
            raise InputError(f"worktrees need a git commit in {cwd}; {error}") from None

    async def open(self, id: str, cwd: str, *, merge: Iterable[str] = ()) -> Worktree:
        """Find or make a job's worktree, and `merge` into it what other jobs have committed."""
        root, branch = await self.root(cwd), self._branch(id)
        path = os.path.join(f"{root}.worktrees", self._batch, _slug(id, id))
        async with self._lock:
            if not await trio.Path(path).exists():
                await self._make(root, path, branch)
        admin = await _git(path, "rev-parse", "--absolute-git-dir")
        inside = os.path.join(path, await _git(cwd, "rev-parse", "--show-prefix"))
        worktree = Worktree(inside, branch, os.path.join(admin, "index.lock"))
        worktree.unlock()
        for other in map(self._branch, merge):
            if await _git(root, "branch", "--list", other):  # it may be in another repository
                await _git(path, *_IDENTITY, "merge", "--no-edit", "--no-verify", other)
        await trio.Path(inside).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
        return worktree

    async def _make(self, root: str, path: str, branch: str) -> None:
        # Checked out under another name, so that no job ever starts in half of a checkout.
        partial = f"{path}.partial"
        await trio.to_thread.run_sync(lambda: shutil.rmtree(partial, ignore_errors=True))
        if not await _git(root, "branch", "--list", branch):
            await _git(root, "branch", branch, "HEAD")
        # Twice, to take over the entry of a folder that is missing, even one that is locked.
        force = ("--force", "--force")
        await _git(root, "worktree", "add", *force, partial, branch)
        await _git(root, "worktree", "move", *force, partial, path)

    def _branch(self, id: str) -> str:
        return f"supervisor/{self._batch}/{_slug(id, id)}"


def _slug(name: str, shown: str) -> str:
    """Safe in a path and a ref, and distinct for distinct names even where case is ignored."""
    slug = re.sub(r"[^a-z0-9_]+", "-", shown.lower())[:60].strip("-")
    return slug if slug == name else f"{slug}-{digest(name)[:8]}".lstrip("-")


async def _git(cwd: str, *arguments: str) -> str:
    # Inside a git hook these name the outer repository.
    env = child_environment({}, drop=("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"))
    with trio.move_on_after(GIT_SECONDS):
        try:
            done = await run_briefly(["git", *arguments], env=env, cwd=cwd)
        except OSError as error:
            raise InputError(f"cannot run git in {cwd}: {error.strerror}") from None
        if done.returncode:
            raise InputError(f"git says: {one_line(done.stderr or done.stdout, 400)}")
        return done.stdout.rstrip("\n")
    raise InputError(f"git did not finish in {GIT_SECONDS:g} s")
