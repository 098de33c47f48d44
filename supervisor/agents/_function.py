"""An agent that is a Trio function."""

import inspect
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import attrs
import psutil
import trio

from .._core.calls import CallStatus, Kind, ToolCall, as_text
from .._core.errors import InputError, check_type, first_of
from .._core.evidence import Sample
from .._core.outcome import Cause, Tokens
from .._os import tree
from .._watchdog.watchdog import CallTooSlowError
from ._interface import Agent, AgentError, Launch, Message, Report, Session
from ._process import TABLE_AGE, measure


@attrs.define
class _Body:
    """The code inside one `tool_call` block, which is stopped by cancelling it."""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    why_stopped: str = ""
    pid: int | None = None


@attrs.define
class OpenCall:
    """What `Context.tool_call` gives."""

    _report: Report = attrs.field(repr=False)
    _call: ToolCall
    _body: _Body = attrs.field(repr=False)
    result: Any = attrs.field(default=None, init=False)
    """Set this to have it kept in the checkpoint. Anything but a string is kept as JSON."""

    def progress(self) -> None:
        """Say that the call is getting somewhere."""
        self._report.call_progress(self._call.id)

    def attach(self, pid: int) -> None:
        """Name the child process that does this call's work.

        It and its descendants are then diagnosed as any agent's shell is, and are ended if the
        call is stopped. A process that is not a descendant of this one is ignored.
        """
        check_type("pid", pid, int)
        self._body.pid = pid

    async def permit(self) -> bool:
        """Whether the agent's permissions let this call go on. Its clock stops meanwhile."""
        return await self._report.permit(self._call)


class Context:
    """The one argument of a function agent."""

    def __init__(self, session: "FunctionSession", message: Message) -> None:
        self._session = session
        self._report = session.report
        self.task = message.task
        self.prompt = message.text
        """The task or, on a later attempt, a note for a model that also holds the checkpoint."""
        self.checkpoint = message.checkpoint
        """None on the first attempt."""
        self.images = message.images
        self.cwd = session.launch.cwd
        self.env = session.launch.env
        self.model = session.launch.model

    def say(self, text: str) -> None:
        self._report.text(text)

    def think(self, text: str) -> None:
        self._report.thinking(text)

    def save(self, state: Any) -> None:
        """Keep JSON-like data for the next attempt, as `checkpoint.state`."""
        self._report.save(state)

    def spend(self, *, input: int = 0, output: int = 0, cost: float | None = None) -> None:
        """Count tokens, and their cost in US dollars."""
        self._report.usage(Tokens(input, output), cost)

    async def ask(self, question: str) -> str | None:
        """A person's answer, or None if nobody gave one."""
        return await self._report.ask(question)

    @contextmanager
    def tool_call(
        self,
        tool: str,
        input: Any = None,
        *,
        kind: Kind = "other",
        command: str | None = None,
        timeout: float | None = None,
    ) -> Iterator[OpenCall]:
        """Supervise the body as one call. If it is stopped, `CallTooSlowError` is raised."""
        session = self._session
        call = ToolCall(f"call-{next(session.numbers)}", tool, input, kind, command, timeout)
        body = session.calls[call.id] = _Body()
        handle = OpenCall(self._report, call, body)
        status: CallStatus = "cut_off"
        self._report.call_started(call)
        try:
            with body.scope:
                yield handle
            # The scope absorbs only its own cancellation, so an outer one always wins.
            if body.scope.cancelled_caught:
                raise CallTooSlowError(body.why_stopped)
            status = "ok"
        except Exception as error:
            status, handle.result = "error", f"{type(error).__name__}: {error}"
            raise
        finally:
            del session.calls[call.id]
            self._report.call_ended(call.id, status, as_text(handle.result))


@attrs.frozen
class Function(Agent):
    """Wraps `async def agent(ctx) -> str | None`. A job does this for a bare function."""

    kind: ClassVar[str] = "function"
    quiet: ClassVar[bool] = True

    function: Callable[[Context], Awaitable[object]]

    def session(self, launch: Launch, report: Report) -> Session:
        return FunctionSession(self.function, launch, report)

    def check(self, launch: Launch) -> None:
        try:
            inspect.signature(self.function, follow_wrapped=False).bind(None)
        except TypeError:
            raise InputError("the agent must take one argument, its context") from None

    @property
    def provider(self) -> str:
        return f"function {getattr(self.function, '__qualname__', type(self.function))}"


class InProcessSession(Session):
    """Runs each turn in a cancel scope of its own, which is what an interrupt cancels."""

    def __init__(self, launch: Launch, report: Report) -> None:
        self.launch = launch
        self.report = report
        self._send, self._messages = trio.open_memory_channel[Message](math.inf)
        self._turn = trio.CancelScope()

    async def take_turn(self, message: Message) -> str | None:
        raise NotImplementedError

    async def run(self) -> None:
        async for message in self._messages:
            answer = failure = None
            self.report.turn_started()
            with trio.CancelScope() as self._turn:
                try:
                    answer = await self.take_turn(message)
                except Exception as error:
                    failure = _classify(first_of(error))
            self.report.turn_ended(answer, failure)

    async def send(self, message: Message) -> None:
        await self._send.send(message)

    async def interrupt(self) -> bool:
        self._turn.cancel()
        return True


def _classify(error: BaseException) -> Cause:
    if isinstance(error, AgentError):
        return error.cause
    if isinstance(error, CallTooSlowError):
        return Cause("hang", str(error))
    return Cause("error", f"{type(error).__name__}: {error}")


class FunctionSession(InProcessSession):
    def __init__(
        self, function: Callable[[Context], Awaitable[object]], launch: Launch, report: Report
    ) -> None:
        super().__init__(launch, report)
        self._function = function
        self.calls: dict[str, _Body] = {}
        self.numbers = itertools.count(1)

    async def take_turn(self, message: Message) -> str | None:
        if message.checkpoint:  # so that ids stay unique across attempts
            self.numbers = itertools.count(message.checkpoint.tally.calls + 1)
        if not inspect.isawaitable(work := self._function(Context(self, message))):
            raise AgentError("launch", "the agent must be an async function")
        return as_text(await work) or None

    async def stop_call(self, id: str, why: str) -> bool:
        if body := self.calls.get(id):
            body.why_stopped = why
            body.scope.cancel()
        return True

    async def inspect(self, id: str | None) -> Sample | None:
        # This is never None: the call could report progress, so the lack of any is evidence.
        return await measure(await self._find(id, TABLE_AGE)) or ()

    async def processes(self, id: str) -> list[psutil.Process]:
        return await self._find(id, 0.0)

    async def _find(self, id: str | None, max_age: float) -> list[psutil.Process]:
        body = self.calls.get(id or "")
        if body is None or (pid := body.pid) is None:
            return []
        return await tree.in_thread(lambda: tree.family(pid, max_age))
