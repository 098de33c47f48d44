"""The tool calls of an ACP turn: when each one runs, and which processes are its own."""

import time
from collections.abc import Set
from contextlib import suppress

import attrs

from ..._core.calls import CallStatus, ToolCall
from ..._core.diagnosis.novelty import TAIL
from ..._os import tree
from .._interface import Report
from .._jsonrpc import Json
from . import wire


@attrs.frozen
class Running:
    call: ToolCall
    since: float = attrs.Factory(time.time)
    """On the clock that processes' start times are on."""


class Calls:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._fields: dict[str, Json] = {}
        self._ended: set[str] = set()
        self._in_hook: set[str] = set()
        self.running: dict[str, Running] = {}
        self.cancelled = False

    def update(self, update: Json) -> None:
        id = update["toolCallId"]
        if id in self._ended and update["sessionUpdate"] != "tool_call":
            return
        self._ended.discard(id)  # an agent that announces it again has used the id again
        earlier = dict(self._fields.get(id, {}))
        fields = self._merge(update)
        status = fields.get("status", "pending")
        if status in ("completed", "failed"):
            self._start(id)
            self.end(id, "ok" if status == "completed" else "error", wire.text_of(fields))
        elif id in self.running:
            # An update that repeats what we know is a heartbeat.
            if any(fields.get(key) != earlier.get(key) for key in ("content", "rawOutput")):
                self._note_output(id, fields)
            if wire.has_returned(update) and id not in self._in_hook:
                # claude-agent-acp sends this as the tool returns, and its status after the hooks.
                self._in_hook.add(id)
                self._report.hook_started("PostToolUse", id)
            if fields.get("rawInput") != earlier.get("rawInput"):
                self._report.call_started(self._call(fields))  # It may now declare a timeout.
        elif status == "in_progress":
            self._start(id)
        elif fields != earlier:
            self._report.activity(self.parent_of(fields))  # the model is still writing its input
        self._start_unannounced()

    def asked_about(self, update: Json) -> ToolCall:
        """Once it is allowed, it runs with no further word."""
        call = self._call(self._merge(update))
        self._ended.discard(call.id)
        self.running[call.id] = Running(call)
        return call

    def end(self, id: str, status: CallStatus, result: str = "") -> None:
        if id in self._in_hook:
            self._in_hook.remove(id)
            self._report.hook_ended(id)
        self._ended.add(id)
        self._fields.pop(id, None)
        self.running.pop(id, None)
        # Gemini CLI calls a command that it has killed completed.
        self._report.call_ended(id, "cut_off" if self.cancelled else status, result)

    def parent_of(self, update: Json) -> str | None:
        """The open call of the subagent that an update comes from, if there is one."""
        parent = update.get("parent") or wire.parent_in(update)
        if parent not in self._fields or parent == update.get("toolCallId"):
            return None
        self._start(parent)  # It must be running, whether or not we were told.
        return parent

    def output(self, id: str) -> str:
        return wire.text_of(self._fields.get(id, {}))[-TAIL:]

    def _note_output(self, id: str, fields: Json) -> None:
        # A shell's output is judged at the next look, by whether it says anything new.
        if self.running[id].call.kind != "shell" or not wire.text_of(fields):
            self._report.call_progress(id)

    def _merge(self, update: Json) -> Json:
        """An update holds only what has changed."""
        fields = self._fields.setdefault(update["toolCallId"], {})
        # Each update replaces the `_meta` and the title, so what they said is kept apart.
        update = {
            **update,
            "name": update.get("name") or fields.get("name") or wire.name_in(update),
            "parent": wire.parent_in(update),
        }
        fields.update({k: v for k, v in update.items() if v is not None and k != "sessionUpdate"})
        return fields

    def _call(self, fields: Json) -> ToolCall:
        return wire.tool_call(fields, self.parent_of(fields))

    def _start(self, id: str) -> None:
        if id not in self.running:
            call = self._call(self._fields[id])
            self._report.call_started(call)
            self.running[id] = Running(call)

    def _start_unannounced(self) -> None:
        """An agent need not report `in_progress`. A whole command with nothing ahead of it runs."""
        if self.cancelled:
            return
        # A subagent has a queue of its own.
        queues_seen = {running.call.parent for running in self.running.values()}
        for id, fields in list(self._fields.items()):
            parent = fields.get("parent") if fields.get("parent") in self._fields else None
            if id not in self.running and parent not in queues_seen:
                queues_seen.add(parent)
                if fields.get("kind") == "execute" and wire.command_in(fields):
                    self._start(id)


def processes_of(
    running: Running, everything: list[tree.Process], earlier: Set[tree.Process]
) -> tuple[list[tree.Process], bool]:
    """A shell call's processes, and whether that is certain. It blocks.

    The protocol does not say, so they are those that began with the call. If one of these has the
    command among its arguments, they are that one, its POSIX session and its descendants.
    `everything` is the agent's tree, parents first, and `earlier` is what it was before the turn.
    """
    young, roots, owned, sessions = [], 0, dict[int, tree.Process](), set[int]()
    for process in everything:
        with suppress(*tree.VANISHED):
            if process in earlier or process.create_time() < running.since - tree.START_SLACK:
                continue
            session = tree.session_of(process)
            young.append((process, process.ppid(), session))
            is_named = (running.call.command or "\0") in " ".join(process.cmdline())
            if process.ppid() in owned or is_named:
                roots += process.ppid() not in owned
                owned[process.pid] = process
                if session == process.pid:
                    sessions.add(session)
    # An orphan has lost its parent, but not its session.
    for process, parent, session in young:
        if session in sessions or parent in owned:
            owned[process.pid] = process
    return list(owned.values()) or [process for process, _, _ in young], roots == 1
