"""Run a tree under bubblewrap, in which the file system is read-only but for a few paths.

The reaper runs inside, and there is no PID or network namespace. So the tree looks from outside
just as it does without a sandbox, and is read and ended by the same code. The user namespace is
what keeps it from reaching our view of the files through /proc/PID/root.
"""

import errno
import functools
import glob
import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum

import attrs
import trio

from .._core.errors import InputError
from .._core.text import one_line
from .child import REAPER, Child
from .sandbox_paths import caches, repository_paths, ssh_settings

PROBE_SECONDS = 20.0
TEMPORARY = "/tmp"
APPARMOR_RULE = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

_BASE = (
    "--unshare-user", "--cap-drop", "ALL", "--chdir", "/", "--ro-bind", "/", "/",
    "--dev", "/dev", "--proc", "/proc", "--tmpfs", TEMPORARY,
)  # fmt: skip
_TEMPORARY_VARIABLES = ("TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR")
_READ_ONLY = re.compile("[Rr]ead-only file system")
_PATH = re.compile(r"(?<![\w.:/-])/[^\s:,'\"`\u2019)]+")
_IN_TEMPORARY = re.compile(r"(?<![\w.-])/tmp/[^/\s:;,'\"]+")


@attrs.frozen(kw_only=True)
class Sandbox:
    """What a sandbox allows, besides the job's directory, its repository, caches and /tmp."""

    writable: tuple[str, ...] = ()
    """The user's paths. One that is missing is made, as a folder."""
    hidden: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    """Where the agent keeps its conversations and its login. Those that exist are writable."""
    settings: tuple[str, ...] = ()
    """The parts of `state` that later runs would obey, which stay read-only."""
    worktree: str | None = None
    """A repository that is the job's own, all of which is writable."""
    shown: tuple[str, ...] = ()
    """Paths that must be readable even if they lie in /tmp."""


class Access(IntEnum):
    """If two rules name the same path, the later one here holds."""

    VISIBLE = 0
    WRITABLE = 1
    READ_ONLY = 2
    HIDDEN = 3


def find_bubblewrap() -> str:
    """Return a `bwrap` that works here, or raise `InputError`. This blocks."""
    if sys.platform != "linux":
        raise InputError("the sandbox needs Linux, with bubblewrap")
    program = shutil.which("bwrap")
    if program is None:
        raise InputError("the sandbox needs bubblewrap, and there is no bwrap on PATH")
    _try_bubblewrap(program)
    return program


@functools.cache  # A failure is raised, and so is not remembered.
def _try_bubblewrap(program: str) -> None:
    try:
        done = subprocess.run(
            [program, *_BASE, *_capabilities(), "/bin/sh", "-c", ":"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"the sandbox cannot start bubblewrap: {error}") from None
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace"), 300)
        raise InputError(
            f"this machine cannot give a sandbox, which needs user namespaces: {said}"
            + _apparmor_remedy(program)
        )


def _apparmor_remedy(program: str) -> str:
    """Since 24.04, Ubuntu gives user namespaces only to the programs that have a profile."""
    with suppress(OSError), open(APPARMOR_RULE) as file:
        if file.read().strip() == "1":
            profile = f"abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
            return (
                f". AppArmor forbids them to {program}. To allow them, run: echo '{profile}' | "
                "sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
            )
    return ""


def refused_write(output: str) -> str | None:
    """If a program in a sandbox has printed that it could not write, say where, and the remedy."""
    found = _READ_ONLY.search(output)
    if found is None:
        return None
    # A program names the path on that line or, as Cargo does, a few lines above it.
    before = output[max(0, found.start() - 1000) : found.start()]
    after = output[found.start() : found.start() + 1000].partition("\n")[0]
    paths = _PATH.findall(before + after)
    where = f"to {paths[-1].rstrip('.')}" if paths else "outside the job's directory"
    return f"the sandbox refused a write {where}; to allow it, list it in sandbox_writable"


class SandboxedChild(Child):
    """A child whose whole tree can write only to `cwd`, and to what `sandbox` lists."""

    def __init__(
        self,
        sandbox: Sandbox,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        mark: str | None = None,
        clock_jumps: bool = False,
    ) -> None:
        moved = {name: TEMPORARY for name in _TEMPORARY_VARIABLES if name in env}
        # `uvx` locks the folder of the user's installed programs, which has to stay read-only.
        moved["UV_TOOL_DIR"] = env.get("UV_TOOL_DIR") or f"{TEMPORARY}/uv-tools"
        super().__init__(argv, env={**env, **moved}, cwd=cwd, mark=mark, clock_jumps=clock_jumps)
        self._sandbox = sandbox
        self._given: list[str] = []

    def give_file(self, path: str, data: bytes) -> str:
        self._given.append(path)
        return path

    async def run(
        self,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> None:
        await super().run(on_stdout, on_stderr)
        if self.pid is None:
            raise OSError(errno.EPERM, f"the sandbox failed: {one_line(self.stderr, 300)}")

    async def _reaper_command(self) -> list[str]:
        try:
            return await trio.to_thread.run_sync(self._bubblewrap, abandon_on_cancel=True)
        except InputError as error:
            raise OSError(errno.EPERM, str(error)) from None
        except OSError as error:
            reason = f"the sandbox cannot prepare {error.filename}: {error.strerror}"
            raise OSError(error.errno, reason) from None

    def _bubblewrap(self) -> list[str]:
        program = find_bubblewrap()
        _check_directory(self._cwd)
        rules = _rules(self._sandbox, self._cwd, self._env)
        # The reaper has to start, whatever is hidden.
        python = os.path.realpath(sys.executable)
        reaper = os.path.realpath(REAPER)
        needed = [sys.prefix, sys.base_prefix, python, reaper, *self._given]
        for path in map(os.path.realpath, needed):
            if _access_to(path, rules) is Access.HIDDEN:
                rules.setdefault(path, Access.VISIBLE)
        paths = [self._cwd, *rules, *needed, *self._sandbox.shown]
        for text in (*self.argv, *self._env.values(), *self._sandbox.writable):
            paths += _paths_in(text)
        return [
            program,
            *_BASE,
            *_capabilities(),
            *_entries_of_temporary(paths),
            *_mounts(rules),
            *_own_copies(rules),
            "--",
            python,
            "-I",
            "-S",
            reaper,
        ]


def _capabilities() -> list[str]:
    """An agent's own sandbox may be bubblewrap too. As root, that needs this to map its user."""
    return ["--cap-add", "CAP_SETFCAP"] if os.getuid() == 0 else []


def _check_directory(cwd: str) -> None:
    """Root has no power over other users' files in a sandbox, and the job could write nothing."""
    folder = os.stat(cwd)
    if os.getuid() == 0 and folder.st_uid != 0 and not folder.st_mode & stat.S_IWOTH:
        raise InputError(f"in a sandbox, root cannot write to {cwd}; run as the user who owns it")


def _rules(sandbox: Sandbox, cwd: str, env: Mapping[str, str]) -> dict[str, Access]:
    """Return what may be done below each path. The rule with the longest path holds."""
    rules: dict[str, Access] = {}

    def add(paths: Iterable[str | os.PathLike[str]], access: Access) -> None:
        # Bubblewrap can mount only on what exists, and not on a symbolic link.
        for path in map(os.path.realpath, map(str, paths)):
            if os.path.exists(path):
                rules[path] = max(access, rules.get(path, access))

    listed = [os.path.join(cwd, os.path.expanduser(path)) for path in sandbox.writable]
    for path in listed:
        if not os.path.lexists(path) and not path.startswith("/dev/"):
            os.makedirs(path, mode=0o700, exist_ok=True)
    writable, read_only = ([sandbox.worktree], []) if sandbox.worktree else repository_paths(cwd)
    add([cwd, *listed, *writable, *sandbox.state], Access.WRITABLE)
    for pattern in map(os.path.expanduser, sandbox.hidden):
        matches = glob.glob(pattern, root_dir=cwd, recursive=True, include_hidden=True)
        add((os.path.join(cwd, path) for path in (pattern, *matches)), Access.HIDDEN)
    add(
        (path for path in caches(env) if _access_to(path, rules) is Access.VISIBLE), Access.WRITABLE
    )
    # Elsewhere such a rule would only show what is hidden, and a user may lift one by its name.
    lifted = set(map(os.path.realpath, listed))
    for path in map(os.path.realpath, [*read_only, *sandbox.settings]):
        if path not in lifted and _access_to(path, rules) is Access.WRITABLE:
            add([path], Access.READ_ONLY)
    return rules


def _access_to(path: str, rules: Mapping[str, Access]) -> Access:
    while path not in rules and path != os.sep:
        path = os.path.dirname(path)
    return rules.get(path, Access.VISIBLE)


def _paths_in(text: str) -> list[str]:
    """Return what may be paths in an argument, a shell command, or a variable such as PATH."""
    whole = [part for part in re.split("[:=]", text) if part.startswith(os.sep)]
    return whole + _IN_TEMPORARY.findall(text)


def _entries_of_temporary(paths: Iterable[str]) -> Iterator[str]:
    """The tree has a /tmp of its own. Show it those entries of ours that lead to `paths`."""
    pending = list(paths)
    pending += [os.path.realpath(path) for path in pending if os.path.exists(path)]
    shown = set()
    while pending:
        entry = os.sep.join(os.path.normpath(pending.pop()).split(os.sep)[:3])
        if entry in shown or os.path.dirname(entry) != TEMPORARY or not os.path.lexists(entry):
            continue
        shown.add(entry)
        if os.path.islink(entry):
            # A mount in its place would be a second view of its target, which no rule applies to.
            target = os.readlink(entry)
            pending.append(os.path.join(TEMPORARY, target))
            yield from ("--symlink", target, entry)
        else:
            yield from ("--ro-bind-try", entry, entry)


def _mounts(rules: Mapping[str, Access]) -> Iterator[str]:
    """Yield the options that apply `rules`, parents first."""
    emptied = []
    for path, access in sorted(rules.items()):
        if access is Access.WRITABLE:
            yield from ("--dev-bind" if path.startswith("/dev/") else "--bind", path, path)
        elif access is not Access.HIDDEN:
            yield from ("--ro-bind", path, path)
        elif os.path.isdir(path):
            emptied.append(path)
            yield from ("--tmpfs", path)
        else:
            yield from ("--ro-bind", os.devnull, path)  # A device cannot be opened on this mount.
    # This comes last, since the mounts below a hidden folder have to make their places in it.
    for path in emptied:
        yield from ("--remount-ro", path)


def _own_copies(rules: Mapping[str, Access]) -> Iterator[str]:
    for path, copy in ssh_settings():
        if _access_to(path, rules) is Access.VISIBLE:
            yield from ("--ro-bind", copy, path)
