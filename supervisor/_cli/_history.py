"""Open the store for a command that only looks back, and so needs neither Trio nor a config."""

import os
from contextlib import AbstractContextManager
from sqlite3 import Connection

from .._store.history import find_batch, open_history
from .._store.job_rows import JobRow, find_jobs
from ._paths import default_store


def look_back(store: str | None) -> AbstractContextManager[Connection]:
    """Until the first job there is no default store, which is no mistake of the user's."""
    if store:
        return open_history(store)
    default = default_store()
    return open_history(default if os.path.exists(default) else None)


def find_job(store: str | None, name: str, batch: str | None) -> JobRow:
    """Of several jobs with one id, this is the latest, unless `batch` says which."""
    with look_back(store) as db:
        return find_jobs(db, name, batch and find_batch(db, batch).name)[0]
