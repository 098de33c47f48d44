"""The diff on a job's page, which comes from the job's repository and not from the store."""

import itertools
from collections.abc import Iterator
from contextlib import closing

from .._core.errors import InputError
from .._core.result import Result
from .._core.secrets import Secrets
from .._store.job_rows import JobRow
from .._work import diff
from .._work.conflicts import printable
from .._work.results import MOST_FILES
from .clipping import PAGE_SIZE, Data

LARGEST_PATCH = 8 << 20  # characters; a browser would stall at more

_CHANGES = {"A": "added", "D": "deleted", "R": "renamed"}
_HIDDEN = "This file's patch shows a secret, so it is left out."


def has_changes(row: JobRow) -> bool:
    return not row.state and row.outcome.result is not None


class Changes:
    """One result's files, and each one's patch when that is wanted. All of this blocks."""

    def __init__(self, key: str, result: Result, secrets: Secrets) -> None:
        self._key = key
        self._result = result
        self._secrets = secrets
        self._files = diff.changed_files(result)

    def listing(self) -> Data:
        files = [
            {
                "path": printable(file.path),
                "change": _CHANGES.get(file.change, "changed"),
                "from": printable(file.old_path) if file.change == "R" else None,
                "added": file.added,
                "removed": file.removed,
            }
            for file in self._files
        ]
        return {"commit": self._result.commit, "files": files, "note": None}

    def patch(self, number: int, *, whole: bool) -> Data:
        if not 0 <= number < len(self._files):
            raise InputError("the diff has no such file")
        lines = diff.file_patches(self._result, [self._files[number]], are_all=False)
        with closing(lines):
            return self._patch(number, lines, LARGEST_PATCH if whole else PAGE_SIZE)

    def patches(self) -> Iterator[Data]:
        """Give them all, from one run of git."""
        with closing(diff.file_patches(self._result, self._files, are_all=True)) as lines:
            for number, own in itertools.groupby(lines, key=lambda line: line[0]):
                yield self._patch(number, own, LARGEST_PATCH)

    def _patch(self, number: int, lines: Iterator[tuple[int, str]], limit: int) -> Data:
        about = {"job": self._key, "commit": self._result.commit, "file": number}
        if self._shows_secret(self._files[number]):
            return {**about, "text": "", "is_cut": False, "note": _HIDDEN}
        kept, size = [], 0
        for _, line in lines:
            kept.append(line)
            if (size := size + len(line)) > limit:
                break
        text = "".join(kept).encode(errors="surrogateescape").decode(errors="replace")
        is_cut = size > limit
        # The cut may fall inside a secret, whose start is then dropped.
        text = self._secrets.mask_stream(text)[0] if is_cut else self._secrets.mask(text)
        is_all_that_fits = is_cut and limit == LARGEST_PATCH
        note = "A page can hold no more. `supervisor diff` prints all of it." * is_all_that_fits
        return {**about, "text": text, "is_cut": is_cut and not note, "note": note or None}

    def _shows_secret(self, file: diff.ChangedFile) -> bool:
        named = self._result.secret_files
        is_named = printable(file.path) in named or printable(file.old_path) in named
        return self._result.holds_secret and (is_named or not 0 < len(named) < MOST_FILES)


def missing(error: InputError) -> Data:
    return {"commit": None, "files": [], "note": f"The diff is missing: {error}"}
