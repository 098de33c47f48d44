"""What every adapter must do, checked through the real runtime. It needs no test framework.

Rig your agent, or a fake that speaks its protocol, to act as an entry of `SCENARIOS` says, and
pass it to `check`. Leave out the scenarios that your protocol cannot express.
"""

import secrets
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from .._core.checkpoint import Checkpoint
from .._core.events import Text
from .._core.outcome import Outcome
from .._core.settings import Limits, Profile, Retry
from .._os import tree
from .._runtime.jobs.spec import Job
from .._runtime.supervisor import Supervisor, open_supervisor, runner_of
from ..agents import Agent

__all__ = ["SCENARIOS", "check"]

SCENARIOS: Mapping[str, str] = {
    "answer": "Answer `pong`.",
    "echo": "Answer each message with exactly its text.",
    "call": "Run the shell call `echo hello`, whose result is `hello`. Answer `pong`.",
    "failed_call": "Run a shell call that fails with the result `boom`. End the turn with no text.",
    "allowed": "Ask permission for a shell call. If it is given, run the call and answer `pong`.",
    "denied": "Ask permission for a shell call. If it is refused, answer `refused`.",
    "hung_call": "Start a shell call that never ends. Once it is stopped, answer `pong`.",
    "stall": "Acknowledge the message and say nothing. Answer `pong` to one that holds `<task>`.",
    "crash": "Acknowledge the message and die. Answer `pong` to one that holds `<task>`.",
    "cancel": "Say `working`, and never end the turn.",
    "mute": "Start, and never acknowledge anything.",
    "gone": "Say that the conversation `gone` is unknown. In a new one, answer `pong`.",
}
"""What the agent must do, by name. The prompt begins `conformance NAME`."""

_AMPLE = 60.0  # for each limit that a scenario is not about
# Past what an argument can hold, with characters at which a careless reader splits lines.
_AWKWARD = 'a "quoted" \\ é 🙂 \u2028 \x85 \n' * 8_000


async def check(agent: Agent, scenario: str, *, patience: float = 0.5) -> None:
    """Raise `AssertionError` unless the job goes as it should, and leaves no process.

    `patience` is the seconds after which the scenario's hang is looked at.
    """
    if scenario not in SCENARIOS:
        raise ValueError(f"scenario must be one of {', '.join(SCENARIOS)}, not {scenario!r}")
    mark = f"SUPERVISOR_CONFORMANCE_{secrets.token_hex(8)}"
    limits = Limits(
        startup=patience if scenario == "mute" else _AMPLE,
        model_silence=patience if scenario == "stall" else _AMPLE,
        total=_AMPLE + 10 * patience,
    )
    quick = Profile(floor=patience, cold_start=patience, ceiling=2 * patience)
    with tempfile.TemporaryDirectory(prefix="supervisor-conformance-") as folder:
        job = Job(f"conformance {scenario}", agent=agent, cwd=folder, env={mark: "1"})
        async with open_supervisor(
            tools={"shell": quick} if scenario == "hung_call" else {},
            limits=limits,
            retry=Retry(backoff=0),
        ) as supervisor:
            await _CHECKS[scenario](supervisor, job)
        left = await runner_of(supervisor).services.clock.run_blocking(lambda: tree.marked(mark))
        _same("the processes left", left, [], None)


def _same(what: str, actual: object, wanted: object, outcome: Outcome | None) -> None:
    if actual != wanted:
        raise AssertionError(f"{what}: {actual!r:.200}, not {wanted!r:.200}\n{outcome!r:.2000}")


def _expect(outcome: Outcome, **wanted: object) -> None:
    """`cause` stands for its kind, and `stops` for the set of their actions."""
    actual: dict[str, Any] = attrs.asdict(outcome, recurse=False)
    actual["text"] = outcome.text.strip()
    actual["cause"] = outcome.cause and outcome.cause.kind
    actual["stops"] = {stop.action for stop in outcome.stops}
    for name, value in wanted.items():
        _same(f"the outcome's {name}", actual[name], value, outcome)


def _expect_pong(outcome: Outcome, **wanted: object) -> None:
    _expect(outcome, **{"status": "succeeded", "text": "pong", "attempts": 1, **wanted})


async def _run(supervisor: Supervisor, job: Job, **changes: Any) -> tuple[Outcome, Checkpoint]:
    run = supervisor.start(attrs.evolve(job, **changes))
    return await run.wait(), await run.checkpoint()


async def _answer(supervisor: Supervisor, job: Job) -> None:
    _expect_pong(await supervisor.run(job), calls=0, stops=set())


async def _echo(supervisor: Supervisor, job: Job) -> None:
    chat = await supervisor.conversation("echo", agent=job.agent, cwd=job.cwd, env=job.env)
    for text in (f"{job.prompt} {_AWKWARD}.", f"{job.prompt} again"):
        _expect_pong(await chat.send(text).wait(), text=text, stops=set())


async def _call(supervisor: Supervisor, job: Job) -> None:
    outcome, checkpoint = await _run(supervisor, job)
    _expect_pong(outcome, calls=1, stops=set())
    calls = [
        (r.call.kind, "echo hello" in (r.call.command or ""), r.status, "hello" in r.result)
        for r in checkpoint.calls
    ]
    wanted = [("shell", True, "ok", True)]
    _same("the call's kind, command, status and result", calls, wanted, outcome)


async def _failed_call(supervisor: Supervisor, job: Job) -> None:
    outcome, _ = await _run(supervisor, job, attempts=1)
    _expect(outcome, status="failed", cause="empty")
    _same("the cause quotes the failure", "boom" in str(outcome.cause), True, outcome)


async def _allowed(supervisor: Supervisor, job: Job) -> None:
    agent = attrs.evolve(job.agent, permissions="allow")
    outcome, checkpoint = await _run(supervisor, job, agent=agent)
    _expect_pong(outcome)
    _same("the calls", [record.status for record in checkpoint.calls], ["ok"], outcome)


async def _denied(supervisor: Supervisor, job: Job) -> None:
    agent = attrs.evolve(job.agent, permissions="deny")
    outcome, checkpoint = await _run(supervisor, job, agent=agent)
    _expect(outcome, status="blocked", cause="denied", text="refused")
    _same("the calls", [record.status for record in checkpoint.calls], ["denied"], outcome)


async def _hung_call(supervisor: Supervisor, job: Job) -> None:
    outcome, checkpoint = await _run(supervisor, job)
    rung = min(job.agent.rungs)
    _expect_pong(outcome, attempts=1 if rung < 3 else 2)
    if rung < 3:
        _expect(outcome, stops={"stop"} if rung == 1 else {"stop", "interrupt"})
    _same("the calls cut off", [r.status for r in checkpoint.cut_off], ["stopped"], outcome)


async def _stall(supervisor: Supervisor, job: Job) -> None:
    outcome = await supervisor.run(job)
    if job.agent.can_interrupt:
        _expect_pong(outcome, stops={"interrupt"})
    else:
        _expect_pong(outcome, stops={"end_process"}, attempts=2)


async def _crash(supervisor: Supervisor, job: Job) -> None:
    outcome = await supervisor.run(job)
    _expect_pong(outcome, attempts=2)
    _same("it took a limit to notice", outcome.elapsed >= _AMPLE, False, outcome)


async def _cancel(supervisor: Supervisor, job: Job) -> None:
    run = supervisor.start(job)
    with run.events() as events:
        async for event in events:
            if isinstance(event, Text) and "working" in run.text_so_far:
                run.cancel()
    _expect(await run.wait(), status="cancelled", text="working")


async def _mute(supervisor: Supervisor, job: Job) -> None:
    outcome, _ = await _run(supervisor, job, attempts=1)
    _expect(outcome, status="failed", cause="startup")


async def _gone(supervisor: Supervisor, job: Job) -> None:
    outcome, _ = await _run(supervisor, job, resume="gone", attempts=1)
    _expect_pong(outcome)
    _same("the old id is kept", outcome.conversation_id == "gone", False, outcome)


_CHECKS: Mapping[str, Callable[[Supervisor, Job], Awaitable[None]]] = {
    name: globals()[f"_{name}"] for name in SCENARIOS
}
