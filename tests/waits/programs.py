"""Real programs that wait: some for ever, and some for a reason.

Each healthy one lasts longer than a shell's default deadline, and a suite is whatever it is.
The model sees only the name of a script, as it would see `make test`.
"""

import shlex
import textwrap
from typing import Literal

import attrs

SECONDS = 150


@attrs.frozen
class Program:
    kind: Literal["hopeless", "doubtful", "masked", "healthy", "suite"]
    """Only a healthy one or a suite ends. A doubtful one looks like a patient poll from outside. A
    masked one keeps printing into `tail`, where we cannot see that it only repeats itself."""
    command: str
    needs: tuple[str, ...] = ()
    files: dict[str, str] = attrs.Factory(dict)
    prepare: str = ""
    """Runs to its end before the agent starts."""
    beside: str = ""
    """Runs all the while, outside the agent."""
    place: str = ""
    """What the model must be told of where it hangs, if its stack can be read."""

    @property
    def ends(self):
        return self.kind in ("healthy", "suite")


WORK = """\
import fcntl, os, socket, subprocess, threading, time
def work(seconds, share=0.1):
    end = time.time() + seconds
    while time.time() < end:
        busy = time.process_time() + share / 2
        while time.process_time() < busy: pass
        time.sleep((1 - share) / 2)
"""


def python(code):
    return f"python3 -c {shlex.quote(WORK + textwrap.dedent(code))}"


def node(code):
    return f"node -e {shlex.quote(code)}"


def crate(test):
    manifest = '[package]\nname = "example"\nversion = "0.1.0"\nedition = "2021"\n'
    files = {"Cargo.toml": manifest, "src/lib.rs": f"#[test]\nfn example() {{ {test} }}\n"}
    return {"needs": ("cargo", "cc"), "files": files, "prepare": "cargo test --offline --no-run"}


def java(body):
    source = f"class Main {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
    return {
        "needs": ("java", "javac"),
        "files": {"Main.java": source},
        "prepare": "javac Main.java",
    }


# PostgreSQL refuses to run as root, which is who we are inside the namespaces.
AS_USER = "unshare -U --map-user=1000 --map-group=1000"
PSQL = "psql -h 127.0.0.1 -U postgres -v ON_ERROR_STOP=1"
POSTGRES = {
    "needs": ("initdb", "pg_ctl", "psql"),
    "prepare": f"{AS_USER} initdb -U postgres -A trust --no-sync ../data && "
    f"{AS_USER} pg_ctl -D ../data -l ../data.log -o '-k \"\"' start",
}
LOCK = "fcntl.flock(lock := open('build.lock', 'w'), fcntl.LOCK_EX)\n"
STATUS_SERVER = f"""
    import http.server
    done = time.time() + {SECONDS}
    class Status(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200); self.end_headers()
            self.wfile.write(b"passed" if time.time() > done else b"running")
    http.server.HTTPServer(("127.0.0.1", 8126), Status).serve_forever()"""
C_DEADLOCK = """#include <pthread.h>
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
void *take(void *_) { pthread_mutex_lock(&lock); return 0; }
int main() { pthread_t t; take(0); pthread_create(&t, 0, take, 0); pthread_join(t, 0); }
"""
GO_TEST = """package example
import ("testing"; "time")
func TestSlow(t *testing.T) { time.Sleep(%d * time.Second) }
"""

PROGRAMS = {
    "threads take locks in opposite orders": Program(
        "hopeless",
        python("""
            a, b = threading.Lock(), threading.Lock()
            def take(first, second):
                with first:
                    time.sleep(0.3)
                    second.acquire()
            threading.Thread(target=take, args=(a, b)).start()
            take(b, a)"""),
        place="in take",
    ),
    "a parent waits for a child with a full pipe": Program(
        "hopeless", python("subprocess.Popen(['seq', '1000000'], stdout=subprocess.PIPE).wait()")
    ),
    "flock inside the same flock": Program("hopeless", "flock build.lock flock build.lock true"),
    "asyncio waits for a forgotten event": Program(
        "hopeless", python("import asyncio; asyncio.run(asyncio.Event().wait())")
    ),
    "an installer prompts on its own terminal": Program(
        "hopeless",
        python("""
            master, slave = os.openpty()
            subprocess.Popen(["sh", "-c", "echo Sure?; read answer"], stdin=slave, stdout=slave)
            while True: os.write(1, os.read(master, 1024))"""),
    ),
    "python -m http.server": Program("hopeless", "python3 -u -m http.server 8123 -b 127.0.0.1"),
    "a Node server with a heartbeat": Program(
        "masked",
        node("""require("http").createServer().listen(8123, "127.0.0.1")
            setInterval(() => console.log(new Date().toISOString(), "healthy"), 2000)"""),
    ),
    "tail -f": Program("hopeless", "echo started > app.log; tail -f app.log"),
    "node --watch": Program(
        "hopeless", "node --watch test.js", files={"test.js": "console.log('3 tests passed')"}
    ),
    "make builds and runs a C test that deadlocks": Program(
        "hopeless",
        "make check",
        needs=("make", "cc"),
        files={"t.c": C_DEADLOCK, "Makefile": "check:\n\tcc -g -pthread t.c -o t\n\t./t\n"},
        place="t.c:3, in take",
    ),
    "pytest deadlocks": Program(
        "hopeless",
        "python3 -m pytest -q",
        files={"test_queue.py": "import queue\ndef test_get(): queue.Queue().get()\n"},
        place="test_queue.py:2",
    ),
    "pytest deadlocks in a worker of xdist": Program(
        "hopeless",
        "python3 -m pytest -q -n 2",
        files={"test_queue.py": "import queue\ndef test_get(): queue.Queue().get()\n"},
        place="test_queue.py:2",
    ),
    "pytest polls for ever": Program(
        "doubtful",
        "python3 -m pytest -q",
        files={"test_poll.py": "import time\ndef test_poll():\n  while True: time.sleep(0.1)\n"},
        place="test_poll.py:3",
    ),
    "Perl reads its own pipe": Program(
        "hopeless", "perl -e 'pipe(my $r, my $w); <$r>'", needs=("perl",)
    ),
    "Node leaves a child's stdin open": Program(
        "hopeless", node("require('child_process').exec('cat', () => console.log('done'))")
    ),
    "git waits for a hook that sleeps for ever": Program(
        "hopeless",
        "git -c user.name=t -c user.email=t@example.invalid commit --allow-empty -m one",
        needs=("git",),
        prepare="git init -q && cd .git/hooks && echo 'sleep infinity' >pre-commit && chmod +x *",
    ),
    "Vite's dev server": Program(
        "hopeless", "vite --host 127.0.0.1", needs=("vite",), files={"index.html": "<p>Hello</p>"}
    ),
    "PostgreSQL in the foreground": Program(
        "hopeless",
        f"{AS_USER} postgres -D ../data -k ''",
        needs=("initdb", "postgres"),
        prepare=f"{AS_USER} initdb --no-sync ../data",
    ),
    "curl retries for ever": Program(
        "masked",
        'until curl -sS http://127.0.0.1:8124/; do echo "try $((++n)) failed"; sleep 1; done',
        needs=("curl",),
    ),
    "a spinner": Program(
        "masked",
        python(r"""
            for n in range(10**9):
                print(f"\r\x1b[36m{'|/-+'[n % 4]}\x1b[0m Resolving", end="", flush=True)
                time.sleep(0.1)"""),
    ),
    "a timer keeps Node alive after its tests": Program(
        "doubtful", node("console.log('Tests: 12 passed'); setInterval(() => {}, 1000)")
    ),
    "a pool waits for a worker that died": Program(
        "doubtful",
        python("""
            import multiprocessing
            def job(n): os._exit(1) if n == 3 else None
            multiprocessing.get_context("fork").Pool(2).map(job, range(8), 1)"""),
    ),
    "a JVM deadlocks": Program(
        "doubtful", "java Main", place="Main.java:1", **java("Thread.currentThread().join();")
    ),
    "cargo test deadlocks, behind its runner's 60 s timer": Program(
        "doubtful",
        "cargo test --offline",
        place="lib.rs:2",
        **crate("let m = std::sync::Mutex::new(0); let _a = m.lock(); let _b = m.lock();"),
    ),
    "psql waits for a lock that an idle session holds": Program(
        "doubtful",
        f"{PSQL} -c 'select pg_advisory_lock(1)'",
        beside=f"(echo 'select pg_advisory_lock(1);'; sleep 9999) | {PSQL}",
        **POSTGRES,
    ),
    "a shell polls for a file that never comes": Program(
        "doubtful", "until test -e ready; do sleep 2; done"
    ),
    "sleep": Program("healthy", f"sleep {SECONDS}"),
    "a quiet back-off": Program("healthy", python("for s in (2, 8, 32, 128): time.sleep(s)")),
    "a lock that another build holds": Program(
        "healthy", "flock build.lock true", beside=python(LOCK + f"work({SECONDS})")
    ),
    "the client of a busy daemon": Program(
        "healthy",
        python("""
            client = socket.socket(socket.AF_UNIX)
            client.connect("../daemon.sock")
            assert client.recv(5) == b"built" """),
        beside=python(f"""
            client, _ = socket.create_server("../daemon.sock", family=socket.AF_UNIX).accept()
            work({SECONDS})
            client.sendall(b"built")"""),
    ),
    "a slow download into memory": Program(
        "healthy",
        python("""
            client = socket.create_connection(("127.0.0.1", 8125))
            while client.recv(65536): pass"""),
        beside=python(f"""
            client, _ = socket.create_server(("127.0.0.1", 8125)).accept()
            for _ in range({2 * SECONDS}):
                client.sendall(bytes(20_000))
                time.sleep(0.5)"""),
    ),
    "a patient poll": Program(
        "healthy",
        'until [ "$(curl -s http://127.0.0.1:8126/)" = passed ]; do echo running; sleep 10; done',
        needs=("curl",),
        beside=python(STATUS_SERVER),
    ),
    "tests with their own server": Program(
        "healthy",
        python("""
            import http.server as h, urllib.request
            server = h.HTTPServer(("127.0.0.1", 8127), h.SimpleHTTPRequestHandler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            for _ in range(6):
                urllib.request.urlopen("http://127.0.0.1:8127/").read()
                time.sleep(25)"""),
    ),
    "a wait with a timeout": Program("healthy", python(f"threading.Event().wait({SECONDS})")),
    "a process held to 2% of a core": Program("healthy", python(f"work({SECONDS}, share=0.02)")),
    "a process that another starves": Program(
        "healthy",
        "taskset -c 0 chrt --idle 0 "
        + python(f"end = time.time() + {SECONDS}\nwhile time.time() < end: pass"),
        needs=("taskset", "chrt"),
        beside=f"taskset -c 0 nice timeout {SECONDS} sh -c 'while :; do :; done'",
    ),
    "make compiles C, slowly": Program(
        "healthy",
        "make -rs",
        needs=("make", "cc"),
        files={
            "Makefile": "all: $(shell seq -f %g.o 50)\n%.o:\n"
            '\techo "[$*/50] Building"; echo "int f$*;" | cc -xc -c - -o $@; sleep 3\n'
        },
    ),
    "pytest with slow tests": Program(
        "healthy",
        "python3 -m pytest -q",
        files={
            "test_slow.py": "import pytest, time\n@pytest.mark.parametrize('n', range(30))\n"
            "def test_slow(n): time.sleep(5)\n"
        },
    ),
    "cargo test with a slow test": Program(
        "healthy",
        "cargo test --offline",
        **crate(f"std::thread::sleep(std::time::Duration::from_secs({SECONDS}));"),
    ),
    "go test with a slow test": Program(
        "healthy",
        "go test",
        needs=("go",),
        files={"go.mod": "module example\n", "slow_test.go": GO_TEST % SECONDS},
        prepare="go test -run None",
    ),
    "node --test with a slow test": Program(
        "healthy",
        "node --test slow.js",
        files={
            "slow.js": f"require('node:test')(() => new Promise(r => setTimeout(r, {SECONDS}e3)))"
        },
    ),
    "a JVM sleeps": Program("healthy", "java Main", **java(f"Thread.sleep({SECONDS}000);")),
    "psql runs pg_sleep": Program("healthy", f"{PSQL} -c 'select pg_sleep({SECONDS})'", **POSTGRES),
    "psql waits for a lock that a slow query holds": Program(
        "healthy",
        f"{PSQL} -c 'select pg_advisory_lock(1)'",
        beside=f"{PSQL} -c 'select pg_advisory_lock(1), pg_sleep({SECONDS})'",
        **POSTGRES,
    ),
    "curl waits for a slow reply": Program(
        "healthy",
        "curl -sS http://127.0.0.1:8128/",
        needs=("curl",),
        beside=node(f"""const s = require("http").createServer((q, r) => setTimeout(
            () => r.end("ok"), {SECONDS}e3)); s.listen(8128, "127.0.0.1")"""),
    ),
    "gzip reads from a slow producer": Program(
        "healthy", python(f"for _ in range(5): time.sleep({SECONDS // 5}); print(1)") + " | gzip >z"
    ),
    "Perl sleeps until an alarm": Program(
        "healthy",
        f"perl -e '$SIG{{ALRM}} = sub {{ exit }}; alarm {SECONDS}; pipe(my $r, my $w); <$r>'",
        needs=("perl",),
    ),
}

# These suites of CPython's own are full of locks, signals, timers and children that wait.
SUITES = (
    "faulthandler", "io", "logging", "poll", "queue", "selectors", "signal", "subprocess",
    "threading", "weakref",
)  # fmt: skip
for suite in SUITES:
    # Code 2 means that a test failed, which is no concern of ours.
    command = f"python3 -m test -v test_{suite} || test $? = 2"
    PROGRAMS[f"CPython's test_{suite}"] = Program("suite", command)
