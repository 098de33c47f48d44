"""Whatever an agent writes, its job ends with an outcome that blames the agent."""

import copy
import json
import math
import sys

import attrs
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from supervisor.agents import Acp, Codex
from tests.codex_acp.scripts import FIXTURES, AcpSession, CodexThread, ask, recorded
from tests.codex_acp.support import supervise

main, sub, acp = CodexThread(), CodexThread("sub"), AcpSession()
FORM = {
    "message": "m",
    "requestedSchema": {"properties": {"a": {"type": "array", "items": {"enum": ["x"]}}}},
}
UNRECORDED = {
    "codex": main.run("ls") + main.step(1) + main.polled("y") + main.ran()
    + sub.started() + sub.run("ls") + sub.answer()
    + main.item("started", "mcpToolCall", "m", server="s", tool="t", arguments={})
    + main.item("completed", "mcpToolCall", "m", result={"content": [{"text": "t"}]})
    + main.item("started", "sleep", "nap", durationMs=1)
    + main.item("completed", "collabAgentToolCall", "s", tool="spawnAgent", status="completed",
                receiverThreadIds=["sub"], prompt="p")
    + main.ask("mcpServer/elicitation/request", serverName="s", **FORM)
    + main.ask("item/permissions/requestApproval", itemId="x", permissions={})
    + main.ask("item/tool/requestUserInput", questions=[{"id": "q", "question": "?"}]),
    "acp": acp.run("ls", rawInput={"command": ["ls", "-l"]}) + acp.permission() + acp.ran()
    + acp.update("usage_update", cost={"amount": 1, "currency": "USD"})
    + ask("elicitation/create", mode="form", **FORM),
}  # fmt: skip
OPENING = {
    "initialize": {"protocolVersion": 1},
    "getAuthStatus": {},
    "thread/start": {"thread": {"id": "main"}},
    "session/new": {"sessionId": "main"},
}
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


def samples(kind):
    """Messages of every sort, all made to belong to one turn."""
    steps = [s for path in sorted(FIXTURES.glob(f"{kind}_*")) for s in recorded(path.stem)]
    messages = []
    for step in steps + UNRECORDED[kind]:
        if step[0] == "send":
            messages.append(message := copy.deepcopy(step[1]))
            params = message["params"]
            if params.get("threadId") != "sub":
                params.update(threadId="main", sessionId="main", turnId="turn")
            params.get("turn", {})["id"] = "turn"
        elif step[:2] == ["reply", "session/prompt"]:
            messages.append({"id": 3, **step[2]})
    return messages


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@st.composite
def damaged(draw, messages):
    message = copy.deepcopy(messages[draw(st.integers(0, len(messages) - 1))])
    if draw(st.booleans()):
        holder, key = draw(st.sampled_from(list(places(message))))
        if draw(st.booleans()):
            holder[key] = draw(JUNK)
        else:
            del holder[key]
    return message


class Babbler:
    """Stands in for the child: it shakes hands, says its messages, and exits."""

    pid, returncode, stderr, survivors = None, 0, "", ()
    clock_jumps = is_gone = may_live_on = False
    argv = ()

    def __init__(self, messages):
        self._messages = messages
        self._sender, self._written = trio.open_memory_channel(math.inf)
        self.exited = trio.Event()

    def write(self, data):
        self._sender.send_nowait(json.loads(data))

    def close_stdin(self):
        pass

    async def processes(self, *_, **__):
        return []

    async def run(self, on_stdout):
        async for sent in self._written:
            if sent["method"] in ("turn/start", "session/prompt"):
                break
            if "id" in sent:
                on_stdout(line({"id": sent["id"], "result": OPENING[sent["method"]]}))
        for message in [main.started()[0][1], *self._messages]:
            on_stdout(line(message))
            await trio.lowlevel.checkpoint()
        await trio.testing.wait_all_tasks_blocked()
        self.exited.set()


def line(message):
    return json.dumps(message).encode() + b"\n"


@pytest.mark.parametrize("cls", [Codex, Acp])
def test_damaged_messages_never_break_the_adapter(cls):
    async def person(request):
        return "x" if request.question else True

    @given(st.lists(damaged(samples(cls.kind)), min_size=15, max_size=30))
    def check(messages):
        @attrs.frozen(kw_only=True)
        class Rigged(cls):
            def child(self, launch, *arguments):
                return Babbler(messages)

        async def run():
            agent = Rigged(command=sys.executable, permissions="ask")
            return await supervise("go", agent, ask=person, attempts=1, limits={"provider_wait": 0})

        cause = trio.run(run).outcome.cause
        assert "adapter failed" not in str(cause) and "supervision failed" not in str(cause)

    check()
