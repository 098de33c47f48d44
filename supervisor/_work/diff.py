"""A result as a patch. The plain functions block."""

import os
import shlex
import threading
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

import attrs

from .._core.errors import InputError
from .._core.result import Result
from .._core.secrets import Secrets
from .._os.git import DIFF_TREES, Git, GitError
from .._store.job_rows import UNFINISHED, JobRow
from .adoption import result_of
from .conflicts import quote_names
from .record import name_and_run
from .results import MOST_FILES, repository_of, with_persons_commits

DIFF_SECONDS = 30.0
RENAMES = "--find-renames"


@attrs.frozen
class Diff:
    text: str
    is_cut: bool
    """Whether the patch goes on beyond `text`."""


@attrs.frozen
class ChangedFile:
    """One file of a patch, in which a file that has moved counts once."""

    path: str
    change: str
    """Git's letter for what has happened to it, such as R for a rename."""
    old_path: str
    added: int | None
    removed: int | None
    """The counts of lines are None for a binary file."""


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
    if row.worktree:
        name = name_and_run(row.worktree)[0]
        raise InputError(
            f"the job {row.id} was cut off before its work was saved; that is in the worktree "
            f"{name}, any earlier result is on its branch, and `revise` goes on from there"
        )
    raise InputError(f"the job {row.id} left no result; only a job that runs in a worktree does")


def exact_patch(result: Result, secrets: Secrets) -> Generator[str, None, None]:
    """Return a patch for `git apply`. A mask would corrupt it, so one with a secret is refused."""
    if result.holds_secret or secrets_shown(result, secrets.distinctive()):
        command = shlex.join(["git", "-C", result.repository, "diff", result.base, result.commit])
        raise InputError(
            f"its patch shows a secret, so it is not given; to have it, run: {command}"
        )
    return stream_diff(result, "--patch", "--binary", RENAMES)


def shown_patch(
    result: Result, seconds: float = threading.TIMEOUT_MAX
) -> Generator[str, None, None]:
    """Yield a patch for a person to read. It leaves out secrets that we could not mask."""
    if result.holds_secret:
        where = quote_names(result.secret_files) or "every file"
        yield f"This patch shows a secret, so it leaves out {where}.\n"
        if not 0 < len(result.secret_files) < MOST_FILES:
            return
    yield from stream_diff(result, "--patch", RENAMES, without=result.secret_files, seconds=seconds)


def diff_of(result: Result, secrets: Secrets, limit: int = 200_000) -> Diff:
    """Return up to `limit` characters of a result's patch, or raise `InputError`."""
    text = ""
    with closing(shown_patch(result, DIFF_SECONDS)) as chunks:
        for chunk in chunks:
            text += chunk
            if len(text) > limit:
                break
    text = text.encode(errors="surrogateescape").decode(errors="replace")
    if len(text) <= limit:
        return Diff(secrets.mask(text), False)
    # The cut may fall inside a secret, whose start is then dropped.
    return Diff(secrets.mask_stream(text[:limit])[0][:limit], True)


def changed_files(result: Result) -> list[ChangedFile]:
    listing = stream_diff(result, "--raw", "--numstat", "-z", RENAMES, seconds=DIFF_SECONDS)
    fields = iter("".join(listing).split("\0")[:-1])
    changes = []
    files: list[ChangedFile] = []
    # All the raw records come first, and then the counts in the same order.
    for field in fields:
        if field.startswith(":"):
            change = field.rpartition(" ")[2][0]
            old_path = next(fields)
            changes.append((next(fields) if change == "R" else old_path, change, old_path))
            continue
        added, removed, path = field.split("\t", 2)
        if not path:  # A rename has its two paths in fields of their own.
            next(fields), next(fields)
        counts = (None, None) if added == "-" else (int(added), int(removed))
        files.append(ChangedFile(*changes[len(files)], *counts))
    return files


def file_patches(
    result: Result, files: Sequence[ChangedFile], *, are_all: bool
) -> Generator[tuple[int, str], None, None]:
    """Yield each line of these files' patches, with the place of its file among them."""
    paths = [] if are_all else [path for file in files for path in (file.old_path, file.path)]
    # A file that becomes a link, or the reverse, has two patches.
    places = (n for n, file in enumerate(files) for _ in range(2 if file.change == "T" else 1))
    place, is_line_start = 0, True
    for line in stream_diff(result, "--patch", RENAMES, only=paths, seconds=DIFF_SECONDS):
        if is_line_start and line.startswith("diff --git "):
            place = next(places, -1)
        if place < 0:  # A path that was a file and is now a folder brings in the files below it.
            return
        is_line_start = line.endswith("\n")
        yield place, line


def secrets_shown(result: Result, secrets: Secrets) -> dict[str, list[str]]:
    """Return the secrets that each file's patch shows."""
    if secrets.is_empty or not result.changed:
        return {}
    found: dict[int, list[str]] = {}
    number = -1
    for line in stream_diff(result, "--patch", "--text"):
        number += line.startswith("diff --git ")
        if values := secrets.found_in(line):
            found[number] = list({*found.get(number, ()), *values})
    if not found:
        return {}
    listed = "".join(stream_diff(result, "--name-status", "-z")).split("\0")
    # A file that becomes a link, or the reverse, has two patches.
    kinds = zip(listed[::2], listed[1::2], strict=False)
    paths = [path for kind, path in kinds for _ in range(2 if kind == "T" else 1)]
    return {paths[number]: values for number, values in found.items()}


def stream_diff(
    result: Result,
    *options: str,
    without: Iterable[str] = (),
    only: Iterable[str] = (),
    seconds: float = threading.TIMEOUT_MAX,
) -> Generator[str, None, None]:
    """Yield the difference from a result's base. Bytes that are not UTF-8 come as surrogates."""
    # A checkout that has been renamed may be the one that we are in.
    git = Git(result.repository if os.path.isdir(result.repository) else os.getcwd())
    plain = ("--no-ext-diff", "--no-textconv", "--no-relative")
    paths = [f":(top,exclude,literal){path}" for path in without]
    paths += [f":(top,literal){path}" for path in only]
    commits = ("--end-of-options", result.base, result.commit, "--", *paths)
    try:
        yield from git.stream(
            "--no-literal-pathspecs", *DIFF_TREES, *plain, *options, *commits, seconds=seconds
        )
    except GitError as error:
        raise InputError(f"cannot read {result.ref} in {git.cwd}; {error}") from None
