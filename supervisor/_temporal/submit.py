"""Run a batch's jobs as workflows. Temporal holds their state, so a submitter can come and go."""

from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import attrs
import trio

from .._batch.executor import Ticket
from .._batch.settings import BatchSettings
from .._core.errors import InputError, StoreError
from .._core.names import run_name
from .._core.outcome import Cause, Outcome
from .._runtime.services import Services
from .._store import queries, submissions
from .link import CANCELLED, Say, Unreachable
from .mirror import Mirror
from .orders import memo_of, order_for
from .payloads import Order, outcome_so_far
from .remote_job import RemoteJob, Shared

if TYPE_CHECKING:
    from .server import Server

STARTS_AT_ONCE = 16
LOOK_EVERY = 2.0  # at each running job's heartbeat
LOOKS_A_SECOND = 20  # at most, unless the batch has caps to keep
TIDY_EVERY = 2.0


class Submitter:
    """A batch's `Executor`. Cancelling it leaves the workflows running."""

    def __init__(
        self, server: "Server", services: Services, settings: BatchSettings, say: Say
    ) -> None:
        self.unfinished = 0
        self._server = server
        self._services = services
        self._store = services.store
        self._settings = settings
        self._shared = Shared(
            server=server,
            store=services.store,
            say=say,
            starting=trio.Semaphore(STARTS_AT_ONCE),
            look_every=self._look_every,
        )

    async def __call__(self, ticket: Ticket) -> Outcome:
        stored = None
        if ticket.earlier:
            with suppress(StoreError):
                stored = await self._store.read(lambda db: queries.checkpoint(db, ticket.place.key))
        mirror = Mirror(self._store, ticket, stored)
        self.unfinished += 1
        try:
            order = self._order(ticket)
            memo = memo_of(ticket.job)
            outcome = await RemoteJob(self._shared, ticket, order, memo, mirror).run()
        except (InputError, StoreError) as error:
            outcome = outcome_so_far(ticket.id, "failed", Cause("launch", str(error)), mirror.head)
        except trio.Cancelled:
            mirror.leave()
            raise
        self.unfinished -= 1
        return outcome

    def _order(self, ticket: Ticket) -> Order:
        order = order_for(ticket.job, self._services.limits, self._services.retry)
        name = run_name(ticket.place.batch, ticket.id, ticket.place.key)
        return attrs.evolve(order, worktree=name if ticket.job.worktree else None)

    def _look_every(self) -> float:
        settings = self._settings
        if settings.cost or settings.tokens or settings.calls:
            return LOOK_EVERY
        return max(LOOK_EVERY, self.unfinished / LOOKS_A_SECOND)

    async def keep_tidying(self) -> NoReturn:
        while True:
            await trio.sleep(TIDY_EVERY)
            await self.tidy()

    async def tidy(self) -> None:
        """Stop the runs of jobs that were cancelled or replaced while nobody followed them."""
        server = self._server
        with suppress(StoreError, Unreachable, InputError):  # The next round tries again.
            unwanted = await self._store.read(
                lambda db: submissions.unwanted(db, server.address, server.namespace)
            )
            for submission in unwanted:
                if await server.stop(submission.workflow, submission.run, CANCELLED):
                    submissions.record_end(self._store, submission.run)
