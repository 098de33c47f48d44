"""Make an agent's text fit to show. This imports little, since every command needs it."""

import re

# Escape sequences, the overrides that reverse text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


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
    return re.sub(r"\x1b(\[[0-9;?]*[A-Za-z]|\(B)", "", text)
