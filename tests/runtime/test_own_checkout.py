"""A file tool that a job in a worktree aims at the user's checkout."""

import pytest

from supervisor.agents import Launch, ToolCall
from supervisor.agents._interface import WorktreePaths
from supervisor.agents._own_checkout import misdirected

LAUNCH = Launch(
    cwd="/app.worktrees/n/a", worktree=WorktreePaths("/app.worktrees/n/a", "/app", "/app/.git")
)


@pytest.mark.parametrize(
    ("tool", "input"),
    [
        ("Edit", {"file_path": "/app/src/x.py"}),
        ("Write", {"file_path": "../../../app/src/x.py"}),
        ("apply_patch", {"changes": [{"path": "y"}, {"path": "/app/src/x.py"}]}),
        ("write_file", {"locations": [{"path": "/app/src/x.py"}]}),
    ],
)
def test_a_write_is_refused_with_the_right_path(tool, input):
    call = ToolCall("1", tool, input, "file")
    assert "use /app.worktrees/n/a/src/x.py instead" in misdirected(call, LAUNCH)
    assert misdirected(call, Launch(cwd="/app")) is None


@pytest.mark.parametrize(
    ("tool", "path"), [("Read", "/app/x"), ("Edit", "x"), ("Edit", "/application/x"), ("Edit", 1)]
)
def test_reading_there_and_writing_elsewhere_are_not(tool, path):
    assert misdirected(ToolCall("1", tool, {"file_path": path}, "file"), LAUNCH) is None
