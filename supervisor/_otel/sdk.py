"""Set up OpenTelemetry's SDK from the `OTEL_*` variables, as the command line does."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import context, metrics, propagate, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from .._core.errors import InputError

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def start(traces: list[str], measures: list[str]) -> Callable[[], None]:
    """Start the named exporters, and return what flushes and ends them, which blocks."""
    span_exporters = [_exporter("traces", name) for name in traces]
    readers = [_reader(_exporter("metrics", name)) for name in measures]
    given = OTELResourceDetector().detect().attributes
    resource = Resource.create({} if SERVICE_NAME in given else {SERVICE_NAME: "supervisor"})
    endings = ExitStack()
    if readers:
        meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        metrics.set_meter_provider(meter_provider)
        endings.callback(meter_provider.shutdown)
    if span_exporters:
        tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in span_exporters:
            tracer_provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(tracer_provider)
        endings.callback(tracer_provider.shutdown)
    # A traced caller, such as a CI job, names its span in TRACEPARENT.
    carrier = {name.lower(): os.environ.get(name, "") for name in ("TRACEPARENT", "TRACESTATE")}
    context.attach(propagate.extract(carrier))
    return endings.close


def _exporter(signal: str, name: str) -> Any:
    if name == "otlp":
        protocol = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
        protocol = protocol or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        if protocol not in _OTLP:
            raise InputError(f"the OTLP protocol must be {' or '.join(_OTLP)}, not {protocol}")
        name = _OTLP[protocol]
    for found in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        if name == "console":
            return found.load()(out=sys.stderr)  # With --json, stdout holds only outcomes.
        return found.load()()
    raise InputError(f"no {signal} exporter named {name} is installed")


def _reader(exporter: Any) -> MetricReader:
    """An exporter that is pulled from, as Prometheus's is, is a reader already."""
    if isinstance(exporter, MetricReader):
        return exporter
    return PeriodicExportingMetricReader(exporter)
