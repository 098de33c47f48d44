"""Make an agent's text fit to show. This imports little, since every command needs it."""

import re

# Escape sequences, the overrides that reverse text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Colours and moves, titles and links, character sets, bells and backspaces, and a return that ends
# a line. The page uses this too, so it must mean the same in JavaScript.
TERMINAL_CODES = (
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])"
    r"|[\x07\x08\x0e\x0f]|\r+(?=\n)"
)
_TERMINAL_CODES = re.compile(TERMINAL_CODES)


def plain(text: str) -> str:
    """Replace whatever a terminal would act on, rather than show."""
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n"))


def one_line(text: str, limit: int) -> str:
    """Fit text into a message."""
    line = " ".join(text[: 4 * limit].split())
    if len(line) <= limit and len(text) <= 4 * limit:
        return line
    return line[: limit - 1] + "…"


def uncoloured(text: str) -> str:
    """Return what a program has printed, without the codes that were meant for a terminal.

    A command is never put through this, since part of it could hide in such a code.
    """
    return _TERMINAL_CODES.sub("", text).replace("\r", "\n")
