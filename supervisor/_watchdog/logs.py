"""Tell an app's logs of decisions and failures, with secrets masked."""

import logging
import traceback
from collections.abc import Callable, Mapping

from .._core import events
from .._core.decision import Action, Decision
from .._core.secrets import Secrets
from .._core.text import one_line, plain

logger = logging.getLogger("supervisor.jobs")
# An app that has set up no logging must not find these on its stderr.
logger.addHandler(logging.NullHandler())

_LONGEST_TRACEBACK = 20_000
_LEVELS: Mapping[Action, int] = {
    "allow": logging.INFO,
    "extend": logging.INFO,
    "release": logging.INFO,
    "hand_back": logging.INFO,
    "end_background": logging.INFO,
    "give_up": logging.ERROR,
}
_LOGGED = frozenset({Decision, events.Diagnostic, events.AttemptStarted, events.Finished})


def masked_traceback(error: BaseException | None, secrets: Secrets) -> str:
    """A handler would format `exc_info` itself, secrets and all, so we give it text instead."""
    if error is None:
        return ""
    return secrets.mask("".join(traceback.format_exception(error)))[-_LONGEST_TRACEBACK:].rstrip()


def log_failure(secrets: Secrets, job: str, message: str, error: BaseException) -> None:
    """For an exception from the app's own code, where there is no job record to tell."""
    _log(secrets, logging.ERROR, job, message, masked_traceback(error, secrets))


def logging_listener(secrets: Secrets) -> Callable[[events.Event], None]:
    """Return a listener for a supervisor's events, which is quick to pass over most."""

    def listen(event: events.Event) -> None:
        if type(event) in _LOGGED:
            log_event(secrets, event)

    return listen


def log_event(secrets: Secrets, event: events.Event) -> None:
    match event:
        case Decision(action=action):
            subject = f" {event.tool}" if event.tool else ""
            level = _LEVELS.get(action, logging.WARNING)
            _log(secrets, level, event.job, f"{action}{subject}: {event.reason}", action=action)
        case events.Diagnostic() if event.traceback:
            _log(secrets, logging.ERROR, event.job, event.message, event.traceback)
        case events.Diagnostic():
            _log(secrets, logging.INFO, event.job, event.message)
        case events.AttemptStarted():
            _log(secrets, logging.INFO, event.job, f"attempt {event.number} by {event.agent}")
        case events.Finished(outcome=outcome):
            because = f": {outcome.cause.message}" if outcome.cause else ""
            # A job that failed has already been logged as an error, by its `give_up` decision.
            level = logging.WARNING if outcome.status in ("blocked", "skipped") else logging.INFO
            _log(secrets, level, event.job, f"{outcome.status}{because}")


def _log(
    secrets: Secrets, level: int, job: str, message: str, trace: str = "", action: str | None = None
) -> None:
    if not logger.isEnabledFor(level):
        return
    job = plain(one_line(secrets.mask(job), 200))
    # One line, so that text from an agent cannot pass for a record of its own.
    message = one_line(secrets.mask(message), 2000)
    if trace:
        message += f"\n{trace}"
    logger.log(
        level, "%s: %s", job or "a call", plain(message), extra={"job": job, "action": action}
    )
