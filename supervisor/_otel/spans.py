"""A span for each job, attempt and call, named by OpenTelemetry's GenAI conventions.

Those conventions leave out prompts, arguments and results by default, and so do we.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode

from .._core import events
from .._core.decision import Decision
from .._core.outcome import Cause, Outcome, Tokens
from .._core.secrets import Secrets
from .._core.text import one_line, plain
from ..agents._host import enter_span
from .providers import provider_name
from .subject import Subject

Value = str | int | float


def trace_job(subject: Subject, secrets: Secrets) -> Callable[[events.Event], None] | None:
    """Start the job's span and return a listener for its events, or None if nothing is traced."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    spans = _JobSpans(provider.get_tracer("supervisor"), subject, secrets)
    enter_span.set(spans.enter)
    return spans.follow


class _JobSpans:
    """The open spans of one job, from its start or resumption to its `Finished`."""

    def __init__(self, tracer: trace.Tracer, subject: Subject, secrets: Secrets) -> None:
        self._tracer = tracer
        self._secrets = secrets
        self._subject = subject
        self._attempt: Span | None = None
        self._calls: dict[str, Span] = {}
        # An outcome also counts what a job spent before it was resumed, which an earlier span has.
        self._tokens = Tokens()
        self._cost: float | None = None
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": subject.agent,
            "gen_ai.provider.name": provider_name(subject.kind, subject.model),
            "gen_ai.request.model": subject.model,
            "gen_ai.conversation.id": subject.conversation,
            "supervisor.job.id": subject.id,
            "supervisor.batch": subject.batch,
            **{f"supervisor.label.{name}": value for name, value in subject.labels.items()},
        }
        self._job = self._start(f"invoke_agent {subject.agent}", None, attributes)

    def enter(self, call: str | None) -> AbstractContextManager[object]:
        """Make the span of a call, or of the attempt, the current one for a function agent."""
        span = self._attempt if call is None else self._calls.get(call)
        if span is None:
            return nullcontext()
        # The SDK would write an exception down with its secrets.
        return trace.use_span(span, record_exception=False, set_status_on_exception=False)

    def follow(self, event: events.Event) -> None:
        match event:
            case events.AttemptStarted():
                self._attempt_started(event)
            case events.AttemptEnded() if self._attempt:
                self._end(self._attempt, event.cause)
                self._attempt = None
            case events.CallStarted():
                self._call_started(event)
            case events.CallEnded(record=record) if span := self._calls.pop(record.call.id, None):
                span.set_attribute("supervisor.status", record.status)
                if record.status != "ok":
                    span.set_attribute("error.type", record.status)
                    span.set_status(StatusCode.ERROR)
                span.end()
            case Decision():
                self._decided(event)
            case events.Diagnostic() if event.traceback:
                details = {"exception.message": event.message}
                self._innermost().add_event(
                    "exception",
                    {**self._clean(details), "exception.stacktrace": plain(event.traceback)},
                )
            case events.Usage():
                self._tokens += event.tokens
                if event.cost is not None:
                    self._cost = (self._cost or 0.0) + event.cost
            case events.Finished():
                self._finished(event.outcome)

    def _attempt_started(self, event: events.AttemptStarted) -> None:
        attributes = {
            "supervisor.attempt": event.number,
            "gen_ai.agent.name": event.agent,
            "gen_ai.request.model": event.model,
        }
        self._attempt = self._start("attempt", self._job, attributes)

    def _call_started(self, event: events.CallStarted) -> None:
        call = event.call
        attributes: dict[str, Value | None] = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call.id,
            "supervisor.call.kind": call.kind,
            "supervisor.call.deadline": event.deadline.seconds,
        }
        parent = self._innermost(call.parent)
        self._calls[call.id] = self._start(f"execute_tool {call.tool}", parent, attributes)

    def _decided(self, decision: Decision) -> None:
        attributes = {
            "supervisor.action": decision.action,
            "supervisor.reason": decision.reason,
            "supervisor.finding": decision.evidence.finding if decision.evidence else None,
        }
        span = self._innermost(decision.call)
        span.add_event(f"supervisor.{decision.action}", self._clean(attributes))

    def _finished(self, outcome: Outcome) -> None:
        # In a conversation, background work can outlive the turn that began it.
        while self._calls:
            self._calls.popitem()[1].end()
        tokens = self._tokens
        attributes: dict[str, Value | None] = {
            "supervisor.status": outcome.status,
            "supervisor.cost": self._cost,
        }
        if outcome.agent == self._subject.agent:  # It may have named its model only by now.
            attributes["gen_ai.provider.name"] = provider_name(self._subject.kind, outcome.model)
        if self._subject.conversation is None:
            attributes["gen_ai.conversation.id"] = outcome.conversation_id
        if tokens.total:
            attributes["gen_ai.usage.input_tokens"] = tokens.input + tokens.cached
            attributes["gen_ai.usage.cache_read.input_tokens"] = tokens.cached
            attributes["gen_ai.usage.output_tokens"] = tokens.output
        self._job.set_attributes(self._clean(attributes))
        self._end(self._job, outcome.cause)

    def _innermost(self, call: str | None = None) -> Span:
        return self._calls.get(call or "") or self._attempt or self._job

    def _start(
        self, name: str, parent: Span | None, attributes: Mapping[str, Value | None]
    ) -> Span:
        context = trace.set_span_in_context(parent) if parent else None
        return self._tracer.start_span(
            self._text(name), context, attributes=self._clean(attributes)
        )

    def _end(self, span: Span, cause: Cause | None) -> None:
        # A cancel or a shutdown is what somebody asked for, and so is no error.
        if cause and cause.kind != "cancelled":
            span.set_attribute("error.type", cause.kind)
            span.set_status(StatusCode.ERROR, self._text(cause.message))
        span.end()

    def _clean(self, attributes: Mapping[str, Value | None]) -> dict[str, Value]:
        """Leave out what is unknown, and mask the rest."""
        return {
            self._text(name): self._text(value) if isinstance(value, str) else value
            for name, value in attributes.items()
            if value is not None
        }

    def _text(self, text: str) -> str:
        return plain(one_line(self._secrets.mask(text), 1000))
