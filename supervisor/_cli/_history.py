"""Open the store for a command that only looks back, and so needs neither Trio nor a config."""

import os
from contextlib import AbstractContextManager
from sqlite3 import Connection

from .._store.history import open_history
from ._paths import default_store


def look_back(store: str | None) -> AbstractContextManager[Connection]:
    """Until the first job there is no default store, which is no mistake of the user's."""
    if store:
        return open_history(store)
    default = default_store()
    return open_history(default if os.path.exists(default) else None)
