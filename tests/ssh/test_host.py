"""Jobs on a host that has nothing of ours, through a real ssh and sshd."""

import base64
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio
from click.testing import CliRunner

from supervisor import Job, Limits, Profile, Retry, event, open_supervisor
from supervisor._cli import cli
from supervisor._os.host import connection
from supervisor.agents import Command, Native
from tests.claude.script import tell
from tests.processes import shell_agent
from tests.processes.support import DEADLOCK, HOG, until
from tests.real_agents.test_claude_code import PIXEL
from tests.ssh.host import kill_ssh

AGENT = Native(command=["python3", shell_agent.__file__], ssh="far")
SHELL = Command(command=["sh"], ssh="far")
QUICK = {"shell": Profile(floor=3, cold_start=3, ceiling=40)}
# The lock is held for as long as any process of the first attempt lives.
TWICE = (
    "if [ -e began ]; then flock -n lock echo alone; else touch began; "
    "flock lock env -i setsid sh -c 'trap \"\" TERM; sleep 600 & touch waiting; wait'; fi"
)


async def run_on(host, agent, prompt, job=None, **settings):
    story = await tell(agent, prompt, job={"cwd": host.project, **(job or {})}, **settings)
    await until(lambda: not host.processes())
    return story


async def test_the_agent_and_its_check_work_in_a_directory_that_only_the_host_has(host):
    (host.home / ".bashrc").write_text("echo Welcome; printf 'no newline'; echo careful >&2")
    job = {"check": "cat made; test -e made"}
    story = await run_on(host, AGENT, "$ pwd | tee made", job)
    assert not host.project.exists()
    assert story.ending == ("succeeded", str(host.project))
    assert (story.outcome.check_output, story.diagnostics) == (str(host.project), [])


async def test_no_value_is_read_as_code_or_shown_in_a_command_line(host, monkeypatch):
    monkeypatch.setenv("OUR_OWN_KEY", "stays here")
    odd = "a b'\"; $(touch hacked) `touch hacked` \\ é\n*"
    (host.disk / odd).mkdir()
    script = (
        "import glob, json, os, sys\n"
        "lines = [open(p).read() for p in glob.glob('/proc/[0-9]*/cmdline')]\n"
        "print(json.dumps([sys.argv[1], os.getcwd(), os.environ['ODD'], sys.stdin.read(),"
        " 'OUR_OWN_KEY' in os.environ, any(os.environ['PIN'] in line for line in lines)]))"
    )
    agent = Command(command=["python3", "-c", script, odd], ssh="far", env={"PIN": "4711x"})
    story = await run_on(host, agent, odd, {"cwd": host.project / odd, "env": {"ODD": odd}})
    wanted = [odd, str(host.project / odd), odd, odd + "\n", False, False]
    assert json.loads(story.outcome.text) == wanted
    assert not list(host.folder.rglob("hacked"))


async def test_scrub_env_applies_to_the_hosts_variables(start_host):
    host = start_host(env={"ITS_OWN": "kept"})
    prompt = "echo ${ITS_OWN-dropped} $GIT_PAGER"
    assert (await run_on(host, SHELL, prompt)).outcome.text == "kept cat"
    assert (await run_on(host, SHELL, prompt, {"scrub_env": True})).outcome.text == "dropped cat"


async def test_much_data_passes_whole_both_ways(host):
    prompt = "".join(f"{number} é\n" for number in range(500_000))
    story = await run_on(host, Command(command=["cat"], ssh="far"), prompt)
    assert story.outcome.text == prompt.rstrip()


async def test_an_image_is_copied_there_and_removed(host, tmp_path):
    (tmp_path / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    script = 'path=$(tail -n 1); echo "$path"; base64 -w0 "$path"'
    agent = Command(command=["sh", "-c", script], ssh="far")
    story = await run_on(host, agent, "Look.", {"images": [tmp_path / "pixel.png"]})
    path, content = story.outcome.text.split()
    assert (content, os.path.exists(os.path.dirname(path))) == (PIXEL, False)  # noqa: ASYNC240


async def test_an_image_reaches_an_agent_that_is_running_already(host, tmp_path):
    (tmp_path / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    async with open_supervisor() as supervisor:
        chat = await supervisor.conversation("far", agent=AGENT, cwd=host.project)
        await chat.send("$ true").wait()
        command = "$ base64 -w0 /tmp/supervisor-*/1-pixel.png"
        outcome = await chat.send(command, images=[tmp_path / "pixel.png"]).wait()
    assert outcome.text == PIXEL


async def test_a_deadlock_is_stopped_and_a_busy_call_beside_it_is_spared(host):
    busy = "bash -c 'while ((SECONDS < 12)); do :; done'; echo finished"
    story = await run_on(host, AGENT, f"$ python3 -c '{DEADLOCK}'; true\n$ {busy}", tools=QUICK)
    assert sorted(story.calls) == [("0", "stopped"), ("1", "ok")]
    [stop] = story.outcome.stops
    assert (stop.evidence.finding, "finished" in story.outcome.text) == ("stuck", True)
    extended = [d for d in story.of(event.Decision) if (d.action, d.call) == ("extend", "1")]
    assert extended[0].evidence.finding == "working"


async def test_a_busy_command_agent_is_not_taken_for_a_silent_one(host):
    busy = "bash -c 'while ((SECONDS < 7)); do :; done'; echo finished"
    story = await run_on(host, SHELL, busy, limits=Limits(model_silence=2))
    assert (story.ending, story.outcome.attempts) == (("succeeded", "finished"), 1)


async def test_the_call_that_holds_the_memory_is_stopped(host):
    prompt = f"$ python3 -c '{HOG}'; true\n$ sleep 3"
    story = await run_on(host, AGENT, prompt, limits=Limits(memory_mb=100))
    assert sorted(story.calls) == [("0", "stopped"), ("1", "ok")]
    assert "over the limit of 100 MB" in story.outcome.text


async def test_after_a_silent_drop_the_lease_ends_the_tree_and_the_job_goes_on(host, monkeypatch):
    monkeypatch.setattr(connection, "LEASE_SECONDS", 3.0)
    async with open_supervisor(retry=Retry(backoff=0.5, attempts=2)) as supervisor:
        run = supervisor.start(Job(f"$ {TWICE}", agent=AGENT, cwd=host.project))
        await until((host.disk / "waiting").exists)
        await trio.sleep(4)  # A link that is alive renews the lease.
        assert "sleep 600" in host.processes()
        host.unplug()
        with trio.fail_after(3 + 4):
            await until(lambda: not host.processes())
        await trio.sleep(3)  # Finding the host away spends no attempt.
        host.plug()
        outcome = await run.wait()
    assert (outcome.status, outcome.text) == ("succeeded", "alone")


async def test_a_retry_that_comes_before_the_lease_is_over_does_not_overlap(host):
    async with open_supervisor(retry=Retry(backoff=0)) as supervisor:
        run = supervisor.start(Job(f"$ {TWICE}", agent=AGENT, cwd=host.project))
        await until((host.disk / "waiting").exists)
        below = psutil.Process().children(recursive=True)
        # While the host's end of the connection is stopped, it cannot learn that ours has gone.
        [relay] = [p for p in below if "i.readline" in " ".join(p.cmdline()) and p.name() != "ssh"]
        relay.parent().suspend()
        kill_ssh()
        with trio.fail_after(connection.LEASE_SECONDS / 2):
            outcome = await run.wait()
    assert (outcome.status, outcome.text, outcome.attempts) == ("succeeded", "alone", 2)


async def test_a_cancel_on_a_silent_link_is_bounded_and_says_what_it_could_not_confirm(host):
    async with open_supervisor() as supervisor:
        run = supervisor.start(Job(f"$ {TWICE}", agent=AGENT, cwd=host.project))
        with run.events() as channel:
            await until((host.disk / "waiting").exists)
            host.unplug()
            run.cancel()
            with trio.fail_after(15):
                said = [e.message async for e in channel if isinstance(e, event.Diagnostic)]
    assert (run.outcome.status, len(said)) == ("cancelled", 1)
    assert "far did not confirm" in said[0]


async def test_a_link_that_drops_during_the_check_is_tried_again(host):
    async with open_supervisor(retry=Retry(backoff=0)) as supervisor:
        run = supervisor.start(Job("$ true", agent=AGENT, cwd=host.project, check=TWICE))
        await until((host.disk / "waiting").exists)
        kill_ssh()
        outcome = await run.wait()
    assert (outcome.status, outcome.check_output) == ("succeeded", "alone")


def configure(host):
    config = host.folder / "config.toml"
    command = json.dumps(list(AGENT.command))
    config.write_text(f'[agents.far]\nkind = "native"\ncommand = {command}\nssh = "far"\n')
    return ["--config", str(config), "--store", str(host.folder / "store.db")]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
async def test_nothing_is_left_when_we_are_killed_and_a_rerun_goes_on(host, number):
    jobs = host.folder / "jobs.jsonl"
    jobs.write_text(json.dumps({"id": "a", "prompt": f"$ {TWICE}", "cwd": str(host.project)}))
    argv = [sys.executable, "-m", "supervisor", "batch", jobs, "--agent", "far", "--json"]
    argv += configure(host)
    process = await trio.lowlevel.open_process(argv, stdout=subprocess.DEVNULL)
    await until((host.disk / "waiting").exists)
    process.send_signal(number)
    with trio.fail_after(6):
        await process.wait()
        await until(lambda: not host.processes())
    assert not [p for p in psutil.process_iter(["name"]) if p.info["name"] == "ssh"]
    again = await trio.run_process(argv, capture_stdout=True)
    assert json.loads(again.stdout)["text"] == "alone"


async def test_while_we_are_suspended_the_tree_ends_and_afterwards_the_job_goes_on(host):
    program = (
        "from supervisor._os.host import connection; connection.LEASE_SECONDS = 3.0; "
        "from supervisor._cli import main; main()"
    )
    where = ["--agent", "far", "--cwd", host.project, *configure(host)]
    argv = [sys.executable, "-c", program, "run", f"$ {TWICE}", "--json", *where]
    process = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE)
    await until((host.disk / "waiting").exists)
    process.send_signal(signal.SIGSTOP)
    with trio.fail_after(3 + 4):
        await until(lambda: not host.processes())
    process.send_signal(signal.SIGCONT)
    async with process.stdout:
        outcome = json.loads(b"".join([chunk async for chunk in process.stdout]))
    assert (await process.wait(), outcome["text"], outcome["attempts"]) == (0, "alone", 2)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("unknown key", "Host key verification failed"),
        ("changed key", "Host key verification failed"),
        ("password", "Permission denied"),
        ("unplugged", "cannot reach far"),
        ("no python", "cannot run Python 3 on far"),
        ("no directory", "on far, there is no such directory"),
        ("no program", "cannot start absent: No such file or directory on far"),
    ],
)
async def test_what_cannot_work_fails_at_once_by_name_and_asks_nothing(host, fault, words):
    known_hosts = host.folder / "known_hosts"
    agent = SHELL
    if fault == "unknown key":
        known_hosts.write_text("")
    elif fault == "changed key":
        name = known_hosts.read_text().split()[0]
        known_hosts.write_text(f"{name} {(host.folder / 'user_key.pub').read_text()}")
    elif fault == "password":
        (host.folder / "user_key.pub").unlink()
    elif fault == "unplugged":
        host.unplug()
    elif fault == "no python":
        (host.home / ".bashrc").write_text("PATH=/nowhere")
    elif fault == "no directory":
        host.disk.rmdir()
    else:
        agent = Command(command=["absent"], ssh="far")
    before = known_hosts.read_text()
    outcome = (await run_on(host, agent, "true")).outcome
    assert (outcome.cause.kind, outcome.attempts) == ("launch", 1)
    assert words in outcome.cause.message
    assert known_hosts.read_text() == before


def test_doctor_checks_the_host_and_show_names_it(host):
    def supervisor(*arguments):
        result = CliRunner().invoke(cli, arguments, standalone_mode=False, catch_exceptions=False)
        return result.return_value, result.stdout

    options = configure(host)
    code, output = supervisor("doctor", *options)
    assert (code, "Host far: reached, with Python 3." in output) == (0, True)
    assert "what each thread waits for can be read" in output

    where = ["--agent", "far", "--cwd", str(host.project), "--json"]
    id = json.loads(supervisor("run", "$ true", *where, *options)[1])["id"]
    shown = supervisor("show", id, *options[2:])[1]
    assert "far" in shown and shell_agent.__file__ in shown

    config = host.folder / "config.toml"
    config.write_text(config.read_text().replace("python3", "absent"))
    code, output = supervisor("doctor", *options)
    assert (code, "no such program on far: absent" in output) == (1, True)
    host.unplug()
    code, output = supervisor("doctor", *options)
    assert (code, "cannot reach far" in output) == (1, True)
