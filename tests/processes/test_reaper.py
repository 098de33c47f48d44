"""No process is left behind, however the job, the agent, the reaper or the supervisor ends."""

import secrets
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import trio

from supervisor._os import child as child_module
from supervisor._os import tree
from supervisor._os.child import mark_for
from tests.processes.support import is_alive, running, shell, until

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="it needs a subreaper, or setsid")

GRANDCHILDREN = {
    "plain": "sh ./stay plain &",
    "session": "setsid sh ./stay session &",
    "daemon": "(setsid sh ./stay daemon &)",
    "unmarked": '(env -i PATH="$PATH" setsid sh ./stay unmarked &)',
    "stubborn": "(trap '' TERM HUP; setsid sh ./stay stubborn &)",
}


class Family:
    """An agent and its grandchildren, which all hold its stdout. It exits when its stdin ends."""

    def __init__(self, folder):
        self.folder, self.members = folder, {}
        (folder / "stay").write_text('echo $$ >"$1.new"; mv "$1.new" "$1.pid"; exec sleep 600')

    def script(self, *, without=()):
        self.kinds = [kind for kind in GRANDCHILDREN if kind not in without]
        return "\n".join([*map(GRANDCHILDREN.get, self.kinds), "read line; exit 7"])

    async def assemble(self):
        for kind in self.kinds:
            path = self.folder / f"{kind}.pid"
            await until(path.exists)
            self.members[kind] = psutil.Process(int(path.read_text()))

    @property
    def survivors(self):
        return [kind for kind, process in self.members.items() if is_alive(process)]


@pytest.fixture
def family(tmp_path):
    family = Family(tmp_path)
    yield family
    for process in family.members.values():
        with suppress(psutil.NoSuchProcess):
            process.kill()


async def test_cancelling_ends_every_kind_of_grandchild(family):
    child = shell(family.script(), family.folder)
    async with running(child):
        await family.assemble()
    assert (family.survivors, child.survivors, child.returncode) == ([], [], -signal.SIGTERM)


async def test_an_agent_that_dies_first_takes_them_with_it(family):
    child = shell(family.script(), family.folder)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(child.run, print)
        await family.assemble()
        psutil.Process(child.pid).kill()
    assert (family.survivors, child.returncode) == ([], -signal.SIGKILL)


async def test_a_killed_supervisor_leaves_none(family):
    code = (
        "import os, sys, trio; from supervisor._os.child import Child;"
        "trio.run(Child(['sh', '-c', sys.argv[1]], env=os.environ, cwd='.').run, print)"
    )
    argv = [sys.executable, "-c", code, family.script().replace("read line", "sleep 600")]
    supervisor = await trio.lowlevel.open_process(argv, cwd=family.folder, stdin=subprocess.DEVNULL)
    try:
        await family.assemble()
        everything = psutil.Process(supervisor.pid).children(recursive=True)
    finally:
        supervisor.kill()
        await supervisor.wait()
    assert set(family.members.values()) < set(everything)
    await until(lambda: not any(map(is_alive, everything)))


async def test_the_mark_finds_all_but_an_unmarked_daemon_when_the_reaper_is_killed(
    family, monkeypatch
):
    """The one that escapes holds the pipes, and we return all the same."""
    monkeypatch.setattr(child_module, "DRAIN_SECONDS", 0.05)
    child = shell(family.script(), family.folder)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(child.run, print)
        await family.assemble()
        agent = psutil.Process(child.pid)
        agent.parent().kill()
    assert (family.survivors, is_alive(agent)) == (["unmarked"], False)
    assert child.returncode == -signal.SIGKILL


async def test_a_frozen_reaper_is_gone_past(family, monkeypatch):
    monkeypatch.setattr(child_module, "REAPER_SECONDS", 0.1)
    child = shell(family.script(without=["stubborn"]), family.folder)
    async with running(child):
        await family.assemble()
        reaper = psutil.Process(child.pid).parent()
        reaper.suspend()
    assert (family.survivors, is_alive(reaper)) == ([], False)


@pytest.mark.parametrize("dies_first", [False, True])
async def test_with_no_subreaper_only_an_unmarked_daemon_escapes(family, monkeypatch, dies_first):
    monkeypatch.setattr(child_module, "USE_SUBREAPER", False)
    monkeypatch.setattr(child_module, "DRAIN_SECONDS", 0.05)
    child = shell(family.script(), family.folder)
    async with running(child):
        await family.assemble()
        if dies_first:
            child.close_stdin()
            await child.exited.wait()
    assert family.survivors == ["unmarked"]
    assert child.returncode == (7 if dies_first else -signal.SIGTERM)


async def test_a_sweep_for_one_mark_spares_another_tree():
    mark = mark_for(secrets.token_hex(8))
    ours, theirs = shell("exec sleep 600", mark=mark), shell("exec sleep 600", mark=f"{mark}0")
    async with running(ours), running(theirs):
        assert await tree.end_marked(mark) == []
        await ours.exited.wait()
        assert is_alive(psutil.Process(theirs.pid))


async def test_sigterm_comes_first_and_its_last_words_are_read():
    """They fill the pipe, so that an agent which is not read could not finish."""
    child = shell("trap 'seq 50000; exit 0' TERM; echo ready; while :; do sleep 0.02; done")
    async with running(child) as output:
        await until(lambda: output)
    assert (child.returncode, output.split()[-1]) == (0, b"50000")


@pytest.mark.slow
async def test_a_tree_that_forks_while_it_is_ended_is_ended():
    mark = mark_for(secrets.token_hex(8))
    child = shell("trap '' TERM; echo; while :; do setsid sleep 600 & sleep 0.02; done", mark=mark)
    async with running(child) as output:
        await until(lambda: output)
    assert tree.marked(mark) == []


async def test_a_tool_that_signals_its_group_reaches_neither_the_reaper_nor_us():
    child = shell("kill -USR1 0")
    await child.run(print)
    assert child.returncode == -signal.SIGUSR1
