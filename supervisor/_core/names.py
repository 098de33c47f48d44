"""Names that are made from other text, and must come out the same in every release."""

import hashlib
import posixpath
import re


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


def run_name(batch: str | None, id: str, run: str) -> str:
    """Return BATCH/ID/RUN. A job's worktree and branch are named BATCH/ID, and its result so."""
    if batch is None:
        return f"run/{slug(id)}/{slug(run)}"
    # Two files of one name may hold the same ids.
    stem = posixpath.splitext(posixpath.basename(batch))[0]
    return f"{slug(batch, stem)}/{slug(id)}/{slug(run)}"


UNRECORDED_RUN = "first"
"""The RUN of the work that is found in a worktree which has no record."""
