"""Any agent that speaks version 1 of the Agent Client Protocol, such as Gemini CLI."""

import os
import signal
from typing import ClassVar

import attrs
import trio

from ..._core.diagnosis.evidence import Sample
from ..._core.errors import InputError
from ..._core.outcome import CauseKind, Tokens
from ..._core.text import plain
from ..._os import tree
from ..._os.child import Child
from ..._os.measuring import TABLE_AGE, measure
from .. import _claude_account, _team_server
from .._elicitation import fill_in
from .._interface import AgentError, Launch, Message, Report, Session
from .._jsonrpc import CLIENT, INVALID_PARAMS, Json, RpcError, RpcSession
from .._process import ProcessAgent, with_output
from .._variables import CLAUDE_NESTING, cloud_needs
from . import gemini_trust, modes, programs, qwen, wire
from .calls import processes_of
from .dialects import Dialect, dialect_of
from .turn import Turn

VERSION = 1
NOT_FOUND = -32002

# Gemini CLI reports a session that it does not have as an internal error, with these details.
_GONE = ("Invalid session identifier", "No previous sessions found")
_MOST_PAGES = 50
_SET_OPTION = "session/set_config_option"
_NO_CHOICE = {"outcome": {"outcome": "cancelled"}}
_IGNORED = ("user_message_chunk", "session_info_update")
# Qwen Code leaves out the underscore that marks an extension.
_EXTENSIONS = ("_", "qwen/", "craft/")


@attrs.frozen(kw_only=True)
class Acp(ProcessAgent):
    """Any agent that speaks the Agent Client Protocol, such as Gemini CLI or OpenCode.

    Give its `~ProcessAgent.command`, as in ``Acp(command=["gemini", "--acp"])``.

    We speak version 1, and offer the agent no files or terminals, so it uses its own. Resuming,
    images, the choice of model and ``/compact`` follow what it announces.

    - The protocol cannot stop one call, so a hang costs the turn. But a shell that has a terminal
      of its own, as under Gemini CLI, is ended alone, with our reason as the end of its output.
    - It does not say which processes are a call's. We take those that began with the call, and end
      them ourselves only if exactly one has the command among its arguments.
    - A shell that the agent leaves in the background is not waited for.
    - It has no message for a failed request, and several agents end such a turn as if it had gone
      well. So a turn with no call and no text fails as ``empty``, and we look for the error where
      each agent puts it. Copilot CLI, Goose and Cursor word it as their last message. pi writes it
      to its session's log, which we cannot read over SSH. For an unknown agent, a short answer that
      follows no call and reads like ``Error: 503`` counts, and for any agent so does a refusal that
      names a quota.
    - opencode passes on its provider's words without the HTTP status. If we cannot tell from them
      what is wrong, the job pauses.

    We know an agent by the name of its program in `command`. With `scrub_env`, each keeps these:

    - Gemini CLI: ``GEMINI_*`` and ``GOOGLE_*``.
    - Qwen Code: ``QWEN_*``, ``OPENAI_*``, ``DASHSCOPE_*`` and ``BAILIAN_*``.
    - Copilot CLI: ``COPILOT_*``.
    - opencode, Goose and pi: ``OPENCODE_*``, ``GOOSE_*`` or ``PI_*``, with ``ANTHROPIC_*``,
      ``OPENAI_*``, ``OPENROUTER_*`` and ``GEMINI_API_KEY``. Goose also keeps ``GOOGLE_API_KEY``.
    - claude-agent-acp: what `ClaudeCode` keeps.
    """

    kind: ClassVar[str] = "acp"
    # The protocol can neither stop one call nor speak to the model in mid-turn.
    rungs: ClassVar[tuple[int, ...]] = (2, 3, 4)
    nesting: ClassVar[tuple[str, ...]] = CLAUDE_NESTING

    @property
    def tested_versions(self) -> tuple[str, ...]:  # type: ignore[override]
        program = programs.program_in(self.command)
        return tuple(each.tested_version for each in programs.PROGRAMS if program in (each, None))

    @property
    def reports_cost(self) -> bool:  # type: ignore[override]
        program = programs.program_in(self.command)
        return program is None or program.reports_cost

    @property
    def reports_tokens(self) -> bool:  # type: ignore[override]
        program = programs.program_in(self.command)
        return program is None or program.reports_tokens

    def would_bill(self, variable: str, launch: Launch) -> bool:
        is_claude = programs.program_in(self.command) is programs.CLAUDE
        return is_claude and _claude_account.outranks_login(variable, self.environment(launch))

    def session(self, launch: Launch, report: Report) -> Session:
        return AcpSession(self, launch, report)

    def check(self, launch: Launch) -> None:
        super().check(launch)
        is_pi = programs.program_in(self.command) is programs.PI
        if is_pi and self.permissions not in (None, "allow"):
            raise InputError(f"pi never asks before a call, so `{self.permissions}` cannot hold")

    def variables_to_keep(self, launch: Launch) -> tuple[str, ...]:
        # These are not in `needs`, which would hand each agent's keys to every other too.
        program = programs.program_in(self.command)
        if program is programs.CLAUDE:
            return program.needs + cloud_needs({**os.environ, **self.env, **launch.env})
        return program.needs if program else ()

    def child(self, launch: Launch, *arguments: str) -> Child:
        agent = self
        is_copilot = programs.program_in(self.command) is programs.COPILOT
        if is_copilot and self.permissions not in (None, "allow"):
            flags = programs.COPILOT_NEVER_ASKS
            agent = attrs.evolve(self, command=[word for word in self.command if word not in flags])
            args = tuple(word for word in launch.args if word not in flags)
            launch = attrs.evolve(launch, args=args)
        return ProcessAgent.child(agent, launch, *arguments)

    def environment(self, launch: Launch) -> dict[str, str]:
        variables = super().environment(launch)
        # Every agent gets these, since a wrapper script may hide which one it is.
        if self.permissions not in (None, "allow"):
            given = variables.get("OPENCODE_PERMISSION")
            variables["OPENCODE_PERMISSION"] = programs.opencode_rules_that_ask(given)
            variables.pop("COPILOT_ALLOW_ALL", None)
        if launch.worktree and gemini_trust.is_granted(launch.worktree.checkout, variables):
            variables.setdefault("GEMINI_CLI_TRUST_WORKSPACE", "true")
        return variables


class AcpSession(RpcSession):
    """One live ACP agent: its handshake, its session, and its requests. A `Turn` has the rest."""

    shell_timeout = 300.0  # This is Gemini CLI's, which is the longest that we know of.

    def __init__(self, agent: Acp, launch: Launch, report: Report) -> None:
        super().__init__(agent.child(launch), report)
        self._launch = launch
        self._agent = agent
        self._policy = agent.permissions
        self._dialect = Dialect()
        self._modes = modes.Modes()
        self._model: str | None = None
        self._has_own_turn = False
        """Whether the agent has announced a turn that we did not prompt, and not ended it."""
        self._subagents = qwen.Subagents(report)
        self._capabilities: Json | None = None
        self._id: str | None = None
        self._commands: set[str] | None = None
        self._is_instructed = False
        self._cost: float | None = None
        self._turn: Turn | None = None
        self._own_turn: Turn | None = None

    async def start_turn(self, message: Message) -> None:
        words = message.text.split(maxsplit=1) if message.is_command else []
        can = self._capabilities = self._capabilities or await self._shake_hands()
        if words == ["/clear"]:
            if self._id and wire.offers(can, "close"):
                await self.try_request("session/close", sessionId=self._id)
            await self._open(can, None)
            self.report.turn_started()
            self.report.turn_ended()
            return
        if self._id is None:
            await self._open(can, self._launch.resume)
        earlier = frozenset(await self.child.processes())
        if words[:1] == ["/compact"] and "compact" not in (self._commands or {"compact"}):
            raise AgentError("rejected", "the agent has no /compact command")
        if not (can.get("promptCapabilities") or {}).get("image"):
            text = self._with_images_in_place(message).text_naming_images
            prompt = [{"type": "text", "text": text}]
        else:
            prompt = [{"type": "text", "text": message.text}] + [
                {"type": "image", "mimeType": image.media_type, "data": image.base64}
                for image in message.images
            ]
        if self._launch.instructions and not (self._is_instructed or message.is_command):
            # The protocol has no system prompt. Some agents join the blocks with nothing between.
            prompt.append({"type": "text", "text": f"\n\n{self._launch.instructions}"})
            self._is_instructed = True
        self._note_model(self._model)
        self._turn = Turn(
            self.report,
            self._dialect,
            earlier=earlier,
            is_priced=self._cost is not None,
            needs_model=not message.is_command,
        )
        self.post("session/prompt", self._on_turn_ended, sessionId=self._id, prompt=prompt)
        self.report.turn_started()  # the protocol has no acknowledgement

    def classify(self, error: RpcError) -> CauseKind:
        return wire.kind_of_error(error)

    def is_extension(self, method: str) -> bool:
        return method.startswith(_EXTENSIONS)

    async def _shake_hands(self) -> Json:
        self.phase = "waiting for its handshake"
        # We offer no files and no terminals, so the agent uses its own, inside its own sandbox.
        offer: Json = {"elicitation": {"form": {}}}
        reply = await self.request(
            "initialize", protocolVersion=VERSION, clientCapabilities=offer, clientInfo=CLIENT
        )
        if (version := reply["protocolVersion"]) != VERSION:
            raise AgentError("launch", f"the agent speaks version {version} of ACP, not {VERSION}")
        name = (reply.get("agentInfo") or {}).get("name")
        self._dialect = dialect_of(name)
        if name == gemini_trust.AGENT_NAME:
            await self._warn_if_untrusted()
        return {"loadSession": False, **(reply.get("agentCapabilities") or {})}

    async def _warn_if_untrusted(self) -> None:
        if self._agent.ssh:  # Its settings are on the host.
            return
        facts = self._launch.cwd, self.child.argv, self._agent.environment(self._launch)
        warning = await trio.to_thread.run_sync(
            gemini_trust.warning, *facts, abandon_on_cancel=True
        )
        if warning:
            self.report.warning(warning)

    async def _open(self, can: Json, resume: str | None) -> None:
        servers = _team_server.acp_servers(self._launch.env)
        where: Json = {"cwd": self._launch.cwd, "mcpServers": servers}
        self._id = resume
        self._is_instructed = False
        if resume:
            self.phase = "resuming its session"
            reply = await self._resume(can, sessionId=resume, **where)
        else:
            self.phase = "starting a session"
            reply = await self.request("session/new", **where)
            self._cost = 0.0
        self._id = id = resume or reply["sessionId"]
        self.report.conversation(id)
        self._dialect.opened(reply)
        self._model = self._launch.model or wire.model_in(reply)
        if self._launch.model:
            self.phase = "choosing its model"
            try:
                await self._choose_model(self._launch.model, reply)
            except RpcError as error:
                problem = f"the agent would not use the model {self._launch.model}: {error}"
                raise AgentError("launch", problem) from None
        # This comes last, since a change of model can change the mode.
        self._modes, mode = modes.modes_in(reply)
        self.phase = "choosing its permission mode"
        await self._hold_to_policy(mode)
        if self._policy not in (None, "allow") and modes.allows_everything(reply):
            await self.request(_SET_OPTION, sessionId=id, configId="allow_all", value="off")

    async def _hold_to_policy(self, current: str | None) -> None:
        """Leave any mode in which the agent would decide differently from our policy."""
        if warning := self._modes.warning(self._policy, current):
            self.report.warning(warning)
        wanted = self._modes.to_try(self._policy, current)
        for mode in wanted:
            method, params = "session/set_mode", {"modeId": mode}
            if option := self._modes.option:
                method, params = _SET_OPTION, {"configId": option, "value": mode}
            if await self.try_request(method, sessionId=self._id, **params) is not None:
                return
        if wanted and self._policy != "allow":
            problem = f"the agent would not leave its mode {current!r}, in which it does not ask"
            raise AgentError("launch", problem)

    def _note_model(self, model: str | None) -> None:
        if model:
            self.report.model(model)
            self._model = model

    async def _resume(self, can: Json, **params: object) -> Json:
        # Loading comes second, since it replays the whole history to us.
        if wire.offers(can, "resume"):
            method = "session/resume"
        elif can["loadSession"]:
            method = "session/load"
        else:
            raise AgentError("conversation_gone", "the agent cannot resume a session")
        try:
            return await self.request(method, **params)
        except RpcError as error:
            is_gone = error.code in (NOT_FOUND, INVALID_PARAMS) or error.details.startswith(_GONE)
            if is_gone or (wire.offers(can, "list") and await self._is_unlisted()):
                raise AgentError("conversation_gone", str(error)) from None
            raise

    async def _is_unlisted(self) -> bool:
        """opencode gives the same error for a session that it has lost as for any other fault."""
        page: Json = {}
        for _ in range(_MOST_PAGES):
            reply = await self.try_request("session/list", cwd=self._launch.cwd, **page)
            if reply is None or any(each["sessionId"] == self._id for each in reply["sessions"]):
                return False
            if not reply.get("nextCursor"):
                return True
            page = {"cursor": reply["nextCursor"]}
        return False

    async def _choose_model(self, model: str, session: Json) -> None:
        if option := wire.option_in(session, "model"):
            choices = wire.choices_of(option)
            if model not in choices:
                model = next((value for value, name in choices.items() if name == model), model)
            await self.request(_SET_OPTION, sessionId=self._id, configId=option["id"], value=model)
        elif session.get("models"):  # the older way
            await self.request("session/set_model", sessionId=self._id, modelId=model)
        else:
            raise AgentError("launch", "the agent offers no choice of model: put it in `command`")

    async def stop_call(self, id: str, why: str) -> bool:
        """The protocol cannot stop one call, and a cancel drops the call's output.

        But a shell on a terminal of its own can be ended, with our note as the end of its output.
        """
        from ..._os.last_words import write_to_terminal

        processes = await self.processes(id)
        if not processes:
            return False
        note = f"\n{plain(why)}\n"
        is_told = await tree.in_thread(lambda: write_to_terminal(processes[0], note))
        if is_told:
            # The shell's end hangs its terminal up, which would cut the others' clean-up short. So
            # it goes last, and is frozen meanwhile, or it would start its next command.
            shell, *others = processes
            await tree.send_signals(tree.local([shell]), signal.SIGSTOP)
            await tree.end(others)
            await tree.end([shell])
        return is_told

    async def interrupt(self) -> bool:
        if self._turn:
            self._turn.calls.cancelled = True
            self.notify("session/cancel", sessionId=self._id)
            self.withdraw_all()
        return True

    async def close(self, *, busy: bool) -> str | None:
        # Gemini CLI would otherwise work on as it shuts down, and even start new calls.
        if (turn := self._turn) and not turn.calls.cancelled:
            await self.interrupt()
            await turn.over.wait()
        return await super().close(busy=busy)

    def on_exit(self) -> None:
        super().on_exit()
        if self._turn:
            self._turn.over.set()

    async def inspect(self, id: str | None) -> Sample | None:
        if id is None:
            return await super().inspect(None)
        calls = self._turn.calls if self._turn else None
        if calls is None or id not in calls.running:
            return None
        if calls.running[id].call.kind in ("subagent", "file", "web"):
            # Not every agent shows its hooks or a subagent's calls, but their work still counts.
            return await self._inspect_helpers(lambda process: False, calls.running[id].since)
        if calls.running[id].call.kind in ("mcp", "other"):
            # Each shell command has a POSIX session of its own, and a server has not.
            return await self._inspect_helpers(lambda process: True)
        found, certain = await self._find(id, TABLE_AGE)
        sample = await measure(found, "certain" if certain else "guessed")
        return with_output(sample, calls.output(id))

    async def processes(self, id: str) -> list[tree.Process]:
        found, certain = await self._find(id, 0.0)
        return found if certain else []

    async def _find(self, id: str, max_age: float) -> tuple[list[tree.Process], bool]:
        turn = self._turn
        running = turn.calls.running.get(id) if turn else None
        if turn is None or running is None or running.call.kind != "shell":
            return [], True
        everything = await self.child.processes(max_age=max_age)
        return await tree.in_thread(lambda: processes_of(running, everything, turn.earlier))

    def receive(self, message: Json) -> None:
        # This cannot wait for a task of its own, since the very next line may belong to the turn.
        if message.get("method") == qwen.START_TURN and "id" in message:
            self.write({**self.envelope, "id": message["id"], "result": {"accepted": True}})
            self._has_own_turn = True
            self._begin_own_turn()
        else:
            super().receive(message)

    async def on_request(self, method: str, params: Json) -> Json | None:
        if method not in ("session/request_permission", "elicitation/create"):
            return None
        turn = self._turn
        if turn is None or turn.calls.cancelled:
            return self.on_withdrawn(method)
        if method == "elicitation/create":
            return await fill_in(self.report, params, params.get("toolCallId"))
        options = {option["kind"]: option["optionId"] for option in reversed(params["options"])}
        call = turn.calls.asked_about(params["toolCall"])
        turn.note_call()
        choice = None
        if await self.report.permit(call):
            # Leave for one call is not leave for all that are like it.
            choice = options.get(
                "allow_once", options.get("allow_always") if self._policy == "allow" else None
            )
        if choice is None:
            turn.had_denial = True
            choice = options.get("reject_once")
            turn.calls.end(call.id, "denied", "it could not be allowed just once")
        else:
            turn.calls.asked_about(params["toolCall"])  # so that it counts from now
        return (
            _NO_CHOICE
            if choice is None
            else {"outcome": {"outcome": "selected", "optionId": choice}}
        )

    def on_withdrawn(self, method: str) -> Json:
        return {"action": "cancel"} if method == "elicitation/create" else _NO_CHOICE

    def on_notification(self, method: str, params: Json) -> None:
        if method == "$/cancel_request":
            self.withdraw(params["requestId"])
        elif method == qwen.END_TURN:
            self._has_own_turn = False
            if self._turn and self._turn is self._own_turn:
                self._on_turn_ended({"stopReason": params["reason"]})
        elif method == qwen.MODE_CHANGED:
            self._on_mode(params.get("currentModeId"))
        elif method != "session/update":
            if not self.is_extension(method):
                self.report.diagnostic(f"unknown event: {method}")
        elif self._id in (params["sessionId"], None):
            self._on_update(params["update"], self._turn)

    def _on_update(self, update: Json, turn: Turn | None) -> None:
        match update["sessionUpdate"]:
            case "available_commands_update":
                self._commands = {command["name"] for command in update["availableCommands"]}
            case "usage_update":
                self._on_cost(update.get("cost") or {}, turn)
                self._note_model(wire.meta_of(update).get("_claude/model"))
            case "current_mode_update":
                self._on_mode(update.get("currentModeId"))
            case "agent_message_chunk" if qwen.is_news(update):
                self._subagents.on_news(update)
            case _ if turn is None:  # history that is being replayed, or a straggler
                pass
            case "config_option_update":
                self._note_model(wire.model_in(update))
                if self._modes.option:
                    self._on_mode(modes.modes_in(update)[1])
            case "agent_message_chunk":
                turn.on_message(update)
            case "agent_thought_chunk":
                turn.on_thought(update)
            case "tool_call" | "tool_call_update":
                # A worker that outlives its launcher reports the commands that the reaper ends.
                turn.calls.cancelled |= self.child.is_gone
                turn.on_call(update)
                self._subagents.on_call(update)
            case "plan":
                self.report.activity()
            case other if other not in _IGNORED:
                self.report.diagnostic(f"unknown event: session/update {other}")

    def _on_mode(self, mode: str | None) -> None:
        """An agent may change its mode in mid-turn, as when it has finished a plan."""
        if self._turn:
            self.spawn(self._hold_to_policy, mode)

    def _on_cost(self, cost: Json, turn: Turn | None) -> None:
        """It is the session's running total, which may begin with that of a resumed history."""
        if cost.get("currency") == "USD":
            before, self._cost = self._cost, float(cost["amount"])
            if turn and before is not None:
                turn.has_cost = True
                self.report.usage(Tokens(), max(0.0, self._cost - before))

    def _begin_own_turn(self) -> None:
        """The word that one has begun may overtake the reply that ends the turn before it."""
        if self._has_own_turn and self._turn is None:
            self._turn = self._own_turn = Turn(self.report, self._dialect)
            self.report.turn_started()

    def _on_turn_ended(self, reply: Json | RpcError) -> None:
        turn, self._turn = self._turn, None
        assert turn is not None
        turn.over.set()
        self.withdraw_all()
        if isinstance(reply, RpcError):
            turn.fail(reply)
        elif self._dialect.has_log and not self._agent.ssh:
            self.spawn(self._end_as_logged, turn, reply)
        else:
            turn.end(reply)
            self._begin_own_turn()

    async def _end_as_logged(self, turn: Turn, reply: Json) -> None:
        facts = self._id or "", self._agent.environment(self._launch)
        read = self._dialect.logged_error
        turn.end(reply, await trio.to_thread.run_sync(read, *facts, abandon_on_cancel=True))
