"""Find the secrets in a result, while we know their values."""

from collections.abc import Iterable, Mapping

import attrs
import trio

from .._core.result import Result
from .._core.secrets import Secrets
from .diff import secrets_shown
from .repository import Repository
from .results import named


async def note_secrets(
    repository: Repository, result: Result, known: Secrets, own: Iterable[Mapping[str, str]]
) -> tuple[Result, list[str]]:
    """Return the result with its `secret_files`, and those that have a secret which its base lacks.

    A report is made by another process, which could not mask them. A plain value among the job's
    `own` variables is not shown either, but is no leak.
    """
    secrets = known.distinctive()
    distinctive = set(secrets)
    for variables in own:
        secrets.add(variables)
    shown = await trio.to_thread.run_sync(secrets_shown, result, secrets)
    new = set()
    for value in {value for values in shown.values() for value in values} & distinctive:
        search = ("grep", "--quiet", "--fixed-strings", "-f", "-", result.base, "--")
        if (await repository.git.attempt(*search, stdin=value, on_files=True)).code:
            new.add(value)
    leaks = [path for path, values in shown.items() if new.intersection(values)]
    return attrs.evolve(result, holds_secret=bool(shown), secret_files=named(shown)), leaks
