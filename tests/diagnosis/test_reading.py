"""Reading /proc, on the same programs as they really run."""

import os
import shutil
import struct
import subprocess
import threading

import attrs
import psutil
import pytest
import trio

from supervisor import CallTooSlowError, Profile
from supervisor._core.diagnosis.diagnoser import Diagnoser
from supervisor._core.diagnosis.snapshot import Timeout
from supervisor._os import procfs, snapshot, syscalls, tree
from supervisor._os.project import project_of
from tests.diagnosis.programs import FOR_EVER, LOCK, PROGRAMS, READY, python, watch
from tests.runtime.support import play

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows what a thread waits for")

BUBBLEWRAP = shutil.which("bwrap")  # This is read now, since each test's PATH is emptied.


async def expect(program, folder, finding, words):
    """Look until the finding has held twice, so that a busy machine only makes this slower."""
    diagnoser = Diagnoser(ceiling=3600)
    found = []

    def is_enough(taken, elapsed):
        diagnosis = diagnoser.diagnose(taken, elapsed)
        found.append(diagnosis)
        assert elapsed < 30, found[-5:]
        assert finding == "stuck" or diagnosis.finding != "stuck", diagnosis
        return [d.finding == finding and words in d.reason for d in found[-2:]] == [True, True]

    await watch(program, folder, 0.3, is_enough)


@pytest.mark.parametrize("name", PROGRAMS)
async def test_each_program_gets_its_finding(name, tmp_path):
    program = PROGRAMS[name]
    await expect(program, tmp_path, program.finding, program.words)


@pytest.mark.parametrize("name", ["own terminal", "own lock"])
async def test_another_sandboxs_terminal_or_lock_of_the_same_name_is_no_peer(name, tmp_path):
    folder = str(tmp_path)
    options = ["--unshare-user", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", folder]
    sandbox = [BUBBLEWRAP, *options, "--chdir", folder]
    if not BUBBLEWRAP or (await trio.run_process([*sandbox, "true"], check=False)).returncode:
        pytest.skip("this machine cannot give a sandbox")

    def in_sandbox(code):
        return f"os.execv({BUBBLEWRAP!r}, {[*sandbox, *python(code)]!r})"

    program = PROGRAMS[name]
    neighbour = LOCK + "terminal = os.openpty()\n" + READY + "time.sleep(99)"
    program = attrs.evolve(program, code=in_sandbox(program.code), beside=in_sandbox(neighbour))
    await expect(program, tmp_path, "stuck", program.words)


async def test_where_system_calls_are_hidden_a_deadlock_is_only_doubtful(tmp_path, monkeypatch):
    def strict(path, read=procfs.read_text):
        if path.endswith("/syscall"):
            raise PermissionError(1, "Operation not permitted")
        return read(path)

    monkeypatch.setattr(procfs, "read_text", strict)
    await expect(PROGRAMS["lock order"], tmp_path, "doubtful", "something that we cannot read")
    assert "not permitted" in snapshot.why_waits_are_hidden(os.getpid())


class FakeMemory:
    def read(self, address, size):
        return struct.pack("=qq", 170, 0)


@pytest.mark.parametrize(
    ("x86_64", "arm64", "arguments", "wait"),
    [
        (202, 98, "0x10 0x80 0x0 0x0", syscalls.Wait("futex")),
        (202, 98, "0x10 0x80 0x0 0x20", syscalls.Wait("futex", timeout=Timeout(170))),
        (281, 22, "0x3 0x0 0x8 0xffffffff", syscalls.Wait("descriptors", (3,))),
        (281, 22, "0x3 0x0 0x8 0x3e8", syscalls.Wait("descriptors", (3,), timeout=Timeout(1))),
        (230, 115, "0x0 0x0 0x20 0x0", syscalls.Wait("time", timeout=Timeout(170, is_sleep=True))),
        (73, 32, "0x3 0x2 0x0 0x0", syscalls.Wait("lock", (3,))),
        (34, 73, "0x0 0x0 0x0 0x0", syscalls.Wait("pause")),
        (61, 260, "0x0 0x0 0x0 0x0", syscalls.Wait("child")),
        (426, 426, "0x3 0x0 0x0 0x0", None),
    ],
)
def test_system_calls_are_known_on_both_architectures(x86_64, arm64, arguments, wait):
    for machine, number in (("x86_64", x86_64), ("aarch64", arm64)):
        line = f"{number} {arguments} 0x0 0x0 0x7ffd00000000 0x7f0000000000"
        assert syscalls.decode(line, FakeMemory(), machine) == wait


async def test_reads_that_block_for_ever_cost_other_calls_nothing():
    never = threading.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(2 * tree.THREADS):
            nursery.start_soon(tree.in_thread, never.wait)
        await trio.sleep(0.1)
        try:
            with trio.fail_after(10):
                assert await tree.in_thread(lambda: "read") == "read"
        finally:
            never.set()


@pytest.mark.parametrize(
    ("code", "answer"), [(FOR_EVER, "stopped: stuck"), ("threading.Event().wait(20)", "left alone")]
)
async def test_a_function_agent_can_name_its_calls_process(code, answer):
    async def agent(ctx):
        process = await trio.lowlevel.open_process(python(code))
        try:
            with ctx.tool_call("test", kind="shell") as call, trio.move_on_after(8):
                call.attach(process.pid)
                await process.wait()
        except CallTooSlowError:
            await process.wait()
            return "stopped"
        process.kill()
        await process.wait()
        return "left alone"

    played = await play(agent=agent, tools={"shell": Profile(cold_start=4)})
    findings = [stop.evidence.finding for stop in played.outcome.stops]
    assert ": ".join([played.outcome.text, *findings]) == answer


def test_a_process_that_we_did_not_start_is_never_a_calls():
    assert tree.family(os.getppid(), 0) == tree.family(os.getpid(), 0) == tree.family(-5, 0) == []


def test_a_project_is_a_repository_with_all_its_worktrees_and_folders(tmp_path):
    script = """mkdir .git && git init -q main && cd main && mkdir docs
    git -c user.name=t -c user.email=t@example.invalid commit -qm one --allow-empty
    git worktree add -q ../other"""
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    projects = {project_of(str(tmp_path / name)) for name in ("main", "main/docs", "other")}
    assert projects == {str(tmp_path / "main")}
    assert project_of(str(tmp_path)) == str(tmp_path)
