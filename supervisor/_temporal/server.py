"""Temporal's client, as seen from Trio.

The SDK's `Worker` runs our workflows, but not our activity. Its heartbeats are throttled and never
acknowledged, so a worker could not tell that it was cut off, nor which calls had been recorded.
We take tasks and send heartbeats with the plain requests that it would use itself.
"""

import os
import re
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs
import trio
from temporalio import exceptions
from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.enums.v1 import EventType, PendingActivityState, TaskQueueType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as api
from temporalio.client import (
    AsyncActivityCancelledError,
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
)
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, TLSConfig
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from .._core.errors import InputError
from .._core.text import one_line
from . import workflow
from .bridge import Bridge
from .link import CANCELLED, HALTED, Ending, Execution, Memo, Say, Unreachable
from .payloads import carried_by
from .settings import TemporalSettings

T = TypeVar("T")

CONNECT_SECONDS = 10.0
POLL_SECONDS = 70.0  # the server ends an empty poll after 60
SHUTDOWN_SECONDS = 3.0
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
)


class NotFound(InputError):
    """The server has no such task, workflow or namespace, or not any more."""


class Server:
    """One namespace of one server. A request that is lost raises `Unreachable`."""

    def __init__(
        self, bridge: Bridge, client: Client, settings: TemporalSettings, address: str, say: Say
    ) -> None:
        self.client = client
        self.address = address
        self.namespace = settings.namespace
        self._bridge = bridge
        self._settings = settings
        self._say = say
        self._queue = TaskQueue(name=settings.task_queue)
        self._lost = False

    async def request(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Raises `Unreachable`, or `InputError` for a refusal that repeating would not mend."""
        try:
            answer = await self._bridge.call(coroutine)
        except RPCError as error:
            refusal = f"Temporal at {self.address} refused a request: {_reason(error)}"
            if error.status == RPCStatusCode.NOT_FOUND:
                raise NotFound(refusal) from None
            if error.status in _REFUSALS:
                raise InputError(refusal) from None
            if not self._lost:
                self._say("note", f"lost Temporal at {self.address}: {_reason(error)}; retrying")
            self._lost = True
            raise Unreachable(str(error)) from None
        if self._lost:
            self._say("note", f"Temporal at {self.address} answers again")
        self._lost = False
        return answer

    async def start(self, id: str, order: Any, memo: Memo, over: Execution | None) -> Execution:
        """Start the workflow or find it. Only the run that `over` names is ever replaced."""
        if over and (found := await self.find(id)) and found.run != over.run:
            return found
        reuse = WorkflowIDReusePolicy
        starting = self.client.start_workflow(
            workflow.NAME,
            args=[order, self._settings.heartbeat_timeout],
            id=id,
            task_queue=self._settings.task_queue,
            memo=attrs.asdict(memo),
            id_reuse_policy=reuse.ALLOW_DUPLICATE if over else reuse.REJECT_DUPLICATE,
            id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
        )
        with suppress(exceptions.WorkflowAlreadyStartedError):
            run = (await self.request(starting)).result_run_id
            return Execution(id, run or "", memo, is_new=True)
        if found := await self.find(id):
            return found
        raise Unreachable("the workflow was deleted in between")

    async def find(self, id: str, run: str | None = None) -> Execution | None:
        """Return a run of a workflow as it stands now, by default the latest."""
        try:
            found = await self.request(self.client.get_workflow_handle(id, run_id=run).describe())
        except NotFound:
            return None
        fields = await self.request(found.memo())
        memo = Memo(
            fields.get("digest", ""),
            fields.get("rules", ""),
            fields.get("cwd", ""),
            fields.get("form", 0),
        )
        if found.status != WorkflowExecutionStatus.RUNNING:
            closed_at = found.close_time or found.start_time
            return Execution(id, found.run_id, memo, closed_at=closed_at.timestamp())
        for activity in found.raw_description.pending_activities:
            is_queued = activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            return Execution(
                id,
                found.run_id,
                memo,
                is_queued=is_queued,
                worker=None if is_queued else activity.last_worker_identity,
                progress=self.first_payload(activity.heartbeat_details),
            )
        return Execution(id, found.run_id, memo)

    def first_payload(self, payloads: Payloads) -> Any:
        """Return None if there is none, or if another program wrote it in a form that we lack."""
        with suppress(RuntimeError, KeyError, ValueError):
            converter = self.client.data_converter.payload_converter
            return next(iter(converter.from_payloads(payloads.payloads[:1])), None)
        return None

    async def stop(self, id: str, run: str, reason: str) -> bool:
        """Ask for a run to end, and return whether it has. Repeat this until it has.

        Only a worker acts on a cancellation, and there may be none. So a job that no worker has is
        terminated, which the server does by itself. Its checkpoint goes into the termination.
        """
        found = await self.find(id, run)
        if found is None or not found.running:
            return True
        with suppress(NotFound):  # It has just ended.
            history = await self._history(found)
            scheduled = EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED
            if found.is_queued or all(event.event_type != scheduled for event in history):
                start = history[0].workflow_execution_started_event_attributes
                progress = found.progress or carried_by(self.first_payload(start.input))
                handle = self.client.get_workflow_handle(id, run_id=run)
                await self.request(handle.terminate(progress, reason=reason))
                return True
            request = api.RequestCancelWorkflowExecutionRequest(
                namespace=self.namespace,
                workflow_execution=WorkflowExecution(workflow_id=id, run_id=run),
                identity=self.client.identity,
                reason=reason,
            )
            service = self.client.workflow_service
            await self.request(service.request_cancel_workflow_execution(request))
        return False

    async def why_stopped(self, execution: Execution) -> str | None:
        """Return the reason with which a run was first cancelled or terminated."""
        with suppress(NotFound):
            for event in await self._history(execution):
                cancel = event.workflow_execution_cancel_requested_event_attributes
                termination = event.workflow_execution_terminated_event_attributes
                if reason := cancel.cause or termination.reason:
                    return reason
        return None

    async def _history(self, execution: Execution) -> Sequence[HistoryEvent]:
        handle = self.client.get_workflow_handle(execution.id, run_id=execution.run)
        return (await self.request(handle.fetch_history())).events

    async def ending(self, execution: Execution) -> Ending:
        """Wait for a run to end."""
        handle = self.client.get_workflow_handle(execution.id, run_id=execution.run)
        try:
            return Ending(await self.request(handle.result()))
        except NotFound:
            return Ending(cancelled=True, why="its workflow was deleted")
        except WorkflowFailureError as error:
            return _ending_without_result(error.cause)

    async def retention(self) -> float:
        """Return for how many seconds the server remembers a workflow that has ended."""
        question = api.DescribeNamespaceRequest(namespace=self.namespace)
        answer = await self.request(self.client.workflow_service.describe_namespace(question))
        return answer.config.workflow_execution_retention_ttl.ToTimedelta().total_seconds()

    async def has_workers(self) -> bool:
        # A worker that is full asks for no activity, but it always asks for workflow tasks.
        question = api.DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=self._queue,
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        answer = await self.request(self.client.workflow_service.describe_task_queue(question))
        return bool(answer.pollers)

    async def take(self) -> "ActivityTask | None":
        """Wait for a job, for about a minute."""
        poll = api.PollActivityTaskQueueRequest(
            namespace=self.client.namespace, task_queue=self._queue, identity=self.client.identity
        )
        service, limit = self.client.workflow_service, timedelta(seconds=POLL_SECONDS)
        task = await self.request(service.poll_activity_task_queue(poll, timeout=limit))
        return ActivityTask(self, task) if task.task_token else None

    async def run_workflows(self) -> None:
        """Until cancelled. Raises `InputError` if the server turns this worker away."""

        async def make() -> Worker:
            return Worker(
                self.client,
                task_queue=self._settings.task_queue,
                workflows=[workflow.JobWorkflow],
                workflow_runner=UnsandboxedWorkflowRunner(),
                # With a cache, a workflow's next step waits 10 s for the worker that ran its last,
                # which may be dead. Replaying one activity costs nothing.
                max_cached_workflows=0,
                build_id=workflow.NAME,  # or the SDK would hash every loaded module
            )

        worker = await self._bridge.call(make())
        try:
            await self._bridge.call(worker.run())
        except RuntimeError as error:
            reason = _reason(error.__cause__ or error)
            raise InputError(f"Temporal at {self.address} refused this worker: {reason}") from None
        finally:
            with trio.move_on_after(SHUTDOWN_SECONDS, shield=True):
                await self._bridge.call(worker.shutdown())


def _ending_without_result(cause: BaseException) -> Ending:
    if isinstance(cause, exceptions.CancelledError):
        return Ending(cancelled=True, why="it was cancelled")
    if isinstance(cause, exceptions.TerminatedError):
        if cause.message in (CANCELLED, HALTED):
            return Ending(None, True, "it was cancelled", next(iter(cause.details), None))
        return Ending(cancelled=True, why=f"its workflow was terminated: {cause.message}")
    last = cause.__cause__ or cause
    progress = None
    if isinstance(last, exceptions.TimeoutError) and last.last_heartbeat_details:
        progress = last.last_heartbeat_details[0]
    if getattr(cause, "retry_state", None) == exceptions.RetryState.CANCEL_REQUESTED:
        return Ending(None, True, "it was cancelled, and its worker did not answer", progress)
    return Ending(why=f"Temporal gave it up: {one_line(str(last), 300)}", progress=progress)


class ActivityTask:
    """A `link.LeasedJob` on a real server."""

    def __init__(self, server: Server, task: api.PollActivityTaskQueueResponse) -> None:
        self._server = server
        self._handle = server.client.get_async_activity_handle(task_token=task.task_token)
        self.timeout = task.heartbeat_timeout.ToTimedelta().total_seconds() or 60.0
        self.order = self.progress = None
        # Another program may use this queue. What we cannot read is refused with the order.
        if task.activity_type.name == workflow.NAME:
            self.order = server.first_payload(task.input)
            self.progress = server.first_payload(task.heartbeat_details)

    async def heartbeat(self, progress: Any) -> Literal["go on", "cancel", "let go"]:
        try:
            await self._server.request(self._handle.heartbeat(progress))
        except AsyncActivityCancelledError as error:  # or an operator has paused or reset it
            return "cancel" if error.details and error.details.cancel_requested else "let go"
        except NotFound:
            return "let go"
        return "go on"

    async def complete(self, result: Any) -> bool:
        try:
            await self._server.request(self._handle.complete(result))
        except NotFound:
            return False
        return True

    async def hand_back(self, progress: Any, why: str) -> None:
        error = exceptions.ApplicationError(why)
        details = [progress] if progress else []
        with suppress(NotFound):
            await self._server.request(self._handle.fail(error, last_heartbeat_details=details))


async def connect(bridge: Bridge, settings: TemporalSettings, address: str, say: Say) -> Server:
    # Taken out of our environment, which agents inherit: with it they could submit jobs.
    api_key = os.environ.pop(settings.api_key_env or "TEMPORAL_API_KEY", "").strip() or None
    if settings.api_key_env and not api_key:
        raise InputError(f"temporal.api_key_env names {settings.api_key_env}, which is not set")
    tls = await trio.to_thread.run_sync(_tls, settings)

    async def reach() -> Client:
        # The SDK's own log would repeat, at length, each error that we report.
        runtime = Runtime(telemetry=TelemetryConfig(logging=None))
        client = await Client.connect(
            address, namespace=settings.namespace, api_key=api_key, tls=tls, runtime=runtime
        )
        question = api.DescribeNamespaceRequest(namespace=settings.namespace)
        await client.workflow_service.describe_namespace(question)
        return client

    reason = f"no answer in {CONNECT_SECONDS:g} s"
    with trio.move_on_after(CONNECT_SECONDS):
        try:
            return Server(bridge, await bridge.call(reach()), settings, address, say)
        except (RuntimeError, ValueError, RPCError) as error:
            reason = _reason(error)
    raise InputError(f"cannot use Temporal at {address}: {reason}")


def _tls(settings: TemporalSettings) -> TLSConfig | bool | None:
    def read(path: str | None) -> bytes | None:
        try:
            return Path(path).expanduser().read_bytes() if path else None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    if not settings.has_tls_details:
        return settings.tls
    return TLSConfig(
        server_root_ca_cert=read(settings.tls_ca),
        domain=settings.tls_server_name,
        client_cert=read(settings.tls_cert),
        client_private_key=read(settings.tls_key),
    )


def _reason(error: BaseException) -> str:
    """The SDK's core describes an error as a Rust value, with the cause as its last message."""
    if tls := re.search(r"kind: InvalidData, error: (.+?) }", text := str(error)):
        return f"TLS failed: {tls[1]}"
    if text == "transport error":
        return "the connection was closed; does the server want TLS, or a client certificate?"
    messages = re.findall(r'message: "([^"]+)"', text)
    return one_line(messages[-1] if messages else text, 300)
