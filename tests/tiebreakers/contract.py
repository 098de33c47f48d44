"""What every model-backed tiebreaker must do, against a mock model and under a real watchdog."""

import json

import pytest
import trio

from supervisor import CallTooSlowError, Profile, open_watchdog
from supervisor._watchdog import tiebreak

KILL = {"text": '{"action": "kill", "reason": "it follows a log"}'}
EXTEND = {"text": '```json\n{"action": "extend", "seconds": 60, "reason": "a slow upload"}\n```'}
TOOLS = {"fetch": Profile(floor=0.05, cold_start=0.05, ceiling=120)}


async def until(condition):
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def hang(tiebreaker, input=None):
    """The decisions about a call that never returns."""
    decisions = []
    async with open_watchdog(tools=TOOLS, tiebreaker=tiebreaker, on_decision=decisions.append) as w:
        with pytest.raises(CallTooSlowError), w.call("fetch", input):
            await trio.sleep_forever()
    return decisions


class Contract:
    """Subclasses give the fixtures `tiebreaker`, and `model`, which it asks."""

    async def test_verdicts_are_carried_out(self, tiebreaker, model):
        replies = [KILL, EXTEND]
        model.aside = lambda _: replies.pop()
        decisions = await hang(tiebreaker)
        assert [(d.action, d.verdict.reason) for d in decisions] == [
            ("extend", "a slow upload"),
            ("stop", "it follows a log"),
        ]

    async def test_input_goes_as_masked_data_and_there_are_no_tools(
        self, tiebreaker, model, monkeypatch, tmp_path
    ):
        monkeypatch.setenv("DEPLOY_TOKEN", "hunter2-hunter2")
        (tmp_path / "private").write_text("the file's contents")
        model.aside = lambda _: KILL
        await hang(tiebreaker, {"command": f'login hunter2-hunter2 "é" @{tmp_path}/private now'})
        [request] = model.requests
        assert not request.get("tools")
        assert "hunter2" not in json.dumps(request)
        assert "the file's contents" not in json.dumps(request)
        content = next(m["content"] for m in request["messages"] if m["role"] == "user")
        record = json.loads(content if isinstance(content, str) else content[-1]["text"])
        assert record["input"] == {"command": f'login [secret] "é" @{tmp_path}/private now'}
        assert record["tool"] == "fetch"
        assert "no sign of work" not in json.dumps(request)  # A small model would only repeat it.

    async def test_nonsense_counts_as_no_tiebreaker(self, tiebreaker, model):
        model.aside = lambda _: {"text": "Extend it, probably?"}
        [decision] = await hang(tiebreaker)
        assert (decision.action, decision.verdict) == ("stop", None)
        assert "no verdict: 'Extend it, probably?'" in decision.reason

    async def test_an_error_counts_as_no_tiebreaker(self, tiebreaker, model):
        model.aside = lambda _: {"status": 400}
        [decision] = await hang(tiebreaker)
        assert (decision.action, decision.verdict) == ("stop", None)
        assert "scripted failure" in decision.reason

    async def test_silence_counts_as_no_tiebreaker(self, tiebreaker, model, monkeypatch):
        monkeypatch.setattr(tiebreak, "SECONDS", self.patience)
        model.aside = lambda _: {"stall": "headers"}
        [decision] = await hang(tiebreaker)
        assert (decision.action, decision.verdict) == ("stop", None)
        assert "did not answer" in decision.reason

    patience = 0.4

    async def test_the_question_is_dropped_when_the_call_ends(self, tiebreaker, model):
        model.aside = lambda _: {"stall": "headers"}
        decisions = []
        async with open_watchdog(
            tools=TOOLS, tiebreaker=tiebreaker, on_decision=decisions.append
        ) as watchdog:
            with watchdog.call("fetch"):
                await until(lambda: model.requests)
            await until(model.hung_up.is_set)
        assert decisions == []
