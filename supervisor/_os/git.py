"""The one way to run git. None of the user's settings can hold up or alter an unattended step."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterable, Mapping
from typing import BinaryIO

import attrs
import trio

from .._core.errors import InputError
from .._core.text import one_line
from .child import Child
from .environment import GIT_LOCATIONS, child_environment

GIT_SECONDS = 600.0
GITLINK = "160000"
"""The mode of a submodule's entry."""
_CHUNK = 1 << 16
DIFF_TREES = ("diff-tree", "-r", "--no-renames", "--ignore-submodules=none")
_SETTINGS = (
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.safecrlf=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
    "submodule.recurse=false",
    "protocol.version=2",  # Only this version can fetch a commit that no ref names.
)


class GitError(InputError):
    """Git could not be run, or it failed."""


@attrs.frozen
class Reply:
    code: int
    stdout: str
    stderr: str

    def checked(self) -> str:
        """Return what git printed, or raise `GitError` if it failed."""
        if self.code:
            raise GitError(f"git says: {one_line(self.stderr or self.stdout, 400)}")
        return self.stdout.removesuffix("\n")


@attrs.frozen
class PathChange:
    """How a path differs between two trees. An entry is a mode and an object, or all zeros."""

    path: str
    old: str
    new: str

    @property
    def is_addition(self) -> bool:
        return not self.old.strip("0 ")


@attrs.frozen
class Git:
    """Git in one directory. File names that are not UTF-8 pass through it unharmed."""

    cwd: str
    env: Mapping[str, str] = attrs.Factory(dict)
    settings: tuple[str, ...] = ()
    mark: str | None = None
    """The variable by which its processes are found after a crash."""

    def with_env(self, **variables: str) -> "Git":
        return attrs.evolve(self, env={**self.env, **variables})

    def with_settings(self, *settings: str) -> "Git":
        return attrs.evolve(self, settings=(*self.settings, *settings))

    def _command(self, *arguments: str) -> list[str]:
        settings = [*_SETTINGS, *self.settings]
        options = [word for setting in settings for word in ("-c", setting)]
        return ["git", "--literal-pathspecs", *options, *arguments]

    def _environment(self) -> dict[str, str]:
        return child_environment(self.env, drop=GIT_LOCATIONS)

    async def run(self, *arguments: str, stdin: str = "", on_files: bool = False) -> str:
        return (await self.attempt(*arguments, stdin=stdin, on_files=on_files)).checked()

    async def fields(self, *arguments: str) -> list[str]:
        """Return the output of a command that was given `-z`."""
        return (await self.run(*arguments)).split("\0")[:-1]

    async def attempt(self, *arguments: str, stdin: str = "", on_files: bool = False) -> Reply:
        """Run a command that may fail.

        A command `on_files` may start filters and take long, so it runs under a reaper, which ends
        it even if we are killed. The others end at once by themselves, and are spared that cost.
        """
        run = self._run_under_reaper if on_files else self._run_directly
        with trio.move_on_after(GIT_SECONDS):
            try:
                return await run(self._command(*arguments), os.fsencode(stdin))
            except OSError as error:
                raise GitError(f"cannot run git in {self.cwd}: {error.strerror}") from None
        raise GitError(f"git {arguments[0]} did not finish in {GIT_SECONDS:g} s")

    async def feed(self, file: BinaryIO, *arguments: str) -> None:
        """Run a command whose input may be too large to hold in memory."""
        (await self._run_directly(self._command(*arguments), file)).checked()

    def stream(
        self, *arguments: str, stdin: str = "", seconds: float = threading.TIMEOUT_MAX
    ) -> Generator[str, None, None]:
        """Yield lines as git prints them, or raise `GitError`. This blocks, and needs no Trio."""
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
            given.write(os.fsencode(stdin))
            given.seek(0)
            try:
                process = subprocess.Popen(
                    self._command(*arguments),
                    cwd=self.cwd,
                    env=self._environment(),
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                )
            except OSError as error:
                raise GitError(f"cannot run git in {self.cwd}: {error.strerror}") from None
            timer = threading.Timer(seconds, process.kill)
            timer.daemon = True
            with process:
                assert process.stdout is not None
                timer.start()
                try:
                    while line := process.stdout.readline(_CHUNK):
                        yield os.fsdecode(line)
                    process.wait()
                finally:
                    timer.cancel()
                    process.kill()
            errors.seek(0)
            said = errors.read(_CHUNK).decode(errors="replace")
            Reply(process.returncode, "it was stopped", said).checked()

    async def _run_directly(self, argv: list[str], stdin: bytes | BinaryIO) -> Reply:
        done = await trio.run_process(
            argv,
            stdin=stdin or subprocess.DEVNULL,
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            cwd=self.cwd,
            env=self._environment(),
            start_new_session=True,  # A terminal's Ctrl-C must reach only us.
        )
        stderr = done.stderr.decode(errors="replace")
        return Reply(done.returncode, os.fsdecode(done.stdout), stderr)

    async def _run_under_reaper(self, argv: list[str], stdin: bytes) -> Reply:
        child = Child(argv, env=self._environment(), cwd=self.cwd, mark=self.mark)
        stdout = bytearray()
        child.write(stdin)
        child.close_stdin()
        await child.run(stdout.extend)
        code = -1 if child.returncode is None else child.returncode
        return Reply(code, os.fsdecode(bytes(stdout)), child.stderr)

    async def resolve(self, name: str) -> str | None:
        """Return the commit that `name` stands for, if the repository has it."""
        reply = await self.attempt("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
        return None if reply.code == 1 else reply.checked()

    async def contains(self, descendant: str, commit: str) -> bool:
        """Whether `commit` is in the history of `descendant`."""
        reply = await self.attempt("merge-base", "--is-ancestor", commit, descendant)
        if reply.code != 1:
            reply.checked()
        return reply.code == 0

    async def dated_as(self, commit: str) -> "Git":
        """With a date that is not today's, the same input always gives the same new commit."""
        date = await self.run("log", "-1", "--format=%cI", commit)
        return self.with_env(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)

    async def commit(self, tree: str, parents: list[str], message: str) -> str:
        """Make a commit that is on no branch. It needs no hook and no signing key."""
        options = [word for parent in parents for word in ("-p", parent)]
        text = message.replace("\0", "").encode(errors="replace").decode()
        return await self.run("commit-tree", "--no-gpg-sign", *options, tree, stdin=f"{text}\n")

    async def tree_of(self, commit: str) -> str:
        return await self.run("rev-parse", f"{commit}^{{tree}}")

    async def set_entries(self, entries: Iterable[str]) -> None:
        """Put lines of the form "MODE OBJECT\\tPATH" in the index. Zeros take a path out."""
        await self.run("update-index", "--replace", "-z", "--index-info", stdin=joined(entries))

    async def changed_paths(self, before: str, after: str) -> list[str]:
        """A file that was moved is listed under both of its names."""
        return await self.compare(before, after, "--name-only")

    async def changes(self, before: str, after: str) -> list[PathChange]:
        fields = await self.compare(before, after, "--raw")
        changes = []
        for details, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old, new, _ = details.removeprefix(":").split()
            changes.append(PathChange(path, f"{old_mode} {old}", f"{new_mode} {new}"))
        return changes

    async def compare(self, before: str, after: str, *options: str) -> list[str]:
        """Return the fields that `git diff-tree` prints for two trees."""
        # Git would otherwise load the index, which may be large or damaged.
        git = self.with_env(GIT_INDEX_FILE="")
        return await git.fields(*DIFF_TREES, *options, "-z", before, after)


def joined(items: Iterable[str]) -> str:
    """Return the input for a command that is given `-z`."""
    return "".join(f"{item}\0" for item in items)
