"""Values to JSON and back. Secrets are masked on the way in, except in names."""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_origin

import attrs

from .._core.errors import StoreError
from .._core.job_phase import JobPhase
from .._core.secrets import Secrets

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")

to_json = json.JSONEncoder(separators=(",", ":")).encode

# These fields are matched or run, so they stay whole even if a secret is spelt like part of one.
_NAMES = frozenset(
    {"id", "job", "call", "parent", "cwd", "conversation_id", "agent", "model"}
    | {"ref", "branch", "commit", "base", "repository", "path"}
    | {"origin", "worktree", "trial_of"}
)
_NAMES_IN_SETTINGS = _NAMES | {"after", "images", "protect", "name", "kind", "secret_env"}


class DamagedRowError(StoreError):
    """One row cannot be read, although the rest of the store may be sound."""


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
        if item is None or how == "fixed" or (how == "name" and isinstance(item, str)):
            data[name] = item
        elif how == "foreign":
            data[name] = secrets.mask_data(item)
        else:
            data[name] = to_data(item, secrets)
    return data


@functools.lru_cache(maxsize=256)
def _fields(cls: type) -> list[tuple[str, str]] | None:
    if not attrs.has(cls):
        return None
    return [(field.name, _treatment(field.name, field.type)) for field in attrs.fields(cls)]


def _treatment(name: str, annotation: object) -> str:
    if annotation in (int, float, bool, JobPhase) or get_origin(annotation) is Literal:
        return "fixed"
    if annotation is Any:
        return "foreign"
    if name in _NAMES:
        return "name"
    return "ours"


def seal_settings(data: Any, secrets: Secrets) -> Any:
    """Seal plain data, but for its names: a command that lacks the secret must still find those."""
    if isinstance(data, list | tuple):
        return [seal_settings(item, secrets) for item in data]
    if not isinstance(data, Mapping):
        return secrets.seal_data(data)
    sealed = {}
    for key, value in data.items():
        if key in _NAMES_IN_SETTINGS and _is_text_or_texts(value):
            sealed[key] = value
        elif key == "builds_on":  # Its keys are ids.
            sealed[key] = {id: seal_settings(each, secrets) for id, each in value.items()}
        else:
            sealed[secrets.seal(str(key))] = seal_settings(value, secrets)
    return sealed


def _is_text_or_texts(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(item, str) for item in value)
    return isinstance(value, str)


def encode(value: Any, secrets: Secrets) -> str:
    return to_json(to_data(value, secrets))


def decode(text: str, cls: type[T]) -> T:
    try:
        return _converter().structure(json.loads(text), cls)
    except Exception as error:  # cattrs passes on whatever a bad value makes a class raise
        raise DamagedRowError(f"the store has a damaged record of a {cls.__name__}") from error


def decode_if_sound(text: str | None, cls: type[T]) -> T | None:
    if text is not None:
        with suppress(DamagedRowError):
            return decode(text, cls)
    return None


def decode_mapping(text: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        if isinstance(data := json.loads(text), dict):
            return data
    raise DamagedRowError("the store has a damaged record")


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs  # a healthy job only writes, and so need not wait for this

    return cattrs.Converter()


def storable(text: str) -> str:
    """JSON lets an agent send half of a surrogate pair, and SQLite refuses one."""
    return text.encode(errors="replace").decode()
