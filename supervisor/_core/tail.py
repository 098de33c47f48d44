"""The end of a text that may grow without bound."""

from .checkpoint import TEXT_TAIL
from .secrets import Secrets

_MAX_PIECES = 4096


class Tail:
    """Keeps the last `TEXT_TAIL` characters. The cut never falls inside a secret."""

    def __init__(self, text: str, secrets: Secrets) -> None:
        self._secrets = secrets
        self._pieces = [text]
        self.length: int = len(text)
        """Of the whole text. Keep it as a mark, for `since` and `cut_back`."""
        self._compact_at = self.length + TEXT_TAIL

    def __str__(self) -> str:
        text = self._secrets.tail("".join(self._pieces), TEXT_TAIL)
        self._pieces = [text]
        self._compact_at = self.length + TEXT_TAIL
        return text

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self.length += len(text)
        if len(self._pieces) > _MAX_PIECES or self.length > self._compact_at:
            str(self)

    def since(self, mark: int) -> str:
        return str(self)[mark - self.length :] if mark < self.length else ""

    def cut_back(self, mark: int) -> str:
        """Remove what came after `mark`, and return it."""
        cut = self.since(mark)
        self._pieces = [str(self).removesuffix(cut)]
        self.length = mark
        return cut
