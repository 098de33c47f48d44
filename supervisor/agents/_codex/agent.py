"""Codex, through `codex app-server`."""

import os
from contextlib import suppress
from typing import ClassVar

import attrs
import trio

from ..._core.background import Task
from ..._core.diagnosis.evidence import Sample
from ..._core.outcome import Cause, CauseKind
from ..._os import tree
from .. import _team_server
from .._interface import Launch, Message, Report, Session
from .._jsonrpc import CLIENT, INVALID_PARAMS, INVALID_REQUEST, Json, RpcError, RpcSession
from .._process import ProcessAgent, with_output
from . import account, wire
from .requests import HANDLERS
from .thread import Thread

# Every refusal to resume has the same code, including that of a thread which is only locked.
_GONE = ("no rollout found", "invalid session id")
_INTERRUPT_SECONDS = 1.0
_SANDBOX = ("bwrap", "codex-linux-san")  # Linux keeps 15 characters of a name.
_LOCKED = "already has an active writer"
_WARNINGS = ("warning", "guardianWarning", "configWarning", "deprecationNotice")
# Status lines and bookkeeping: none of them shows that the model is getting anywhere.
_IGNORED = (
    "thread/", "turn/", "item/", "hook/", "account/", "app/", "skills/", "project/", "model",
    "mcpServer/", "remoteControl/", "autoApprovalReview/",
)  # fmt: skip

# By default it tries a refused connection for ever, and the job would be blamed for the time.
_CONFIG = {"features.unbounded_connection_retries": False}


@attrs.frozen(kw_only=True)
class Codex(ProcessAgent):
    """OpenAI's Codex, through ``codex app-server``. It reports no cost, so a cap on cost needs
    `~Agent.prices`.

    - It has no timeout for a command. After some seconds it yields, and the model goes on while the
      command runs. That stays an open call until the model turns to another tool or ends its turn.
      It is then background work, unless the model polls it again.
    - Most of its models write scripts that call the tools. Each command that a script runs is a
      call. A script that hangs outside any call is seen only as silence.
    - A hung MCP call costs the turn. Stopping one command uses a method that it marks experimental.
    - It would try a failed connection for ever. We turn that off, so that the job pauses instead.
    - With `scrub_env` it keeps ``OPENAI_*``, ``CODEX_*`` and ``AWS_BEARER_TOKEN_BEDROCK``.
    """

    kind: ClassVar[str] = "codex"
    default_command: ClassVar[tuple[str, ...]] = ("codex",)
    tested_versions: ClassVar[tuple[str, ...]] = ("0.177.3",)
    reports_cost: ClassVar[bool] = False
    reports_allowance: ClassVar[bool] = True
    needs: ClassVar[tuple[str, ...]] = ("OPENAI_*", "CODEX_*", "AWS_BEARER_TOKEN_BEDROCK")
    nesting: ClassVar[tuple[str, ...]] = (
        "CODEX_SESSION_ID",
        "CODEX_THREAD_ID",
        "CODEX_TOOL_CALL_ID",
    )

    def session(self, launch: Launch, report: Report) -> Session:
        return CodexSession(self, launch, report)


class CodexSession(RpcSession):
    envelope: ClassVar[Json] = {}
    takes_questions = True
    polls_calls = True

    def __init__(self, agent: Codex, launch: Launch, report: Report) -> None:
        super().__init__(agent.child(launch, "app-server"), report)
        self._launch = launch
        self._policy = agent.permissions
        self._model: str | None = None
        self._provider: str | None = None
        self._turn_settings: Json = {}
        if launch.instructions:
            # This becomes a developer message. `developerInstructions` would replace the user's.
            entry = {"kind": "application", "value": launch.instructions}
            self._turn_settings["additionalContext"] = {"supervisor": entry}
        self._carries_task = False
        """Whether the turn began with the job's own message, as opposed to a note of ours."""
        self._main: Thread | None = None
        self._threads: dict[str, Thread] = {}
        self._resets_at: float | None = None

    async def start_turn(self, message: Message) -> None:
        words = message.text.split(maxsplit=1) if message.is_command else []
        if self._main is None:
            self.phase = "waiting for its handshake"
            # The method that ends one command is experimental.
            capabilities = {"experimentalApi": True}
            await self.request("initialize", clientInfo=CLIENT, capabilities=capabilities)
            self.notify("initialized")
        if words == ["/clear"]:
            await self._clear()
            return
        thread = self._main or await self._open(self._launch.resume)
        self.phase = "waiting for it to take the prompt"
        self._carries_task = not message.about_background
        self.post("getAuthStatus", self._on_auth_status, includeToken=False, refreshToken=False)
        if self._model:
            self.report.model(self._model)
        if words[:1] == ["/compact"]:
            if words[1:]:
                self.report.diagnostic("Codex takes no instructions for /compact, and got none")
            await self.request("thread/compact/start", threadId=thread.id)
            return
        images = [
            {"type": "image", "url": f"data:{image.media_type};base64,{image.base64}"}
            for image in message.images
        ]
        input = [*images, _text(message.text)]
        await self.request("turn/start", threadId=thread.id, input=input, **self._turn_settings)

    def _on_auth_status(self, status: Json | RpcError) -> None:
        if not isinstance(status, RpcError):
            account.report_payer(self.report, status, self._provider)

    def classify(self, error: RpcError) -> CauseKind:
        if error.message.startswith(_GONE):
            return "conversation_gone"
        refused = error.code in (INVALID_REQUEST, INVALID_PARAMS) and _LOCKED not in error.message
        return "rejected" if refused else "error"

    async def _open(self, resume: str | None) -> Thread:
        config = {**_CONFIG, **_team_server.codex_config(self._launch.env)}
        config |= await self._trust_for_worktree()
        settings: Json = {"cwd": self._launch.cwd, "model": self._launch.model, "config": config}
        if self._policy:
            # Or a model of its own might answer its requests, in place of the policy.
            settings["approvalsReviewer"] = "user"
        if self._policy not in (None, "allow"):
            # Or it would not ask about anything that its sandbox lets it do.
            settings["approvalPolicy"] = "untrusted"
        if resume:
            self.phase = "resuming its thread"
            # Known ahead of the reply, since news of it may come in the same breath.
            self._threads[resume] = Thread(self.report, resume, is_subagent=False)
            reply = await self.request(
                "thread/resume", threadId=resume, excludeTurns=True, **settings
            )
        else:
            self.phase = "starting a thread"
            reply = await self.request("thread/start", **settings)
        id = reply["thread"]["id"]
        self.report.conversation(id)
        self._main = self._threads.setdefault(id, Thread(self.report, id, is_subagent=False))
        self._model, self._provider = reply.get("model"), reply.get("modelProvider")
        if self._policy == "allow" and (reply.get("sandbox") or {}).get("type") == "readOnly":
            await self._lift_default_sandbox()
        return self._main

    async def _trust_for_worktree(self) -> Json:
        """Codex obeys a project's own settings only in a repository that the user has trusted."""
        if (worktree := self._launch.worktree) is None:
            return {}
        reply = await self.try_request("config/read", cwd=worktree.checkout)
        projects = ((reply or {}).get("config") or {}).get("projects") or {}
        names = (worktree.checkout, os.path.dirname(worktree.borrowed_from))
        trust = next((projects[name] for name in names if name in projects), None)
        trusted = {worktree.path: trust} if trust else {}
        for name, own in projects.items():  # A folder inside it may have a trust of its own.
            if name.startswith(f"{worktree.checkout}/"):
                trusted[worktree.path + name.removeprefix(worktree.checkout)] = own
        return {"projects": trusted} if trusted else {}

    async def _lift_default_sandbox(self) -> None:
        """Where no setting says otherwise, Codex can write nothing, whatever we would allow."""
        reply = await self.try_request("config/read", cwd=self._launch.cwd)
        config = (reply or {}).get("config")
        if config is None or config.get("sandbox_mode") or config.get("default_permissions"):
            self.report.warning(
                "Codex's own settings keep its sandbox read-only, although permissions are `allow`"
            )
            return
        # This is set for a turn, since setting it for a thread makes Codex trust the folder too.
        self._turn_settings["sandboxPolicy"] = {"type": "dangerFullAccess"}

    async def _clear(self) -> None:
        """As in Codex's own terminal, which leaves the thread for a new one."""
        if old := self._main:
            await self._end_commands(_is_command)
            await self.try_request("thread/backgroundTerminals/clean", threadId=old.id)
            await self.try_request("thread/unsubscribe", threadId=old.id)
            old.forget_background_work()
        await self._open(None)
        self.report.turn_started()
        self.report.turn_ended()

    async def tell(self, text: str) -> bool:
        return self._main is not None and await self._steer(self._main, text)

    async def stop_call(self, id: str, why: str) -> bool:
        thread = self._threads.get(id) or self._owner(id)
        if thread is None or self._main is None:
            return False
        item = thread.items.get(id)
        if item and item.call.kind == "shell":
            # First, so that it is in the very next request: the result will give no reason.
            await self._steer(thread, why)
            await self._end_commands(self.selector(id))
            if id not in thread.items:
                return True
            if process := item.process or await self._process_of(thread, id):
                await self.try_request(
                    "thread/backgroundTerminals/terminate", threadId=thread.id, processId=process
                )
            return True
        if thread is self._main:
            return False
        # Only an interrupt frees any other call. A subagent can have one all to itself.
        if not await self._steer(self._main, why):
            self.report.turn_started()
            if (
                await self.try_request("turn/start", threadId=self._main.id, input=[_text(why)])
                is None
            ):
                self.report.turn_ended(failure=Cause("error", "it took no turn after a stop"))
        return await self._interrupt(thread)

    async def interrupt(self) -> bool:
        return self._main is not None and await self._interrupt(self._main)

    async def close(self, *, busy: bool) -> str | None:
        if any(thread.items for thread in self._threads.values()):
            # The turns end first, or a model would carry on from the command that we end.
            with trio.move_on_after(_INTERRUPT_SECONDS):
                for thread in list(self._threads.values()):
                    await self._interrupt(thread)
            await self._end_commands(_is_command)
        return await super().close(busy=busy)

    async def _end_commands(self, selector: tree.Selector | None) -> None:
        """Send SIGTERM first. Codex's own way is SIGKILL, after which git leaves its lock."""
        if selector:
            processes = await self.child.processes(selector)
            await tree.end(await tree.in_thread(lambda: _without_sandbox(processes)))

    async def _steer(self, thread: Thread, text: str) -> bool:
        if thread.turn is None:
            return False
        reply = await self.try_request(
            "turn/steer", threadId=thread.id, expectedTurnId=thread.turn, input=[_text(text)]
        )
        return reply is not None

    async def _interrupt(self, thread: Thread) -> bool:
        if thread.turn is None:
            return False
        thread.interrupted = True
        # It is refused if the turn has just ended, which serves as well.
        await self.try_request("turn/interrupt", threadId=thread.id, turnId=thread.turn)
        return True

    async def _process_of(self, thread: Thread, id: str) -> str | None:
        """A command that needed approval was announced before it had a process."""
        reply = await self.try_request("thread/backgroundTerminals/list", threadId=thread.id)
        terminals = (reply or {}).get("data") or ()
        return next((entry["processId"] for entry in terminals if entry["itemId"] == id), None)

    def _owner(self, id: str) -> Thread | None:
        return next((thread for thread in self._threads.values() if id in thread.items), None)

    def selector(self, id: str) -> tree.Selector | None:
        """Each command inherits the ids of its call and its thread."""
        name = "CODEX_THREAD_ID" if id in self._threads else "CODEX_TOOL_CALL_ID"
        owner = self._owner(id)
        if owner and owner.items[id].call.kind != "shell":
            return None
        return lambda process: process.environ().get(name) == id

    async def inspect(self, id: str | None) -> Sample | None:
        owner = self._owner(id) if id else None
        item = owner.items[id] if id and owner else None
        if item is None:
            return await super().inspect(id)
        if item.call.kind == "mcp":
            return await self._inspect_helpers(_is_command)
        return with_output(await super().inspect(id), item.output)

    async def on_request(self, method: str, params: Json) -> Json | None:
        handler = HANDLERS.get(method)
        return handler and await handler(self.report, self._threads[params["threadId"]], params)

    def on_notification(self, method: str, params: Json) -> None:
        thread = self._threads.get(params.get("threadId") or "")
        if method == "turn/started":
            self._on_turn_started(
                thread or self._subagent(params["threadId"]), params["turn"]["id"]
            )
        elif method == "serverRequest/resolved":
            self.withdraw(params["requestId"])
        elif method == "account/rateLimits/updated":
            self._resets_at = account.resets_at(params["rateLimits"])
            account.report_allowance(self.report, params["rateLimits"])
        elif method == "mcpServer/startupStatus/updated" and params.get("error"):
            self.report.diagnostic(f"the MCP server {params.get('name')}: {params['error']}")
        elif method in _WARNINGS:
            self.report.diagnostic(str(params.get("message") or params.get("summary")))
        elif method != "error" and not method.startswith(_IGNORED):
            self.report.diagnostic(f"unknown event: {method}")
        elif thread:
            self._on_thread_event(thread, method, params)

    def _on_thread_event(self, thread: Thread, method: str, params: Json) -> None:
        match method:
            case "item/agentMessage/delta" | "item/plan/delta":
                thread.say(params["itemId"], params["delta"])
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta":
                self.report.thinking(params["delta"], thread.parent)
            case "item/commandExecution/outputDelta":
                thread.printed(params["itemId"], params["delta"])
            case "item/mcpToolCall/progress":
                self.report.call_progress(params["itemId"])
            case "item/fileChange/patchUpdated":  # the model is still writing it
                self.report.activity(thread.parent)
            case "item/commandExecution/terminalInteraction":
                thread.polled(params["itemId"], params["stdin"])
            case "item/started" if thread.turn:
                thread.item_started(params["item"])
            case "item/completed":
                self._note_subagents(params["item"])
                thread.item_completed(params["item"])
            case "hook/started":
                thread.hook_started(params["run"])
            case "hook/completed":
                thread.hook_completed(params["run"])
            case "model/rerouted" if thread is self._main:
                self.report.model(params["toModel"])
            case "thread/tokenUsage/updated":
                thread.step_ended(params["turnId"], params["tokenUsage"])
            case "error" if params.get("willRetry"):  # a final one comes again with the turn's end
                self.report.retrying(0, wire.describe(params["error"]))
            case "turn/completed" if params["turn"]["id"] == thread.turn:
                failure: Cause | None = Cause("error", "the end of its turn could not be read")
                try:
                    failure = wire.failure(params["turn"], self._resets_at)
                    if self._carries_task:
                        failure = failure or thread.cut_off_by
                finally:
                    thread.turn_ended(failure)

    def _on_turn_started(self, thread: Thread, turn: str) -> None:
        if thread.parent is None:
            self.report.turn_started()
        else:
            self._watch(thread)
        thread.turn_started(turn)

    def _note_subagents(self, item: Json) -> None:
        """Watch one from its launch: its own turn may start only after its parent's has ended."""
        launched = []
        if item["type"] == "subAgentActivity" and item["kind"] == "started":
            launched = [item["agentThreadId"]]
        elif item["type"] == "collabAgentToolCall" and item["tool"] == "spawnAgent":
            launched = item["receiverThreadIds"] if item["status"] == "completed" else []
        for id in launched:
            if id not in self._threads:
                thread = self._subagent(id)
                thread.name = item.get("agentPath") or item.get("prompt") or thread.name
                self._watch(thread)

    def _subagent(self, id: str) -> Thread:
        thread = self._threads[id] = Thread(self.report, id, is_subagent=True)
        return thread

    def _watch(self, subagent: Thread) -> None:
        self.report.task_started(Task(subagent.id, "agent", subagent.name))
        self.report.activity(subagent.id)  # we will see its events, so their lack is silence


def _is_command(process: tree.Process) -> bool:
    return "CODEX_TOOL_CALL_ID" in process.environ()


def _without_sandbox(processes: list[tree.Process]) -> list[tree.Process]:
    """Leave out Codex's sandbox, whose end would be SIGKILL for all inside it. This blocks.

    The sandbox also ends when the command's shell does, so children come before their parents.
    """
    inside = []
    for process in reversed(processes):
        with suppress(*tree.VANISHED):
            if not process.name().startswith(_SANDBOX):
                inside.append(process)
    return inside


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
