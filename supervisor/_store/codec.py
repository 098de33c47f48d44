"""Values to JSON and back. Secrets are masked on the way in."""

import functools
import json
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_origin

import attrs

from .._core.secrets import Secrets

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")

_encode = json.JSONEncoder(separators=(",", ":")).encode


def to_data(value: Any, secrets: Secrets) -> Any:
    """What JSON can hold. Our own fixed words stay as they are, even if a secret equals one."""
    if isinstance(value, str):
        return secrets.mask(value)
    if isinstance(value, tuple):
        return [to_data(item, secrets) for item in value]
    fields = _fields(value.__class__)
    if fields is None:
        return secrets.mask_data(value)
    data = {}
    for name, how in fields:
        item = getattr(value, name)
        if item is None or how == "fixed":
            data[name] = item
        else:
            data[name] = secrets.mask_data(item) if how == "foreign" else to_data(item, secrets)
    return data


@functools.lru_cache(maxsize=256)
def _fields(cls: type) -> list[tuple[str, str]] | None:
    if not attrs.has(cls):
        return None

    def how(annotation: object) -> str:
        if annotation in (int, float, bool) or get_origin(annotation) is Literal:
            return "fixed"
        return "foreign" if annotation is Any else "ours"

    return [(field.name, how(field.type)) for field in attrs.fields(cls)]


def encode(value: Any, secrets: Secrets) -> str:
    return _encode(to_data(value, secrets))


def decode(text: str, cls: type[T]) -> T:
    return _converter().structure(json.loads(text), cls)


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs  # a healthy job only writes, and so need not wait for this

    return cattrs.Converter()


def storable(text: str) -> str:
    """JSON lets an agent send half of a surrogate pair, and SQLite refuses one."""
    return text.encode(errors="replace").decode()
