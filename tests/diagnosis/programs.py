"""Small real programs that wait, each with the finding that it should get.

python -m tests.diagnosis.programs [NAME...]    records their snapshots again, into fixtures/
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import attrs
import cattrs
import trio

from supervisor._core.diagnosis.snapshot import Snapshot
from supervisor._os import snapshot, tree
from tests.processes.support import running, shell

FIXTURE = Path(__file__).with_name("fixtures") / "snapshots.json"
CONVERTER = cattrs.Converter(omit_if_default=True)
# A snapshot is a sequence too, and must not be taken for one here.
CONVERTER.register_structure_hook(Snapshot, cattrs.gen.make_dict_structure_fn(Snapshot, CONVERTER))
CONVERTER.register_unstructure_hook(
    Snapshot, cattrs.gen.make_dict_unstructure_fn(Snapshot, CONVERTER)
)

IMPORTS = "import fcntl, os, select, signal, socket, subprocess, threading, time\n"
LOCK = "fcntl.flock(lock := open('build.lock', 'w'), fcntl.LOCK_EX)\n"
RECORD_LOCK = LOCK.replace("flock", "lockf")
READY = "print(flush=True)\n"
WORK = "while True: pass\n"
FOR_EVER = "threading.Event().wait()\n"
TRAP = "signal.signal(signal.SIGTERM, print)\n"
SERVE = "server = socket.create_server('daemon.sock', family=socket.AF_UNIX)\n" + READY
SERVE += "client = server.accept()\n"
ASK = "client = socket.socket(socket.AF_UNIX); client.connect('daemon.sock'); client.recv(1)"
SERVE_TCP = "server = socket.create_server(('127.0.0.1', 0))\n"
SERVE_TCP += "with open('port', 'w') as file: file.write(str(server.getsockname()[1]))\n"
SERVE_TCP += READY + "client, _ = server.accept()\n"
DIAL = "client = socket.create_connection(('127.0.0.1', int(open('port').read())))\n"


@attrs.frozen
class Program:
    finding: str
    words: str
    code: str
    beside: str | None = None
    """Runs outside the call, which starts once this has printed a line."""


def each_moment(statement):
    return f"for n in range(9999):\n    {statement}\n    time.sleep(0.2)"


def python(code):
    return [sys.executable, "-ISc", IMPORTS + textwrap.dedent(code)]


def piped(code, reader="tail -n 5"):
    line = f"{shlex.join(python(code))} | {reader}"
    return f"os.execvp('sh', ['sh', '-c', {line!r}])"


TICKING_FILTER = """
threading.Thread(target=os.read, args=(0, 1)).start()
while True: time.sleep(0.1)"""

PROGRAMS = {
    "lock order": Program(
        "stuck",
        "has 2 threads, and each waits for another",
        "lock = threading.Lock(); lock.acquire()\n"
        "(other := threading.Thread(target=lock.acquire)).start(); other.join()",
    ),
    "timed wait": Program("doubtful", "may be only a timeout", "threading.Event().wait(170)"),
    "full pipe": Program(
        "stuck",
        "(seq), which is blocked writing to a pipe that is read by",
        "subprocess.Popen(['seq', '1000000'], stdout=subprocess.PIPE).wait()",
    ),
    "own lock": Program(
        "stuck",
        "waits for build.lock, held by",
        LOCK + "if os.fork(): os.wait()\nlock.close()\n" + LOCK,
    ),
    "busy holder": Program("waiting", "waits for build.lock, held by", LOCK, LOCK + READY + WORK),
    "sleeping holder": Program(
        "waiting", "on a timer of", RECORD_LOCK, RECORD_LOCK + READY + "time.sleep(99)"
    ),
    "stuck holder": Program("doubtful", "for build.lock, held", LOCK, LOCK + READY + FOR_EVER),
    "stuck holder that its parent will end": Program(
        "doubtful",
        "waits for build.lock, held",
        LOCK,
        "if pid := os.fork(): time.sleep(99); os.kill(pid, 9)\n" + LOCK + READY + FOR_EVER,
    ),
    "holder that reads input": Program(
        "doubtful", "", LOCK, LOCK + READY + "os.mkfifo('in'); os.read(os.open('in', 2), 1)"
    ),
    "forgotten event": Program(
        "stuck", "nothing can wake it", "import asyncio; asyncio.run(asyncio.Event().wait())"
    ),
    "event loop's timer": Program(
        "doubtful", "on a timer of 60 s", "import asyncio; asyncio.run(asyncio.sleep(60))"
    ),
    "own terminal": Program(
        "stuck",
        "waits for input on a terminal",
        "master, slave = os.openpty(); subprocess.Popen(['cat'], stdin=slave); os.read(master, 1)",
    ),
    "terminal that it offers to others": Program(
        "doubtful", "waits for a terminal", "os.read(os.openpty()[0], 1)"
    ),
    "sleep": Program("waiting", "(sleep) sleeps", "subprocess.run(['sleep', '170'])"),
    "sleep past the ceiling": Program("stuck", "past the ceiling", "time.sleep(9999)"),
    "alarm": Program(
        "doubtful",
        "may have set an alarm",
        "signal.signal(signal.SIGALRM, print); signal.alarm(99)\n" + FOR_EVER,
    ),
    "event that a signal sets": Program("doubtful", "may be waiting for a signal", TRAP + FOR_EVER),
    "shell that pauses for a signal": Program(
        "doubtful",
        "(sh) may be waiting for a signal",
        "os.execvp('sh', ['sh', '-c', 'trap exit USR1; sleep 9999 & wait'])",
    ),
    "runner that passes signals on to a deadlock": Program(
        "stuck",
        "nothing can wake it",
        f"if not os.fork(): {FOR_EVER}{TRAP}os.wait()",
    ),
    "tool that tidies up on a signal, and reads from a sleeper": Program(
        "stuck", "past the ceiling", TRAP + "subprocess.check_output(['sleep', '9999'])"
    ),
    "signal": Program("doubtful", "waits for a signal", "signal.pause()"),
    "pause with no handler": Program(
        "stuck", "", "signal.signal(signal.SIGINT, signal.SIG_DFL); signal.pause()"
    ),
    "shell that catches SIGHUP unasked": Program(
        "stuck", "", "signal.signal(signal.SIGHUP, print); subprocess.run(['sleep', '9999'])"
    ),
    "event that SIGHUP sets": Program(
        "doubtful", "for a signal", "signal.signal(signal.SIGHUP, print)\n" + FOR_EVER
    ),
    "stopped": Program("doubtful", "has been stopped", "os.kill(os.getpid(), signal.SIGSTOP)"),
    "stopped child": Program(
        "doubtful",
        "(sh), which has been stopped",
        "subprocess.run(['sh', '-c', 'kill -STOP $$'])",
    ),
    "sleep that was stopped and continued": Program(
        "waiting",
        "(sleep) sleeps",
        "child = subprocess.Popen(['sleep', '170'])\n"
        "for number in signal.SIGSTOP, signal.SIGCONT: time.sleep(0.1); child.send_signal(number)\n"
        "child.wait()",
    ),
    "shared semaphore": Program(
        "doubtful", "shares with other", "import multiprocessing as m; m.Semaphore(0).acquire()"
    ),
    "named pipe": Program(
        "doubtful",
        "pipe in, which nobody else has open",
        "os.mkfifo('in'); os.read(os.open('in', os.O_RDWR), 1)",
    ),
    "named pipe that nobody has opened": Program(
        "doubtful", "to open the named pipe in,", "os.mkfifo('in'); open('in')"
    ),
    "password prompt": Program(
        "doubtful",
        "waits for somebody to type",
        "os.wait() if os.forkpty()[0] else open('/dev/tty').read()",
    ),
    "socket that may time out": Program("doubtful", "", "(pair := socket.socketpair())[0].recv(1)"),
    "input from the agent": Program("doubtful", "other side", "input()"),
    "busy daemon": Program("waiting", "which is working", ASK, SERVE + WORK),
    "daemon's busy child": Program(
        "waiting",
        "which waits for pid",
        ASK,
        SERVE + "if os.fork(): os.wait()\nclient[0].close()\n" + WORK,
    ),
    "idle daemon": Program("doubtful", "shows no sign of work", ASK, SERVE + "server.accept()"),
    "busy daemon on TCP": Program(
        "waiting", "a connection to 127.0.0.1", DIAL + "client.recv(1)", SERVE_TCP + WORK
    ),
    "download": Program(
        "working",
        "over the network",
        DIAL + "while client.recv(65536): pass",
        SERVE_TCP + each_moment("client.sendall(bytes(400))"),
    ),
    "server": Program("serving", "listens on port", SERVE_TCP),
    "server on a Unix socket": Program("doubtful", "waits for a client", SERVE),
    "server with a heartbeat": Program(
        "serving",
        "listens on port",
        "server = socket.create_server(('127.0.0.1', 0))\n"
        + each_moment("print(time.ctime(), 'healthy', flush=True)"),
    ),
    "file watcher": Program(
        "serving", "watches files", "open('log', 'w'); subprocess.run(['tail', '-f', 'log'])"
    ),
    "retries": Program("doubtful", "repeats", each_moment("print('try', n, 'failed', flush=True)")),
    "count": Program("working", "something new", each_moment("print(n, 'of 9999', flush=True)")),
    "deadlock below a runner that ticks": Program(
        "doubtful",
        "that only it could give, while",
        f"if not os.fork(): {FOR_EVER}" + each_moment("pass"),
    ),
    "silent poll": Program("doubtful", "wakes now and then", each_moment("pass")),
    "computation": Program("working", "", WORK),
    "output into tail": Program("working", "(tail) reads", piped(each_moment("print(flush=True)"))),
    "silence into tail": Program("doubtful", "timer of 0.", piped(each_moment("pass"))),
    "repeats through a filter": Program(
        "doubtful", "repeats", piped(each_moment("print('not yet', flush=True)"), "cat")
    ),
    "deadlock before a filter that ticks": Program(
        "stuck",
        "nothing can wake it",
        piped(
            FOR_EVER,
            shlex.join(python(f"open('/proc/self/comm', 'w').write('grep')\n{TICKING_FILTER}")),
        ),
    ),
    "deadlock before a program that may act on its timer": Program(
        "doubtful", "only it could give", piped(FOR_EVER, shlex.join(python(TICKING_FILTER)))
    ),
    "row of dots": Program("working", "marks", each_moment("print(end='.', flush=True)")),
    "flood of one line": Program("doubtful", "repeats", each_moment("print('not yet\\n' * 9999)")),
    "retries that start heavy processes": Program(
        "doubtful",
        "repeats",
        "while True: subprocess.run(['sh', '-c', 'seq 99999 >/dev/null; echo not yet'])",
    ),
    "computation with a heartbeat": Program(
        "working",
        "",
        "while True: sum(range(10**6)); print('not yet', flush=True)",
    ),
    "database that grows": Program(
        "working", "adds to a file", "db = open('db', 'w+b', 0)\n" + each_moment("db.write(b'x')")
    ),
}


async def watch(program, folder, seconds, is_enough):
    """Run the program, and pass a snapshot and its time to `is_enough` every few `seconds`."""
    async with trio.open_nursery() as nursery:
        if program.beside:
            other = await nursery.start(_run_beside, program.beside, folder)
            await other.stdout.receive_some()
        child = shell(f"exec {shlex.join(python(program.code))} >output 2>&1", folder)
        async with running(child):
            began = trio.current_time()
            done = False
            while not done:
                await trio.sleep(seconds)
                processes = await child.processes()
                taken = await tree.in_thread(lambda: snapshot.take(processes))  # noqa: B023
                done = is_enough(taken, trio.current_time() - began)
        nursery.cancel_scope.cancel()


async def _run_beside(code, folder, task_status):
    async def end_group(process):
        os.killpg(process.pid, 9)

    await trio.run_process(
        python(code),
        cwd=folder,
        stdout=subprocess.PIPE,
        start_new_session=True,
        deliver_cancel=end_group,
        task_status=task_status,
    )


async def _record(program):
    looks = []

    def keep(taken, elapsed):
        # The commands would show the paths of the machine that recorded them.
        own, others = (
            tuple(attrs.evolve(process, command=process.name) for process in processes)
            for processes in (taken.own, taken.others)
        )
        taken = attrs.evolve(taken, own=own, others=others)
        looks.append((round(elapsed, 3), CONVERTER.unstructure(taken)))
        return len(looks) == 2

    with tempfile.TemporaryDirectory() as folder:
        await watch(program, folder, 1.5, keep)
    return looks


if __name__ == "__main__":
    recorded = json.loads(FIXTURE.read_text())
    for name in sys.argv[1:] or PROGRAMS:
        recorded[name] = trio.run(_record, PROGRAMS[name])
    lines = [f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in PROGRAMS]
    FIXTURE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
