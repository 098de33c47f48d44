"""A result as a patch. The plain functions block."""

import os
import threading
from collections.abc import Generator
from contextlib import closing

import attrs

from .._core.errors import InputError
from .._core.result import Result
from .._core.secrets import Secrets
from .._os.git import DIFF_TREES, Git, GitError
from .._store.job_rows import UNFINISHED, JobRow
from .adoption import result_of
from .results import repository_of, with_persons_commits

DIFF_SECONDS = 30.0


@attrs.frozen
class Diff:
    text: str
    is_cut: bool
    """Whether the patch goes on beyond `text`."""


async def result_to_show(row: JobRow) -> Result:
    """Return a job's result with any commits that a person has added, or raise `InputError`."""
    if result := await result_of(row, row.cwd):
        repository = await repository_of(result)
        result = await with_persons_commits(repository, result)
        return attrs.evolve(result, repository=repository.root)
    if row.outcome.status in UNFINISHED:
        raise InputError(f"the job {row.id} has no result yet: it is {row.standing}")
    if not row.outcome.attempts:
        raise InputError(f"the job {row.id} has no result, since its agent never started")
    raise InputError(f"the job {row.id} left no result; only a job that runs in a worktree does")


def whole_patch(result: Result, secrets: Secrets) -> str:
    return secrets.mask("".join(stream_diff(result, "--patch", "--binary")))


def diff_of(result: Result, secrets: Secrets, limit: int = 200_000) -> Diff:
    """Return up to `limit` characters of a result's patch, or raise `InputError`."""
    text = ""
    with closing(stream_diff(result, "--patch", seconds=DIFF_SECONDS)) as chunks:
        for chunk in chunks:
            text += chunk
            if len(text) > limit:
                break
    text = text.encode(errors="surrogateescape").decode(errors="replace")
    if len(text) <= limit:
        return Diff(secrets.mask(text), False)
    # The cut may fall inside a secret, whose start is then dropped.
    return Diff(secrets.mask_stream(text[:limit])[0][:limit], True)


def shows_a_secret(result: Result, secrets: Secrets) -> bool:
    """Whether one of `secrets` is in as much of a result's patch as a page would show."""
    text = diff_of(result, Secrets()).text
    return secrets.mask(text) != text


def stream_diff(
    result: Result, *options: str, seconds: float = threading.TIMEOUT_MAX
) -> Generator[str, None, None]:
    """Yield the difference from a result's base. Bytes that are not UTF-8 come as surrogates."""
    # A checkout that has been renamed may be the one that we are in.
    git = Git(result.repository if os.path.isdir(result.repository) else os.getcwd())
    plain = ("--no-ext-diff", "--no-textconv", "--no-relative")
    commits = ("--end-of-options", result.base, result.commit, "--")
    try:
        yield from git.stream(*DIFF_TREES, *plain, *options, *commits, seconds=seconds)
    except GitError as error:
        raise InputError(f"cannot read {result.ref} in {git.cwd}; {error}") from None
