"""Tiebreakers that ask a model. None is on by default."""

from ._benchmark import Judged, benchmark
from ._claude_cli import ClaudeCli
from ._sdk import Anthropic, OpenAI

__all__ = ["Anthropic", "ClaudeCli", "Judged", "OpenAI", "benchmark"]
