"""Keep the values of secret-looking environment variables out of what we write down."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

MASK = "[secret]"
# Masking a value such as "1" or "true" would ruin the text round it and hide nothing.
MIN_LENGTH = 6
_MAX_DEPTH = 50

_SECRET_NAME = re.compile(
    r"SECRET|TOKEN(?!S|IZER)|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|AUTHORIZATION|BEARER"
    r"|KEYS?(_|$)|(^|_)(PASS|AUTH|PAT|DSN)(_|$)|_PWD$",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


def looks_secret(name: str, value: str) -> bool:
    return _has_secret_name(name) or bool(_URL_PASSWORD.search(value))


def _has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name)


class Secrets:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._values: list[str] = []
        self.add(environment or {})

    def add(self, environment: Mapping[str, str]) -> None:
        found = set()
        for name, value in environment.items():
            found.update(_URL_PASSWORD.findall(value))
            if _has_secret_name(name):
                # A tool may print one line of a key, or print it inside JSON.
                found.update((value, json.dumps(value)[1:-1], *value.splitlines()))
        if found := {value for value in found if len(value) >= MIN_LENGTH}:
            self._values = sorted(found.union(self._values), key=len, reverse=True)

    def mask(self, text: str) -> str:
        for value in self._values:
            if value in text:
                text = text.replace(value, MASK)
        if "…" in text:  # where we cut a line short, the start of a secret may be left
            *pieces, last = text.split("…")
            text = "…".join([*map(self._mask_ending, pieces), last])
        return text

    def mask_data(self, data: Any, depth: int = 0) -> Any:
        """A masked copy that JSON can hold. What it could not hold becomes its repr."""
        if isinstance(data, str):
            return self.mask(data)
        if data is None or isinstance(data, int):
            return data
        if isinstance(data, float) and math.isfinite(data):
            return data
        if depth > _MAX_DEPTH:
            return "[nested too deeply]"
        if isinstance(data, Mapping):
            return {self.mask(str(k)): self.mask_data(v, depth + 1) for k, v in data.items()}
        if isinstance(data, list | tuple):
            return [self.mask_data(item, depth + 1) for item in data]
        return self.mask(repr(data))

    def mask_stream(self, text: str) -> tuple[str, str]:
        """Split streamed text into what is safe to write, and a tail that may begin a secret."""
        text = self.mask(text)
        cut = self._unfinished_secret(text)
        return text[:cut], text[cut:]

    def _mask_ending(self, text: str) -> str:
        cut = self._unfinished_secret(text)
        return text[:cut] + MASK if len(text) - cut >= MIN_LENGTH else text

    def _unfinished_secret(self, text: str) -> int:
        """Where the longest ending of `text` that could grow into a secret begins."""
        cut = len(text)
        for value in self._values:
            start = text.find(value[0], max(0, len(text) - len(value) + 1))
            while 0 <= start < cut and not value.startswith(text[start:]):
                start = text.find(value[0], start + 1)
            if start >= 0:
                cut = min(cut, start)
        return cut
