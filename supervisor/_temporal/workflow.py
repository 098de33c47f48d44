"""One job as a workflow. Running workflows are replayed through this code, so it stays as it is."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

NAME = "supervisor.job"
# Attempts are counted in the checkpoint. This bounds what that count cannot see: workers that hand
# a job back unspent, or die before their first heartbeat.
MOST_HAND_OVERS = 100


@workflow.defn(name=NAME)
class JobWorkflow:
    @workflow.run
    async def run(self, order: Any, heartbeat_timeout: float) -> Any:
        """A job's failure is a result, so Temporal retries only a worker that was lost."""
        return await workflow.execute_activity(
            NAME,
            order,
            heartbeat_timeout=timedelta(seconds=heartbeat_timeout),
            # Temporal insists on one. The real limit is `total`, which the worker enforces.
            start_to_close_timeout=timedelta(days=365),
            retry_policy=RetryPolicy(backoff_coefficient=1, maximum_attempts=MOST_HAND_OVERS),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
