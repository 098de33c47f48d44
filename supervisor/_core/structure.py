"""Turn what a person typed into our classes, or into one line that says what is wrong."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import attrs

from .errors import InputError

if TYPE_CHECKING:
    import cattrs

T = TypeVar("T")


def _exactly(wanted: str, *types: type) -> Any:
    # Left to itself, cattrs would take "false" for true and a list for a string.
    def check(value: Any, _: object) -> Any:
        if type(value) not in types:
            raise InputError(f"must be {wanted}, not {value!r:.60}")
        return value

    return check


def _strings(value: Any, _: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise InputError(f"must be a list of strings, not {value!r:.60}")
    return tuple(value)


def _table(value: Any, _: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        raise InputError("must be a table of strings")  # which may hold secrets, so is not shown
    return value


@functools.cache
def _converter() -> "cattrs.Converter":
    import cattrs  # a run with no config need not wait for this

    converter = cattrs.Converter(detailed_validation=False)
    converter.register_structure_hook(str, _exactly("a string", str))
    converter.register_structure_hook(float, _exactly("a number", int, float))
    converter.register_structure_hook(int, _exactly("a whole number", int))
    converter.register_structure_hook(bool, _exactly("true or false", bool))
    converter.register_structure_hook_func(
        lambda t: t in (Sequence[str], tuple[str, ...]), _strings
    )
    converter.register_structure_hook_func(lambda t: t == Mapping[str, str], _table)
    return converter


def check_keys(table: object, known: Sequence[str], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table, not {table!r:.60}")
    for key in table:
        if key not in known:
            import difflib  # Only a mistake needs this.

            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            raise InputError(f"unknown key {f'{where}.' if where else ''}{key}; {hint}")
    return table


def structure(table: object, cls: type[T], where: str) -> T:
    """Make an attrs class from a table of its fields. `where` names the table in messages."""
    fields = {field.alias: field for field in attrs.fields(cls) if field.init}  # type: ignore[arg-type]
    values = {}
    for key, value in check_keys(table, list(fields), where).items():
        parts = get_args(fields[key].type)
        if type(None) in parts and attrs.has(parts[0]):  # It is a table that may be left out.
            values[key] = structure(value, parts[0], f"{where}.{key}")
            continue
        try:
            values[key] = _converter().structure(value, fields[key].type)
        except InputError as error:
            raise InputError(f"{where}.{key} {error}") from None
        except Exception:  # cattrs has no one class for a value outside a Literal or a union
            choices = ", ".join(map(str, _literals(fields[key].type))) or "another value"
            raise InputError(f"{where}.{key} must be one of {choices}, not {value!r:.60}") from None
    for key, field in fields.items():
        if field.default is attrs.NOTHING and key not in values:
            raise InputError(f"{where}.{key} is missing")
    try:
        return cls(**values)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _literals(annotation: Any) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [word for part in getattr(annotation, "__args__", ()) for word in _literals(part)]
