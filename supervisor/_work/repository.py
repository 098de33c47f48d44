"""The user's repository, and the names and locks of what we keep in it and beside it.

REPO.worktrees/BATCH/ID                 a job's worktree, which is a repository of its own
REPO.worktrees/BATCH/.ID                our own view of that (see `checkout.py`)
refs/heads/supervisor/BATCH/ID          the branch that holds its result
refs/supervisor/results/BATCH/ID/RUN    the result of each run of the job, and until then its base
refs/supervisor/starts/BATCH/N          the base of a batch, while that runs
.git/supervisor/BATCH/ID.json           its `WorktreeRecord`, and beside that its lock
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

import attrs
import trio

from .._core.errors import InputError
from .._os.file_lock import FileLock
from .._os.git import Git, GitError

RESULTS = "refs/supervisor/results"
_LOCK_POLL = 0.02
_STALE_REF_LOCK = 2.0  # Git holds the lock of a ref for milliseconds.
_NO_IDENTITY = {"user.name": "supervisor", "user.email": "supervisor@localhost"}

Setting = tuple[str, str]


class InUseError(InputError):
    """Another task or process holds the lock."""


@attrs.frozen(kw_only=True)
class Repository:
    """One checkout of a repository. We read from it, and write only objects and our own refs."""

    root: str
    git_dir: str
    common_dir: str
    """The `.git` folder that all of the user's checkouts of it share."""
    object_format: str
    own_settings: Sequence[Setting]
    """The settings that hold here, and would not hold in a new repository."""
    settings: dict[str, str]
    """The last value of every setting that holds here."""
    git: Git

    @property
    def records_folder(self) -> str:
        return os.path.join(self.common_dir, "supervisor")

    @property
    def lfs_folder(self) -> str:
        return os.path.join(self.common_dir, self.settings.get("lfs.storage", "lfs"), "objects")

    @property
    def is_sparse(self) -> bool:
        return self.settings.get("core.sparsecheckout", "").lower() in ("true", "yes", "on", "1")

    async def worktrees_folder(self) -> str:
        """This is beside the checkout. For a submodule, that would be inside another checkout."""
        outermost = self.root
        while outer := await Git(outermost).run("rev-parse", "--show-superproject-working-tree"):
            outermost = outer
        if outermost == self.root:
            return f"{self.root}.worktrees"
        return f"{outermost}.worktrees{self.root.removeprefix(outermost)}.worktrees"

    async def commit_named(self, name: str | None) -> str:
        """Return the commit that a base stands for. None stands for HEAD."""
        name = name or "HEAD"
        if name.startswith("-") or not (commit := await self.git.resolve(name)):
            raise InputError(
                f"the base {name} is no commit in {self.root}; fetch it, or name another"
            )
        return commit

    async def lock(self, name: str, *, wait: float = 0.0) -> FileLock:
        """Exclude other tasks and processes, or raise `InUseError` after `wait` seconds."""
        path = self._lock_file(name)

        def take() -> FileLock:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return FileLock(path, 0o666)

        deadline = trio.current_time() + wait
        while True:
            try:
                return await trio.to_thread.run_sync(take)
            except BlockingIOError:
                if trio.current_time() >= deadline:
                    raise InUseError(f"another supervisor is using {name}") from None
            except OSError as error:
                raise InputError(f"cannot lock {path}: {error.strerror}") from None
            await trio.sleep(_LOCK_POLL)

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
        await self._clear_ref_lock(ref)
        await self.git.run(*arguments)

    async def force_branch(self, branch: str, commit: str) -> None:
        """Git refuses this for a branch that is checked out, or being rebased or bisected."""
        await self._clear_ref_lock(f"refs/heads/{branch}")
        await self.git.run("branch", "--force", "--no-track", branch, commit)

    async def _clear_ref_lock(self, ref: str) -> None:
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
    # A job's folder may be one that an earlier job has made, and so exist only in a result.
    folder = trio.Path(cwd)
    while not await folder.is_dir() and folder != folder.parent:
        folder = folder.parent
    try:
        found = await Git(str(folder)).run("rev-parse", "--show-toplevel", "HEAD")
    except GitError as error:
        raise InputError(f"worktrees need a git commit in {cwd}; {error}") from None
    return await open_repository(found.rpartition("\n")[0])


async def open_repository(root: str) -> Repository:
    """`root` is the top of a checkout, or a bare repository."""
    git = Git(root)
    where = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-object-format")
    git_dir, common_dir, object_format = (await git.run("rev-parse", *where)).split("\n")
    listed = await _list_settings(git)
    own = [setting for scope, setting in listed if scope in ("local", "worktree")]
    if any(key.startswith("includeif.") for _, (key, _) in listed):
        # The user's own config may give an identity only to the repositories in some folder.
        outside = set(await _list_settings(git.with_env(GIT_DIR=os.devnull)))
        own = [entry[1] for entry in listed if entry not in outside]
    settings = dict(setting for _, setting in listed)
    ours = [f"{key}={value}" for key, value in _NO_IDENTITY.items() if not settings.get(key)]
    # Since git 2.54, a hook can be declared in the config, where `core.hooksPath` does not reach.
    hooks = [key for key in settings if key.startswith("hook.") and key.endswith(".event")]
    ours += [f"{key.removesuffix('.event')}.enabled=false" for key in hooks]
    return Repository(
        root=root,
        git_dir=git_dir,
        common_dir=common_dir,
        object_format=object_format,
        own_settings=own,
        settings=settings,
        git=git.with_settings(*ours),
    )


async def _list_settings(git: Git) -> list[tuple[str, Setting]]:
    """Return each setting with its scope. Those of our own command line are left out."""
    fields = await git.fields("config", "--list", "--show-scope", "-z")
    listed = []
    for scope, entry in zip(fields[::2], fields[1::2], strict=True):
        key, has_value, value = entry.partition("\n")
        if scope != "command":
            listed.append((scope, (key, value if has_value else "true")))
    return listed
