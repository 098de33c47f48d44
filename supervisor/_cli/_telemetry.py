"""Export spans and metrics if the `OTEL_*` variables ask for that."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

import trio

from .._core.secrets import Secrets

T = TypeVar("T")

FLUSH_SECONDS = 5.0

logger = logging.getLogger("supervisor")


@asynccontextmanager
async def with_telemetry(block: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
    """Enter `block`, and send what is left once it has ended."""
    stop = _start()
    try:
        async with block as value:
            yield value
    finally:
        if stop is not None:
            # A collector that is down must not keep the command from ending.
            with trio.move_on_after(FLUSH_SECONDS, shield=True) as flushing:
                await trio.to_thread.run_sync(stop, abandon_on_cancel=True)
            if flushing.cancelled_caught:
                logger.warning("the collector did not take the last spans and metrics")


def _start() -> Callable[[], None] | None:
    """The variables may be meant for another program, so no fault in them fails the command."""
    traces = _exporters("TRACES")
    measures = _exporters("METRICS")
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or not (traces or measures):
        return None
    try:
        from .._otel import sdk

        return sdk.start(traces, measures)
    except ImportError:
        reason = "install trio-agent-supervisor[otel]"
    except Exception as error:
        reason = Secrets(os.environ).mask(str(error))
    logger.warning("OTEL_* variables are set, but nothing is exported: %s", reason)
    return None


def _exporters(signal: str) -> list[str]:
    """The default is OTLP, but only if an endpoint is named, since most people have none."""
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")
    default = "otlp" if any(map(os.environ.get, endpoints)) else ""
    names = os.environ.get(f"OTEL_{signal}_EXPORTER") or default
    return [name for name in map(str.strip, names.lower().split(",")) if name not in ("", "none")]
