"""The process on a host that stands in for the supervisor. Its stdin and stdout are the link.

It starts one reaper, and passes on the tree's three streams and our requests. It has no Trio, so
each thing that can block has a thread. None of those can hold up the end of the tree: that needs
only the reaper, whose lease is renewed whenever anything arrives on the link.
"""

import json
import marshal
import os
import queue
import select
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from .. import reaper
from ..environment import child_environment
from . import requests, wire

FIRST_WAIT = 60.0  # The order says how long the lease is. This bounds the wait for the order.
LAST_READ = 1 << 20

_RUN_FROM_LIFELINE = "import os,sys;exec(os.read(int(sys.argv[1]),int(sys.argv[2])))"


class RefusedError(Exception):
    """Nothing was started. The message follows the words "on HOST,"."""


def _in_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


class Link:
    """The relay's end of the connection."""

    def __init__(self) -> None:
        self.lease = FIRST_WAIT
        self.closed = threading.Event()
        self._writing = threading.Lock()

    def send(self, data: bytes) -> None:
        with self._writing, suppress(OSError):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def frames(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield frames until the link closes, or has been silent for a whole lease."""
        splitter = wire.FrameSplitter()
        with suppress(OSError, ValueError):
            while select.select([0], [], [], self.lease)[0] and (data := os.read(0, wire.CHUNK)):
                yield from splitter.feed(data)

    def beat(self, seconds: float) -> None:
        while not self.closed.wait(seconds):
            self.send(wire.frame(wire.BEAT))


class Relay:
    """Serves one order, from its first frame until its tree is gone."""

    _lifeline: socket.socket
    _process: "subprocess.Popen[bytes]"
    _requests: requests.Requests

    def __init__(self, link: Link, reaper_source: str) -> None:
        self._link = link
        self._reaper_source = reaper_source.encode()
        self._folder = ""
        self._stdin: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._tree_gone = threading.Event()

    def run(self) -> None:
        link = self._link
        frames = link.frames()
        try:
            order = self._take_order(frames)
            if order is None:
                return
            link.lease = order["lease"]
            _in_thread(link.beat, link.lease / wire.BEATS_IN_A_LEASE)
            self._start(order)
            pumps = self._connect(frames)
            self._process.wait()
            survivors = requests.end_descendants()
        except (RefusedError, OSError) as error:
            link.send(wire.frame(wire.REFUSED, str(error).encode(errors="replace")))
            return
        finally:
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)
        self._tree_gone.set()
        _in_thread(self._finish, pumps, survivors)
        link.closed.wait()

    def _take_order(self, frames: Iterator[tuple[bytes, bytes]]) -> "dict[str, Any] | None":
        for kind, payload in frames:
            if kind == wire.ORDER:
                order: dict[str, Any] = json.loads(payload)
                return order
            if kind == wire.FILE:
                self._write_file(payload)
                self._link.send(wire.frame(wire.BEAT))
        return None

    def _write_file(self, payload: bytes) -> None:
        name, _, part = payload.partition(b"\0")
        path = os.fsdecode(name)
        if not self._folder:
            os.mkdir(os.path.dirname(path), 0o700)  # This fails if anything has that name already.
            self._folder = os.path.dirname(path)
        with open(path, "ab") as file:
            file.write(part)

    def _start(self, order: dict[str, Any]) -> None:
        mark = order["mark"]
        cwd = order["cwd"]
        if not os.path.isdir(cwd):
            raise RefusedError(f"there is no such directory: {cwd}")
        spare = None if order["is_agent"] else order["env"][mark]
        if survivors := requests.end_marked(mark, spare=spare):
            raise RefusedError(f"the processes {survivors} of an earlier attempt cannot be ended")

        env = child_environment(order["env"], scrub=order["scrub_env"], keep=order["keep"])
        program, *arguments = order["argv"]
        argv = [os.path.expanduser(program), *arguments]
        own_env = {name: text for name, text in os.environ.items() if name == "LD_LIBRARY_PATH"}
        reaper.become_subreaper()
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            self._lifeline.sendall(self._reaper_source)
            where = [str(theirs.fileno()), str(len(self._reaper_source))]
            self._process = subprocess.Popen(
                [sys.executable, "-ISc", _RUN_FROM_LIFELINE, *where],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                # By this mark a later attempt finds the reaper, and so every orphan below it.
                env={**own_env, mark: env[mark]},
            )
        data = marshal.dumps((argv, env, cwd, True, reaper.lease_clock() + self._link.lease, False))
        self._lifeline.sendall(len(data).to_bytes(8, "big") + data)
        self._requests = requests.Requests(self._process.pid, env, cwd)

    def _connect(self, frames: Iterator[tuple[bytes, bytes]]) -> list[threading.Thread]:
        """Start passing data both ways, and return the threads that carry the tree's output."""
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        _in_thread(self._listen, frames)
        _in_thread(self._feed, process.stdin)
        return [
            _in_thread(self._pump, process.stdout.fileno(), wire.STDOUT),
            _in_thread(self._pump, process.stderr.fileno(), wire.STDERR),
            _in_thread(self._pump, self._lifeline.fileno(), wire.REAPER),
        ]

    def _listen(self, frames: Iterator[tuple[bytes, bytes]]) -> None:
        try:
            for kind, payload in frames:
                with suppress(OSError):
                    ends_at = reaper.lease_clock() + self._link.lease
                    self._lifeline.send(b"%f\n" % ends_at, socket.MSG_DONTWAIT)
                if kind == wire.STDIN:
                    self._stdin.put(payload)
                elif kind == wire.CLOSE_STDIN:
                    self._stdin.put(None)
                elif kind == wire.REQUEST:
                    _in_thread(self._answer, *json.loads(payload))
                elif kind == wire.FILE:
                    self._write_file(payload)
                elif kind == wire.END:
                    self._end_tree()
        finally:
            self._end_tree()
            self._link.closed.set()

    def _end_tree(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _feed(self, stdin: IO[bytes]) -> None:
        with suppress(OSError), stdin:
            while (data := self._stdin.get()) is not None:
                stdin.write(data)
                stdin.flush()

    def _pump(self, fd: int, kind: bytes) -> None:
        """A process outside the tree may hold the pipe for ever, so its end is not waited for."""
        with suppress(OSError):
            is_last = False
            while not is_last:
                is_last = self._tree_gone.is_set()
                if select.select([fd], [], [], 0 if is_last else 0.5)[0]:
                    data = os.read(fd, LAST_READ if is_last else wire.CHUNK)
                    if not data:
                        return
                    self._link.send(wire.frame(kind, data))

    def _answer(self, id: int, name: str, arguments: dict[str, Any]) -> None:
        try:
            reply = [id, getattr(self._requests, name)(**arguments), None]
        except Exception as error:
            reply = [id, None, repr(error)]
        self._link.send(wire.json_frame(wire.REPLY, reply))

    def _finish(self, pumps: list[threading.Thread], survivors: list[int]) -> None:
        for pump in pumps:
            pump.join()
        self._link.send(wire.json_frame(wire.DONE, survivors))
        self._link.closed.set()


def main(reaper_source: str) -> None:
    link = Link()
    link.send(wire.GREETING)
    Relay(link, reaper_source).run()
    os._exit(0)  # A thread may be stuck writing to a link that has gone.
