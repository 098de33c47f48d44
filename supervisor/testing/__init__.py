"""Agents that follow a script, to test an hour's hang in milliseconds under Trio's MockClock."""

from ._scripted import Scripted
from ._steps import (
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
    "Scripted",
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
