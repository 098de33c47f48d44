"""What is sent to a host, run here through a stand-in for ssh. `tests/ssh` uses a real one."""

import ast
import os
import sys

import pytest
import trio

from supervisor import InputError
from supervisor._os.host import bundle
from supervisor._os.place import Place
from supervisor.agents import Command
from supervisor.agents._process import measure
from tests.processes.support import running


def test_it_keeps_to_the_syntax_of_the_oldest_python():
    for name, source in bundle.sources().items():
        if name.startswith("supervisor"):
            ast.parse(source, name, feature_version=(3, 9))


@pytest.mark.skipif(sys.platform != "linux", reason="a host runs Linux")
async def test_it_reads_and_ends_a_tree_with_nothing_installed(tmp_path, monkeypatch):
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / "ssh").write_text('#!/bin/sh\nfor last; do :; done; exec sh -c "$last"\n')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    child = Place(host="far").child(["sleep", "600"], env={}, cwd=str(tmp_path))
    async with running(child):
        # A process has no arguments for a moment while the kernel is still loading its program.
        while not (process := (await child.processes())[0]).cmdline():  # noqa: ASYNC110
            await trio.sleep(0.01)
        [state] = await measure([process])
    assert (process.cmdline(), state.name, len(state.threads)) == (["sleep", "600"], "sleep", 1)
    assert child.returncode == -15


@pytest.mark.parametrize("host", ["", "-oProxyCommand=x", "a b", "a;b", "$(x)", "a\n", 5])
def test_a_host_that_could_be_read_as_an_option_or_as_code_is_refused(host):
    with pytest.raises(InputError, match="ssh must name a host"):
        Command(command=["x"], ssh=host)


@pytest.mark.parametrize("host", ["build-1", "me@a.example", "ssh://me@[::1]:22", "10.0.0.1"])
def test_the_usual_ways_to_name_a_host_are_taken(host):
    assert Command(command=["x"], ssh=host).ssh == host
