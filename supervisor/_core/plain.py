"""Copy an app's values, which may be anything, into the data that a checkpoint keeps."""

import copy
import math
from typing import Any

import attrs

_MAX_DEPTH = 50
_MAX_BITS = 10_000  # Python refuses to write an integer of much more than this as text.


def safe_repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__} with no repr>"


def as_json_data(value: Any, depth: int = 0) -> Any:
    """Return what JSON can hold. Any other value, and any key, becomes text."""
    if _is_scalar(value):
        return value
    if depth > _MAX_DEPTH:
        return "[nested too deeply]"
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, dict):
        return {_as_key(key): as_json_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_data(item, depth + 1) for item in value]
    return safe_repr(value)


def _as_key(key: object) -> str:
    return key if isinstance(key, str) else safe_repr(key)


def snapshot(value: Any) -> tuple[Any, str | None]:
    """Return a copy that later changes cannot reach, and the first part that JSON cannot hold."""
    unfit: list[str] = []
    return _copy(value, (), unfit), next(iter(unfit), None)


def _copy(value: Any, parents: tuple[int, ...], unfit: list[str]) -> Any:
    if _is_scalar(value):
        return value
    if type(value) not in (dict, list, tuple):
        return _copy_object(value, parents, unfit)
    if id(value) in parents or len(parents) > _MAX_DEPTH:
        unfit.append("data that holds itself or is nested too deeply")
        return "[nested too deeply]"
    parents = (*parents, id(value))
    if not isinstance(value, dict):
        return type(value)(_copy(item, parents, unfit) for item in value)
    for key in value:
        if not isinstance(key, str):
            unfit.append(f"a key of the type {type(key).__name__}")
    return {key: _copy(item, parents, unfit) for key, item in value.items()}


def _is_scalar(value: object) -> bool:
    if isinstance(value, int):
        return value.bit_length() < _MAX_BITS
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or isinstance(value, str)


def _copy_object(value: Any, parents: tuple[int, ...], unfit: list[str]) -> Any:
    # The store writes a `Counter` or a named tuple as the plain container that it is.
    for container in (dict, list, tuple):
        if isinstance(value, container):
            _copy(container(value), (*parents, id(value)), unfit)
            break
    else:
        unfit.append(f"a value of the type {type(value).__name__}")
    try:
        repr(value)  # This is what the store will write.
        return copy.deepcopy(value)
    except Exception:
        return safe_repr(value)
