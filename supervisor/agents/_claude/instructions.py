"""Add our instructions to Claude Code's system prompt, and keep what the user has added."""

from collections.abc import Sequence

from .._interface import Launch

_FLAG = "--append-system-prompt"


def with_instructions(command: Sequence[str], launch: Launch) -> tuple[str, ...]:
    """Return the launch's arguments with one more. Only the last use of the flag counts."""
    words = [*command, *launch.args]
    theirs = ""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, has_value, value = word.partition("=")
        if name == _FLAG:
            theirs = value if has_value else following
    both = f"{theirs}\n\n{launch.instructions}".lstrip()
    return *launch.args, f"{_FLAG}={both}"
