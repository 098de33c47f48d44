"""An agent that is an async function."""

import contextvars
import functools
import inspect
import itertools
import math
import os
import shlex
import subprocess
import warnings
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, ClassVar, TypeVar

import attrs
import trio

from .._core.calls import CallStatus, Kind, ToolCall, as_text
from .._core.diagnosis.evidence import Sample
from .._core.errors import InputError, check_type, first_of, is_async
from .._core.outcome import Cause, Outcome, Tokens
from .._core.plain import safe_repr, snapshot
from .._os import tree
from .._os.measuring import TABLE_AGE, measure
from .._watchdog.containing import containing
from .._watchdog.context import run_in_context
from .._watchdog.nursery import open_quiet_nursery
from .._watchdog.watchdog import REMOTE_KINDS, CallTooSlowError
from ._host import Host, Scope, enter_span
from ._interface import Agent, AgentError, Image, Launch, Message, Report, Session
from ._own_process import OwnProcess
from ._process import place_for

T = TypeVar("T")

RESULT_CHARACTERS = 4000

_NEEDS_ASYNCIO = "the agent uses asyncio, so open its supervisor with supervisor.aio"
_NEEDS_TRIO = "the agent uses Trio, so open its supervisor with supervisor.open_supervisor"
# What each library says when its code runs under the other. It has no class of error for that.
_WRONG_LOOP = {
    "no running event loop": _NEEDS_ASYNCIO,
    "There is no current event loop": _NEEDS_ASYNCIO,
    "trio.run received unrecognized yield": _NEEDS_ASYNCIO,
    "must be called from async context": _NEEDS_TRIO,
}


class _CutOff(BaseException):
    """Ends code that would begin a call past its job's cap, or after its attempt was cut off.

    It is no `Exception`, or a loop that catches each call's failure would spin for ever.
    """


@attrs.define
class _Turn:
    """One run of the function. A thread or a task that it began can outlive it.

    What such code reports must not reach the next attempt, or another sender's turn.
    """

    is_over: bool = False
    was_cut_off: bool = False

    def unless_over(self, report: Callable[[T], object], value: T) -> None:
        if not self.is_over:
            report(value)


@attrs.define
class _Body:
    """The code inside one `tool_call` block, which is stopped by cancelling it."""

    scope: Scope
    kind: Kind
    why_stopped: str = ""
    pid: int | None = None
    process: OwnProcess | None = None


@attrs.define
class OpenCall:
    """A call that is being supervised. `Context.tool_call` gives one."""

    _session: "FunctionSession" = attrs.field(repr=False)
    _call: ToolCall
    _body: _Body = attrs.field(repr=False)
    result: Any = attrs.field(default=None, init=False)
    """Set this to have it kept in the checkpoint. Anything but a string is kept as JSON."""

    def progress(self) -> None:
        """Say that the call is getting somewhere."""
        self._session.host.call(self._session.report.call_progress, self._call.id)

    def attach(self, pid: int) -> None:
        """Name the child process that does this call's work.

        It and its descendants are then diagnosed as any agent's shell is, and are ended if the
        call is stopped or its job is cut off. A process that is not a descendant of this one is
        ignored.
        """
        check_type("pid", pid, int)
        self._body.pid = pid

    async def permit(self) -> bool:
        """Whether the agent's permissions let this call go on. Its clock stops meanwhile."""
        return await self._session.host.wait(partial(self._session.report.permit, self._call))


class Context:
    """The one argument of a function agent.

    It belongs to one run of the function. If a thread or a task outlives that run, what it says or
    saves is dropped. Its next `tool_call` ends it with a `BaseException` if the run was cut off,
    and otherwise is not supervised.
    """

    def __init__(self, session: "FunctionSession", message: Message) -> None:
        self._session = session
        self._turn = session.latest_turn
        self._report = session.report
        self._host = session.host
        self.job: str = message.job
        """The job's id."""
        self.attempt: int = message.attempt
        """The number of this attempt, from 1."""
        self.task: str = message.task
        """The job's prompt."""
        self.prompt: str = message.text
        """The task or, on a later attempt, a note for a model that also holds the checkpoint."""
        self.checkpoint = message.checkpoint
        """What earlier attempts did, or None on the first."""
        if self.checkpoint:
            # What the function does to its state must not count until it saves again.
            state, _ = snapshot(self.checkpoint.state)
            self.checkpoint = attrs.evolve(self.checkpoint, state=state)
        self.history: tuple[tuple[str, Outcome], ...] = message.history
        """In a conversation, about the last 100 messages with their outcomes, oldest first."""
        self.images: tuple[Image, ...] = message.images
        """The job's images."""
        self.cwd: str = session.launch.cwd
        """The directory to work in. For a job with a worktree, it is in that."""
        self.env: Mapping[str, str] = session.launch.env
        """The variables that the job adds to the environment."""
        self.model: str | None = session.launch.model
        """The model that the job asks for, if any."""

    def say(self, text: str) -> None:
        """Add to what the agent has said. If the function returns nothing, what it said after its
        last call is its answer.
        """
        self._host.call(self._turn.unless_over, self._report.text, text)

    def think(self, text: str) -> None:
        """Add to what the agent has thought."""
        self._host.call(self._turn.unless_over, self._report.thinking, text)

    def save(self, state: Any) -> None:
        """Keep a copy of `state`, which the next attempt finds as ``checkpoint.state``.

        Save only what JSON can hold. Anything else, such as a date or a key that is a number, gives
        a `RuntimeWarning`, because after a restart it would come back as text. A tuple comes back
        as a list. To wait until it is on disk, use `flush`.
        """
        state, unfit = snapshot(state)
        self._host.call(self._turn.unless_over, self._report.save, state)
        if unfit:
            warnings.warn(
                f"ctx.save was given {unfit}, which JSON cannot hold. After a restart it will "
                "come back as text.",
                RuntimeWarning,
                stacklevel=2,
            )

    async def flush(self) -> None:
        """Wait until the saved state and the calls so far would survive a kill.

        `save` only queues its write. Flush before a side effect that must not be repeated blindly,
        inside its `tool_call`: after a kill, that call is then in `checkpoint.cut_off`. Flush after
        the block, and it is in `checkpoint.calls`. This raises `~supervisor.StoreError` if the
        store cannot be written.
        """
        await self._host.wait(self._report.flush)

    def spend(self, *, input: int = 0, output: int = 0, cost: float | None = None) -> None:
        """Count tokens, and their cost in US dollars."""
        for amount in (input, output, cost or 0):
            if not 0 <= amount < math.inf:
                raise ValueError(f"expected an amount, not {amount!r}")
        self._session.spend(Tokens(input, output), cost)

    async def ask(self, question: str) -> str | None:
        """Put a question to a person, and return the answer, or None if nobody gave one."""
        return await self._host.wait(partial(self._report.ask, question))

    async def run_process(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        *,
        shell: bool = False,
        stdin: bytes = b"",
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        tool: str = "shell",
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a command as one call of the kind ``shell``, with the diagnosis and a learned
        deadline.

        `command` is a list of words or, with `shell`, a string for ``/bin/sh``. `cwd` starts at the
        job's directory, `env` adds to the job's environment, and `tool` is the name by which
        profiles know the call. However this ends, nothing that the command started is left.

        Any exit code is returned, with the last 16 MiB of each stream as bytes. A program that
        cannot be started raises `OSError`. If the call is stopped, `~supervisor.CallTooSlowError`
        says why and where.
        """
        check_type("stdin", stdin, bytes)
        if isinstance(command, str) != shell or not command:
            raise InputError("command must be a list of words or, with shell=True, a string")
        words = command if isinstance(command, str) else [os.fspath(word) for word in command]
        line = words if isinstance(words, str) else shlex.join(words)
        argv = ["/bin/sh", "-c", words] if isinstance(words, str) else words
        folder = os.path.join(self.cwd, cwd or "")
        process = self._host.call(self._session.prepare, argv, folder, env or {})
        try:
            with self._call(tool, {"command": line}, "shell", line, None, process) as call:
                await self._host.wait(partial(process.run, stdin))
                done = process.completed(words)
                call.result = f"exit {done.returncode}\n{process.summary(RESULT_CHARACTERS)}"
        except CallTooSlowError as error:
            error.stdout, error.stderr = bytes(process.stdout), bytes(process.stderr)
            raise
        return done

    def tool_call(
        self,
        tool: str,
        input: Any = None,
        *,
        kind: Kind = "other",
        command: str | None = None,
        timeout: float | None = None,
    ) -> AbstractContextManager[OpenCall]:
        """Supervise the body of a ``with`` block as one call.

        If it is stopped, `~supervisor.CallTooSlowError` is raised, which you may catch. An outer
        cancellation always wins. Code that blocks or is shielded cannot be stopped. A call that
        would pass the job's cap on calls never begins.

        A call with no process and no recent progress is stopped at its deadline. If its `kind` is
        ``"web"`` or ``"mcp"``, another machine may be doing the work, so it gets twice its deadline
        or its profile's cold start, whichever is longer. `command` is a shell call's command line,
        and `timeout` is how long the call itself says that it may take.
        """
        return self._call(tool, input, kind, command, timeout)

    @contextmanager
    def _call(
        self,
        tool: str,
        input: Any,
        kind: Kind,
        command: str | None,
        timeout: float | None,
        process: OwnProcess | None = None,
    ) -> Iterator[OpenCall]:
        session = self._session
        input, _ = snapshot(input)
        call = ToolCall(f"call-{next(session.numbers)}", tool, input, kind, command, timeout)
        body = _Body(self._host.scope(), kind, process=process)
        handle = OpenCall(session, call, body)
        status: CallStatus = "cut_off"
        if not self._host.call(session.begin_call, self._turn, call, body):
            raise _CutOff
        try:
            with enter_span.get()(call.id), body.scope:
                yield handle
            # The scope absorbs only its own cancellation, so an outer one always wins.
            if body.scope.cancelled_caught:
                raise CallTooSlowError(body.why_stopped)
            status = "ok"
        except Exception as error:
            status = "error"
            handle.result = f"{type(error).__name__}: {error}"
            raise
        finally:
            self._host.call(session.end_call, call.id, status, _as_text(handle.result))


def _as_text(result: object) -> str:
    try:
        return as_text(result)
    except Exception:  # The call must end, even if its result cannot be written down.
        return safe_repr(result)


def _a_function(_: object, __: object, value: Any) -> None:
    # What a lambda gives cannot be told, and it is commonly a coroutine.
    is_plain = inspect.isfunction(value) and value.__name__ != "<lambda>" and not is_async(value)
    if isinstance(value, type) or not callable(value) or is_plain:
        raise InputError(f"agent must be an Agent instance or an async function, not {value!r:.60}")


@attrs.frozen
class Function(Agent):
    """An agent that is ``async def agent(ctx)``. What it returns is the job's answer.

    A job wraps a bare function in this. Do so yourself to give it a `~Agent.name`,
    `~Agent.permissions` or a `~Agent.fallback`. An exception ends the attempt, and the job is
    retried. Raise `AgentError` to give it a cause.
    """

    kind: ClassVar[str] = "function"
    quiet: ClassVar[bool] = True
    needs_history: ClassVar[bool] = True

    function: Callable[[Context], Awaitable[object]] = attrs.field(validator=_a_function)
    """The function, which gets a `Context`."""

    def session(self, launch: Launch, report: Report) -> Session:
        return FunctionSession(self.function, launch, report)

    def check(self, launch: Launch) -> None:
        try:
            inspect.signature(self.function, follow_wrapped=False).bind(None)
        except TypeError:
            raise InputError("the agent must take one argument, its context") from None

    @property
    def provider(self) -> str:
        """One function may serve several vendors, so its name counts as well."""
        function: Callable[..., Any] = self.function
        while isinstance(function, functools.partial):
            function = function.func
        return f"function {self.name} {getattr(function, '__qualname__', type(function))}"


class InProcessSession(Session):
    """Runs each turn in a cancel scope of its own, which is what an interrupt cancels."""

    def __init__(self, launch: Launch, report: Report) -> None:
        self.launch = launch
        self.report = report
        self._send, self._messages = trio.open_memory_channel[tuple[Message, contextvars.Context]](
            math.inf
        )
        self._turn = trio.CancelScope()

    async def take_turn(self, message: Message) -> str | None:
        raise NotImplementedError

    async def run(self) -> None:
        async for message, context in self._messages:
            await run_in_context(context, partial(self._serve, message))

    async def _serve(self, message: Message) -> None:
        answer = None
        failures: list[Cause] = []
        self.report.turn_started()
        self._turn = trio.CancelScope()
        with self._turn, containing(lambda error: failures.append(self._classify(error))):
            answer = await self.take_turn(message)
        # No other task runs before this, so an answer stands even if its cost has passed a cap.
        self.report.turn_ended(answer, failures[0] if failures else None)

    async def send(self, message: Message) -> None:
        # A conversation's session serves many senders, and each turn belongs to one of them.
        await self._send.send((message, contextvars.copy_context()))

    async def interrupt(self) -> bool:
        self._turn.cancel()
        return True

    def _classify(self, raised: BaseException) -> Cause:
        error = first_of(raised)
        if isinstance(error, AgentError):
            return error.cause
        if isinstance(error, CallTooSlowError):
            return Cause("hang", str(error))
        message = f"{type(error).__name__}: {error}"
        self.report.diagnostic(f"the agent raised {message}", raised)
        if isinstance(error, RuntimeError | TypeError):
            for sign, advice in _WRONG_LOOP.items():
                if str(error).startswith(sign):
                    return Cause("launch", advice)
        return Cause("error", message)


class FunctionSession(InProcessSession):
    """One function agent. Its `Context` reaches it only through the `host`."""

    holds_calls = True
    explains_stops = False

    def __init__(
        self,
        function: Callable[[Context], Awaitable[object]],
        launch: Launch,
        report: Report,
        host: Host | None = None,
    ) -> None:
        super().__init__(launch, report)
        self.host: Host = host or Host()
        self.numbers: Iterator[int] = itertools.count(1)
        self.latest_turn: _Turn = _Turn()
        self._function = function
        self._calls: dict[str, _Body] = {}
        self._unreported: deque[tuple[Tokens, float | None]] = deque()
        self._has_returned = False
        self._cut_off: list[tree.Process] = []

    async def run(self) -> None:
        async with open_quiet_nursery() as nursery:
            # This has a task of its own, since the function's clean-up may wait for its process.
            nursery.start_soon(self._end_attached_processes)
            await super().run()

    async def close(self, *, busy: bool) -> str | None:
        """Note the attached processes now, while their parents still tie them to their calls."""
        for id, body in list(self._calls.items()):
            if body.pid is not None:
                self._cut_off += await self.processes(id)
        return None

    async def _end_attached_processes(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            if self._cut_off:
                with trio.CancelScope(shield=True):  # `tree.end` bounds itself.
                    await tree.end(self._cut_off)

    def prepare(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> OwnProcess:
        launch = self.launch
        place = place_for(Function(self._function), launch)
        child = place.child(
            argv,
            env=place.environment({**launch.env, **env}),
            cwd=cwd,
            clock_jumps=launch.clock_jumps,
        )
        return OwnProcess(child)

    async def take_turn(self, message: Message) -> str | None:
        if message.checkpoint:  # The ids of calls stay unique across attempts.
            self.numbers = itertools.count(message.checkpoint.tally.calls + 1)
        turn = self.latest_turn = _Turn()
        try:
            with enter_span.get()(None):
                return await self.host.run_app(partial(self._answer, Context(self, message)))
        except* _CutOff:
            turn.was_cut_off = True
            # Without a failure, what it had last said would pass for its answer.
            raise AgentError("cap", "it reached a cap") from None
        finally:
            turn.is_over = True
            turn.was_cut_off |= trio.current_effective_deadline() == -math.inf
            self._has_returned = False
            self._report_spend()

    async def _answer(self, context: Context) -> str | None:
        try:
            if not inspect.isawaitable(work := self._function(context)):
                raise AgentError("launch", "the agent must be an async function")
            return as_text(await work) or None
        except SystemExit as exit:  # This would stop an asyncio loop before we could see it.
            raise RuntimeError(f"it called sys.exit({exit.code!r})") from exit
        finally:
            self._has_returned = True

    def spend(self, tokens: Tokens, cost: float | None) -> None:
        """Count this when the function next waits, or else together with its answer.

        On another loop, a cap could otherwise end it between its last `spend` and its `return`.
        """
        self._unreported.append((tokens, cost))
        self.host.call_soon(self._report_spend)

    def _report_spend(self) -> None:
        while self._unreported and not self._has_returned:
            self.report.usage(*self._unreported.popleft())

    def begin_call(self, turn: _Turn, call: ToolCall, body: _Body) -> bool:
        """Return whether the call may run. One that outlives its turn is not supervised."""
        if turn.is_over:
            return not turn.was_cut_off
        self._report_spend()
        if not self.report.call_started(call):
            return False
        self._calls[call.id] = body
        return True

    def end_call(self, id: str, status: CallStatus, result: str) -> None:
        if self._calls.pop(id, None):
            self.report.call_ended(id, status, result)

    async def stop_call(self, id: str, why: str) -> bool:
        if body := self._calls.get(id):
            body.why_stopped = why
            body.scope.cancel()
        return True

    async def inspect(self, id: str | None) -> Sample | None:
        body = self._calls.get(id or "")
        if body and body.process:
            return await body.process.inspect()
        if body and body.pid is None and body.kind in REMOTE_KINDS:
            return None
        # Any other call could report progress, so the lack of any is evidence.
        return await measure(await self._find(id, TABLE_AGE)) or ()

    async def processes(self, id: str) -> Sequence[tree.Process]:
        return await self._find(id, 0.0)

    async def _find(self, id: str | None, max_age: float) -> Sequence[tree.Process]:
        body = self._calls.get(id or "")
        if body and body.process:
            return await body.process.child.processes(max_age=max_age)
        if body is None or (pid := body.pid) is None:
            return []
        return await tree.in_thread(lambda: tree.family(pid, max_age))
