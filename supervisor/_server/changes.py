"""The diff on a job's page, which comes from the job's repository and not from the store."""

import json

from .._core.errors import InputError
from .._core.result import Result
from .._core.secrets import Secrets
from .._store.codec import decode
from .._store.view import Data
from .._work.diff import diff_of

DIFF_SIZE = 100_000  # characters


def has_changes(page: Data) -> bool:
    """Whether this is the last page of a job that changed something."""
    return bool(not page["more"] and page.get("result") and page["result"]["changed"])


def read_diff(page: Data, secrets: Secrets) -> Data:
    """Return the page's `diff`, with a `note` if some or all of it is missing. This blocks."""
    try:
        diff = diff_of(decode(json.dumps(page["result"]), Result), secrets, DIFF_SIZE)
    except InputError as error:
        return {"text": "", "note": f"The diff is missing: {error}"}
    note = "This is only the start of the diff. `supervisor diff` prints all of it."
    return {"text": diff.text, "note": note if diff.is_cut else None}
