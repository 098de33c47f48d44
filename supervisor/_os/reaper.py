"""The small process that stands between the supervisor and one agent.

Agents run each shell command in a session of its own, so no signal to a group reaches them all.
As a subreaper this process inherits every orphan below it, and once it has no child left, the
whole tree is gone. It ends the tree when the agent exits or the lifeline closes, which the kernel
does for us however the supervisor dies. One that lingers leaves the moment to the supervisor, who
may want to keep a daemon for another job. If it has a lease, it also ends the tree when that runs
out, as it does if the supervisor is suspended or the link to it has gone silent.

It runs as a script under `python -I -S`, so it imports nothing of ours, and little else. It also
runs on other hosts, whose Python may be as old as 3.9.

    in:   8 bytes of length, then marshal of (argv, environment, directory, use a subreaper, the
          lease's end or None, linger), then a line with the new end for each renewal
    out:  "pid N SUBREAPER REAPER" or "error ERRNO", then "exit CODE", then "gone"
"""

import errno
import marshal
import os
import select
import sys
import time

# `signal` imports `enum`, which would add half as much again to our start-up.
import _signal as signal  # type: ignore[import-not-found]  # isort: skip

PR_SET_CHILD_SUBREAPER = 36
TERM_GRACE = 2.0
KILL_GRACE = 2.0
LEASE_POLL = 1.0  # A timeout stands still while the machine sleeps, and a lease must not.


def lease_clock() -> float:
    """This is the same in every process of a machine, and counts the time that it spends asleep."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def become_subreaper() -> bool:
    if sys.platform != "linux":
        return False
    import ctypes

    return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def children() -> dict[int, list[int]]:
    """Of every process, by its pid."""
    table: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                parent = int(file.read(4096).rpartition(b")")[2].split(maxsplit=2)[1])
        except (OSError, IndexError):
            continue
        table.setdefault(parent, []).append(int(name))
    return table


def descendants() -> list[int]:
    table, found = children(), [os.getpid()]
    for pid in found:
        found += table.pop(pid, [])
    return found[1:]


def read_exactly(fd: int, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = os.read(fd, size - len(data))
        if not chunk:
            sys.exit(0)
        data += chunk
    return bytes(data)


def spawn(argv: list[str], environment: dict[str, str], directory: str) -> int:
    failure, report = os.pipe()  # closed by a successful exec
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            # Python ignores these two, and exec would hand that on.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            os.chdir(directory)
            os.execvpe(argv[0], argv, environment)
        except (OSError, ValueError) as error:
            os.write(report, b"%d" % getattr(error, "errno", 22))
        finally:
            os._exit(127)
    os.close(report)
    if number := os.read(failure, 16):
        os.waitpid(pid, 0)
        raise OSError(int(number), "")
    os.close(failure)
    return pid


class Reaper:
    def __init__(self, lifeline: int) -> None:
        self.lifeline = lifeline
        self.agent = 0
        self.agent_lives = False
        self.subreaper = False
        self.lingers = False
        self.told_to_end = False
        self.lease_ends: float | None = None
        self.unread = b""
        self.woken, wake = os.pipe()
        os.set_blocking(wake, False)
        os.set_inheritable(lifeline, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self.on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the app's mask could hide SIGCHLD from us

    def on_signal(self, number: int, frame: object) -> None:
        self.told_to_end |= number != signal.SIGCHLD

    def say(self, line: str) -> None:
        try:
            os.write(self.lifeline, line.encode() + b"\n")
        except OSError:
            self.told_to_end = True

    def reap(self) -> bool:
        """Collect the dead, and return whether any child is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.agent:
                self.agent_lives = False
                self.say(f"exit {os.waitstatus_to_exitcode(status)}")

    def wait(self, seconds: "float | None", *others: int) -> None:
        poll = select.poll()  # select() refuses descriptors above 1,023
        for fd in (self.woken, *others):
            poll.register(fd, select.POLLIN)
        for fd, _ in poll.poll(None if seconds is None else 1000 * seconds):
            if fd == self.woken:
                os.read(fd, 4096)
            else:
                self.hear()

    def hear(self) -> None:
        try:
            said = os.read(self.lifeline, 1 << 16)
        except OSError:
            said = b""
        self.told_to_end |= not said
        *renewals, self.unread = (self.unread + said).split(b"\n")
        if renewals:
            self.lease_ends = float(renewals[-1])

    def lease_left(self) -> float:
        return float("inf") if self.lease_ends is None else self.lease_ends - lease_clock()

    def wait_for_end(self) -> None:
        while self.reap() and (self.agent_lives or self.lingers) and not self.told_to_end:
            if self.lease_ends is None:
                self.wait(None, self.lifeline)
            else:
                self.wait(max(0.0, min(self.lease_left(), LEASE_POLL)), self.lifeline)
                self.told_to_end |= self.lease_left() <= 0

    def signal_all(self, *numbers: int) -> None:
        for pid in descendants() if self.subreaper else [-self.agent]:
            for number in numbers:
                try:
                    os.kill(pid, number)
                except OSError:
                    break

    def end_tree(self) -> bool:
        if self.reap():
            # SIGTERM first, so that git removes its locks and an agent saves its history.
            self.signal_all(signal.SIGTERM, signal.SIGCONT)
        patience = time.monotonic() + TERM_GRACE
        while self.reap():
            late = time.monotonic() - patience
            if late > KILL_GRACE:
                return False
            if late > 0:
                self.signal_all(signal.SIGKILL)  # again each time, since the tree may be forking
            self.wait(0.05)
        return self.subreaper

    def run(self) -> None:
        size = int.from_bytes(read_exactly(self.lifeline, 8), "big")
        order = marshal.loads(read_exactly(self.lifeline, size))
        argv, environment, directory, adopt, self.lease_ends, self.lingers = order
        if self.lease_left() <= 0:
            self.say(f"error {errno.ETIMEDOUT}\ngone")
            return
        self.subreaper = adopt and become_subreaper()
        try:
            self.agent = spawn(argv, environment, directory)
        except OSError as error:
            self.say(f"error {error.errno}\ngone")
            return
        self.agent_lives = True
        # Our copies would keep the agent's pipes from ever reaching their end.
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1, 2):
            os.dup2(null, fd)
        self.say(f"pid {self.agent} {self.subreaper:d} {os.getpid()}")
        self.wait_for_end()
        if self.end_tree():
            self.say("gone")


if __name__ == "__main__":
    Reaper(int(sys.argv[1])).run()
