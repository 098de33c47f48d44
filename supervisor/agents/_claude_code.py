"""Claude Code, through its two-way stream-json mode."""

import itertools
import re
import uuid
from typing import Any, ClassVar

import attrs
import trio

from .._os import tree
from . import _claude_wire as wire
from ._claude_calls import Calls
from ._claude_usage import Meter
from ._interface import Launch, Message, Report, Session
from ._process import ProcessAgent, ProcessSession

_ARGUMENTS = (
    "-p", "--output-format", "stream-json", "--input-format", "stream-json", "--verbose",
    "--include-partial-messages",
)  # fmt: skip
# PreToolUse is the only sign that a call has begun to run. PostToolUseFailure lets us explain.
_HOOKS = {
    name: [{"matcher": None, "hookCallbackIds": [name]}]
    for name in ("PreToolUse", "PostToolUseFailure")
}
# Timers and status lines: none of them shows that the model is getting anywhere.
_IGNORED = {
    "keep_alive", "tool_progress", "conversation_reset", "tool_use_summary", "auth_status",
    "background_tasks_changed", "session_state_changed", "thinking_tokens",
    "hook_started", "hook_progress", "hook_response",
}  # fmt: skip
_DENIED = "The supervisor that runs you unattended did not permit this call."
_UNANSWERED = "Nobody is there to answer. Use your own judgement, and say what you assumed."


@attrs.frozen(kw_only=True)
class ClaudeCode(ProcessAgent):
    kind: ClassVar[str] = "claude-code"
    default_command: ClassVar[tuple[str, ...]] = ("claude",)
    tested_versions: ClassVar[tuple[str, ...]] = ("2.1.358",)
    needs: ClassVar[tuple[str, ...]] = ("ANTHROPIC_*", "CLAUDE_*")
    nesting: ClassVar[tuple[str, ...]] = (
        "CLAUDECODE", "CLAUDE_PID", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_CHILD_NOTES_DIR", "CLAUDE_CODE_SESSION_ATTENDED",
        "CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN",
    )  # fmt: skip

    def session(self, launch: Launch, report: Report) -> Session:
        options = {
            "--permission-prompt-tool": self.permissions and "stdio",
            "--model": launch.model,
            "--resume": launch.resume,
            "--max-budget-usd": launch.budget and f"{launch.budget:.6f}",
        }
        arguments = []
        for option, value in options.items():
            if value:  # joined if need be, so that a value is never read as an option
                arguments += [f"{option}={value}"] if value.startswith("-") else [option, value]
        return ClaudeSession(self, launch, report, arguments)


class ClaudeSession(ProcessSession):
    def __init__(
        self, agent: ClaudeCode, launch: Launch, report: Report, arguments: list[str]
    ) -> None:
        super().__init__(agent.child(launch, *_ARGUMENTS, *arguments), report)
        self._calls = Calls(report)
        self._meter = Meter(report)
        self._request_ids = itertools.count(1)
        self._deciding: dict[str, trio.CancelScope] = {}
        self._explanations: dict[str, str] = {}
        self._queued: set[str] = set()
        self._reports_queue = False
        self._awaiting_init = False
        self._servers: list[str] = []
        self._message_id: str | None = None
        self._streamed: set[str] = set()
        self._error: str | None = None
        self._resets_at: float | None = None
        # Unless it forwards them, a nested subagent's calls begin by their hooks and never end.
        self._request(
            "initialize", hooks=_HOOKS, forwardSubagentText=True, forwardNestedSubagentToolCalls=True
        )

    async def send(self, message: Message) -> None:
        self.phase = "waiting for it to take the prompt"
        images = [
            {
                "type": "image",
                "source": {"type": "base64", "media_type": i.media_type, "data": i.base64},
            }
            for i in message.images
        ]
        content = [*images, {"type": "text", "text": message.text}] if images else message.text
        self._awaiting_init = True
        self._say(content, from_user=message.text == message.task)

    async def tell(self, text: str) -> bool:
        self._say(text)
        return True

    async def stop_call(self, id: str, why: str) -> bool:
        call = self._calls.open.get(id)
        if call and call.kind == "mcp":
            # The only way to end one. It replaces the server, so its other open calls fail too.
            self._explanations[id] = why
            self._request("mcp_reconnect", serverName=self._server_of(call.tool))
            return True
        task = await self._calls.task_id(id)
        if task is None:
            return False
        if self._calls.in_background(id):  # no result is due that could carry the reason
            self._say(why)
            self.report.turn_started()
        else:
            self._explanations[id] = why
        self._request("stop_task", task_id=task)
        return True

    async def interrupt(self) -> bool:
        self._explanations.clear()
        self._request("interrupt")
        return True

    async def close(self, *, busy: bool) -> str | None:
        if self._calls.has_background_work and not busy:
            self._request("interrupt")  # or it would outwait end-of-file
        return await super().close(busy=busy)

    def selector(self, id: str) -> tree.Selector | None:
        return self._calls.selector(id)

    def likely_selector(self, id: str) -> tree.Selector | None:
        return self._calls.selector(id, guess=True)

    def receive(self, message: dict[str, Any]) -> None:
        match message["type"]:
            case "stream_event":
                self._on_stream(message["event"], self._calls.parent(message))
            case "assistant":
                self._on_assistant(message)
            case "user":
                self._on_user(message)
            case "system":
                self._on_system(message)
            case "result":
                self._on_result(message)
            case "control_request":
                self._on_request(message["request_id"], message["request"])
            case "control_cancel_request":
                if scope := self._deciding.get(message["request_id"]):
                    scope.cancel()
            case "control_response":
                if error := message["response"].get("error"):
                    self.report.diagnostic(f"a control request was refused: {error}")
            case "command_lifecycle":
                self._reports_queue, queued = True, message["state"] == "queued"
                (self._queued.add if queued else self._queued.discard)(message["command_uuid"])
            case "rate_limit_event":
                limit = message["rate_limit_info"]
                refused = limit.get("status") == "rejected" and limit.get("resetsAt")
                self._resets_at = float(limit["resetsAt"]) if refused else None
            case other if other not in _IGNORED:
                self.report.diagnostic(f"unknown event: {other}")

    def _on_stream(self, event: dict[str, Any], parent: str | None) -> None:
        match event["type"]:
            case "content_block_delta":
                delta = event["delta"]
                if "text" in delta:
                    self._streamed.add("text")
                    self.report.text(delta["text"], parent)
                elif "thinking" in delta:
                    self._streamed.add("thinking")
                    self.report.thinking(delta["thinking"], parent)
                else:
                    self.report.activity(parent)
            case "message_start":
                self._message_id = event["message"].get("id")
                self._streamed.clear()
                self._meter.message(parent, self._message_id, event["message"].get("usage"))
            case "message_delta":
                self._meter.message(parent, self._message_id, event.get("usage"))
            case "content_block_start":
                self.report.activity(parent)

    def _on_assistant(self, event: dict[str, Any]) -> None:
        message, parent = event["message"], self._calls.parent(event)
        if event.get("error"):  # the CLI's own words about a failed request, not the model's
            self._error = self._error if parent else str(event["error"])
            return
        self.report.activity(parent)
        id = message.get("id")
        self._meter.message(parent, id, message.get("usage"))
        # A subagent's messages, and a retry after a stalled stream, come only whole.
        streamed = self._streamed if parent is None and self._message_id in (id, None) else ()
        for block in message["content"]:
            match block["type"]:
                case "tool_use":
                    call = wire.tool_call(block["id"], block["name"], block.get("input"), parent)
                    self._calls.requested(call)
                case "text" if "text" not in streamed:
                    self.report.text(block["text"], parent)
                case "thinking" if "thinking" not in streamed:
                    self.report.thinking(block["thinking"], parent)

    def _on_user(self, event: dict[str, Any]) -> None:
        content = event["message"]["content"]
        metas = {meta.get("id"): meta for meta in event.get("tool_result_meta") or ()}
        for block in content if isinstance(content, list) else ():
            if block["type"] == "tool_result":
                id = block["tool_use_id"]
                if why := self._explanations.pop(id, None):  # no hook came to carry it
                    self._say(why)
                self._calls.result(block, event.get("tool_use_result"), metas.get(id, {}))

    def _on_system(self, event: dict[str, Any]) -> None:
        match event["subtype"]:
            case "init":
                self._awaiting_init = False
                self.report.turn_started()
                # Only from here: a failed resume's result carries an id that cannot be used.
                self.report.conversation(event["session_id"])
                self._servers = [server["name"] for server in event.get("mcp_servers") or ()]
            case "task_started":
                self._calls.task_started(event)
            case "task_updated":
                self._calls.task_changed(event["task_id"], event.get("patch") or {})
            case "task_notification":
                self._calls.task_changed(event["task_id"], event)
            case "task_progress":
                self._calls.task_progressed(event["task_id"])
            case "permission_denied":
                self._calls.denied(event["tool_use_id"])
            case "api_retry":
                why = f"{event.get('error')} (HTTP {event.get('error_status')})"
                self.report.retrying(event.get("retry_delay_ms", 0) / 1000, why)
            case "status":
                # For `/compact`, `init` comes only after the work, which can take minutes.
                if self._awaiting_init and event.get("status") == "compacting":
                    self.report.turn_started()
            case "model_fallback":
                self.report.diagnostic(str(event["content"]))
            case "compact_boundary":
                self.report.activity()
            case other if other not in _IGNORED:
                self.report.diagnostic(f"unknown event: system/{other}")

    def _on_result(self, event: dict[str, Any]) -> None:
        failure = wire.failure(event, self._error, self._resets_at)
        self._error = None
        self._streamed.clear()
        self._meter.result(event)
        unprompted = (event.get("origin") or {}).get("kind") == "task-notification"
        # A resume reports leftover background work as an empty turn, before it reads our message.
        phantom = unprompted and event.get("num_turns") == 0
        if failure or not (phantom or self._queued):
            self._calls.turn_ended()
            self.report.turn_ended(None if failure else event.get("result"), failure)

    def _on_request(self, id: str, request: dict[str, Any]) -> None:
        match request["subtype"]:
            case "hook_callback":
                answer: dict[str, Any] | None = {}
                try:
                    answer = self._on_hook(request["input"], request.get("tool_use_id"))
                finally:  # even if we cannot read it: an unanswered hook blocks its tool
                    if answer is not None:
                        self._respond(id, answer)
            case "can_use_tool":
                scope = self._deciding[id] = trio.CancelScope()
                self.spawn(self._decide, id, request, scope)
            case other:
                response = {"subtype": "error", "request_id": id, "error": f"unsupported: {other}"}
                self.write({"type": "control_response", "response": response})

    def _on_hook(self, hook: dict[str, Any], id: str | None) -> dict[str, Any] | None:
        id, name = hook.get("tool_use_id") or id or "", hook["hook_event_name"]
        if name == "PreToolUse":
            parent = self._calls.parent(hook)
            call = wire.tool_call(id, hook["tool_name"], hook.get("tool_input"), parent)
            return {} if self._calls.begin(call) else None
        if why := self._explanations.pop(id, None):
            return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": why}}
        return {}

    async def _decide(self, id: str, request: dict[str, Any], scope: trio.CancelScope) -> None:
        answer: dict[str, Any] = {"behavior": "deny", "message": _DENIED}
        try:
            with scope:
                input, parent = request.get("input"), self._calls.parent(request)
                call_id = request.get("tool_use_id") or id
                call = wire.tool_call(call_id, request["tool_name"], input, parent)
                if call.tool == "AskUserQuestion":
                    answer = await self._put_questions(call_id, request["input"])
                else:
                    self._calls.asked_about(call)
                    if await self.report.permit(call):
                        answer = {"behavior": "allow", "updatedInput": input}
        finally:
            self._deciding.pop(id, None)
            if not scope.cancel_called:
                self._respond(id, answer)

    async def _put_questions(self, call: str, input: dict[str, Any]) -> dict[str, Any]:
        answers = {}
        for item in input["questions"]:
            options = " / ".join(option["label"] for option in item.get("options") or ())
            question = f"{item['question']} ({options})" if options else item["question"]
            answers[item["question"]] = answer = await self.report.ask(question, call)
            if answer is None:
                return {"behavior": "deny", "message": _UNANSWERED}
        return {"behavior": "allow", "updatedInput": {**input, "answers": answers}}

    def _server_of(self, tool: str) -> str:
        for name in sorted(self._servers, key=len, reverse=True):
            if tool.startswith(f"mcp__{re.sub(r'[^a-zA-Z0-9_-]', '_', name)}__"):
                return name
        return tool.split("__")[1]

    def _say(self, content: object, *, from_user: bool = False) -> None:
        # With a uuid, it tells us while a message waits in its queue, and so a turn is to come.
        id, message = str(uuid.uuid4()), {"role": "user", "content": content}
        if self._reports_queue:  # or a result that is already on its way would pass for the answer
            self._queued.add(id)
        # Our notes quote tool output, in which `@path` must not make it read that file.
        marks = {} if from_user else {"client_composed": True}
        self.write({"type": "user", "message": message, "uuid": id, **marks})

    def _request(self, subtype: str, **fields: object) -> None:
        id, request = f"supervisor-{next(self._request_ids)}", {"subtype": subtype, **fields}
        self.write({"type": "control_request", "request_id": id, "request": request})

    def _respond(self, id: str, answer: dict[str, Any]) -> None:
        response = {"subtype": "success", "request_id": id, "response": answer}
        self.write({"type": "control_response", "response": response})
