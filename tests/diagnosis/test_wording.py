"""What we say to a model about its waits, and how we read its reply."""

import pytest

from supervisor._core.calls import ToolCall
from supervisor._runtime.live import wording


@pytest.mark.parametrize(
    ("reply", "is_yes"),
    [
        ("WAIT", True),
        ("**Wait.**", True),
        ("The build is still running, so my reply is WAIT.", True),
        ("Waiting for the tests to finish.", True),
        ("DONE", False),
        ("There is no need to wait.", False),
        ("DONE. I do not need to WAIT.", False),
    ],
)
def test_a_yes_may_come_in_a_sentence(reply, is_yes):
    assert wording.says_wait(reply) == is_yes


@pytest.mark.parametrize(("parent", "may_end_turn"), [(None, True), ("a subagent", False)])
def test_a_subagent_is_not_told_to_wait_by_ending_its_turn(parent, may_end_turn):
    call = ToolCall("1", "Bash", {}, "shell", parent=parent)
    assert ("or end your turn" in wording.handed_back(call, 60, "it polls")) == may_end_turn
