"""Errors, by whose fault they are."""

import inspect
from collections.abc import Iterable
from typing import Any, get_args


class SupervisorError(Exception):
    """The base of every error that this library defines.

    A job's failure is never raised. It is reported in the job's `Outcome`.
    """

    __module__ = "supervisor"

    def __init_subclass__(cls) -> None:
        # A traceback names an error by these two, and must show one that a user can import.
        if cls.__module__.startswith(("supervisor._", "supervisor.agents._")):
            public = next(base for base in cls.__bases__ if issubclass(base, SupervisorError))
            cls.__module__, cls.__qualname__ = public.__module__, public.__qualname__


class InputError(SupervisorError, ValueError):
    """The caller gave us something we cannot use. The message is one line, fit to show as it is."""

    __module__ = "supervisor"


class StoreError(SupervisorError):
    """The store is corrupt, too new, full or locked."""

    __module__ = "supervisor"


class BusyError(SupervisorError):
    """A job with that id is running, or a conversation is and the sender asked not to queue."""

    __module__ = "supervisor"


def check_type(name: str, value: object, cls: type, *, optional: bool = False) -> None:
    """For an argument that would otherwise fail far from the call, inside a job."""
    if not (isinstance(value, cls) or (optional and value is None)):
        article = "an" if cls.__name__[0] in "aeiouAEIOU" else "a"
        raise InputError(f"{name} must be {article} {cls.__name__}, not {value!r:.60}")


def check_word(name: str, word: object, words: Any) -> None:
    """`words` is a `Literal`. A misspelt one would quietly mean something else."""
    if word not in get_args(words):
        raise InputError(f"{name} must be one of {', '.join(get_args(words))}, not {word!r:.60}")


def is_async(function: Any) -> bool:
    """Whether it is an async function, also behind a decorator, a partial or `__call__`."""
    if isinstance(function, type) or not callable(function):
        return False
    forms = (function, inspect.unwrap(function), type(function).__call__)
    inner = getattr(function, "func", None)
    return any(map(inspect.iscoroutinefunction, forms)) or is_async(inner)


def check_async(name: str, function: object) -> None:
    """For an optional hook, which is first called when nobody is watching."""
    if function is not None and not is_async(function):
        raise InputError(f"{name} must be an async function, not {function!r:.60}")
    check_takes_one(name, function)


def check_takes_one(name: str, function: object) -> None:
    if function is None:
        return
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)  # type: ignore[arg-type]
    except TypeError:
        raise InputError(
            f"{name} must be a function of one argument, not {function!r:.60}"
        ) from None
    except ValueError:  # Some built-in functions have no signature.
        pass


def check_strings(name: str, values: Any) -> list[str]:
    """For an argument that is one string or several."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    found: list[str] = list(values) if is_several else [values]
    for value in found:
        check_type(f"each of {name}", value, str)
    return found


def check_plain(name: str, function: object) -> None:
    """For an optional hook that is called, and never awaited."""
    if function is not None and (is_async(function) or not callable(function)):
        raise InputError(f"{name} must be a function that is not async, not {function!r:.60}")


def first_of(error: BaseException) -> BaseException:
    """Where one failure has to be named, and a nursery may have wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
