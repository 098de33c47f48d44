"""A child on another host, which is run, read and ended as one here is."""

import errno
import json
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import trio

from ..._core.diagnosis.snapshot import ProcessState, Snapshot
from ..._watchdog.nursery import open_services
from .. import tree
from ..child import REAPER_SECONDS, SWEEP_SECONDS, Child
from . import wire
from .connection import Connection
from .process import HostProcess, LinkError

ROUND_TRIP = 2.0  # This is added to the bound of anything that the host is asked to do.

# The mark's value on a host. A check spares the trees that have it, since one is its live agent.
_THIS_SUPERVISOR = secrets.token_hex(8)


class HostChild(Child):
    """`env` is added to the environment of a login on the host, and `cwd` is a path there.

    `run` raises `LinkError` if the host cannot be reached, or if the link is lost.
    """

    def __init__(
        self,
        host: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        mark: str | None = None,
        clock_jumps: bool = False,
        is_agent: bool = False,
        scrub_env: bool = False,
        keep: Sequence[str] = (),
    ) -> None:
        super().__init__(argv, env=env, cwd=cwd, mark=mark, clock_jumps=clock_jumps)
        self._host = host
        self._order = {
            "argv": self.argv,
            "env": {**self._env, self._mark: _THIS_SUPERVISOR},
            "cwd": cwd,
            "mark": self._mark,
            "is_agent": is_agent,
            "scrub_env": scrub_env,
            "keep": keep,
        }
        self._connection = Connection(host, self._receive)
        self._folder = f"/tmp/supervisor-{secrets.token_hex(8)}"
        self._files: dict[str, bytes] = {}
        self._outputs: dict[bytes, Callable[[bytes], object]] = {}
        self._is_ordered = False
        self._is_done = False
        self._refusal = ""

    @property
    def is_gone(self) -> bool:
        return self.exited.is_set()

    def give_file(self, path: str, data: bytes) -> str:
        """The copy is removed when the tree is gone."""
        there = f"{self._folder}/{len(self._files) + 1}-{os.path.basename(path)}"
        self._files[there] = data
        if self._is_ordered:
            self._send_file(there)
        return there

    async def run(
        self,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> None:
        connection = self._connection
        self._outputs = {wire.STDOUT: on_stdout, wire.STDERR: on_stderr or len}
        await trio.lowlevel.checkpoint()
        try:
            # The link outlives a cancellation, since it is by the link that the tree is ended.
            async with open_services(connection.run) as nursery:
                nursery.start_soon(self._send_order)
                try:
                    await connection.closed.wait()
                finally:
                    await self._end_remote_tree()
        finally:
            self.exited.set()
            if self._is_ordered and not (self._is_done or self._refusal):
                self.may_live_on = (
                    f"{self._host} did not confirm that the processes there have ended; it ends "
                    f"them by itself after {connection.lease:g} s without a word from us"
                )
        if self._refusal:
            raise LinkError("launch", f"on {self._host}, {self._refusal}")
        if self._error is not None:
            reason = f"{os.strerror(self._error)} on {self._host}"
            raise OSError(self._error, reason, self.argv[0])
        if not self._is_done:
            raise connection.failure()

    async def processes(
        self, selector: tree.Selector | None = None, *, max_age: float = 0.0
    ) -> list[tree.Process]:
        rows = await self._ask("processes", max_age=max_age) or ()
        now = time.time()
        found = [HostProcess(self, created=now - row.pop("age"), **row) for row in rows]
        if selector is None or self.pid is None:
            return list(found)
        return tree.select([(process, process.ppid()) for process in found], self.pid, selector)

    async def memory(self, limit: float) -> dict[int, int]:
        return dict(await self._ask("memory", limit=limit) or ())

    async def snapshot(self, processes: Sequence[HostProcess], max_age: float) -> Snapshot:
        import cattrs  # Most jobs have no late call, and need not wait for this import.

        pids = [process.pid for process in processes]
        data = await self._ask("snapshot", pids=pids, max_age=max_age)
        if data is None:
            return Snapshot(())
        own = cattrs.structure(data["own"], tuple[ProcessState, ...])
        others = cattrs.structure(data["others"], tuple[ProcessState, ...])
        sizes = {name: data[name] for name in ("printed", "stored")}
        return Snapshot(own, others, data["output"], tuple(data["files"]), **sizes)

    async def end(self, processes: Sequence[HostProcess]) -> list[HostProcess]:
        names = [(process.pid, process.start) for process in processes]
        with trio.move_on_after(tree.TERM_GRACE + tree.KILL_GRACE + ROUND_TRIP):
            survivors = await self._ask("end", processes=names, grace=tree.TERM_GRACE) or ()
            return [process for process in processes if process.pid in survivors]
        return list(processes)

    async def facts(self, program: str) -> dict[str, Any]:
        """Say where the host would find `program`, and whether this child's wait can be read."""
        facts: dict[str, Any] | None = await self._ask("facts", agent=self.pid, program=program)
        if facts is None:
            raise OSError(errno.EIO, f"{self._host} did not answer")
        return facts

    async def _ask(self, name: str, **arguments: object) -> Any:
        if self.pid is None:
            await trio.lowlevel.checkpoint()
            return None
        return await self._connection.request(name, **arguments)

    async def _send_order(self) -> None:
        connection = self._connection
        await connection.ready.wait()
        for path in self._files:
            self._send_file(path)
        connection.send(wire.json_frame(wire.ORDER, {**self._order, "lease": connection.lease}))
        self._is_ordered = True
        with self._unwritten:
            async for data in self._unwritten:
                for part in wire.chunks(data):
                    connection.send(wire.frame(wire.STDIN, part))
        connection.send(wire.frame(wire.CLOSE_STDIN))

    def _send_file(self, path: str) -> None:
        for part in wire.chunks(self._files[path]):
            self._connection.send(wire.frame(wire.FILE, os.fsencode(path) + b"\0" + part))
        self._files[path] = b""

    async def _end_remote_tree(self) -> None:
        """If this gets no answer, the lease ends the tree, or else the job's next attempt does."""
        if self._is_ordered:
            self._connection.send(wire.frame(wire.END))
            with trio.move_on_after(REAPER_SECONDS + SWEEP_SECONDS, shield=True):
                await self._connection.closed.wait()

    def _receive(self, kind: bytes, payload: bytes) -> None:
        if kind == wire.STDERR:
            self._keep_stderr(payload)
        if kind in self._outputs:
            self._outputs[kind](payload)
        elif kind == wire.REAPER:
            self._note(payload)
        elif kind == wire.REFUSED:
            self._refusal = payload.decode(errors="replace")
            self._connection.close()
        elif kind == wire.DONE:
            self._is_done = True
            self.survivors = json.loads(payload)
            self._connection.close()
