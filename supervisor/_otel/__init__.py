"""Spans and metrics for OpenTelemetry. This is imported only once that is in use."""
