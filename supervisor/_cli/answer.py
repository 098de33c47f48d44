"""`supervisor answer`: decide a request of a batch that runs in another terminal."""

import time

import click

from .._core.errors import InputError
from .._core.text import plain
from .._store import requests
from . import _options
from ._history import look_back

PATIENCE = 30.0
_VERDICTS = {"allow": True, "deny": False}


@click.command("answer")
@click.argument("request")
@click.argument("answer", metavar="allow|deny|TEXT")
@_options.store
def command(request: str, answer: str, store: str | None) -> int:
    """Allow or deny a call that waits in a batch, or answer an agent's question."""
    with look_back(store) as db:
        with db:
            db.execute("BEGIN IMMEDIATE")
            found = requests.find(db, request)
            requests.answer(db, request, _interpret(found, answer))
        until = time.monotonic() + PATIENCE
        while requests.fate(db, request) == "unread" and time.monotonic() < until:
            time.sleep(0.1)
        why = requests.why_not_taken(db, request)
    if why is None:
        click.echo(plain(f"{found.job_id} has your answer"))
        return 0
    click.echo(plain(f"{found.job_id} does not have your answer: {why}"), err=True)
    return 1


def _interpret(request: requests.Waiting, answer: str) -> bool | str:
    if request.tool is None:
        if not answer.strip():
            raise InputError("the answer is empty")
        return False if answer == "deny" else answer
    if answer not in _VERDICTS:
        raise InputError(f"{request.job_id} asks to use {request.tool}; answer allow or deny")
    return _VERDICTS[answer]
