"""The pure decision on what follows a failed attempt."""

import attrs
import pytest

from supervisor import Cause
from supervisor._core.retry import History, Plan, decide

FIRST = History(
    allowed=4,
    spent=0,
    is_retry=False,
    fruitless_resume=False,
    dead_resumes=0,
    keeps_conversation=False,
    may_pause=True,
    backoff=10,
    jitter=0.5,
)
RESUMED = {"spent": 1, "is_retry": True, "fruitless_resume": True}


@pytest.mark.parametrize(
    ("kind", "history", "plan"),
    [
        ("crash", {}, Plan("retry", 10)),
        ("crash", {"spent": 2}, Plan("retry", 40)),
        ("crash", {"spent": 3}, Plan("give_up")),
        ("crash", {"spent": 50, "allowed": 99}, Plan("retry", 600)),
        ("check", {}, Plan("retry")),
        ("rejected", {}, Plan("give_up")),
        ("provider", {"spent": 3}, Plan("pause")),
        ("provider", {"may_pause": False}, Plan("retry", 10)),
        ("conversation_gone", RESUMED, Plan("start_fresh", fresh=True)),
        ("empty", RESUMED, Plan("start_fresh", fresh=True)),
        ("empty", RESUMED | {"keeps_conversation": True}, Plan("retry", 20)),
        ("rejected", RESUMED, Plan("retry", 20, fresh=True)),
        ("crash", RESUMED, Plan("retry", 20, dead_resumes=1)),
        ("crash", RESUMED | {"dead_resumes": 1}, Plan("retry", 20, fresh=True)),
        ("crash", RESUMED | {"allowed": 3}, Plan("retry", 20, fresh=True)),
    ],
)
def test_what_follows_a_failure(kind, history, plan):
    assert decide(Cause(kind, ""), attrs.evolve(FIRST, **history)) == plan
