"""Claude Code, through its two-way stream-json mode."""

import itertools
import os
import re
import uuid
from typing import Any, ClassVar

import attrs
import trio

from ..._core.calls import as_text
from ..._core.diagnosis.evidence import Sample
from ..._os import tree
from ..._os.measuring import TABLE_AGE, measure
from .. import _claude_account, _team_server
from .._interface import Launch, Message, Report, Session
from .._own_checkout import misdirected
from .._process import ProcessAgent, ProcessSession
from .._variables import CLAUDE_NEEDS, CLAUDE_NESTING, cloud_needs
from . import wire
from .calls import Calls, is_shell
from .hooks import UserHooks
from .instructions import with_instructions
from .permissions import DENIED, MUST_ASK, decide, overrules, refusal, would_slip_by
from .usage import Meter
from .wakeups import Wakeups

_ARGUMENTS = (
    "-p", "--output-format", "stream-json", "--input-format", "stream-json", "--verbose",
    "--include-partial-messages", "--include-hook-events",
)  # fmt: skip
# PreToolUse is the only sign that a call has begun to run. The next two are the only sign that
# one inside a workflow has ended, and they let us explain a stop or a hand-back. Stop lists the
# wake-ups that the model has scheduled.
_HOOKS = {
    name: [{"matcher": None, "hookCallbackIds": [name]}]
    for name in ("PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop")
}
# Timers and status lines: none of them shows that the model is getting anywhere.
_IGNORED = {
    "keep_alive", "tool_progress", "conversation_reset", "tool_use_summary", "auth_status",
    "background_tasks_changed", "session_state_changed", "hook_progress", "notification",
}  # fmt: skip
_BYSTANDER = (
    "This call failed because the supervisor that runs you unattended restarted its MCP server, "
    "to end another call that hung. It may have had some of its effect. You may try it again."
)


def _with_context(hook: str, note: str | None) -> dict[str, Any]:
    return (
        {"hookSpecificOutput": {"hookEventName": hook, "additionalContext": note}} if note else {}
    )


@attrs.frozen(kw_only=True)
class ClaudeCode(ProcessAgent):
    """Anthropic's Claude Code, through its stream of JSON. It runs ``claude``, with your own login
    and settings.

    - A shell call is stopped through the task that Claude Code makes for it. With background tasks
      turned off there is no task, so a hang costs the turn. So does a hung file or web tool.
    - An MCP call can be stopped only by reconnecting its server. That server's other open calls
      fail too, and the model is told why.
    - It gives the cost as a turn ends, so a killed attempt has tokens and an unknown cost. In a
      batch that has a cap on cost, we ask for the cost after each reply.
    - With `scrub_env` it keeps ``ANTHROPIC_*`` and ``CLAUDE_*``. With ``CLAUDE_CODE_USE_BEDROCK``
      it also keeps ``AWS_*``, and with ``CLAUDE_CODE_USE_FOUNDRY``, ``AZURE_*``. With
      ``CLAUDE_CODE_USE_VERTEX`` it keeps ``CLOUD_ML_REGION``, ``VERTEX_REGION_*``,
      ``GOOGLE_APPLICATION_CREDENTIALS``, ``GOOGLE_CLOUD_*``, ``GCLOUD_PROJECT`` and
      ``CLOUDSDK_CONFIG``. We look for those switches in the environment and in `env`, and not in
      its settings files.
    """

    kind: ClassVar[str] = "claude-code"
    default_command: ClassVar[tuple[str, ...]] = ("claude",)
    tested_versions: ClassVar[tuple[str, ...]] = ("2.1.358",)
    reports_allowance: ClassVar[bool] = True
    needs: ClassVar[tuple[str, ...]] = CLAUDE_NEEDS
    nesting: ClassVar[tuple[str, ...]] = CLAUDE_NESTING

    def variables_to_keep(self, launch: Launch) -> tuple[str, ...]:
        return self.needs + cloud_needs({**os.environ, **self.env, **launch.env})

    def would_bill(self, variable: str, launch: Launch) -> bool:
        return _claude_account.outranks_login(variable, self.environment(launch))

    def session(self, launch: Launch, report: Report) -> Session:
        options = {
            "--permission-prompt-tool": "stdio" if self.permissions or launch.is_attended else None,
            "--model": launch.model,
            "--resume": launch.resume,
            "--max-budget-usd": launch.budget and f"{launch.budget:.6f}",
        }
        # A rule saves a round trip for each call. Its own rules that deny still come first.
        arguments = ["--allowedTools=Bash"] if self.permissions == "allow" else []
        arguments += _team_server.claude_arguments(launch.env)
        for option, value in options.items():
            if value:  # joined if need be, so that a value is never read as an option
                arguments += [f"{option}={value}"] if value.startswith("-") else [option, value]
        if launch.instructions:
            launch = attrs.evolve(launch, args=with_instructions(self.command, launch))
        return ClaudeSession(self, launch, report, arguments)


class ClaudeSession(ProcessSession):
    takes_questions = True
    reports_endings = True

    def __init__(
        self, agent: ClaudeCode, launch: Launch, report: Report, arguments: list[str]
    ) -> None:
        super().__init__(agent.child(launch, *_ARGUMENTS, *arguments), report)
        self._calls = Calls(report)
        self._meter = Meter(report)
        self._user_hooks = UserHooks(report)
        self._launch = launch
        self._policy = agent.permissions
        self._carries_task = False
        """Whether the model has yet to see the job's own message, as opposed to a note of ours."""
        self._is_speaking = False
        """Whether the model's last words have been followed by no call, in this turn."""
        self._gap = ""
        self._request_ids = itertools.count(1)
        self._deciding: dict[str, trio.CancelScope] = {}
        self._explanations: dict[str, str] = {}
        self._hand_back_notes: dict[str, str] = {}
        self._wakeups = Wakeups(report)
        self._queued: set[str] = set()
        self._reports_queue = False
        self._awaiting_init = False
        self._servers: list[str] = []
        self._message_id: str | None = None
        self._streamed: set[str] = set()
        self._error: str | None = None
        self._resets_at: float | None = None
        self._account: dict[str, Any] = {}
        # Without these it keeps a subagent's words, and a nested one's results, to itself.
        self._request(
            "initialize",
            hooks=_HOOKS,
            forwardSubagentText=True,
            forwardNestedSubagentToolCalls=True,
        )
        self._may_ask_cost = launch.metered
        self._ask_cost()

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
        self._carries_task = not message.about_background
        self._say(content, from_user=message.text == message.task)

    async def tell(self, text: str) -> bool:
        self._say(text)
        return True

    def can_hand_back(self, id: str) -> bool:
        return self._calls.can_move(id)

    async def hand_back(self, id: str, why: str) -> bool:
        self._hand_back_notes[id] = why
        self._request("background_tasks", tool_use_id=id)
        return True

    async def stop_call(self, id: str, why: str) -> bool:
        call = self._calls.open.get(id)
        if call and call.kind == "mcp":
            # The only way to end one. It replaces the server, so its other open calls fail too.
            server = self._server_of(call.tool)
            for other in self._calls.open.values():
                if other.kind == "mcp" and self._server_of(other.tool) == server:
                    self._explanations.setdefault(other.id, _BYSTANDER)
            self._explanations[id] = why
            self._request("mcp_reconnect", serverName=server)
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

    async def inspect(self, id: str | None) -> Sample | None:
        sample = await super().inspect(id)
        if sample is not None or id is None:
            return sample
        if guess := self._calls.guess(id, self.pid):
            return await measure(await self.child.processes(guess, max_age=TABLE_AGE), "guessed")
        call = self._calls.open.get(id)
        if call is None or call.kind == "subagent":
            return None
        # Any call may be waiting for a hook that began with it, but only an MCP call for a server.
        since = 0.0 if call.kind == "mcp" else self._calls.began[id]
        return await self._inspect_helpers(is_shell, since)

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
                elif usage := (message["response"].get("response") or {}).get("session"):
                    self._may_ask_cost = True
                    self._meter.running_cost(usage["total_cost_usd"])
                elif account := (message["response"].get("response") or {}).get("account"):
                    self._account = account
            case "command_lifecycle":
                self._reports_queue, queued = True, message["state"] == "queued"
                (self._queued.add if queued else self._queued.discard)(message["command_uuid"])
            case "rate_limit_event":
                limit = message["rate_limit_info"]
                refused = limit.get("status") == "rejected" and limit.get("resetsAt")
                self._resets_at = float(limit["resetsAt"]) if refused else None
                _claude_account.report_allowance(self.report, limit)
            case other if other not in _IGNORED:
                self.report.diagnostic(f"unknown event: {other}")

    def _on_stream(self, event: dict[str, Any], parent: str | None) -> None:
        match event["type"]:
            case "content_block_delta":
                delta = event["delta"]
                if "text" in delta:
                    self._streamed.add("text")
                    self._on_text(delta["text"], parent)
                elif "thinking" in delta:
                    self._streamed.add("thinking")
                    self.report.thinking(delta["thinking"], parent)
                else:
                    self.report.activity(parent)
            case "message_start":
                self._message_id = event["message"].get("id")
                self._streamed.clear()
                # A Stop hook can make the model answer again, with no call in between.
                if self._is_speaking:
                    self._gap = "\n\n"
                self._meter.message(parent, self._message_id, event["message"].get("usage"))
            case "message_delta":
                self._meter.message(parent, self._message_id, event.get("usage"))
            case "message_stop":
                self._ask_cost()
            case "content_block_start":
                self.report.activity(parent)

    def _on_text(self, text: str, parent: str | None) -> None:
        if parent is None and text:
            text = self._gap + text
            self._gap = ""
            self._is_speaking = True
        self.report.text(text, parent)

    def _end_speech(self) -> None:
        self._is_speaking = False
        self._gap = ""

    def _on_assistant(self, event: dict[str, Any]) -> None:
        message, parent = event["message"], self._calls.parent(event)
        if event.get("error"):  # the CLI's own words about a failed request, not the model's
            self._error = self._error if parent else str(event["error"])
            return
        self.report.activity(parent)
        if parent is None:
            self._carries_task = False
            # The agent's own notices, such as a command's output, come from "<synthetic>".
            if not (model := message.get("model") or "<").startswith("<"):
                self.report.model(model)
        id = message.get("id")
        self._meter.message(parent, id, message.get("usage"))
        if parent is not None:
            self._ask_cost()
        # A subagent's messages, and a retry after a stalled stream, come only whole.
        streamed = self._streamed if parent is None and self._message_id in (id, None) else ()
        for block in message["content"]:
            match block["type"]:
                case "tool_use":
                    call = wire.tool_call(block["id"], block["name"], block.get("input"), parent)
                    self._calls.requested(call)
                    if parent is None:
                        self._end_speech()
                case "text" if "text" not in streamed:
                    self._on_text(block["text"], parent)
                case "thinking" if "thinking" not in streamed:
                    self.report.thinking(block["thinking"], parent)

    def _on_user(self, event: dict[str, Any]) -> None:
        content = event["message"]["content"]
        metas = {meta.get("id"): meta for meta in event.get("tool_result_meta") or ()}
        for block in content if isinstance(content, list) else ():
            if block["type"] == "tool_result":
                id = block["tool_use_id"]
                self._user_hooks.call_went_on(id)
                status = wire.result_status(block, metas.get(id, {}))
                # No hook came to carry the reason. A call that finished after all needs none.
                if (why := self._explanations.pop(id, None)) and status != "ok":
                    self._say(why)
                text = wire.text_of(block.get("content"))
                self._calls.result(id, status, text, event.get("tool_use_result"))

    def _on_system(self, event: dict[str, Any]) -> None:
        match event["subtype"]:
            case "init":
                self._awaiting_init = False
                self._user_hooks.agent_went_on()
                self._hold_to_policy(event.get("permissionMode"))
                self.report.turn_started()
                # Only from here: a failed resume's result carries an id that cannot be used.
                self.report.conversation(event["session_id"])
                self._servers = [str(server["name"]) for server in event.get("mcp_servers") or ()]
                if model := event.get("model"):
                    self.report.model(model)
                _claude_account.report_payer(self.report, self._account)
            case "hook_started":
                self._user_hooks.started(event["hook_id"], event["hook_name"])
            case "hook_response":
                self._user_hooks.ended(event["hook_id"])
            case "thinking_tokens":
                self.report.activity(self._calls.parent(event))
            case "task_started":
                self._user_hooks.call_went_on(event.get("tool_use_id") or "")
                self._calls.task_started(event)
            case "task_updated":
                self._calls.task_changed(event["task_id"], event.get("patch") or {})
            case "task_notification":
                self._calls.task_changed(event["task_id"], event)
            case "task_progress":
                self._calls.task_progressed(event)
            case "permission_denied":
                self._calls.denied(event["tool_use_id"])
            case "api_retry":
                why = "it could not connect"
                if status := event.get("error_status"):
                    why = f"{event.get('error')} (HTTP {status})"
                self.report.retrying(event.get("retry_delay_ms", 0) / 1000, why)
            case "status":
                self._hold_to_policy(event.get("permissionMode"))
                if event.get("status") == "requesting":
                    self._user_hooks.agent_went_on()
                # For `/compact`, `init` comes only after the work, which can take minutes.
                if self._awaiting_init and event.get("status") == "compacting":
                    self.report.turn_started()
            case "model_fallback" | "informational":
                self.report.diagnostic(str(event["content"]))
            case "compact_boundary":
                self.report.activity()
            case other if other not in _IGNORED:
                self.report.diagnostic(f"unknown event: system/{other}")

    def _hold_to_policy(self, mode: object) -> None:
        """Asking outranks every way of choosing a mode: settings, flags, and a resumed session."""
        if overrules(mode, self._policy):
            self._request("set_permission_mode", mode="default")

    def _on_result(self, event: dict[str, Any]) -> None:
        failure = wire.failure(event, self._error, self._resets_at)
        answer = None if failure else event.get("result")
        if wire.was_refused_by_hook(event) and not self._carries_task:
            failure = None  # It was only a note of ours, so the job's answer stands.
        self._error = self._resets_at = None
        self._streamed.clear()
        self._end_speech()
        self._user_hooks.agent_went_on()
        try:
            self._meter.result(event)
        finally:  # even if we cannot read what it cost
            if failure or not (wire.is_phantom(event) or self._queued):
                self._calls.turn_ended()
                self.report.turn_ended(answer, failure)

    def _on_request(self, id: str, request: dict[str, Any]) -> None:
        match request["subtype"]:
            case "hook_callback":
                answer: dict[str, Any] | None = {}
                try:
                    answer = self._on_hook(id, request["input"], request.get("tool_use_id"))
                finally:  # even if we cannot read it: an unanswered hook blocks its tool
                    if answer is not None:
                        self._respond(id, answer)
            case "can_use_tool":
                scope = self._deciding[id] = trio.CancelScope()
                self.spawn(self._decide, id, request, scope)
            case other:
                response = {"subtype": "error", "request_id": id, "error": f"unsupported: {other}"}
                self.write({"type": "control_response", "response": response})

    def _on_hook(self, request: str, hook: dict[str, Any], id: str | None) -> dict[str, Any] | None:
        """Return the answer, or None if there is to be none for now."""
        id, name = hook.get("tool_use_id") or id or "", hook["hook_event_name"]
        if name == "Stop":
            self._wakeups.update(hook.get("session_crons") or ())
            return {}
        if name == "PreToolUse":
            parent = self._calls.parent(hook)
            call = wire.tool_call(id, hook["tool_name"], hook.get("tool_input"), parent)
            if not self._calls.begin(call, hook.get("agent_id")):
                return None
            self._user_hooks.call_reached(id, name, call.tool)
            if reason := misdirected(call, self._launch):
                return refusal(reason)
            must_ask = would_slip_by(call, hook.get("permission_mode"), self._policy)
            return MUST_ASK if must_ask else {}
        failed = name == "PostToolUseFailure"
        if not self._calls.is_hidden(id):
            self._user_hooks.call_reached(id, name, hook.get("tool_name") or "")
        else:
            self._user_hooks.call_went_on(id)
            detail = hook.get("error" if failed else "tool_response")
            self._calls.result(id, "error" if failed else "ok", as_text(detail), detail)
        why = self._hand_back_notes.pop(id, None)
        if not wire.was_moved(hook.get("tool_response")):
            why = self._explanations.pop(id, None) if failed else None
        if not why and wire.timed_out(hook):
            self.spawn(self._explain_timeout, request, name, id)
            return None
        return _with_context(name, why)

    async def _explain_timeout(self, request: str, hook: str, call: str) -> None:
        note = None
        try:
            note = await self.report.explain_timeout(call)
        finally:
            self._respond(request, _with_context(hook, note))

    async def _decide(self, id: str, request: dict[str, Any], scope: trio.CancelScope) -> None:
        answer: dict[str, Any] = DENIED
        try:
            with scope:
                call_id, parent = request.get("tool_use_id") or id, self._calls.parent(request)
                call = wire.tool_call(call_id, request["tool_name"], request.get("input"), parent)
                self._calls.asked_about(call)
                answer = await decide(self.report, call)
        finally:
            self._deciding.pop(id, None)
            if not scope.cancel_called:
                self._respond(id, answer)

    def _ask_cost(self) -> None:
        """It names a cost unasked only as a turn ends. One question is open at a time."""
        if self._may_ask_cost:
            self._may_ask_cost = False
            self._request("get_usage", skip_behaviors=True)

    def _server_of(self, tool: str) -> str:
        for name in sorted(self._servers, key=len, reverse=True):
            if tool.startswith(f"mcp__{re.sub(r'[^a-zA-Z0-9_-]', '_', name)}__"):
                return name
        return tool.removeprefix("mcp__").partition("__")[0]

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
