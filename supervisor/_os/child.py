"""One child process and everything below it, under a reaper."""

import marshal
import math
import os
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress

import psutil
import trio

from . import tree
from .daemons import current_daemons
from .kin import Kin
from .lease import current_lease

REAPER = os.path.join(os.path.dirname(__file__), "reaper.py")
USE_SUBREAPER = True
STDERR_TAIL = 8192
DRAIN_SECONDS = 1.0
REAPER_SECONDS = 4.5  # a little more than the reaper gives itself
SWEEP_SECONDS = 3.0

_PIPE_CLOSED = (trio.BrokenResourceError, trio.ClosedResourceError)


def mark_for(name: str) -> str:
    """The environment variable that marks a tree. It is in the name, so that marks can nest."""
    return f"SUPERVISOR_MARK_{name}"


def find_program(program: str, env: Mapping[str, str], cwd: str) -> str | None:
    if os.sep in program:
        return shutil.which(os.path.join(cwd, program))
    return shutil.which(program, path=env.get("PATH", os.defpath))


class Child:
    """A program to run. Its stdin can be written to before it has started."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        mark: str | None = None,
        clock_jumps: bool = False,
    ) -> None:
        self.clock_jumps = clock_jumps
        """Whether it was made under a clock that it could not keep up with."""
        self.argv: list[str] = [str(argument) for argument in argv]
        self._mark = mark or mark_for(secrets.token_hex(8))
        self._env = {str(name): str(value) for name, value in {**env, self._mark: 1}.items()}
        self._cwd = cwd
        self._lease = current_lease()
        self._daemons = current_daemons()
        # Unbounded, so that no task of ours ever waits on a child that does not read.
        self._stdin, self._unwritten = trio.open_memory_channel[bytes](math.inf)
        self._stderr = b""
        self._reaper: int | None = None
        self._error: int | None = None
        self.has_subreaper: bool = False
        self._kin = Kin()
        self._gone = False
        self.pid: int | None = None
        self.returncode: int | None = None
        """Negative for a signal."""
        self.started: trio.Event = trio.Event()
        self.exited: trio.Event = trio.Event()
        self.survivors: list[int] = []
        """The processes that we could not end, such as ones that became root."""
        self.may_live_on = ""
        """Why we cannot be sure that its tree is gone, if we cannot."""

    @property
    def stderr(self) -> str:
        """The end of what it wrote there."""
        return self._stderr.decode(errors="replace").strip()

    @property
    def is_gone(self) -> bool:
        """Whether it has exited. This may be known a little before `exited` is set."""
        return self.pid is not None and not psutil.pid_exists(self.pid)

    def write(self, data: bytes) -> None:
        with suppress(*_PIPE_CLOSED):
            self._stdin.send_nowait(data)

    def close_stdin(self) -> None:
        """Close it once everything written so far has gone out."""
        self._stdin.close()

    def give_file(self, path: str, data: bytes) -> str:
        """Let it read one of our files. Return the path at which it finds that."""
        return path

    async def processes(
        self, selector: tree.Selector | None = None, *, max_age: float = 0.0
    ) -> list[tree.Process]:
        """Its whole tree, or the part that `selector` picks."""
        reaper, agent = self._reaper, self.pid
        if reaper is None or agent is None:
            return []
        if selector is None:
            return await tree.in_thread(lambda: [p for p, _ in tree.below(reaper, max_age)])
        return await tree.in_thread(
            lambda: tree.select(tree.below(reaper, max_age), agent, selector)
        )

    async def memory(self, limit: float) -> dict[int, int]:
        """Return the bytes that each of its processes holds. Over `limit` in all, that is exact."""
        processes = tree.local(await self.processes(max_age=1.0))
        return await tree.in_thread(lambda: tree.memory_of(processes, limit))

    async def run(
        self,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> None:
        """Run it until it exits or we are cancelled. Either way its tree is gone afterwards.

        Raises `OSError` if it cannot be started.
        """
        command = await self._reaper_command()
        ours, theirs = socket.socketpair()
        with trio.socket.from_stdlib_socket(ours) as sock:
            with theirs:
                process = await trio.lowlevel.open_process(
                    [*command, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # so that a terminal's Ctrl-C reaches only us
                    # A Python that was built as a shared library may need this to start.
                    env={n: v for n, v in os.environ.items() if n.endswith("LD_LIBRARY_PATH")},
                )
            self._reaper = process.pid
            try:
                await self._attend(process, trio.SocketStream(sock), on_stdout, on_stderr)
            finally:
                self._reaper = None
                self.exited.set()
                for pipe in (process.stdin, process.stdout, process.stderr):
                    assert isinstance(pipe, trio.lowlevel.FdStream)
                    pipe.close()
        if self._error is not None:
            raise OSError(self._error, os.strerror(self._error), self.argv[0])

    async def _reaper_command(self) -> list[str]:
        return [sys.executable, "-I", "-S", REAPER]

    async def _attend(
        self,
        process: trio.Process,
        lifeline: trio.SocketStream,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object] | None,
    ) -> None:
        def keep_stderr(chunk: bytes) -> None:
            self._keep_stderr(chunk)
            if on_stderr:
                on_stderr(chunk)

        assert process.stdin and process.stdout and process.stderr
        # The pipes are read until the tree is gone, even when we are cancelled: an agent that is
        # saving its history on SIGTERM must not block on a full one.
        readers = [trio.CancelScope(shield=True), trio.CancelScope(shield=True)]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_drain, process.stdout, on_stdout, readers[0])
            nursery.start_soon(_drain, process.stderr, keep_stderr, readers[1])
            try:
                async with trio.open_nursery() as writer:
                    writer.start_soon(self._feed, process.stdin)
                    if not (USE_SUBREAPER and psutil.LINUX):
                        writer.start_soon(self._kin.follow, process.pid)
                    daemons = self._daemons
                    with daemons.running(self, lambda: self._reaper) if daemons else nullcontext():
                        await self._direct_reaper(lifeline)
                    writer.cancel_scope.cancel()
            finally:
                with trio.CancelScope(shield=True):
                    if not await self._leave_daemons(process, lifeline):
                        await self._end_tree(process, lifeline)
                # Exit and end-of-file are separate facts: a survivor may hold a pipe for ever.
                for reader in readers:
                    reader.relative_deadline = DRAIN_SECONDS

    async def _direct_reaper(self, lifeline: trio.SocketStream) -> None:
        """Give the reaper its order, and renew its lease until the child exits."""
        ends_at = self._lease.ends_at if self._lease else None
        order = marshal.dumps(
            (self.argv, self._env, self._cwd, USE_SUBREAPER, ends_at, bool(self._daemons))
        )
        with suppress(trio.BrokenResourceError):
            await lifeline.send_all(len(order).to_bytes(8, "big") + order)

        def renew(ends_at: float) -> None:
            # The socket never blocks, and takes so short a line whole or not at all.
            with suppress(OSError):
                os.write(lifeline.socket.fileno(), b"%f\n" % ends_at)

        with ExitStack() as stack:
            if self._lease:
                stack.enter_context(self._lease.telling(renew))
            while self.returncode is None and await self._hear(lifeline):
                pass

    def _keep_stderr(self, chunk: bytes) -> None:
        self._stderr = (self._stderr + chunk)[-STDERR_TAIL:]

    async def _feed(self, stdin: trio.abc.SendStream) -> None:
        with self._unwritten, suppress(*_PIPE_CLOSED):
            async for data in self._unwritten:
                # All that waits, or a chatty child would get answers more slowly than it asks.
                waiting = self._unwritten.statistics().current_buffer_used
                more = [self._unwritten.receive_nowait() for _ in range(waiting)]
                await stdin.send_all(b"".join([data, *more]))
            await stdin.aclose()

    async def _hear(self, lifeline: trio.SocketStream) -> bool:
        """Take in what the reaper says next. Return False once it has gone."""
        try:
            said = await lifeline.receive_some(4096)
        except trio.BrokenResourceError:
            return False
        self._note(bytes(said))
        return bool(said)

    def _note(self, said: bytes) -> None:
        """The reaper always says whole lines."""
        for word, *numbers in map(bytes.split, said.splitlines()):
            if word == b"pid":
                self.pid, self.has_subreaper = int(numbers[0]), numbers[1] == b"1"
                self._reaper = int(numbers[2])  # In a sandbox it is not our own child.
                self.started.set()
            elif word == b"exit":
                self.returncode = int(numbers[0])
                self.exited.set()
            elif word == b"error":
                self._error = int(numbers[0])
            elif word == b"gone":
                self._gone = True

    async def _leave_daemons(self, process: trio.Process, lifeline: trio.SocketStream) -> bool:
        """If other jobs use a part of its tree, end the rest, and hand the reaper over."""
        daemons, reaper = self._daemons, self._reaper
        if not (daemons and reaper and self.has_subreaper) or self._gone:
            return False
        if not await daemons.end_the_unused(reaper, self.pid):
            return False
        with trio.move_on_after(DRAIN_SECONDS):
            while self.returncode is None and await self._hear(lifeline):
                pass
        copy = trio.SocketStream(lifeline.socket.dup())

        async def end() -> None:
            async with copy:
                with trio.move_on_after(REAPER_SECONDS):
                    with suppress(trio.BrokenResourceError):
                        await copy.send_eof()
                    await process.wait()

        pipes = (process.stdout, process.stderr)
        daemons.keep(reaper, end, [os.dup(pipe.fileno()) for pipe in pipes])  # type: ignore[union-attr]
        return True

    async def _end_tree(self, process: trio.Process, lifeline: trio.SocketStream) -> None:
        known: list[tree.Process] = []
        with trio.move_on_after(REAPER_SECONDS):
            if not self.has_subreaper:
                # This comes first, while their parents still link them to us.
                known += await tree.in_thread(lambda: self._kin.update(process.pid, 0.0))
            with suppress(trio.BrokenResourceError):
                await lifeline.send_eof()
            while await self._hear(lifeline):
                pass
            await process.wait()
        if self._gone and process.returncode is not None:
            return
        with trio.move_on_after(SWEEP_SECONDS):
            try:
                if process.returncode is None:
                    known += await self.processes()
            finally:
                process.kill()
            left = [*await tree.end(known, tree.SWEEP_GRACE), *await tree.end_marked(self._mark)]
            self.survivors = sorted({survivor.pid for survivor in left})
            await process.wait()
        if self.returncode is None and self._error is None:
            self.returncode = process.returncode


async def _drain(
    pipe: trio.abc.ReceiveStream, consume: Callable[[bytes], object], scope: trio.CancelScope
) -> None:
    with scope:
        async for chunk in pipe:
            consume(bytes(chunk))


async def run_briefly(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str,
    stdin: bytes = b"",
    keep: int = 1 << 20,
    mark: str | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end, keeping the last `keep` bytes of stdout. Limit it with a scope."""
    return await run_to_end(Child(argv, env=env, cwd=cwd, mark=mark), stdin=stdin, keep=keep)


async def run_to_end(
    child: Child, *, stdin: bytes = b"", keep: int = 1 << 20
) -> subprocess.CompletedProcess[str]:
    """This is `run_briefly` for a child that has been made already, in whatever place."""
    output = bytearray()

    def collect(chunk: bytes) -> None:
        output.extend(chunk)
        del output[:-keep]

    child.write(stdin)
    child.close_stdin()
    await child.run(collect)
    code = -1 if child.returncode is None else child.returncode
    text = output.decode(errors="replace")
    return subprocess.CompletedProcess(child.argv, code, text, child.stderr)
