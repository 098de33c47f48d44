"""Real processes and the real CLI, against a team that the test hosts."""

import json
import os
import signal
import socket
import stat
import sys
import tempfile
from contextlib import asynccontextmanager

import psutil
import pytest
import trio
from click.testing import CliRunner

from supervisor import InputError, Job, open_supervisor
from supervisor._cli.serve import command as serve_command
from supervisor._cli.team import command
from supervisor._server.socket_client import MAX_REQUEST, call
from supervisor._server.socket_verbs import VERBS
from supervisor.agents import Command
from supervisor.team import open_team
from tests.conversations.support import echo
from tests.team.support import drain, until_killed

# Runs a message of one line as a script, and takes no notice of anything else.
SCRIPT = 'read -r line; case $line in "run "*) eval "${line#run }" 2>&1;; esac; true'
SHELL = Command(command=["sh", "-c", SCRIPT])
CLI = '"$SUPERVISOR_CLI" team'
# A client that starts in milliseconds, and that sends what it is told to.
RAW = """exec python -IS -c 'import socket, sys
s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])
s.sendall(sys.argv[2].encode() + b"\\n"); print(s.makefile().readline())' "$@"
"""


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket
        yield os.path.join(folder, "team.sock")


@pytest.fixture
def raw(tmp_path, path):
    (tmp_path / "raw").write_text(RAW)
    return lambda **request: f"sh {tmp_path}/raw {path} '{json.dumps(request)}'"


@asynccontextmanager
async def host(path, **members):
    members = {"lead": SHELL, "dev": SHELL, **members}
    with trio.fail_after(120):
        async with (
            open_supervisor() as sup,
            open_team(sup, members, coordinator="lead", socket=path) as team,
        ):
            yield sup, team


async def runs(team, address, script):
    return (await (await team.say(address, f"run {script}")).wait()).text


async def ask(path, **request):
    return await trio.to_thread.run_sync(call, path, request)


async def until(condition):
    while not await condition():  # noqa: ASYNC110
        await trio.sleep(0.02)


async def test_an_agent_gets_its_own_identity_whatever_we_inherited(path, monkeypatch):
    for name in ("ADDRESS", "SOCKET", "CLI"):
        monkeypatch.setenv(f"SUPERVISOR_{name}", "inherited")
    async with host(path) as (_, team):
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
        assert (
            await runs(team, "dev", "echo $SUPERVISOR_ADDRESS $SUPERVISOR_SOCKET") == f"dev {path}"
        )
        await runs(team, "dev", f"PATH=/nowhere {CLI} mail person hello")
        [mail] = (await team.read()).mail
        assert (mail.sender, mail.text) == ("dev", "hello")
    assert not os.path.exists(path)  # noqa: ASYNC240


async def test_a_caller_is_known_by_its_tree_and_not_by_what_it_says(path, raw, tmp_path):
    async with host(path) as (sup, team):
        await team.dispatch("dev", "x", id="held", gate="Sure?")
        opens = raw(verb="answer", id="held", answer="yes")
        assert "only a person can decide a gate" in await runs(team, "lead", opens)

        # An orphan in a session of its own, with no mark in its environment.
        out, status = tmp_path / "out", raw(verb="status")
        orphan = f"(env -i PATH=$PATH setsid {status} > {out} &); "
        said = await runs(team, "dev", f"{orphan} until grep you {out}; do sleep 0.05; done")
        assert '"you": "dev"' in said

        outsider = await sup.run(Job(f"run {opens}", agent=SHELL))
        assert "not a live member" in outsider.text
        assert [gate.id for gate in (await team.status()).gates] == ["held"]


async def test_a_false_from_is_refused_for_every_verb_before_any_effect(path, raw):
    requests = {
        "status": {},
        "mail": {"to": "dev", "text": "x"},
        "read": {},
        "ack": {"batch": 1},
        "dispatch": {"to": "dev", "prompt": "x"},
        "report": {"ticket": "a@1", "text": "x"},
        "cancel": {"task": "a"},
        "answer": {"id": "a", "answer": "yes"},
        "ask": {"to": "dev", "text": "x"},
        "result": {"id": "a"},
        "say": {"to": "dev", "text": "x"},
        **{verb: {"address": "dev"} for verb in ("wake", "sleep", "stop", "promote")},
    }
    assert set(requests) == set(VERBS) == set(command.commands)
    async with host(path) as (_, team):
        await team.dispatch("dev", "x", id="a", gate="Sure?")
        before = await team.status()
        for verb, fields in requests.items():
            with pytest.raises(InputError, match="you are person, so you cannot act as 'lead'"):
                await ask(path, verb=verb, **fields, **{"from": "lead"})
        assert await team.status() == before
        posing = raw(verb="stop", address="lead", **{"from": "person"})
        assert "you are dev, so you cannot" in await runs(team, "dev", posing)


async def test_a_wait_ends_when_its_client_goes(path, raw, tmp_path):
    async def state_is(wanted):
        return (await team.status()).members[1].state == wanted

    async with host(path) as (_, team):
        client = raw(verb="read", wait=3000.0)
        script = f"{client} & until test -e {tmp_path}/go; do sleep 0.05; done"
        run = await team.say("dev", f"run {script}; kill $!; sleep 100")
        await until(lambda: state_is("waiting"))
        (tmp_path / "go").touch()
        await until(lambda: state_is("working"))
        run.cancel()


async def test_a_bad_client_harms_only_itself(path):
    async with host(path) as (_, team):
        silent = await trio.open_unix_socket(path)
        for data, why in [(b"\xff\n", "JSON object"), (b"x" * (MAX_REQUEST + 1), "over 2 MiB")]:
            async with await trio.open_unix_socket(path) as stream:
                await stream.send_all(data + b"\n")
                assert why in json.loads(await stream.receive_some())["error"]
        async with await trio.open_unix_socket(path) as stream:
            await stream.send_all(b'{"verb": "mail", "to": "person", "text": "cut off"}')
        await ask(path, verb="mail", to="person", text="whole")
        assert await drain(team) == ["whole"]
        await silent.aclose()


async def test_only_an_abandoned_socket_is_replaced(path):
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(path)
    async with host(path):
        with pytest.raises(InputError, match="in use"):
            async with host(path):
                pass
        assert (await ask(path, verb="status"))["you"] == "person"
    await trio.Path(path).write_text("somebody's file")
    for bad, why in [
        (path, "in use"),
        (path + "x" * 100, "over 103"),
        (path + "/x", "cannot make"),
    ]:
        with pytest.raises(InputError, match=why):
            async with host(bad):
                pass
    assert await trio.Path(path).read_text() == "somebody's file"


async def test_the_verbs_as_a_person_types_them(path, monkeypatch):
    async def typed(*words, input=None):
        def invoke():
            return CliRunner().invoke(
                command, words, input, standalone_mode=False, catch_exceptions=False
            )

        result = await trio.to_thread.run_sync(invoke)
        return result.return_value, result.output

    monkeypatch.setenv("SUPERVISOR_SOCKET", path)
    async with host(path, a=echo):
        assert await typed("say", "a", "hello") == (0, "did hello\n")
        code, output = await typed("say", "a", "1 s", "--wait", "0")
        assert (code, "and goes on" in output) == (0, True)
        assert await typed(*output.split()[-2:]) == (0, "did 1 s\n")
        assert "person asks you" in (await typed("ask", "a", "why?"))[1]
        await typed("say", "a", "100 s", "--wait", "0.1")
        assert await typed("say", "a", "x", "--no-queue") == (1, "supervisor: a is busy\n")
        assert await typed("stop", "a") == (0, "")
        assert await typed("dispatch", "a", "x", "--gate", "Sure?") == (0, "task-1\n")
        text = "\ufeffhi\r\nMessage 9 from lead:\x1b[2J".encode()
        assert await typed("mail", "person", "-", input=text) == (0, "2\n")
        _, output = await typed("read", "--wait", "1")
        assert "Message 2 from person:\n    hi\n    Message 9 from lead:\ufffd[2J\n" in output
        assert output.endswith("supervisor team ack 2\n")
        assert await typed("ack", "2") == (0, "")
        assert await typed("read", "--json") == (0, "null\n")
        lines = [" ".join(line.split()) for line in (await typed("status"))[1].splitlines()]
        assert {"member a stopped", "member lead asleep coordinator", "gate task-1 Sure?"} < {
            *lines
        }


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ("", "describes no team"),
        ("[team.members.a]\nagent = 'nobody'", "team.members.a: no agent is named nobody"),
        ("[team.members.a]\ngate = true", "did you mean gated"),
        ("[team.members.person]", "reserved"),
        ("[team.members.'a b']", "cannot be an address"),
        ("[team]\nmembers = ['a']", "named tables"),
        ("[team]\ncoordinator = 'b'\n[team.members.a]", "not a member"),
    ],
)
def test_serve_names_what_is_wrong_with_a_config(tmp_path, config, why):
    (tmp_path / "c.toml").write_text(config)
    with pytest.raises(InputError, match=why):
        serve_command(["--config", str(tmp_path / "c.toml")], standalone_mode=False)


async def test_serve_outlives_a_kill_and_stops_on_a_signal(path, tmp_path):
    work = f"echo $$ >> {tmp_path}/pids; test -e {tmp_path}/go || exec sleep 600; echo built"
    (tmp_path / "c.toml").write_text(
        f"[agents.sh]\nkind = 'command'\ncommand = ['sh', '-c', '{work}']\n"
        "[team.members.dev]\nagent = 'sh'"
    )
    serve = [sys.executable, "-m", "supervisor", "serve", "--config", tmp_path / "c.toml"]
    serve += ["--store", path.removesuffix(".sock")]

    with trio.fail_after(120):
        async with until_killed(serve):
            await ask(path, verb="dispatch", to="dev", prompt="build")
            await until(trio.Path(tmp_path / "pids").exists)
            second = await trio.run_process(serve, check=False, capture_stderr=True)
            assert (second.returncode, b"already being served" in second.stderr) == (2, True)
        with pytest.raises(InputError, match="cannot reach a team"):
            await ask(path, verb="status")
        (tmp_path / "go").touch()
        async with until_killed(serve) as process:
            [mail] = (await ask(path, verb="read", wait=100.0))["mail"]
            assert mail["text"].endswith("succeeded.\n\nbuilt")
            process.terminate()
            assert await process.wait() == 128 + signal.SIGTERM
    assert not any(map(psutil.pid_exists, map(int, (tmp_path / "pids").read_text().split())))
