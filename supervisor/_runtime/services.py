"""What everything under one supervisor shares."""

import functools
import random
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context

import attrs

from .._core.checkpoint import Checkpoint
from .._core.settings import Limits, Retry
from .._os import env_files
from .._store import estimates
from .._store.engine.store import Store
from .._watchdog.clock import Clock
from .._watchdog.watch import Watcher
from .bus import Bus
from .jobs.baselines import Baselines
from .pending import PendingRequests
from .providers import Provider
from .spacing import Spacing

CheckpointHook = Callable[[Checkpoint], Awaitable[object] | None]


@attrs.define(eq=False)
class Services:
    """`open_supervisor` makes this, and passes it down."""

    clock: Clock
    watcher: Watcher
    store: Store
    requests: PendingRequests
    limits: Limits
    retry: Retry
    on_checkpoint: CheckpointHook | None
    seed: int
    tiebreaker_key: str | None
    """The variable from which the tiebreaker takes its key."""
    spacing: Spacing
    bus: Bus = attrs.Factory(Bus)
    context: Context = attrs.Factory(copy_context)
    """The context variables of whoever opened the supervisor, for work that is no one caller's."""
    baselines: Baselines = attrs.Factory(Baselines)
    _providers: dict[str, Provider] = attrs.field(factory=dict, init=False)

    def provider(self, name: str) -> Provider:
        if name not in self._providers:
            jitter = functools.partial(self.jitter, "provider", name)
            self._providers[name] = Provider(self.watcher.timer, self.retry.backoff, jitter)
        return self._providers[name]

    @property
    def paused_providers(self) -> list[Provider]:
        return [provider for provider in self._providers.values() if provider.paused]

    def jitter(self, *names: object) -> float:
        """A number in [0, 1) that depends on the seed and `names`, not on the order of tasks."""
        return random.Random(repr((self.seed, *names))).random()

    async def learn_secrets(self, cwd: str | None, *, is_thorough: bool) -> None:
        """Keep the secrets of a checkout's `.env` files out of all that we write down."""
        if cwd is None or self.clock.simulated:
            return
        files = await self.clock.run_blocking(
            lambda: env_files.variables_in(cwd, is_thorough=is_thorough)
        )
        for variables in files:
            self.store.secrets.add_from_file(variables)

    def save_estimates(self) -> None:
        estimates.save(self.store, self.watcher.policy)
