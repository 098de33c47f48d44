"""Our own protocol, whatever carries it. docs/native-protocol.md is its specification."""

from abc import abstractmethod
from typing import Any

import attrs
import trio

from .._core.calls import ToolCall, as_text
from .._core.outcome import Cause, Tokens
from ._interface import AgentError, Launch, Message, Report, Session
from ._process import MALFORMED

VERSION = 1

Event = dict[str, Any]

# The other kinds of cause are the runtime's own verdicts, which no agent may claim.
_FAILURES = ("error", "provider", "conversation_gone", "context", "launch", "login", "rejected")
_ENDINGS = ("ok", "error", "denied", "timeout")


@attrs.define
class Turn:
    id: str
    prompt: Event | None
    """Until it is acknowledged or withdrawn."""
    sent: bool = False
    acknowledged: bool = False
    orders: list[Event] = attrs.Factory(list)
    """What else we have said in it. Each is harmless to hear twice, so a new link repeats them."""
    requests: set[trio.CancelScope] = attrs.Factory(set)
    pids: dict[str, int] = attrs.Factory(dict)
    over: trio.Event = attrs.Factory(trio.Event)


class NativeProtocol(Session):
    """A transport writes `hello()`, passes events to `receive`, and says when it is `ready`."""

    nursery: trio.Nursery

    def __init__(self, launch: Launch, report: Report) -> None:
        self.launch = launch
        self.report = report
        self.conversation = launch.resume
        self.turn: Turn | None = None
        self.is_ready = False

    @abstractmethod
    def write(self, message: object) -> None: ...

    def greeted(self, hello: Event) -> None:
        if (conversation := hello.get("conversation")) is not None:
            self.report.conversation(conversation)
            self.conversation = conversation

    def hello(self) -> Event:
        return {
            "type": "hello",
            "protocol": VERSION,
            "conversation": self.conversation,
            "model": self.launch.model,
            "budget": self.launch.budget,
        }

    def ready(self) -> None:
        """Say whatever the agent may not have heard."""
        self.is_ready, self.phase = True, "sending the prompt"
        if turn := self.turn:
            if turn.prompt:
                turn.sent = True
                self.write(turn.prompt)
            for order in turn.orders:
                self.write(order)

    async def send(self, message: Message) -> None:
        images = [
            {"path": i.path, "media_type": i.media_type, "data": i.base64} for i in message.images
        ]
        prompt = {
            "type": "prompt",
            "turn": message.id,
            "text": message.text,
            "task": message.task,
            "images": images,
            "state": message.checkpoint.state if message.checkpoint else None,
        }
        self._forget_turn()
        self.turn = Turn(message.id, prompt)
        if self.is_ready:
            self.ready()

    async def stop_call(self, id: str, why: str) -> bool:
        return self._order(type="stop", call=id, why=why)

    async def interrupt(self) -> bool:
        return self._order(type="interrupt")

    async def tell(self, text: str) -> bool:
        if not (self.turn and self.is_ready):
            return False
        self.write({"type": "note", "turn": self.turn.id, "text": text})
        return True

    def receive(self, message: Event) -> None:
        """Raises `AgentError` when the session cannot go on."""
        turn, type = self.turn, message["type"]
        if type == "hello":
            if (theirs := message.get("protocol")) != VERSION:
                raise AgentError("launch", f"it speaks protocol {theirs!r:.20}, and we {VERSION}")
            self.greeted(message)
        elif type == "error":
            cause = _cause(message)
            raise AgentError(cause.kind, cause.message, resets_at=cause.resets_at)
        elif turn and type == "ack" and message["turn"] == turn.id:
            if turn.prompt:
                turn.prompt, turn.sent, turn.acknowledged = None, True, True
                self.report.turn_started()
        elif turn and turn.sent and type == "result" and message["turn"] == turn.id:
            self._on_result(message)
        elif turn and turn.acknowledged and message.get("turn") in (None, turn.id):
            self._on_work(turn, message)
        elif self.is_ready:  # until then, leftovers are to be expected
            self.report.diagnostic(f"ignored an event from outside this turn: {type}")

    def _on_work(self, turn: Turn, event: Event) -> None:
        report = self.report
        match event["type"]:
            case "text":
                report.text(event["text"], event.get("parent"))
            case "thinking":
                report.thinking(event["text"], event.get("parent"))
            case "call_start":
                report.call_started(_call(event))
                _note_pid(turn, event)
            case "call_progress":
                report.call_progress(event["call"])
                _note_pid(turn, event)
            case "call_end":
                status: Any = event.get("status") or "ok"
                status = status if status in _ENDINGS else "error"
                report.call_ended(event["call"], status, as_text(event.get("result")))
                turn.pids.pop(event["call"], None)
            case "checkpoint":
                report.save(event["state"])
            case "usage":
                counts = (event.get(name) or 0 for name in ("input", "output", "cached"))
                report.usage(Tokens(*counts), event.get("cost"))
                if model := event.get("model"):
                    report.model(model)
            case "permit" | "ask":
                turn.requests.add(scope := trio.CancelScope())
                self.nursery.start_soon(self._answer, turn, event, scope)
            case other:
                report.diagnostic(f"unknown event: {other}")

    def _on_result(self, result: Event) -> None:
        self._forget_turn()
        failure = None
        if error := result.get("error"):
            failure = _cause(error if isinstance(error, dict) else {"message": error})
        elif result.get("stopped"):
            failure = Cause("error", "its turn was stopped before it had finished")
        self.report.turn_ended(as_text(result.get("text")), failure)

    async def _answer(self, turn: Turn, request: Event, scope: trio.CancelScope) -> None:
        """Even a request that we cannot read is answered, since the agent waits for it."""
        if request["type"] == "permit":
            answer = {"type": "permission", "call": request.get("call"), "allowed": False}
        else:
            answer = {"type": "answer", "request": request.get("request"), "text": None}
        with scope:
            await trio.lowlevel.checkpoint_if_cancelled()  # or a call could open after its turn
            try:
                if request["type"] == "permit":
                    answer["allowed"] = await self.report.permit(_call(request))
                else:
                    answer["text"] = await self.report.ask(request["question"], request.get("call"))
            except MALFORMED as error:
                self.report.diagnostic(f"a request could not be read: {error!r}")
            if turn is self.turn:
                self._order(**answer)
        turn.requests.discard(scope)

    def _order(self, **fields: object) -> bool:
        if self.turn is None:
            return False
        self.turn.orders.append(order := {**fields, "turn": self.turn.id})
        if self.is_ready:
            self.write(order)
        return True

    def _forget_turn(self) -> None:
        if turn := self.turn:
            self.turn = None
            turn.over.set()
            for scope in turn.requests:
                scope.cancel()


def _call(event: Event) -> ToolCall:
    command = event.get("command")
    return ToolCall(
        event["call"],
        event["tool"],
        event.get("input"),
        event.get("kind") or ("shell" if command else "other"),
        command,
        event.get("timeout"),
        parent=event.get("parent"),
    )


def _note_pid(turn: Turn, event: Event) -> None:
    if type(pid := event.get("pid")) is int:
        turn.pids[event["call"]] = pid


def _cause(error: Event) -> Cause:
    """A failure stays one, however badly it is described."""
    kind, resets_at = error.get("kind"), error.get("resets_at")
    if not (isinstance(resets_at, int | float) and 0 < resets_at < 1e12):
        resets_at = None
    message = as_text(error.get("message")) or "the agent failed, and did not say why"
    return Cause(kind if kind in _FAILURES else "error", message, resets_at=resets_at)
