"""Agents that follow a script, to test an hour's hang in milliseconds under Trio's MockClock."""

from ._looks import Looks
from ._scripted import Scripted, Step
from ._steps import (
    Yields,
    ask,
    background,
    call,
    chatter,
    crash,
    fail,
    hang,
    next_turn,
    say,
    spend,
    stall,
    think,
)

__all__ = [
    "Looks",
    "Scripted",
    "Step",
    "Yields",
    "ask",
    "background",
    "call",
    "chatter",
    "crash",
    "fail",
    "hang",
    "next_turn",
    "say",
    "spend",
    "stall",
    "think",
]
