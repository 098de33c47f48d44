"""Our end of one `ssh` connection to a relay."""

import errno
import itertools
import json
import os
import re
from collections.abc import Callable
from typing import Any

import trio

from ..._core.text import one_line
from ..child import Child
from . import bundle, wire
from .process import LinkError

# The host ends the tree after this long without a word from us, and we give the link up after as
# long without a word from it.
LEASE_SECONDS = 30.0

# How host keys are checked is left to the user's config. In batch mode, a key that ssh would have
# asked about is refused. A shared connection may be used, but one that we opened would end with
# this job, and take other jobs' links with it.
_OPTIONS = ("-T", "-oBatchMode=yes", "-oControlMaster=no", "-oRemoteCommand=none")
_SSH_FAILED = 255
# Waiting cannot mend these, even on a host that has worked before.
_REFUSALS = ("Host key verification failed", "Permission denied", "Too many authentication")
# This is how sshd's MaxStartups shows, when many jobs connect at once. Newer clients may give only
# the second form.
_TURNED_AWAY = re.compile(r"kex_exchange_identification|Connection (closed|reset) by \S+ port \d+")

_reached = trio.lowlevel.RunVar[frozenset[str]]("hosts that have answered", frozenset())


class Connection:
    """Sends the relay its code, and then carries frames. A `HostChild` owns it."""

    def __init__(self, host: str, receive: Callable[[bytes, bytes], None]) -> None:
        self.lease = LEASE_SECONDS
        self._host = host
        self._receive = receive
        # A jump host's ssh does not get our options. It has no terminal, and must open no window.
        env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
        argv = ["ssh", *_OPTIONS, "--", host, bundle.COMMAND]
        # It must not carry the job's mark: if the host is this machine, the relay would end it.
        self._ssh = Child(argv, env=env, cwd=os.sep)
        self._scope = trio.CancelScope()
        self._before_greeting = b""
        self._splitter = wire.FrameSplitter()
        self._silent_beats = 0
        self._trouble = ""
        self._ids = itertools.count()
        self._replies: dict[int, trio.MemorySendChannel[tuple[Any, str | None]]] = {}
        self.ready = trio.Event()
        self.closed = trio.Event()

    async def run(self) -> None:
        """Return when the link has closed, for whatever reason."""
        try:
            with self._scope:
                self._ssh.write(await trio.to_thread.run_sync(bundle.bundle))
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._keep_alive)
                    try:
                        await self._ssh.run(self._on_data)
                    except OSError as error:
                        self._trouble = f"cannot start ssh: {error.strerror}"
                    nursery.cancel_scope.cancel()
        finally:
            self.closed.set()
            for reply in self._replies.values():
                reply.close()

    def close(self) -> None:
        self._scope.cancel()

    def send(self, frame: bytes) -> None:
        self._ssh.write(frame)

    async def request(self, name: str, **arguments: object) -> Any:
        """Call a method of the relay's `Requests`. Return None if the link closes first."""
        if self.closed.is_set():
            await trio.lowlevel.checkpoint()
            return None
        id = next(self._ids)
        self._replies[id], replies = trio.open_memory_channel[tuple[Any, str | None]](1)
        try:
            self.send(wire.json_frame(wire.REQUEST, [id, name, arguments]))
            result, error = await replies.receive()
        except trio.EndOfChannel:
            return None
        finally:
            del self._replies[id]
        if error:
            raise OSError(errno.EIO, f"{self._host} could not answer: {error}")
        return result

    def failure(self) -> LinkError:
        """Explain a link that closed before the relay said that it was done."""
        host = self._host
        said = self._trouble or one_line(self._ssh.stderr[-400:], 400)
        if not said and self.ready.is_set() and self._ssh.returncode == 0:
            said = f"the host ended the work, having heard nothing from us for {self.lease:g} s"
        said = said or f"ssh exited with code {self._ssh.returncode}"
        if self.ready.is_set():
            return LinkError("crash", f"the connection to {host} was lost: {said}")
        if not self._trouble and self._ssh.returncode != _SSH_FAILED:
            return LinkError("launch", f"cannot run Python 3 on {host}: {said}")
        message = f"cannot reach {host}: {said}"
        if any(words in said for words in _REFUSALS):
            return LinkError("launch", message)
        # A host that has answered before is waited for, and one that never has may be a mistake.
        if host in _reached.get():
            return LinkError("provider", message)
        return LinkError("startup" if _TURNED_AWAY.search(said) else "launch", message)

    async def _keep_alive(self) -> None:
        # Beats are counted rather than seconds, so that our own suspension is not taken for the
        # host's silence.
        while self._silent_beats < wire.BEATS_IN_A_LEASE:
            await trio.sleep(self.lease / wire.BEATS_IN_A_LEASE)
            self._silent_beats += 1
            if self.ready.is_set():
                self.send(wire.frame(wire.BEAT))
        self._trouble = f"it did not answer for {self.lease:g} s"
        self.close()

    def _on_data(self, data: bytes) -> None:
        if not self.ready.is_set():
            before, greeting, data = (self._before_greeting + data).partition(wire.GREETING)
            self._before_greeting = before[-len(wire.GREETING) :]
            if not greeting:
                return
            _reached.set(_reached.get() | {self._host})
            self.ready.set()
        self._silent_beats = 0
        if self._trouble:
            return
        try:
            frames = self._splitter.feed(data)
        except ValueError as error:
            self._trouble = f"something else wrote to the connection: {error}"
            self.close()
            return
        for kind, payload in frames:
            if kind == wire.REPLY:
                id, result, problem = json.loads(payload)
                if id in self._replies:
                    self._replies[id].send_nowait((result, problem))
            else:
                self._receive(kind, payload)
