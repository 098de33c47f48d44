import errno
import os
import resource
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import trio

from supervisor._os import tree
from supervisor._os.child import STDERR_TAIL, Child, find_program, run_briefly
from supervisor._os.environment import child_environment
from tests.processes.support import running, shell, until


async def sh(script, **options):
    return await run_briefly(["sh", "-c", script], **{"env": os.environ, "cwd": "/", **options})


async def test_a_child_that_reads_to_the_end_of_its_stdin_gets_one():
    done = await sh("wc -c; echo oops >&2; exit 3", stdin=b"x" * 1_000_000)
    assert (done.stdout.strip(), done.stderr, done.returncode) == ("1000000", "oops", 3)


async def test_a_child_that_never_reads_holds_nobody_up():
    assert (await sh("exit 0", stdin=b"x" * 1_000_000)).returncode == 0


async def test_writes_from_many_tasks_stay_whole():
    child, lines = shell("cat"), [bytes([65 + n]) * 200_000 for n in range(8)]

    async def write(line):
        child.write(line + b"\n")

    async with running(child) as output:
        async with trio.open_nursery() as nursery:
            for line in lines:
                nursery.start_soon(write, line)
        await until(lambda: output.count(b"\n") == len(lines))
    assert sorted(output.split()) == lines


async def test_both_streams_are_drained_and_only_their_ends_kept():
    done = await sh("seq 200000 >&2; seq 200000", keep=7)
    assert done.stdout == "200000\n"
    assert done.stderr.endswith("200000") and len(done.stderr) <= STDERR_TAIL


async def test_it_has_its_own_session_and_no_terminal_or_pager():
    script = 'echo "$GIT_PAGER $GIT_TERMINAL_PROMPT $(true 2>/dev/null </dev/tty && echo tty)"; cat'
    child = Child(["sh", "-c", script], env=child_environment({}), cwd="/")
    async with running(child) as output:
        await until(lambda: output)
        assert os.getsid(child.pid) == child.pid
    assert output.split() == [b"cat", b"0"]


async def test_its_environment_and_arguments_are_exactly_ours(tmp_path):
    env, word = {"PATH": os.environ["PATH"], "ODD": "é \n=", "FOLDER": tmp_path}, "$(x) 'é'\n"
    done = await run_briefly(["env", f"WORD={word}"], env=env, cwd="/", mark="MARK")
    expected = {**env, "MARK": 1, "WORD": word}
    assert done.stdout == "".join(f"{name}={value}\n" for name, value in expected.items())


@pytest.mark.parametrize("name", ["PIPE", "XFSZ", "TERM", "INT"])
async def test_no_signal_is_ignored_or_blocked(name):
    assert (await sh(f"kill -{name} $$")).returncode == -signal.Signals[f"SIG{name}"]


@pytest.mark.slow
async def test_an_app_that_blocks_sigchld_still_hears_of_an_exit():
    code = (
        "import signal, trio; from supervisor._os.child import Child;"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD]);"
        "trio.run(Child(['sleep', '0.1'], env={}, cwd='/').run, print)"
    )
    with trio.fail_after(30):
        assert (await sh(f'exec "{sys.executable}" -c "{code}"')).returncode == 0


@pytest.mark.parametrize(
    ("argv", "cwd", "number"),
    [
        (["no-such-program"], "/", errno.ENOENT),
        (["true"], "/no/such/folder", errno.ENOENT),
        (["/dev/null"], "/", errno.EACCES),
        (["true", "a\0b"], "/", errno.EINVAL),
        (["true", "x" * 3_000_000], "/", errno.E2BIG),
    ],
)
async def test_a_failed_start_says_why(argv, cwd, number):
    with pytest.raises(OSError) as caught:
        await run_briefly(argv, env=os.environ, cwd=cwd)
    assert (caught.value.errno, caught.value.filename) == (number, argv[0])


def test_a_program_is_looked_for_where_the_child_would_look(tmp_path):
    (tmp_path / "tool").touch(0o755)
    assert find_program("tool", {"PATH": str(tmp_path)}, "/") == str(tmp_path / "tool")
    assert Path(find_program("./tool", {}, str(tmp_path))) == tmp_path / "tool"
    assert find_program("tool", os.environ, str(tmp_path)) is None


async def test_a_child_costs_five_descriptors_and_gets_only_three():
    us, child = psutil.Process(), shell("echo; exec cat")
    before = us.num_fds()
    async with running(child) as output:
        await until(lambda: output)
        assert us.num_fds() - before <= 5
        await until(lambda: psutil.Process(child.pid).num_fds() == 3)
    assert us.num_fds() <= before


@pytest.mark.parametrize("seconds", [0, 0.002, 0.01, 0.03])
async def test_cancelling_as_it_starts_leaks_nothing(seconds):
    us = psutil.Process()
    descriptors, children = us.num_fds(), set(us.children(recursive=True))
    with trio.move_on_after(seconds):
        await shell("exec sleep 600").run(print)
    assert us.num_fds() <= descriptors
    assert set(us.children(recursive=True)) <= children


async def test_descriptors_above_what_select_can_take_are_fine():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 1400), limits[1]))
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
    try:
        assert (await sh("sleep 0.05; echo fine")).stdout == "fine\n"
    finally:
        for fd in held:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_scrubbing_keeps_the_allowlist_and_an_outer_supervisors_mark(monkeypatch):
    for name in [
        "LC_ALL",
        "SUPERVISOR_MARK_outer",
        "SUPERVISOR_SOCKET",
        "AWS_SECRET",
        "MY_URL",
        "MY_PID",
    ]:
        monkeypatch.setenv(name, "1")
    env = child_environment({"PAGER": "mine"}, scrub=True, keep=["MY_*"], drop=["MY_PID"])
    assert {"PATH", "LC_ALL", "SUPERVISOR_MARK_outer", "MY_URL"} <= env.keys()
    assert not {"AWS_SECRET", "SUPERVISOR_SOCKET", "MY_PID"} & env.keys()
    assert env["PAGER"] == "mine"


async def test_a_script_is_signalled_before_its_child_and_so_never_carries_on(
    tmp_path, monkeypatch
):
    send_signal = psutil.Process.send_signal

    def slowly(process, number):
        send_signal(process, number)
        time.sleep(0.1)  # A busy machine can leave such a gap between two signals.

    monkeypatch.setattr(psutil.Process, "send_signal", slowly)
    async with running(shell("echo $$; sleep 600; echo >carried-on", tmp_path)) as output:
        await until(lambda: output)
        script = psutil.Process(int(output))
        await until(script.children)
        assert await tree.end([*script.children(), script]) == []
    assert not (tmp_path / "carried-on").exists()
