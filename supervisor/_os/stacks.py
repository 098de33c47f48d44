"""Read the stacks of a call's processes, and keep the frames of the project's own code.

A stack is a help, so a reader that fails gives nothing, and whoever calls this limits its time.

    Python   py-spy, which only reads memory. Under Yama only an ancestor may do that, so there
             we use pystack, which is a library.
    the JVM  jcmd, which asks the JVM.
    native   eu-stack, which holds the process still for a moment. So it is used only on a program
             that lies in the directory of the call, since any other has no frame of the project.
    Go       none. It prints its own stacks on SIGQUIT, and dies.
"""

import glob
import json
import os
import re
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec
from typing import Literal

import attrs
import trio

from .._core.diagnosis.snapshot import ProcessState, Snapshot
from .._core.diagnosis.stacks import Frame, Stacks
from .._watchdog.nursery import open_quiet_nursery
from . import procfs, tree
from .project import checkout_of
from .syscalls import TABLES

MOST_PROCESSES = 64
AT_ONCE = 4

_UNREADABLE = (OSError, ValueError, LookupError, TypeError)
_PYTHON = re.compile(r"/(?:lib)?python[23][\d.]*[a-z]*(?:\.so[\d.]*)?(?: \(deleted\))?$", re.M)
_PYTHON_LIBRARY = re.compile(r"/(?:site|dist)-packages/|/lib(?:64)?/python[\d.]+t?/|^<(?!st)")
_LAUNCHER = re.compile(r"/bin/[^/]+(?<!\.py)$|^<string>$")
_JAVA_THREAD = re.compile(r'^".*\bnid=(0x[0-9a-f]+|\d+)')
# A frame of the JDK names its module, as in "(java.base@17/Thread.java:1)", and does not match.
_JAVA_FRAME = re.compile(r"\s+at ([\w$.<>]+)\(([\w$.-]+):(\d+)\)")
_JAVA_LIBRARY = re.compile(
    r"(?:javax?|jdk|sun|com\.sun|kotlinx?|scala|junit|worker\.org"
    r"|org\.(?:junit|testng|gradle|apache|springframework))\."
)
_NATIVE_FRAME = re.compile(r"^#\d+ +0x[0-9a-f]+ (.+)\n +(\S.*?):(\d+)(?::\d+)?$", re.MULTILINE)
_NATIVE_LIBRARY = re.compile(r"/(?:\.cargo|rustc|usr|vendor|third_party)/")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")


@attrs.frozen
class _Target:
    pid: int
    runtime: Literal["python", "jvm", "native", "go"]
    cwd: str


def readers() -> dict[str, str | None]:
    """Return the reader that we have for each runtime, or None."""
    library = "pystack" if find_spec("pystack") else None
    return {
        "Python": _find("py-spy") or library,
        "JVM": _find("jcmd"),
        "native": _find("eu-stack"),
    }


async def read(snapshot: Snapshot, into: dict[int, Stacks], *, slow: bool) -> None:
    """Add each process's stacks as they are read. Without `slow`, only Python's are."""
    # The work is done by the leaves of a tree, which are listed last.
    processes = [process for process in snapshot.own if not process.fed_by][-MOST_PROCESSES:]
    targets = await tree.in_thread(lambda: list(filter(None, map(_identify, processes))))
    limiter = trio.CapacityLimiter(AT_ONCE)

    async def read_one(target: _Target) -> None:
        async with limiter:
            with suppress(*_UNREADABLE):
                if (threads := await _READERS[target.runtime](target)) is not None:
                    own = {id: tuple(frames) for id, frames in threads.items() if frames}
                    into[target.pid] = Stacks(own)

    async with open_quiet_nursery() as nursery:
        for target in targets:
            if target.runtime == "go":
                into[target.pid] = Stacks(prints_on_quit=True)
            elif slow or target.runtime == "python":
                nursery.start_soon(read_one, target)


def _identify(process: ProcessState) -> _Target | None:
    pid = process.pid
    with suppress(*_UNREADABLE):
        status = procfs.read_fields(f"/proc/{pid}/status")
        # Reading the memory of a process in uninterruptible sleep can block for ever.
        if status["State"][0] == "D":
            return None
        cwd, maps = os.readlink(f"/proc/{pid}/cwd"), procfs.read_text(f"/proc/{pid}/maps")
        if _PYTHON.search(maps):
            return _Target(pid, "python", cwd)
        if status["State"][0] in "Tt":
            return None  # It cannot answer, and must stay as it is.
        # jcmd begins with SIGQUIT, which would kill a JVM that does not catch it.
        catches_quit = int(status["SigCgt"], 16) >> (signal.SIGQUIT - 1) & 1
        if "/libjvm.so" in maps:
            # Without this file, as in a sandbox, the JVM takes that for a request to print, and
            # jcmd leaves a file in its directory.
            can_attach = glob.glob(f"/tmp/hsperfdata_*/{pid}")
            return _Target(pid, "jvm", cwd) if catches_quit and can_attach else None
        with open(f"/proc/{pid}/exe", "rb") as program:
            if b"\x04\0\0\0Go\0\0" in program.read(4096):  # This begins the note of its build id.
                return _Target(pid, "go", cwd)
        if os.readlink(f"/proc/{pid}/exe").startswith(f"{_top_of(cwd)}/") and _bears_a_pause(pid):
            return _Target(pid, "native", cwd)
    return None


def _bears_a_pause(pid: int) -> bool:
    """After a pause, some system calls fail with EINTR and are not restarted; see signal(7)."""
    names = TABLES.get(os.uname().machine, {})
    for thread in os.listdir(f"/proc/{pid}/task"):
        number, *arguments = procfs.read_text(f"/proc/{pid}/task/{thread}/syscall").split()
        name = names.get(int(number)) if number.isdigit() else "running"
        if name in ("read", "write"):
            if os.readlink(f"/proc/{pid}/fd/{int(arguments[0], 16)}").startswith("socket:"):
                return False
        elif name in (None, "epoll", "epoll_timespec", "sigtimedwait"):
            return False
    return True


def _top_of(directory: str) -> str:
    return checkout_of(directory) or directory


_Threads = dict[int, list[Frame]]


async def _read_python(target: _Target) -> _Threads | None:
    done = await _run("py-spy", "dump", "--nonblocking", "--json", "--pid", str(target.pid))
    if done and done.returncode == 0:
        threads = {
            thread["os_thread_id"] or -number: [
                Frame(frame["name"], frame["filename"], frame["line"]) for frame in thread["frames"]
            ]
            for number, thread in enumerate(json.loads(done.stdout), 1)
        }
    elif done is None or b"permission" in done.stderr.lower():
        threads = await tree.in_thread(lambda: _read_with_pystack(target.pid))
    else:
        return None
    if not any(threads.values()):
        return None
    return {id: _own_python_frames(frames, target.cwd) for id, frames in threads.items()}


def _read_with_pystack(pid: int) -> _Threads:
    try:
        from pystack.engine import get_process_threads

        return {
            thread.tid: [
                Frame(frame.code.scope, frame.code.filename, frame.code.location.lineno)
                for frame in reversed(list(thread.frames))
            ]
            for thread in get_process_threads(pid, stop_process=False)
        }
    except Exception:  # It may be missing, and it has errors of its own for a process that moves.
        return {}


def _own_python_frames(frames: list[Frame], cwd: str) -> list[Frame]:
    own = [frame for frame in frames if not _PYTHON_LIBRARY.search(frame.file)]
    # The few lines that start a tool, such as bin/pytest, are no part of the project.
    while own and own[-1].function == "<module>" and _LAUNCHER.search(own[-1].file):
        own.pop()
    return _relative(own, cwd)


async def _read_jvm(target: _Target) -> _Threads | None:
    done = await _run("jcmd", str(target.pid), "Thread.print")
    if done is None or done.returncode:
        return None
    threads: _Threads = {}
    frames: list[Frame] = []
    for line in done.stdout.decode(errors="replace").splitlines():
        if head := _JAVA_THREAD.match(line):
            frames = threads[int(head[1], 0)] = []
        elif not line.strip():
            frames = []  # The report of a deadlock repeats its threads, with no ids.
        elif (frame := _JAVA_FRAME.match(line)) and not _JAVA_LIBRARY.match(frame[1]):
            frames.append(Frame(".".join(frame[1].split(".")[-2:]), frame[2], int(frame[3])))
    return threads


async def _read_native(target: _Target) -> _Threads | None:
    [process, *_] = await tree.in_thread(lambda: tree.lineage(target.pid))
    try:
        done = await _run("eu-stack", "--source", "--inlines", "--pid", str(target.pid))
    except trio.Cancelled:
        # A tracer that dies as it attaches leaves a SIGSTOP behind.
        with trio.move_on_after(1, shield=True):
            await tree.send_signals([process], signal.SIGCONT)
        raise
    if done is None:
        return None
    _, *parts = re.split(r"^TID (\d+):$", done.stdout.decode(errors="replace"), flags=re.MULTILINE)
    return await tree.in_thread(
        lambda: {
            int(id): _own_native_frames(text, target.cwd)
            for id, text in zip(parts[::2], parts[1::2], strict=True)
        }
    )


def _own_native_frames(text: str, cwd: str) -> list[Frame]:
    """This blocks. A relative path starts wherever the compiler ran, so we see if it is here."""
    top = _top_of(cwd)

    def is_own(file: str) -> bool:
        paths = (os.path.normpath(os.path.join(start, file)) for start in (cwd, top))
        inside = (path for path in paths if path.startswith(f"{top}/") and os.path.isfile(path))
        return any(not _NATIVE_LIBRARY.search(path.removeprefix(top)) for path in inside)

    found = _NATIVE_FRAME.findall(text)
    own = (Frame(_RUST_HASH.sub("", name), file, int(n)) for name, file, n in found if is_own(file))
    frames = _relative(own, cwd)
    if frames:
        return frames
    # A program with symbols and no debugging information still has names. Those of the C library
    # and of Rust's mostly show what they are.
    names = re.findall(r"^#\d+ +0x[0-9a-f]+ ([A-Za-z].*)$(?!\n )", text, re.MULTILINE)
    system = re.compile(
        r"(?:pthread_|std::|core::|alloc::|test::|start_thread|clone|syscall|main$)"
    )
    return [Frame(_RUST_HASH.sub("", name)) for name in names if not system.match(name)]


_READERS = {"python": _read_python, "jvm": _read_jvm, "native": _read_native}


def _relative(frames: Iterable[Frame], cwd: str) -> list[Frame]:
    return [attrs.evolve(frame, file=frame.file.removeprefix(f"{cwd}/")) for frame in frames]


def _find(program: str) -> str | None:
    """Our own environment need not be on PATH, and py-spy is installed there."""
    return shutil.which(program, path=sysconfig.get_path("scripts")) or shutil.which(program)


async def _run(program: str, *arguments: str) -> subprocess.CompletedProcess[bytes] | None:
    path = await tree.in_thread(lambda: _find(program))
    if path is None:
        return None

    async def kill(process: trio.Process) -> None:
        process.kill()

    # With none of our variables, elfutils asks no server for symbols, and no key reaches a reader.
    return await trio.run_process(
        [path, *arguments],
        stdin=subprocess.DEVNULL,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
        deliver_cancel=kill,
        env={},
        start_new_session=True,
    )
