"""Temporal's client, as seen from Trio.

The SDK's `Worker` runs our workflows, but not our activity. Its heartbeats are throttled and never
acknowledged, so a worker could not tell that it was cut off, nor which calls had been recorded.
We take tasks and send heartbeats with the plain requests that it would use itself.
"""

import os
import re
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs
import trio
from temporalio import exceptions
from temporalio.api.enums.v1 import TaskQueueType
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
from .link import Say, Unreachable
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


@attrs.frozen
class Execution:
    """One run of a job's workflow."""

    id: str
    run: str | None
    digest: str
    """Of the prompt that it was started with."""
    running: bool


@attrs.frozen
class Ending:
    """A worker's `result`, or else why there is none, with the last heartbeat if that is known."""

    result: Any = None
    cancelled: bool = False
    why: str = ""
    progress: Any = None


class Server:
    def __init__(
        self, bridge: Bridge, client: Client, settings: TemporalSettings, address: str, say: Say
    ) -> None:
        self.client = client
        self._bridge, self._settings, self._address, self._say = bridge, settings, address, say
        self._queue = TaskQueue(name=settings.task_queue)
        self._lost = False

    async def request(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Raises `Unreachable`, or `InputError` for a refusal that repeating would not mend."""
        try:
            answer = await self._bridge.call(coroutine)
        except RPCError as error:
            refusal = f"Temporal at {self._address} refused a request: {_reason(error)}"
            if error.status == RPCStatusCode.NOT_FOUND:
                raise NotFound(refusal) from None
            if error.status in _REFUSALS:
                raise InputError(refusal) from None
            if not self._lost:
                self._say("note", f"lost Temporal at {self._address}: {_reason(error)}; retrying")
            self._lost = True
            raise Unreachable(str(error)) from None
        if self._lost:
            self._say("note", f"Temporal at {self._address} answers again")
        self._lost = False
        return answer

    async def start(self, id: str, order: Any, digest: str, over: Execution | None) -> Execution:
        """Start the workflow or find it. Only the run that `over` names is ever replaced."""
        if over and (found := await self._find(id)).run != over.run:
            return found
        reuse = WorkflowIDReusePolicy
        starting = self.client.start_workflow(
            workflow.NAME,
            args=[order, self._settings.heartbeat_timeout],
            id=id,
            task_queue=self._settings.task_queue,
            memo={"digest": digest},
            id_reuse_policy=reuse.ALLOW_DUPLICATE if over else reuse.REJECT_DUPLICATE,
            id_conflict_policy=WorkflowIDConflictPolicy.FAIL,
        )
        with suppress(exceptions.WorkflowAlreadyStartedError):
            return Execution(id, (await self.request(starting)).result_run_id, digest, True)
        return await self._find(id)

    async def _find(self, id: str) -> Execution:
        found = await self.request(self.client.get_workflow_handle(id).describe())
        digest = await self.request(found.memo_value("digest", ""))
        return Execution(id, found.run_id, digest, found.status == WorkflowExecutionStatus.RUNNING)

    async def cancel(self, execution: Execution) -> None:
        with suppress(NotFound):  # it has ended
            handle = self.client.get_workflow_handle(execution.id, run_id=execution.run)
            await self.request(handle.cancel())

    async def ending(self, execution: Execution) -> Ending:
        handle = self.client.get_workflow_handle(execution.id, run_id=execution.run)
        try:
            return Ending(await self.request(handle.result()))
        except NotFound:
            return Ending(cancelled=True, why="its workflow was deleted")
        except WorkflowFailureError as error:
            cause = error.cause
        if isinstance(cause, exceptions.CancelledError):
            return Ending(cancelled=True, why="it was cancelled")
        if isinstance(cause, exceptions.TerminatedError):
            return Ending(cancelled=True, why=f"its workflow was terminated: {cause.message}")
        last, progress = cause.__cause__ or cause, None
        if isinstance(last, exceptions.TimeoutError) and last.last_heartbeat_details:
            progress = last.last_heartbeat_details[0]
        if getattr(cause, "retry_state", None) == exceptions.RetryState.CANCEL_REQUESTED:
            return Ending(None, True, "it was cancelled, and its worker did not answer", progress)
        return Ending(why=f"Temporal gave it up: {one_line(str(last), 300)}", progress=progress)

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
            raise InputError(f"Temporal at {self._address} refused this worker: {reason}") from None
        finally:
            with trio.move_on_after(SHUTDOWN_SECONDS, shield=True):
                await self._bridge.call(worker.shutdown())


class ActivityTask:
    """See `link.Task`."""

    def __init__(self, server: Server, task: api.PollActivityTaskQueueResponse) -> None:
        self._server = server
        self._handle = server.client.get_async_activity_handle(task_token=task.task_token)
        self.timeout = task.heartbeat_timeout.ToTimedelta().total_seconds() or 60.0
        self.order = self.progress = None
        decode = server.client.data_converter.payload_converter.from_payloads
        # Another program may use this queue. What we cannot read is refused with the order.
        if task.activity_type.name == workflow.NAME:
            with suppress(RuntimeError, KeyError, ValueError):
                (self.order,) = decode(task.input.payloads)
                self.progress = next(iter(decode(task.heartbeat_details.payloads)), None)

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
        error, details = exceptions.ApplicationError(why), [progress] if progress else []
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
