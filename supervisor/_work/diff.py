"""A result as a patch. Everything here blocks."""

import subprocess
import tempfile
import threading
from collections.abc import Generator
from contextlib import closing

import attrs

from .._core.errors import InputError
from .._core.result import Result
from .._core.secrets import Secrets
from .._core.text import one_line
from .._os.git import DIFF_TREES, Git

DIFF_SECONDS = 30.0
_CHUNK = 1 << 16


@attrs.frozen
class Diff:
    text: str
    is_cut: bool
    """Whether the patch goes on beyond `text`."""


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
    git = Git(result.repository)
    commits = ("--end-of-options", result.base, result.commit, "--")
    argv = git.command(*DIFF_TREES, "--no-ext-diff", "--no-textconv", *options, *commits)
    with tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                argv,
                cwd=git.cwd,
                env=git.environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        except OSError as error:
            raise InputError(f"cannot run git in {git.cwd}: {error.strerror}") from None
        timer = threading.Timer(seconds, process.kill)
        timer.daemon = True
        with process:
            assert process.stdout is not None
            timer.start()
            try:
                while line := process.stdout.readline(_CHUNK):
                    yield line.decode(errors="surrogateescape")
                process.wait()
            finally:
                timer.cancel()
                process.kill()
        if process.returncode:
            errors.seek(0)
            said = one_line(errors.read(_CHUNK).decode(errors="replace"), 300)
            raise InputError(f"cannot read {result.ref} in {git.cwd}: {said or 'git was stopped'}")
