"""Names that are made from other text, and must come out the same in every release."""

import hashlib
import posixpath
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from .errors import InputError


def digest(text: str) -> str:
    """Tells whether a text has changed. A stored copy cannot, since it is masked."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def slug(name: str, shown: str | None = None) -> str:
    """Safe in a path and a ref, and distinct for distinct names even where case is ignored."""
    text = name if shown is None else shown
    safe = re.sub(r"[^a-z0-9_]+", "-", text.lower())[:60].strip("-")
    if safe == name:
        return safe
    return f"{safe}-{digest(name)[:8]}".lstrip("-")


def task_name(id: str, prompt_digest: str) -> str:
    """Names a task in any batch and any store."""
    return f"{slug(id)}-{prompt_digest[:8]}"


def names_matching(text: str, names: Collection[str]) -> list[str]:
    """Return what `--only` names: ids, globs and prefixes of one id, with commas between them."""
    found = []
    for pattern in [text] if text in names else map(str.strip, text.split(",")):
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        begun = [name for name in names if pattern and name.startswith(pattern)]
        if not matches and len(begun) != 1:
            how_many = "several jobs, and so names none" if begun else "no job to do"
            raise InputError(f"--only {pattern} matches {how_many}")
        found += matches or begun
    return found


def run_name(batch: str | None, id: str, run: str) -> str:
    """Return BATCH/ID/RUN. A job's worktree and branch are named BATCH/ID, and its result so."""
    if batch is None:
        return f"run/{slug(id)}/{slug(run)}"
    # Two files of one name may hold the same ids.
    stem = posixpath.splitext(posixpath.basename(batch))[0]
    return f"{slug(batch, stem)}/{slug(id)}/{slug(run)}"


UNRECORDED_RUN = "first"
"""The RUN of a worktree that has no record, or of a job whose row does not say which it was."""
