"""The native agent, with real children."""

import json
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from supervisor import Job, Profile, Retry, open_supervisor
from supervisor._core.loops import WARN_AT
from supervisor.agents import Native
from supervisor.event import Diagnostic

EXAMPLE = Native(command=[sys.executable, Path(__file__).parents[2] / "examples/native_agent.py"])
QUICK = {"shell": Profile(floor=0.4, cold_start=0.4, ceiling=30)}
PRELUDE = """
import json, os, subprocess, sys
def emit(type, **fields): print(json.dumps({"type": type, **fields}), flush=True)
def hear(): return json.loads(sys.stdin.readline())
def begin():
    global hello, prompt
    hello = hear(); emit("hello", protocol=1); prompt = hear(); emit("ack", turn=prompt["turn"])
def end(text=None, **fields): emit("result", turn=prompt["turn"], text=text, **fields)
"""


def agent(script, **settings):
    source = f"{PRELUDE}{textwrap.dedent(script)}\nsys.stdin.read()"
    return Native(command=[sys.executable, "-ISc", source], **settings)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def run(agent, prompt="Work", *, tools=None, ask=None, **job):
    async with open_supervisor(tools=tools, ask=ask, retry=Retry(backoff=0)) as supervisor:
        return await supervisor.run(Job(prompt, agent=agent, **job))


def actions(outcome):
    return [stop.action for stop in outcome.stops]


async def test_the_example_loses_a_hung_line_and_goes_on():
    task = "$ tail -f /dev/null | cat\nThis line is prose.\n$ echo done"
    outcome = await run(EXAMPLE, task, tools={"sh": QUICK["shell"]})
    assert (outcome.text, outcome.calls, outcome.attempts) == ("done", 2, 1)
    assert (actions(outcome), outcome.stops[0].evidence.state) == (["stop"], "idle")


@pytest.mark.slow
async def test_the_example_keeps_a_line_that_is_late_but_working():
    busy = "$ timeout 1.5 sh -c 'while :; do echo x > file; done'; echo done"
    outcome = await run(EXAMPLE, busy, tools={"sh": Profile(floor=1, cold_start=1)})
    assert (outcome.text, outcome.stops) == ("done", ())


async def test_the_example_goes_on_from_its_checkpoint_after_a_crash():
    outcome = await run(EXAMPLE, "$ echo once >> file\n$ kill -9 $PPID\n$ cat file")
    assert (outcome.text, outcome.attempts) == ("once", 2)


@pytest.mark.slow
@pytest.mark.parametrize("own_session", [True, False])
async def test_a_named_process_is_ended_even_if_the_agent_ignores_the_stop(own_session):
    script = f"""
        begin()
        emit("call_start", call="1", tool="sh", command="hang")
        shell = subprocess.Popen(["sh", "-c", "sleep 600; true"], start_new_session={own_session},
                                 stdout=subprocess.PIPE)
        sibling = subprocess.Popen(["sleep", "600"])
        emit("call_progress", call="1", pid=shell.pid)
        shell.communicate()
        emit("call_end", call="1", status="error")
        end(f"the sibling's code is {{sibling.poll()}}")
    """
    outcome = await run(agent(script), tools=QUICK)
    assert (outcome.text, actions(outcome)) == ("the sibling's code is None", ["stop"])


@pytest.mark.parametrize("pid", ["os.getpid()", "os.getppid()", "int(os.environ['OTHER'])"])
async def test_a_pid_that_is_not_below_the_agent_is_never_touched(pid):
    script = f"""
        begin()
        emit("call_start", call="1", tool="sh", command="hang", pid={pid})
        hear(); emit("call_end", call="1"); end("done")
    """
    with psutil.Popen(["sleep", "600"]) as other:
        try:
            outcome = await run(agent(script), tools=QUICK, env={"OTHER": str(other.pid)})
            assert other.poll() is None
        finally:
            other.kill()
    assert (outcome.text, outcome.attempts) == ("done", 1)
    assert outcome.stops[0].evidence.state == "unknown"


async def test_what_the_agent_is_given(tmp_path):
    (tmp_path / "a.gif").write_bytes(b"GIF89a")
    script = "begin(); end([hello, prompt['images'], sys.argv[1:], os.environ['A']])"
    given = {"model": "m", "resume": "c", "args": ["-x"], "limits": {"cost": 2}}
    outcome = await run(agent(script, env={"A": "b"}), images=["a.gif"], **given)
    assert json.loads(outcome.text) == [
        {"type": "hello", "protocol": 1, "conversation": "c", "model": "m", "budget": 2},
        [{"path": str(tmp_path / "a.gif"), "media_type": "image/gif", "data": "R0lGODlh"}],
        ["-x"],
        "b",
    ]


@pytest.mark.parametrize(
    ("fields", "attended", "answer"),
    [("question='Colour?'", True, "blue"), ("question='Colour?'", False, None), ("", True, None)],
)
async def test_every_question_is_answered(fields, attended, answer):
    async def ask(request):
        return {"Colour?": "blue"}[request.question]

    script = f"begin(); emit('ask', request=7, {fields}); end(hear())"
    heard = json.loads((await run(agent(script), ask=ask if attended else None)).text)
    assert (heard["type"], heard["request"], heard["text"]) == ("answer", 7, answer)


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("emit('hello', protocol=2)", "launch", "it speaks protocol 2"),
        ("emit('error', kind='login', message='no key'); sys.exit(1)", "login", "no key"),
        ("begin(); end(error={'kind': 'rejected', 'message': 'no'})", "rejected", "no"),
        ("begin(); end('fine', error='it broke')", "error", "it broke"),
        ("begin(); end(error={'kind': 'cancelled'})", "error", "did not say why"),
        ("begin(); end('half', stopped=True)", "error", "was stopped"),
        ("begin(); sys.exit('out of cheese')", "crash", "out of cheese"),
        ('begin(); print(\'{"type": "result", "tu\', end=\'\'); sys.exit()', "crash", "code 0"),
    ],
)
async def test_failures(script, kind, words):
    outcome = await run(agent(script), attempts=1)
    assert (outcome.status, outcome.cause.kind) == ("failed", kind)
    assert words in outcome.cause.message


async def test_an_agent_that_never_greets():
    outcome = await run(agent(""), attempts=1, limits={"startup": 0.2})
    assert outcome.cause.message.endswith("while waiting for its hello")


async def test_noise_is_passed_on_and_a_huge_line_is_read():
    script = """
        print("Welcome!"); begin(); emit("telemetry"); emit("text", text=7)
        emit("thinking", text="hmm"); emit("usage", input=3, output=4, cost=0.5, model="m")
        end("x" * 10_000_000)
    """
    async with open_supervisor() as supervisor:
        job = supervisor.start(Job("Work", agent=agent(script)))
        with job.events() as events:
            notes = [event.message async for event in events if isinstance(event, Diagnostic)]
        assert (await job.checkpoint()).thinking == "hmm"
    assert [note[:14] for note in notes] == ["stray output: ", "unknown event:", "an event could"]
    assert (len(job.outcome.text), job.outcome.tokens.total, job.outcome.cost) == (10**7, 7, 0.5)
    assert job.outcome.model == "m"


async def test_a_loop_is_warned_of_with_a_note():
    script = f"""
        begin()
        for n in range({WARN_AT}):
            emit("call_start", call=str(n), tool="sh", command="ls"); emit("call_end", call=str(n))
        end(hear()["text"])
    """
    assert "the same call" in (await run(agent(script))).text
