"""Keep the values of secret-looking environment variables out of what we write down.

Text that is only shown is masked: each secret becomes `[secret]`, for good. Text that is stored
and later run, such as a prompt, is sealed: each secret becomes a marker, which a process that has
the same secret can turn back. Names that are matched, such as ids and paths, are left as they are.
"""

import functools
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .errors import InputError

MASK = "[secret]"
# Masking a value such as "1" or "true" would ruin the text round it and hide nothing.
MIN_LENGTH = 6
_FEW = 200  # Up to this many values, searching for each is quicker than looking each place up.
_MAX_DEPTH = 50
_MAX_BITS = 2_000

_SECRET_NAME = re.compile(
    r"SECRET|TOKEN(?!S|IZER)|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|AUTHORIZATION|BEARER"
    r"|KEYS?(_|$)|(^|_)(PASS|AUTH|PAT|DSN)(_|$)|_PWD$",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?P<web>https?)?://(?P<user>[^/:@\s]*)(?::(?P<password>[^/@\s]*))?@")
_TOKEN_LIKE = re.compile(r".{16,}|(?=.*\d)(?=.*[A-Za-z]).{10,}")
# Code is full of values such as `postgres`, `change-me` and `/run/keys`, and those hide nothing.
_PLAIN = re.compile(
    r".{,7}|\D{,11}|(?!.*[A-Za-z]{14})([^\dA-Z]{,23}|[^\da-z]{,23})"
    r"|[A-Za-z_]+(\.[A-Za-z_]+)+|(-----|[~.]?/[\w.-]+/|https?://).*"
)
_RANDOM = re.compile(r"[\w-]*?(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20,}[\w-]*", re.ASCII)
_HEADER_VALUE = re.compile(r"(?:bearer|basic|token) +(\S+)", re.IGNORECASE)

# These are what `one_line` and `clip` leave where they have cut a text.
_CUT = re.compile(r"(…| \[\d+ characters left out\] )")
# A text of this length may be the end of a longer one, as a command's output often is.
_MAY_BE_CUT = 1_000

_MARKER_START = "[secret:"
# Where a text itself has the start of a marker, the colon is doubled. So nobody can obtain a
# secret by writing its marker into a message.
_MARKER = re.compile(r"\[secret:(?::|([0-9a-f]{12})\])")


def looks_secret(name: str, value: str) -> bool:
    return _has_secret_name(name) or bool(_secrets_in_urls(value))


def _has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name)


def _secrets_in_urls(text: str) -> list[str]:
    found = []
    for login in _URL_LOGIN.finditer(text):
        if login["password"]:
            found.append(login["password"])
        # Hosts of code take a token as the user's name. Elsewhere, `postgres@` is only a name.
        if (login["web"] and not login["password"]) or _TOKEN_LIKE.fullmatch(login["user"]):
            found.append(login["user"])
    if any("%" in part for part in found):
        from urllib.parse import unquote  # Few runs need this, and the rest need not wait for it.

        found += [unquote(part) for part in found]
    return [part for part in found if part]


def hide(sealed: str) -> str:
    """Turn sealed text into masked text, which is fit to show."""
    return _MARKER.sub(lambda marker: MASK if marker[1] else _MARKER_START, sealed)


@functools.cache
def _digest(secret: str) -> str:
    # A slow hash, since whoever reads the store can test guesses against it.
    data = secret.encode(errors="surrogatepass")
    return hashlib.pbkdf2_hmac("sha256", data, b"supervisor", 10_000).hex()[:12]


class Secrets:
    """The secret values that this process knows of."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._values: set[str] = set()
        self._lengths: dict[str, set[int]] = {}
        """The lengths of the values that begin in each way."""
        self._by_piece: dict[str, list[str]] | None = None
        """The values that hold each piece of `MIN_LENGTH`. It is made when it is first needed."""
        self.add(environment or {})

    @property
    def is_empty(self) -> bool:
        return not self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def add(self, environment: Mapping[str, str]) -> None:
        found = set()
        for name, value in environment.items():
            found.update(_secrets_in_urls(value))
            if _has_secret_name(name):
                # A tool may print one line of a key, or print it inside JSON.
                found.update((value, json.dumps(value)[1:-1], *value.splitlines()))
                found.update(_HEADER_VALUE.findall(value))
        self._add_values(found)

    def add_from_file(self, variables: Mapping[str, str]) -> None:
        """Take what is surely secret from a `.env` file, whose names are often less telling."""
        random = [
            text for text in variables.values() if len(text) < 500 and _RANDOM.fullmatch(text)
        ]
        self._add_values({*Secrets(variables).distinctive(), *random})

    def distinctive(self) -> "Secrets":
        """Return those that no file would hold by chance."""
        chosen = Secrets()
        chosen._add_values({value for value in self if not _PLAIN.fullmatch(value)})
        return chosen

    def _add_values(self, found: set[str]) -> None:
        for value in found - self._values:
            if len(value) >= MIN_LENGTH:
                self._values.add(value)
                self._lengths.setdefault(value[:MIN_LENGTH], set()).add(len(value))
                self._by_piece = None

    def found_in(self, text: str) -> list[str]:
        """Return the values that `text` holds, longest first."""
        if len(self._values) <= _FEW:
            found = {value for value in self._values if value in text}
        else:  # A large batch may give each job a secret, and each text must not meet them all.
            found = self._values.intersection(
                text[start : start + length]
                for start in range(len(text))
                for length in self._lengths.get(text[start : start + MIN_LENGTH], ())
            )
        return sorted(found, key=lambda value: (-len(value), value))

    def _holding(self, piece: str) -> Iterable[str]:
        """Return at least the values that hold `piece`, which is `MIN_LENGTH` long."""
        if len(self._values) <= _FEW:
            return self._values
        if self._by_piece is None:
            self._by_piece = {}
            for value in self._values:
                for start in range(len(value) - MIN_LENGTH + 1):
                    self._by_piece.setdefault(value[start : start + MIN_LENGTH], []).append(value)
        return self._by_piece.get(piece, ())

    def mask(self, text: str) -> str:
        """Replace each secret, and each marker of a sealed one, with `[secret]`."""
        if _MARKER_START in text:
            text = _MARKER.sub(lambda marker: MASK if marker[1] else marker[0], text)
        if not self._values:
            return text
        return self.mask_fragments(self._mask_whole_values(text))

    def mask_fragments(self, text: str) -> str:
        """Mask the parts of secrets that are left where a text may have been cut."""
        if len(text) >= _MAY_BE_CUT:
            text = self._mask_beginning(text)
        if "…" in text or " characters left out] " in text:
            text = self._mask_at_cuts(text)
        return text

    def tail(self, text: str, limit: int) -> str:
        """Return the last `limit` characters, or fewer if they would begin inside a secret."""
        cut = len(text) - limit
        if cut <= 0:
            return text
        end = cut
        for value in self._values:
            start = text.find(value, max(0, cut - len(value) + 1), cut + len(value) - 1)
            if start >= 0:
                end = max(end, start + len(value))
        return text[end:]

    def mask_data(self, data: Any) -> Any:
        """A masked copy that JSON can hold. What it could not hold becomes its repr."""
        return _convert_strings(data, self.mask)

    def seal(self, text: str) -> str:
        """Replace each secret with a marker that `unseal` can turn back."""
        present = [re.escape(value) for value in self.found_in(text)]
        if not present:
            return text.replace(_MARKER_START, f"{_MARKER_START}:")

        def replacement(match: re.Match[str]) -> str:
            if match[0] == _MARKER_START:
                return f"{_MARKER_START}:"
            return f"{_MARKER_START}{_digest(match[0])}]"

        # One pass, or a secret could be found inside the marker of another.
        return re.sub("|".join([re.escape(_MARKER_START), *present]), replacement, text)

    def unseal(self, sealed: str, *, strict: bool = False) -> str:
        """Undo `seal`. A secret that we lack is masked or, if `strict`, raises `InputError`."""

        def replacement(marker: re.Match[str]) -> str:
            if marker[1] is None:
                return _MARKER_START
            for value in self._values:
                if _digest(value) == marker[1]:
                    return value
            if strict:
                raise InputError(
                    "it holds a secret that no environment variable has now; "
                    "set the secret variables as they were when it was stored"
                )
            return MASK

        return _MARKER.sub(replacement, sealed)

    def seal_data(self, data: Any) -> Any:
        return _convert_strings(data, self.seal)

    def unseal_data(self, data: Any, *, strict: bool = False) -> Any:
        return _convert_strings(data, functools.partial(self.unseal, strict=strict))

    def unseal_state(self, state: Any) -> Any:
        """Unseal an agent's saved state. One that never was in the store is returned as it is."""
        if _MARKER_START in json.dumps(_convert_strings(state, str)):
            return self.unseal_data(state)
        return state

    def mask_stream(self, text: str) -> tuple[str, str]:
        """Split streamed text into what is safe to write, and a tail that may begin a secret."""
        text = self.mask(text)
        cut = self._unfinished_secret(text)
        return text[:cut], text[cut:]

    def _mask_whole_values(self, text: str) -> str:
        for value in self.found_in(text):
            # The password may well be "secret", and text is often masked more than once.
            text = MASK.join(part.replace(value, MASK) for part in text.split(MASK))
        return text

    def _mask_at_cuts(self, text: str) -> str:
        """Where we have cut a text, either part of a secret may be left beside the cut."""
        pieces = _CUT.split(text)
        for index in range(1, len(pieces), 2):
            pieces[index - 1] = self._mask_ending(pieces[index - 1])
            pieces[index + 1] = self._mask_beginning(pieces[index + 1])
        return "".join(pieces)

    def _mask_beginning(self, text: str) -> str:
        """Mask the longest beginning of `text` that is the end of a secret."""
        if len(text) < MIN_LENGTH:
            return text
        longest = 0
        for value in self._holding(text[:MIN_LENGTH]):
            start = value.find(text[:MIN_LENGTH])
            while start >= 0 and not text.startswith(value[start:]):
                start = value.find(text[:MIN_LENGTH], start + 1)
            if start >= 0:
                longest = max(longest, len(value) - start)
        return MASK + text[longest:] if longest else text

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


def _convert_strings(data: Any, convert: Callable[[str], str], depth: int = 0) -> Any:
    """Return a copy that JSON can hold, with `convert` applied to each of its strings."""
    if isinstance(data, str):
        return convert(data)
    # Python refuses to write an integer of thousands of digits.
    if data is None or (isinstance(data, int) and data.bit_length() <= _MAX_BITS):
        return data
    if isinstance(data, float) and math.isfinite(data):
        return data
    if depth > _MAX_DEPTH:
        return "[nested too deeply]"
    try:
        if isinstance(data, Mapping):
            return {
                convert(str(key)): _convert_strings(value, convert, depth + 1)
                for key, value in data.items()
            }
        if isinstance(data, list | tuple):
            return [_convert_strings(item, convert, depth + 1) for item in data]
        return convert(repr(data))
    except InputError:
        raise
    except Exception:  # An app's own object must not fail the commit that it is part of.
        return f"[a value of the type {type(data).__name__}, which cannot be shown]"
