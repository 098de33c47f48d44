"""Join a job's events to its spans and metrics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._core.events import Event, Text, Thinking
from .._core.secrets import Secrets
from .._watchdog.logs import log_failure
from .metrics import count_job
from .spans import trace_job
from .subject import Subject


def listener_for(subject: Subject, secrets: Secrets) -> Callable[[Event], None] | None:
    """Return a listener for a job's events, or None if the app has set no provider.

    Call this in the job's task, whose current span becomes the parent of the job's.
    """

    @contextmanager
    def guarded() -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The app's own sampler runs here, and must fail no job.
            log_failure(secrets, subject.id, "OpenTelemetry failed", error)

    hooks = []
    for make in (count_job, trace_job):
        with guarded():
            if hook := make(subject, secrets):
                hooks.append(hook)

    def listen(event: Event) -> None:
        if type(event) not in (Text, Thinking):  # These are most events, and no hook wants them.
            for hook in hooks:
                with guarded():
                    hook(event)

    return listen if hooks else None
