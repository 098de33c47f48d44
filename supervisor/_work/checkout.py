"""A worktree: a folder of files, with two repositories.

Its own `.git` belongs to the agent, which may stash, reset, reconfigure or delete it. So once an
agent has been there, we take nothing from it but objects, its index and its refs, and never let git
obey its config, which could name commands to run outside a sandbox.

We look at the files through a second repository, the *view*, which lies beside the folder. It has
the user's settings, and its index has the files as we last saved them. What we hash stays in the
view, until `export` copies just one commit's objects to the user's repository.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from .._core.errors import InputError
from .._core.names import digest
from .._os import tree
from .._os.child import mark_for
from .._os.git import Git, Reply, joined
from . import borrowing
from .repository import Repository

T = TypeVar("T")

# These hold the user's own rules for an agent, and git usually ignores them.
_LOCAL_RULES = (
    ".claude/settings.local.json", ".codex/config.toml", ".codex/rules/*", ".gemini/settings.json",
    ".qwen/settings.json",
)  # fmt: skip
_TIDY_SECONDS = 3.0
_COPIED_REFS = ("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace")
_JOBS_BRANCH = re.compile(r"\S+ refs/heads/supervisor[/-]")
_UNDER_WAY = (
    "MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply",
    "sequencer",
)  # fmt: skip
_SPECIAL_IN_PATTERNS = re.compile(r"[][*?\\! #]")


async def on_disk(work: Callable[[], T]) -> T:
    """Run blocking work on files, and raise `InputError` if it fails."""
    try:
        return await trio.to_thread.run_sync(work)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from None


def pattern_for(path: str) -> str:
    """Return a line of a `.gitignore` that matches just this path."""
    return "/" + _SPECIAL_IN_PATTERNS.sub(r"\\\g<0>", path).replace("\n", "?")


@attrs.frozen
class Checkout:
    """A worktree of ours, or a submodule in one. Only the holder of its lock may use it."""

    repository: Repository
    """The user's repository, from which it borrows."""
    path: str
    view_dir: Path = attrs.field()
    mark: str = attrs.field()
    """The variable that marks the commands which we run in it."""

    @view_dir.default
    def _beside(self) -> Path:
        folder = Path(self.path)
        return folder.with_name(f".{folder.name}")

    @mark.default
    def _by_path(self) -> str:
        return mark_for(digest(self.path)[:16])

    @property
    def twin(self) -> "Checkout":
        """Return the place beside it where its base is checked. No job's name has a dot."""
        return Checkout(self.repository, f"{self.path}.base")

    @property
    def view(self) -> Git:
        git = self._git(self.view_dir).with_settings(
            "core.sparseCheckout=false", "index.sparse=false", "core.untrackedCache=false"
        )
        return git.with_settings(f"lfs.storage={self.path}/.git/lfs")

    @property
    def own_git(self) -> Git:
        """Use this only before an agent has been here, or to read a ref."""
        return self._git(Path(self.path, ".git"))

    def _git(self, git_dir: Path) -> Git:
        env = {"GIT_DIR": str(git_dir), "GIT_WORK_TREE": self.path}
        return attrs.evolve(self.repository.git, cwd=self.path, env=env, mark=self.mark)

    async def exists(self) -> bool:
        return await trio.Path(self.path).is_dir()

    async def create(
        self, commit: str, branch: str | None = None, shown: Sequence[str] = ()
    ) -> None:
        """Make it, with the files of `commit`. A sparse one also gets the paths in `shown`."""
        git_dir = Path(self.path, ".git")
        await self.write_repository(git_dir, commit, branch)
        # Git writes files in parallel only if it is asked to.
        git = self.own_git.with_settings(
            f"checkout.workers={self.repository.settings.get('checkout.workers', 0)}"
        )
        await git.run("reset", "--quiet", "--hard", on_files=True)
        if shown and self.repository.is_sparse:
            is_cone = self.repository.settings.get("core.sparsecheckoutcone") == "true"
            added = {os.path.dirname(path) if is_cone else pattern_for(path) for path in shown}
            widen = ("sparse-checkout", "add", "--skip-checks", "--stdin")
            await git.run(*widen, stdin="\n".join(sorted(added - {""})), on_files=True)
        await self.connect(commit)
        await on_disk(lambda: shutil.copy2(git_dir / "index", self.view_dir / "index"))

    async def write_repository(self, git_dir: Path, commit: str, branch: str | None) -> None:
        """Write the agent's repository, with a copy of the user's refs, settings and hooks."""
        columns = "--format=%(objectname) %(refname) %(symref)"
        listed = await self.repository.git.run("for-each-ref", columns, *_COPIED_REFS)
        # A branch such as `supervisor` would stand in the way of the job's own.
        in_the_way = f" refs/heads/{(branch or '').partition('/')[0]} "
        refs = [
            line
            for line in listed.split("\n")
            if line and not _JOBS_BRANCH.match(line) and in_the_way not in line
        ]

        def write() -> None:
            head = f"ref: refs/heads/{branch}" if branch else commit
            borrowing.write_git_dir(git_dir, self.repository, head)
            borrowing.furnish(git_dir, self.repository, refs)
            if branch:
                borrowing.write_ref(git_dir, f"refs/heads/{branch}", commit)

        await on_disk(write)

    async def copy_local_rules(self, inside: str) -> list[str]:
        """Copy the rules at the root, and in the job's folder `inside` it. Return their paths."""

        def copy() -> Iterator[str]:
            root = Path(self.repository.root)
            for file in {
                f for at in (".", inside) for n in _LOCAL_RULES for f in (root / at).glob(n)
            }:
                ours = Path(self.path, name := os.path.relpath(file, root))
                if file.is_file() and not ours.exists():
                    ours.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, ours)
                    yield name

        return await on_disk(lambda: list(copy()))

    async def connect(self, commit: str) -> None:
        """Make the view, or bring it up to date: either repository may have been moved."""

        def write() -> None:
            users = Path(self.repository.common_dir)
            git_dir = borrowing.git_dir_of(self.path)
            if (git_dir / "objects/info/alternates").is_file():
                borrowing.borrow(git_dir, [users])
            if not (self.view_dir / "HEAD").is_file():
                borrowing.write_git_dir(self.view_dir, self.repository, commit)
            borrowing.borrow(self.view_dir, [git_dir, users])

        await on_disk(write)

    async def exclude(self, paths: Iterable[str] = ()) -> None:
        """Have both repositories ignore these for good, and the view what the agent's ignores."""

        def write() -> None:
            files = [borrowing.git_dir_of(self.path), self.view_dir]
            files = [folder / "info/exclude" for folder in files if (folder / "info").is_dir()]
            lines = [line for file in files if file.is_file() for line in _lines(file)]
            text = "".join(
                f"{line}\n" for line in dict.fromkeys([*lines, *map(pattern_for, paths)])
            )
            for file in files if text else ():
                borrowing.write_if_changed(file, text)

        await on_disk(write)

    async def head(self, name: str = "HEAD") -> str | None:
        """Return a commit as the agent's repository names it, if that is in any state to say."""
        reply = await self._read_refs("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
        return None if reply.code else reply.stdout.strip()

    async def side_work(self) -> list[str]:
        """Return its branches, and its stash, that have commits which are nowhere else."""
        ends = [commit for name in ("HEAD", "ORIG_HEAD") if (commit := await self.head(name))]
        wanted = ("--format=%(objectname) %(refname:short)", "refs/heads", "refs/stash")
        listed = await self._read_refs("for-each-ref", *(f"--no-merged={c}" for c in ends), *wanted)
        names = dict(line.split(" ", 1) for line in listed.stdout.splitlines())
        if not names:
            return []
        users = self.repository.git.with_env(GIT_ALLOW_PROTOCOL="")
        known = await users.attempt("cat-file", "--batch-check", stdin="\n".join(names) + "\n")
        return [name for commit, name in names.items() if f"{commit} commit" not in known.stdout]

    async def _read_refs(self, *arguments: str) -> Reply:
        # For an object that is missing, git would run whatever the config names to fetch it.
        return await self.own_git.with_env(GIT_ALLOW_PROTOCOL="").attempt(*arguments)

    async def export(self, commit: str, known: Iterable[str]) -> None:
        """Copy a commit to the user's repository, which has the `known` ones and their files."""
        wanted = "".join([f"{commit}\n", *(f"^{each}\n" for each in known)])
        prefix = self.view_dir / "export"
        name = await self.view.run("pack-objects", "--revs", "--quiet", str(prefix), stdin=wanted)
        try:
            with await on_disk(lambda: open(f"{prefix}-{name}.pack", "rb")) as pack:
                await self.repository.git.feed(pack, "unpack-objects", "-q")
            await on_disk(self._export_large_files)
        finally:
            for file in self.view_dir.glob("export-*"):
                file.unlink()

    def _export_large_files(self) -> None:
        """Git LFS keeps their content outside git's objects."""
        for store in {Path(self.path, ".git"), borrowing.git_dir_of(self.path)}:
            for file in (store / "lfs/objects").glob("*/*/*"):
                copy = Path(self.repository.lfs_folder, *file.parts[-3:])
                if not copy.exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    Path(shutil.copy(file, f"{copy}.new")).replace(copy)

    async def unsaved(self, submodules: Iterable[str]) -> tuple[list[str], list[str]]:
        """Return the paths that have changed since we last saved, and those that are new."""
        options = ("ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard")
        entries = (await self.view.run(*options, on_files=True)).split("\0")[:-1]
        skipped = set(submodules)
        changed = [entry[2:] for entry in entries if entry[0] != "?" and entry[2:] not in skipped]
        return changed, [entry[2:] for entry in entries if entry[0] == "?"]

    async def note_folders(self) -> None:
        """Git knows nothing of an empty folder, and `undo` must not take it for a check's."""
        listed = await self.view.fields("ls-files", "-z", "-o", "--directory", "--exclude-standard")

        def write() -> None:
            tops = (os.path.join(self.path, name) for name in listed if name.endswith("/"))
            empty = [folder for top in tops for folder, *inside in os.walk(top) if not any(inside)]
            borrowing.write_if_changed(self.view_dir / "folders", joined(empty))

        await on_disk(write)

    async def undo(self, submodules: Iterable[str]) -> None:
        """Put the files back as we last saved them. What git ignores stays."""
        changed, new = await self.unsaved(submodules)
        if changed:
            restore = ("checkout-index", "--force", "-z", "--stdin")
            await self.view.run(*restore, stdin=joined(changed), on_files=True)
            _, new = await self.unsaved(submodules)  # A `.gitignore` may have been among them.

        def remove() -> None:
            for path in new:
                borrowing.remove_path(Path(self.path, path))
                with suppress(OSError):
                    os.removedirs(Path(self.path, path).parent)
            with suppress(OSError):
                for folder in os.fsdecode((self.view_dir / "folders").read_bytes()).split("\0"):
                    if new and folder.startswith(self.path):
                        os.makedirs(folder, exist_ok=True)

        await on_disk(remove)

    async def set_aside(self, paths: Sequence[str]) -> Path:
        """Copy these files to a new folder, which lasts as long as the worktree."""

        def copy() -> Path:
            folder = Path(tempfile.mkdtemp(prefix="undone-", dir=self.view_dir))
            for path in paths:
                with suppress(OSError):  # It has been deleted, or is a repository.
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(Path(self.path, path), folder / path, follow_symlinks=False)
            return folder

        return await on_disk(copy)

    async def take_back(self, copies: Path) -> None:
        def move() -> None:
            for file in list(copies.rglob("*")):
                if file.is_symlink() or not file.is_dir():
                    file.replace(self.path / file.relative_to(copies))
            shutil.rmtree(copies)

        await on_disk(move)

    async def settle(self, commit: str, branch: str | None) -> None:
        """Put the agent's repository on `commit`, which has the files as we last saved them."""
        git_dir = await on_disk(lambda: borrowing.git_dir_of(self.path))
        before = await self.head()
        if not await trio.Path(git_dir, "objects/info/alternates").is_file():
            if not branch:
                return  # It is a submodule that the agent has cloned, and lacks our commit.
            await on_disk(lambda: borrowing.remove_path(Path(self.path, ".git")))
            await self.write_repository(git_dir := Path(self.path, ".git"), commit, branch)
        index = self.view_dir / "settled"
        await on_disk(lambda: shutil.copy2(self.view_dir / "index", index))
        await self.view.with_env(GIT_INDEX_FILE=str(index)).run("read-tree", "--reset", commit)

        def write() -> None:
            self.clear_locks()
            shutil.move(index, git_dir / "index")
            for name in _UNDER_WAY:
                borrowing.remove_path(git_dir / name)
            if before and before != commit:
                borrowing.write_ref(git_dir, "ORIG_HEAD", before)
            if branch:
                borrowing.write_ref(git_dir, f"refs/heads/{branch}", commit)
            borrowing.write_ref(git_dir, "HEAD", f"ref: refs/heads/{branch}" if branch else commit)

        await on_disk(write)

    async def stage(self, base: str, commit: str) -> None:
        """Until `unstage`, give it a new `.git` in which a change is ready to commit.

        The agent may have committed the change, or taken the hooks out of its own repository. And
        `GIT_DIR` would not do, since some hooks drop it and others hand it on to their tests.
        """
        git_dir = Path(self.path, ".git")
        hooks = self.repository.settings.get("core.hookspath", ".git")

        def make_room() -> None:
            if os.path.lexists(git_dir):
                git_dir.rename(self.view_dir / "aside")
            # Such a folder may be one that git ignores, as husky's is.
            users, ours = Path(self.repository.root, hooks), Path(self.path, hooks)
            if hooks != ".git" and users.is_dir() and not ours.exists():
                shutil.copytree(users, ours)

        await self.unstage()
        await on_disk(make_room)
        await self.write_repository(git_dir, base, "supervisor/to-commit")
        await on_disk(lambda: shutil.copy2(self.view_dir / "index", git_dir / "index"))
        await self.own_git.run("read-tree", "--reset", commit)

    async def unstage(self) -> None:
        def put_back() -> None:
            if os.path.lexists(aside := self.view_dir / "aside"):
                borrowing.remove_path(Path(self.path, ".git"))
                aside.rename(Path(self.path, ".git"))

        await on_disk(put_back)

    def clear_locks(self) -> None:
        """A git that was killed leaves its locks. Call this only while no process works here."""
        git_dir = Path(self.path, ".git")
        with suppress(OSError):
            locks = [*git_dir.glob("*.lock"), *git_dir.glob("refs/heads/**/*.lock")]
            for lock in (*locks, *self.view_dir.glob("*.lock")):
                lock.unlink()

    async def end_leftovers(self) -> None:
        """After a crash, our commands may still be writing here."""
        await tree.end_marked(self.mark)

    async def remove(self) -> None:
        """Delete it, or whatever an earlier try has left of it. This needs no free space."""
        bin = Path(f"{self.view_dir}.removed")
        if await self.exists():
            await self.end_leftovers()

        def remove() -> None:
            borrowing.remove_path(bin)
            # It is moved away first, so that half of a worktree is never taken for a job's work.
            with suppress(FileNotFoundError):
                os.rename(self.path, bin)
            for folder in (bin, self.view_dir):
                borrowing.remove_path(folder)

        try:
            await trio.to_thread.run_sync(remove, abandon_on_cancel=True)
        except OSError as error:
            raise InputError(f"cannot remove {error.filename}: {error.strerror}") from None

    async def discard(self) -> None:
        """Try to remove it even after a stop. Whoever next needs its place removes what is left."""
        with suppress(InputError):
            try:
                await self.remove()
            except trio.Cancelled:
                with trio.move_on_after(_TIDY_SECONDS, shield=True), suppress(InputError):
                    await self.remove()
                raise

    async def remove_empty_parents(self) -> None:
        """Remove the folders of its batch and of all worktrees, if nothing is left in them."""
        with suppress(OSError):
            await trio.Path(self.path).parent.rmdir()
            await trio.Path(self.path).parent.parent.rmdir()

    async def folder_for(self, inside: str) -> str:
        """Return the folder that stands for one of the user's. Git keeps no empty folder."""
        folder = str(Path(self.path, inside))
        await on_disk(lambda: os.makedirs(folder, exist_ok=True))
        return folder


def _lines(file: Path) -> list[str]:
    return [line for line in os.fsdecode(file.read_bytes()).split("\n") if line]
