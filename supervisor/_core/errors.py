"""Errors, by whose fault they are."""


class InputError(ValueError):
    """The caller gave us something we cannot use. The message is one line, fit to show as it is."""


class StoreError(Exception):
    """The store is corrupt, too new, full or locked."""


class BusyError(Exception):
    """A job with that id is running, or a conversation is and the sender asked not to queue."""


def check_type(name: str, value: object, cls: type, *, optional: bool = False) -> None:
    """For an argument that would otherwise fail far from the call, inside a job."""
    if not (isinstance(value, cls) or (optional and value is None)):
        raise InputError(f"{name} must be a {cls.__name__}, not {value!r:.60}")


def first_of(error: BaseException) -> BaseException:
    """Where one failure has to be named, and a nursery may have wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
