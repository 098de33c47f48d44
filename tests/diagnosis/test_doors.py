"""The same watch on a check, `ctx.run_process`, `supervisor exec` and `supervisor why`."""

import asyncio
import functools
import json
import signal
import subprocess
import sys
import time

import psutil
import pytest
import trio

from supervisor import (
    CallTooSlowError,
    InputError,
    Job,
    Limits,
    Profile,
    Retry,
    aio,
    open_supervisor,
)
from tests.processes.support import is_alive, until
from tests.runtime.support import play

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows what a thread waits for")

DEAD = "import threading\ndef settle():\n    print('began', flush=True)\n"
DEAD += "    threading.Event().wait()\nsettle()\n"
SOON = {"shell": Profile(cold_start=1)}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "dead.py").write_text(DEAD)
    monkeypatch.chdir(tmp_path)


def supervisor(*arguments, **options):
    argv = [sys.executable, "-m", "supervisor", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=50, **options)


async def answer(ctx):
    return "Done."


@pytest.mark.slow
async def test_a_check_that_deadlocks_fails_with_its_place_and_its_output():
    prompts = []

    async def agent(ctx):
        prompts.append(ctx.prompt)
        await trio.Path("dead.py").write_text(DEAD if len(prompts) == 1 else "")
        return "Done."

    job = {"check": "python dead.py | tail"}
    outcome = (await play(agent=agent, job=job, tools=SOON, retry=Retry(backoff=0))).outcome
    assert (outcome.status, outcome.attempts) == ("succeeded", 2)
    assert "dead.py:4, in settle" in prompts[1] and "began" in prompts[1]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "status"), [(30, "succeeded"), (3, "failed")])
async def test_a_check_in_doubt_is_stopped_only_at_its_limit(limit, status):
    job = {"check": "for i in 1 2 3 4 5; do sleep 1; done", "attempts": 1}
    outcome = (await play(agent=answer, job=job, tools=SOON, limits=Limits(check=limit))).outcome
    assert outcome.status == status
    assert not outcome.cause or "did not finish in 3 s" in outcome.cause.message


async def test_run_process_captures_and_leaves_nothing(tmp_path):
    results = []

    async def agent(ctx):
        script = "cat; echo $WHO >&2; pwd; sleep 600 >&- 2>&- & echo $! >pid; exit 3"
        results.append(await ctx.run_process(script, shell=True, stdin=b"in\n", env={"WHO": "me"}))
        with pytest.raises(FileNotFoundError):
            await ctx.run_process(["no-such-program"])
        with pytest.raises(InputError):
            await ctx.run_process("ls -l")
        return "Done."

    played = await play(agent=agent, job={"cwd": tmp_path})
    [done] = results
    assert (done.returncode, done.stdout, done.stderr) == (
        3,
        b"in\n%s\n" % bytes(tmp_path),
        b"me\n",
    )
    assert (played.outcome.text, played.records[0].result[:9]) == ("Done.", "exit 3\nin")
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
async def test_run_process_says_where_it_hung_and_keeps_the_output():
    async def agent(ctx):
        try:
            await ctx.run_process("python dead.py | tail", shell=True)
        except CallTooSlowError as error:
            return f"{error} {error.stdout}"

    text = (await play(agent=agent, tools={"shell": Profile(cold_start=4)})).outcome.text
    assert "dead.py:4, in settle" in text and text.endswith("b'began\\n'")


@pytest.mark.slow
@pytest.mark.parametrize("end", ["cancel", "shutdown", "total"])
async def test_an_attached_process_ends_with_its_job_and_has_time_to_tidy_up(end, tmp_path):
    script = "trap 'sleep 1; touch tidied; exit' TERM; touch ready; sleep 600 & wait"
    processes = []

    async def agent(ctx):
        processes.append(await trio.lowlevel.open_process(["sh", "-c", script]))
        with ctx.tool_call("serve", kind="shell") as call:
            call.attach(processes[0].pid)
            await processes[0].wait()

    try:
        with trio.CancelScope() as scope:
            async with open_supervisor(limits=Limits(total=2 if end == "total" else 60)) as sup:
                run = sup.start(Job("Serve", agent=agent))
                await until((tmp_path / "ready").exists)
                if end == "cancel":
                    run.cancel()
                if end == "shutdown":
                    scope.cancel()
                await run.wait()
        assert processes[0].poll() is not None and (tmp_path / "tidied").exists()
    finally:
        processes[0].kill()
        await processes[0].wait()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("exit 3", 3),
        ("kill -TERM $$", 143),
        pytest.param("sleep 1.5; exit 3", 3, marks=pytest.mark.slow),
    ],
)
def test_exec_passes_a_command_through(script, code):
    done = supervisor("exec", "sh", "-c", f"cat; echo err >&2; {script}", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (code, "in", "err\n")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["no-such"], 127), (["/dev/null"], 126), ([], 2), (["--limit", "nan", "true"], 2)],
)
def test_exec_says_why_it_cannot_run_a_command(arguments, code):
    done = supervisor("exec", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (code, 1)


@pytest.mark.slow
def test_exec_stops_a_deadlock_and_all_that_it_started(tmp_path):
    script = "(setsid sleep 9999 >&- 2>&- & echo $! >pid); python dead.py | tail && echo went on"
    done = supervisor("exec", "--", "sh", "-c", script, stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (124, "began\n")
    assert "dead.py:4, in settle" in done.stderr
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_exec_stops_a_spin_at_its_limit():
    done = supervisor("exec", "--limit", 2, "sh", "-c", "while :; do :; done")
    assert done.returncode == 124 and "at its limit of 2 s" in done.stderr


@pytest.mark.slow
def test_exec_reaps_an_orphan_that_its_command_waits_for():
    script = "(sleep 1.5 & echo $! >pid); while kill -0 $(cat pid) 2>&-; do sleep 0.1; done"
    assert supervisor("exec", "sh", "-c", script).returncode == 0


def test_exec_passes_on_a_signal():
    script = "trap 'exit 7' TERM; sleep 0.2; echo; while :; do sleep 0.05; done"
    argv = [sys.executable, "-m", "supervisor", "exec", "sh", "-c", script]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 7


@pytest.mark.slow
def test_why_names_the_wait_and_changes_nothing():
    with subprocess.Popen([sys.executable, "dead.py"], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.1)
            found = json.loads(supervisor("why", process.pid, "--json").stdout)
            assert found["finding"] == "stuck" and "dead.py:4, in settle" in found["places"][0]
            assert is_alive(psutil.Process(process.pid))
        finally:
            process.kill()
    done = supervisor("why", process.pid)
    assert (done.returncode, "no process" in done.stderr) == (2, True)


def test_run_process_works_from_asyncio():
    async def agent(ctx):
        return (await ctx.run_process(["echo", "hello"])).stdout.decode()

    async def main():
        async with aio.open_supervisor() as sup:
            return await sup.run(Job("Greet", agent=agent))

    assert asyncio.run(main()).text.strip() == "hello"


def shell(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=50)


@pytest.mark.slow
def test_a_stop_by_exec_spares_what_it_inherited_and_lets_no_stage_commit(tmp_path):
    pipeline = 'sleep 30 | python -c \'import sys; sys.stdin.read(); open(\\"commit\\", \\"w\\")\''
    done = shell(f'exec supervisor exec --limit 6 -- sh -c "{pipeline}" > >(cat) 2>&1')
    assert done.returncode == 124 and "at its limit" in done.stdout
    assert not (tmp_path / "commit").exists()


def test_exec_dies_of_the_interrupt_that_its_command_died_of():
    # A shell that starts the tests in the background leaves the signal ignored.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    done = supervisor("exec", "--", "sh", "-c", "kill -INT $$", preexec_fn=heed)
    assert done.returncode == -signal.SIGINT
