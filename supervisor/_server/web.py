"""The live view's server: one page, and one WebSocket."""

import ipaddress
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

import attrs
import h11
import trio
import trio_websocket

from .._core.deadlines.policy import Policy
from .._core.errors import InputError
from .._runtime.supervisor import Supervisor, runner_of
from .._store.engine.store import Store, open_store
from .._watchdog.nursery import open_services
from . import page
from .actions import Controls, controlling
from .admission import Admission
from .client import Client
from .source import OpenControls, ViewSource

if TYPE_CHECKING:
    from .._team.team import Team

MAX_CLIENTS = 32
MAX_STRANGERS = 64  # connections that have not yet shown the token
MAX_MESSAGE = 65_536
MAX_HEAD = 65_536  # a browser sends us the cookies of everything else on localhost
READ_RATE = 65_536  # bytes a second, from one client
QUEUE = 100  # messages; a full queue would stop trio-websocket from answering pings
HEAD_SECONDS = 10.0
FAREWELL_SECONDS = 2.0

logger = logging.getLogger("supervisor")


@attrs.frozen
class LiveView:
    """A page that is being served. `open_live_view` makes one."""

    url: str = attrs.field(repr=False)
    """The page's address, which holds the token."""
    api_url: str = attrs.field(repr=False)
    """The WebSocket's address, which holds it too."""
    on_loopback: bool
    """Whether only this machine can reach it."""


@asynccontextmanager
async def open_live_view(
    supervisor: Supervisor,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    team: "Team | None" = None,
) -> AsyncIterator[LiveView]:
    """Serve the page and its API while the block runs. Requests for a person then wait for one."""
    services = runner_of(supervisor).services
    async with AsyncExitStack() as stack:
        controls = stack.enter_context(controlling(supervisor, team))
        store = services.store
        if not store.inline:
            # A connection of its own, so that no reader can keep a job's outcome from the disk.
            store = await stack.enter_async_context(
                open_store(store.path, store.secrets, store.wall_clock, store.clock)
            )
        yield await stack.enter_async_context(
            open_view(store, host, port, controls, services.watcher.policy)
        )


@asynccontextmanager
async def open_view(
    store: Store,
    host: str,
    port: int,
    controls: Controls | None = None,
    policy: Policy | None = None,
    open_controls: OpenControls | None = None,
) -> AsyncIterator[LiveView]:
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot serve the live view at {host}:{port}: {reason}") from None
    try:
        address, port = listeners[0].socket.getsockname()[:2]
        bound, machine = ipaddress.ip_address(address), socket.gethostname().lower()
        names = {"localhost", host.lower()}
        if not bound.is_loopback:
            names |= {machine, f"{machine}.local"}
        source = ViewSource(store, controls, policy or Policy({}), open_controls)
        server = _Server(Admission(frozenset(names)), source)
        name = machine if bound.is_unspecified else f"[{bound}]" if bound.version == 6 else bound
        query = f"?token={server.admission.token}"
        urls = f"http://{name}:{port}/{query}", f"ws://{name}:{port}/api{query}"
        async with open_services(lambda: server.serve(listeners)):
            try:
                yield LiveView(*urls, bound.is_loopback)
            finally:
                with trio.move_on_after(FAREWELL_SECONDS, shield=True):
                    await server.dismiss()
    finally:
        for listener in listeners:
            listener.socket.close()


class _Server:
    def __init__(self, admission: Admission, source: ViewSource) -> None:
        self.admission = admission
        self._source = source
        self._strangers: dict[trio.CancelScope, None] = {}
        self._places = trio.CapacityLimiter(MAX_CLIENTS)
        self._clients: set[Client] = set()

    async def serve(self, listeners: list[trio.SocketListener]) -> None:
        try:
            await trio.serve_listeners(self._handle, listeners)
        except Exception:
            logger.exception("the live view has stopped; jobs go on")

    async def dismiss(self) -> None:
        """Let each client see how things ended."""
        clients = list(self._clients)
        for client in clients:
            client.dismiss()
        for client in clients:
            await client.gone.wait()

    async def _handle(self, stream: trio.SocketStream) -> None:
        # Whatever a connection raises ends that connection, and nothing else.
        try:
            await self._answer(stream)
        except Exception:
            logger.debug("the live view dropped a client", exc_info=True)

    async def _answer(self, stream: trio.SocketStream) -> None:
        with trio.move_on_after(HEAD_SECONDS) as scope:
            # The oldest makes room, so that idle connections cannot lock a person out.
            if len(self._strangers) >= MAX_STRANGERS:
                oldest = next(iter(self._strangers))
                del self._strangers[oldest]
                oldest.cancel()
            self._strangers[scope] = None
            try:
                head = await self._screen(stream)
            finally:
                self._strangers.pop(scope, None)
        if not scope.cancelled_caught and head:
            try:
                await self._upgrade(_Throttled(stream, head))
            finally:
                self._places.release()

    async def _screen(self, stream: trio.SocketStream) -> bytes | None:
        """Answer a request, or take a place for its WebSocket and return what has been read."""
        http, head = h11.Connection(h11.SERVER, MAX_HEAD), bytearray()
        try:
            while (request := http.next_event()) is h11.NEED_DATA:
                data = await stream.receive_some()
                head += data
                http.receive_data(data)
        except h11.RemoteProtocolError as error:
            await _respond(
                stream, error.error_status_hint, "That is not a request that we can read."
            )
            return None
        if not isinstance(request, h11.Request):
            return None
        path = request.target.partition(b"?")[0]
        if refusal := self.admission.refusal(request):
            await _respond(stream, 403, refusal)
        elif request.method != b"GET" or path not in (b"/", b"/api"):
            await _respond(stream, 404, "There is only GET /, and the WebSocket at /api.")
        elif path == b"/":
            await _respond(stream, 200, page.render(), "text/html")
        elif not self._places.available_tokens:
            await _respond(stream, 503, f"The live view has its limit of {MAX_CLIENTS} clients.")
        else:
            self._places.acquire_nowait()
            return bytes(head)
        return None

    async def _upgrade(self, stream: trio.abc.Stream) -> None:
        # The connection's own nursery: trio-websocket's reader can raise, or leak a cancellation.
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.deadline = trio.current_time() + HEAD_SECONDS
            request = await trio_websocket.wrap_server_stream(nursery, stream, QUEUE, MAX_MESSAGE)
            client = Client(await request.accept(), self._source)
            nursery.cancel_scope.deadline = float("inf")
            self._clients.add(client)
            try:
                await client.run()
            finally:
                self._clients.remove(client)
                nursery.cancel_scope.cancel()


async def _respond(
    stream: trio.abc.Stream, status: int, text: str, kind: str = "text/plain"
) -> None:
    body = text.encode()
    headers = {
        "Content-Type": f"{kind}; charset=utf-8",
        "Content-Length": str(len(body)),
        "Content-Security-Policy": page.policy("'self'") + "; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Cache-Control": "no-store",
        "Connection": "close",
    }
    response = h11.Response(
        status_code=status, reason=HTTPStatus(status).phrase, headers=list(headers.items())
    )
    with suppress(trio.BrokenResourceError):
        await stream.send_all(h11.Connection(h11.SERVER).send(response) + body)


@attrs.define(eq=False)
class _Throttled(trio.abc.Stream):
    """Gives back the head that we have read, and then no more than `READ_RATE`.

    Parsing a flood of tiny frames would otherwise take the loop's time from jobs.
    """

    _stream: trio.SocketStream
    _head: bytes
    _ready_at: float = float("-inf")

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.sleep_until(self._ready_at)
        data, self._head = self._head, b""
        data = data or bytes(await self._stream.receive_some(max_bytes))
        self._ready_at = trio.current_time() + len(data) / READ_RATE
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()
