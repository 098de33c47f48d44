"""Errors, by whose fault they are."""


class InputError(ValueError):
    """The caller gave us something we cannot use. The message is one line, fit to show as it is."""


class StoreError(Exception):
    """The store is corrupt, too new, full or locked."""


class BusyError(Exception):
    """A conversation was in a turn, and the sender asked not to queue."""


def first_of(error: BaseException) -> BaseException:
    """Where one failure has to be named, and a nursery may have wrapped it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
