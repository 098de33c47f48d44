"""A JSON-RPC peer on a child's stdin and stdout, for Codex and ACP."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import trio

from .._core.outcome import CauseKind
from .._os.child import Child
from ._interface import AgentError, Message, Report
from ._process import MALFORMED, ProcessSession

Json = dict[str, Any]

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602

CLIENT = {"name": "trio-agent-supervisor", "version": "1"}


class RpcError(Exception):
    """The error in a reply. `details` is its `data`, as text."""

    def __init__(self, method: str, error: object) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        code, data = fields.get("code"), fields.get("data")
        self.code = code if isinstance(code, int) else None
        self.message = str(fields.get("message"))
        self.data: Json = data if isinstance(data, dict) else {}
        self.details = str(data.get("details", data) if isinstance(data, dict) else data or "")
        super().__init__(": ".join(filter(None, (f"{method} failed", self.message, self.details))))


class RpcSession(ProcessSession):
    """Each side numbers its own requests, so only `method` tells a request from a reply."""

    envelope: ClassVar[Json] = {"jsonrpc": "2.0"}

    def __init__(self, child: Child, report: Report) -> None:
        super().__init__(child, report)
        self._ids = itertools.count(1)
        self._unanswered: dict[object, tuple[str, Callable[[Json | RpcError], object]]] = {}
        self._serving: dict[object, trio.CancelScope] = {}

    @abstractmethod
    async def start_turn(self, message: Message) -> None:
        """`send`, except that it may let an `RpcError` out."""

    @abstractmethod
    def classify(self, error: RpcError) -> CauseKind: ...

    @abstractmethod
    def on_notification(self, method: str, params: Json) -> None: ...

    @abstractmethod
    async def on_request(self, method: str, params: Json) -> Json | None:
        """The result, or None if we have no such method."""

    def on_withdrawn(self, method: str) -> Json | None:
        """The result for a request that was withdrawn, if the protocol wants one."""
        return None

    def is_extension(self, method: str) -> bool:
        """Whether a method is one that a client is free not to know."""
        return False

    async def send(self, message: Message) -> None:
        try:
            await self.start_turn(message)
        except RpcError as error:
            raise AgentError(self.classify(error), str(error)) from None
        except MALFORMED as error:
            problem = f"a reply could not be read while {self.phase}: {error!r}"
            raise AgentError("error", problem) from None

    def notify(self, method: str, **params: object) -> None:
        self.write({**self.envelope, "method": method, "params": params})

    def post(
        self, method: str, then: Callable[[Json | RpcError], object], **params: object
    ) -> None:
        """Send a request. `then` gets the reply at once, before any line that follows it."""
        id = next(self._ids)
        self._unanswered[id] = method, then
        self.write({**self.envelope, "id": id, "method": method, "params": params})

    async def request(self, method: str, **params: object) -> Json:
        sender, receiver = trio.open_memory_channel[Json | RpcError](1)
        self.post(method, sender.send_nowait, **params)
        reply = await receiver.receive()
        if isinstance(reply, RpcError):
            raise reply
        return reply

    async def try_request(self, method: str, **params: object) -> Json | None:
        """For a request that may fairly be refused, as when its turn has just ended."""
        try:
            return await self.request(method, **params)
        except RpcError as error:
            self.report.diagnostic(str(error))
            return None

    def withdraw(self, id: object) -> None:
        """Stop working on one of the agent's requests."""
        if scope := self._serving.get(id):
            scope.cancel()

    def withdraw_all(self) -> None:
        for scope in self._serving.values():
            scope.cancel()

    def receive(self, message: Json) -> None:
        if "method" not in message:
            method, then = self._unanswered.pop(message["id"])
            error, result = message.get("error"), message.get("result")
            if error is not None:
                then(RpcError(method, error))
            else:
                then(result if isinstance(result, dict) else {})
        elif "id" in message:
            scope = self._serving[message["id"]] = trio.CancelScope()
            self.spawn(self._serve, message, scope)
        else:
            self.on_notification(message["method"], message.get("params") or {})

    async def _serve(self, request: Json, scope: trio.CancelScope) -> None:
        id, method = request["id"], request["method"]
        reply: Json = {"error": {"code": INVALID_PARAMS, "message": "Invalid params"}}
        try:
            with scope:
                await trio.lowlevel.checkpoint()  # the very next line may have withdrawn it
                result = await self.on_request(method, request.get("params") or {})
                reply = {"result": result}
                if result is None:
                    if not self.is_extension(method):
                        self.report.diagnostic(f"unknown request: {method}")
                    reply = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
        finally:  # even if we cannot read it: the agent waits for an answer
            self._serving.pop(id, None)
            if not scope.cancel_called:
                self.write({**self.envelope, "id": id, **reply})
            elif result := self.on_withdrawn(method):
                self.write({**self.envelope, "id": id, "result": result})
