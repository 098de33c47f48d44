"""Errors, by whose fault they are."""


class InputError(ValueError):
    """The caller gave us something we cannot use. The message is one line, fit to show as it is."""


class StoreError(Exception):
    """The store is corrupt, too new, full or locked."""


class BusyError(Exception):
    """A conversation was in a turn, and the sender asked not to queue."""
