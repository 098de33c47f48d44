"""Tiebreakers that ask a model. None is on by default."""

from ._claude_cli import ClaudeCli
from ._sdk import Anthropic, OpenAI

__all__ = ["Anthropic", "ClaudeCli", "OpenAI"]
