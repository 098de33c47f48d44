"""Reading the stacks of real programs, and drawing out what they hold back."""

import os
import shlex
import shutil
import subprocess
import sys

import psutil
import pytest
import trio

from supervisor._core.diagnosis.diagnoser import Diagnoser
from supervisor._core.diagnosis.stacks import tell_places
from supervisor._os import last_words, snapshot, stacks, tree
from tests.processes.support import running, shell, until

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="stacks are read only on Linux")

PATH = os.environ["PATH"]  # This is read now, since each test's PATH is emptied.
PYTHON = shlex.quote(sys.executable)
SHOP = """import threading
def settle(password="hunter2"):
    print("ready", flush=True); open("ready", "w").close(); threading.Event().wait()
def test_b():
    settle()
test_b()
"""
C = """#include <stdio.h>
#include <unistd.h>
void settle(void) { fclose(fopen("ready", "w")); pause(); }
int main(void) { settle(); }
"""
JAVA = """class Main {
  static void settle() throws Exception {
    new java.io.File("ready").createNewFile(); Thread.currentThread().join(); }
  public static void main(String[] a) throws Exception { settle(); } }
"""
GO = """package main
import ("os"; "time")
func settle() { os.WriteFile("ready", nil, 0o644); time.Sleep(time.Hour) }
func main() { settle() }
"""
RING = r"""#include <linux/io_uring.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
  struct io_uring_params p = {0};
  struct __kernel_timespec wait = {170, 0};
  int ring = syscall(__NR_io_uring_setup, 4, &p), event = eventfd(0, 0);
  if (ring < 0) return fclose(fopen("ready", "w")), 1;
  syscall(__NR_io_uring_register, ring, IORING_REGISTER_EVENTFD, &event, 1);
  char *queue = mmap(0, 4096, 3, MAP_SHARED, ring, IORING_OFF_SQ_RING);
  struct io_uring_sqe *entry = mmap(0, 4096, 3, MAP_SHARED, ring, IORING_OFF_SQES);
  *entry = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (long)&wait, .len = 1};
  *(unsigned *)(queue + p.sq_off.tail) = count > 1;
  syscall(__NR_io_uring_enter, ring, count > 1, 0, 0, 0, 0);
  fclose(fopen("ready", "w"));
  eventfd_t value;
  return eventfd_read(event, &value);
}
"""


def need(monkeypatch, *programs):
    monkeypatch.setenv("PATH", PATH)
    if not all(map(shutil.which, programs)):
        pytest.skip(f"it needs {', '.join(programs)}")


async def settled(child, folder):
    """Return a snapshot in which nothing is running."""
    await until((folder / "ready").exists)
    with trio.fail_after(30):
        while True:
            await trio.sleep(0.05)
            taken = snapshot.take(await child.processes())
            if not any(thread.is_running for each in taken.own for thread in each.threads):
                return taken


async def places(script, folder):
    async with running(child := shell(script, folder)):
        taken = await settled(child, folder)
        found = {}
        await stacks.read(taken, found, slow=True)
        assert psutil.STATUS_STOPPED not in {each.status() for each in await child.processes()}
    return tell_places(found, lambda thread: 0)


@pytest.mark.parametrize("is_refused", [False, True])
async def test_python_gives_its_own_frames_and_no_variable(is_refused, tmp_path, monkeypatch):
    async def refuse(*arguments):
        return subprocess.CompletedProcess(arguments, 1, b"", b"Permission Denied: Try sudo")

    if is_refused:  # Yama does this to a reader that is not an ancestor.
        monkeypatch.setattr(stacks, "_run", refuse)
    (tmp_path / "test_shop.py").write_text(SHOP)
    assert await places(f"{PYTHON} test_shop.py", tmp_path) == [
        "test_b is at test_shop.py:3, in settle (called from test_shop.py:5, in test_b)"
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "place"), [("-g", "at t.c:3, in settle"), ("", "at settle")])
async def test_a_native_program_gives_its_frames(flags, place, tmp_path, monkeypatch):
    need(monkeypatch, "cc", "eu-stack")
    (tmp_path / "t.c").write_text(C)
    [told] = await places(f"cc {flags} t.c -o t && ./t", tmp_path)
    assert place in told


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "count"), [("", 1), ("-Xrs", 0)])
async def test_a_jvm_is_asked_only_if_it_would_survive_that(flags, count, tmp_path, monkeypatch):
    need(monkeypatch, "java", "jcmd")
    (tmp_path / "Main.java").write_text(JAVA)
    told = await places(f"java {flags} Main.java", tmp_path)
    assert ["Main.java:3, in Main.settle" in place for place in told] == [True] * count


async def drawn_out(script, folder):
    async with running(child := shell(script, folder)) as output:
        taken = await settled(child, folder)
        found = {}
        await stacks.read(taken, found, slow=False)
        await last_words.draw_out(await child.processes(), taken, found)
        await tree.end(await child.processes())
    return output.decode()


@pytest.mark.parametrize("stage", ["{}", "({}; echo went on)"])
async def test_tail_prints_and_the_shell_does_not_go_on(stage, tmp_path):
    (tmp_path / "test_shop.py").write_text(SHOP)
    first = stage.format(f"{PYTHON} test_shop.py")
    assert await drawn_out(f"{first} | cat | tail -n 5 && echo went on", tmp_path) == "ready\n"


@pytest.mark.slow
async def test_go_prints_its_stacks_as_it_is_stopped(tmp_path, monkeypatch):
    need(monkeypatch, "go")
    (tmp_path / "main.go").write_text(GO)
    await trio.run_process(["go", "build", "main.go"], cwd=tmp_path)
    assert "main.go:3" in await drawn_out("./main 2>&1 | tail -n 999", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("words", "finding"), [("submit", "doubtful"), ("", "stuck")])
async def test_an_eventfd_that_io_uring_will_signal_is_no_proof(
    words, finding, tmp_path, monkeypatch
):
    need(monkeypatch, "cc")
    (tmp_path / "ring.c").write_text(RING)
    await trio.run_process(["cc", "ring.c", "-o", "ring"], cwd=tmp_path)
    diagnoser = Diagnoser(ceiling=3600)
    async with running(child := shell(f"exec ./ring {words}", tmp_path)):
        looks = [await settled(child, tmp_path) for _ in range(2)]
    if not looks[-1].own:
        pytest.skip("this kernel offers no io_uring")
    assert [diagnoser.diagnose(taken, at) for at, taken in enumerate(looks)][-1].finding == finding
