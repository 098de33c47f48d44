"""The steps of a script. Times are in seconds, on Trio's clock."""

import math
from typing import Literal

import trio

from .._core.background import Task, TaskKind
from .._core.calls import Kind, ToolCall
from .._core.errors import InputError, check_type, check_word
from .._core.outcome import CauseKind, Tokens
from ..agents import AgentError
from ._looks import Looks
from ._scripted import ScriptedSession, Step, Work, end_of_turn

Yields = Literal["stop", "interrupt", "nothing"]
"""The first stop that frees a step: that of its call, an interrupt of its turn, or ``nothing``
short of ending the agent.
"""


def _check_amounts(**amounts: float | None) -> None:
    """A step that raised would only be a failed attempt, and the next would go on past it."""
    for name, amount in amounts.items():
        if amount is not None and not (isinstance(amount, int | float) and amount >= 0):
            raise InputError(f"{name} must be a number of 0 or more, not {amount!r:.60}")


def _check_texts(**texts: str) -> None:
    for name, text in texts.items():
        check_type(name, text, str)


def say(text: str) -> Step:
    """The model says this. What it says after its last call is its answer."""
    check_type("text", text, str)

    async def step(session: ScriptedSession) -> None:
        session.report.text(text)

    return step


def ask(question: str) -> Step:
    """The model asks a person, and waits. What it is told goes into `Scripted.answers`."""
    check_type("question", question, str)

    async def step(session: ScriptedSession) -> None:
        session.agent.answers.append(await session.report.ask(question))

    return step


def next_turn() -> Step:
    """The steps after this answer a conversation's next message."""
    return end_of_turn


def think(seconds: float) -> Step:
    """A long thought, with a word of it every ten seconds."""
    _check_amounts(seconds=seconds)

    async def step(session: ScriptedSession) -> None:
        for _ in range(math.ceil(seconds / 10)):
            session.report.thinking("hmm ")
            await trio.sleep(seconds / math.ceil(seconds / 10))

    return step


def spend(*, input: int = 0, output: int = 0, cost: float | None = None) -> Step:
    """The model uses these tokens, at this cost in US dollars."""
    _check_amounts(input=input, output=output, cost=cost)

    async def step(session: ScriptedSession) -> None:
        session.report.usage(Tokens(input, output), cost)

    return step


def call(
    command: str = "true",
    seconds: float = 1.0,
    *,
    tool: str = "shell",
    kind: Kind = "shell",
    result: str = "",
    fails: bool = False,
    looks: Looks = "idle",
    timeout: float | None = None,
    needs_permission: bool = False,
    yields_to: Yields = "stop",
) -> Step:
    """A tool call that takes `seconds`, and gives back `result`.

    It ends as an error if it `fails`. `timeout` is the one that it declares. With
    `needs_permission` it is first requested, and is left out if that is refused. `looks` is what
    its processes show, and `yields_to` what it takes to free it.
    """
    _check_texts(command=command, tool=tool, result=result)
    _check_amounts(seconds=seconds, timeout=timeout)
    check_word("kind", kind, Kind)
    check_word("looks", looks, Looks)
    check_word("yields_to", yields_to, Yields)

    async def step(session: ScriptedSession) -> None:
        report, id = session.report, session.step_id
        shell = command if kind == "shell" else None
        made = ToolCall(id, tool, {"command": command}, kind, shell, timeout)
        if needs_permission and not await report.permit(made):
            return
        report.call_started(made)
        work = session.begin(id, Work(looks, seconds, survives_stop=yields_to != "stop"))
        session.survives_interrupt = yields_to == "nothing"
        foreground = trio.CancelScope()
        if kind == "shell":
            work.foreground = foreground
        try:
            with work.scope, foreground:
                await trio.sleep(seconds)
        except BaseException:
            del session.work[id]
            raise
        finally:
            session.survives_interrupt = False
        if foreground.cancelled_caught:
            work.scope = trio.CancelScope()
            report.call_moved(id)
            session.nursery.start_soon(finish_in_background, session, id)
        else:
            finish(session, id)

    async def finish_in_background(session: ScriptedSession, id: str) -> None:
        work = session.work[id]
        with work.scope:
            await work.finish_in_background()
        finish(session, id)
        session.report.task_updated(id, "ended")

    def finish(session: ScriptedSession, id: str) -> None:
        was_stopped = session.work.pop(id).scope.cancelled_caught
        session.report.call_ended(id, "error" if fails or was_stopped else "ok", result)

    return step


def hang(
    command: str = "hang",
    *,
    tool: str = "shell",
    kind: Kind = "shell",
    looks: Looks = "idle",
    yields_to: Yields = "stop",
) -> Step:
    """A call that never returns."""
    return call(command, math.inf, tool=tool, kind=kind, looks=looks, yields_to=yields_to)


def stall(seconds: float = math.inf, *, yields_to: Yields = "interrupt") -> Step:
    """The model says nothing, by default for ever."""
    _check_amounts(seconds=seconds)
    check_word("yields_to", yields_to, Yields)

    async def step(session: ScriptedSession) -> None:
        session.survives_interrupt = yields_to == "nothing"
        await trio.sleep(seconds)
        session.survives_interrupt = False

    return step


def chatter(seconds: float = math.inf, *, every: float = 5.0) -> Step:
    """The agent prints status lines, while its model says nothing."""
    _check_amounts(seconds=seconds, every=every)
    if not every:
        raise InputError("every must be above 0, or time would never pass")

    async def step(session: ScriptedSession) -> None:
        with trio.move_on_after(seconds):
            while True:
                session.report.diagnostic("still here")
                await trio.sleep(every)

    return step


def background(
    description: str, seconds: float = math.inf, *, kind: TaskKind = "shell", looks: Looks = "idle"
) -> Step:
    """Start work that the script does not wait for: a shell, a monitor or an agent."""
    _check_texts(description=description)
    _check_amounts(seconds=seconds)
    check_word("kind", kind, TaskKind)
    check_word("looks", looks, Looks)

    async def live(session: ScriptedSession, id: str, work: Work) -> None:
        with work.scope:
            await work.finish_in_background()
        del session.work[id]
        session.report.task_updated(id, "ended")

    async def step(session: ScriptedSession) -> None:
        id = session.step_id
        work = session.begin(id, Work(looks, seconds))
        session.report.task_started(Task(id, kind, description))
        session.nursery.start_soon(live, session, id, work)

    return step


def crash(exit_code: int = 1) -> Step:
    """The agent dies. A negative code is a signal."""
    check_type("exit_code", exit_code, int)

    async def step(session: ScriptedSession) -> None:
        session.exit_code = exit_code
        session.nursery.cancel_scope.cancel()
        await trio.sleep_forever()

    return step


def fail(kind: CauseKind = "error", message: str = "", *, resets_at: float | None = None) -> Step:
    """The turn ends with a failure, such as "provider" for an outage."""
    _check_texts(message=message)
    _check_amounts(resets_at=resets_at)
    check_word("kind", kind, CauseKind)

    async def step(session: ScriptedSession) -> None:
        raise AgentError(kind, message or f"a scripted {kind} failure", resets_at=resets_at)

    return step
