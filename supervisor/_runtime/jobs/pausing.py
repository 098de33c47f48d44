"""One job's waits for its provider."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..._core.job_phase import JobTrigger
from ..._core.outcome import Cause
from ..providers import Provider, ProviderUse
from ..record import Recorder
from ..services import Services
from .handle import WhilePaused


class Pausing:
    """Keeps a job's pauses, added up, within its `provider_wait`. Its `JobLoop` owns it."""

    def __init__(self, services: Services, record: Recorder, while_paused: WhilePaused) -> None:
        self._services = services
        self._timer = services.watcher.timer
        self._record = record
        self._while_paused = while_paused
        self._paused_for = 0.0

    async def wait(self, provider: Provider) -> Cause | None:
        """Return when the job may try the provider again, or say why it gives up."""
        record = self._record
        limit = record.limits.provider_wait
        seconds = max(0.0, provider.resumes_at - self._timer.now())
        record.decide("pause", f"its provider is next tried in {seconds:.0f} s: {provider.reason}")
        with self._paused(provider.reason, seconds):
            async with self._while_paused():
                with self._timer.move_on_after(limit - self._paused_for) as scope:
                    await provider.admit()
                await self._services.spacing.line_up(record.id)
        if scope.cancelled_caught:
            return Cause("provider", f"it waited {limit:g} s for its provider: {provider.reason}")
        return None

    @contextmanager
    def _paused(self, reason: str, seconds: float) -> Iterator[None]:
        began = self._timer.now()
        self._record.advance(JobTrigger.PROVIDER_OUT)
        with self._record.paused(reason, seconds):
            yield
        self._record.advance(JobTrigger.PROVIDER_BACK)
        self._paused_for += self._timer.now() - began

    def provider_failed(self, use: ProviderUse, cause: Cause) -> None:
        """Pause every job that uses this provider."""
        now = self._services.store.wall_clock()
        use.failed(cause.message, cause.resets_at - now if cause.resets_at else None)
