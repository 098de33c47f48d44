"""One WebSocket connection, with trio-websocket's traps kept inside it.

`open_websocket` is not used. Leaving it can raise a stray `Cancelled` into sibling tasks, and it
waits out its whole timeout when the peer hangs up in the handshake.
"""

import math
import ssl
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import trio
import trio_websocket as websocket

from .._core.errors import first_of
from .._core.outcome import CauseKind
from .._os.lines import MAX_LINE
from ._interface import AgentError

# A link that died without a word is found by a ping. It says nothing about the agent's progress.
PING_EVERY = 20.0
PONG_SECONDS = 60.0
_QUEUE = 1024  # while it is full, the library answers no ping
_READ_SIZE = 1 << 16
_REFUSALS = {1008: "it breaks the server's policy", 1009: "a message is too big"}


class Dropped(AgentError):
    """The link failed in a way that another might not."""


class Link:
    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None) -> None:
        self._url, self._token, self._tls = urlsplit(url), token, tls
        self._outbox, self._unsent = trio.open_memory_channel[str | None](math.inf)
        self._socket: websocket.WebSocketConnection | None = None
        self._trouble = "cannot reach"
        self._saying_goodbye = False
        self._ended = trio.Event()

    def write(self, text: str) -> None:
        self._outbox.send_nowait(text)

    async def say_goodbye(self) -> None:
        """Send what is queued, and do the closing handshake."""
        if self._socket:
            self._outbox.send_nowait(None)
            await self._ended.wait()

    async def run(
        self, on_open: Callable[[], object], on_message: Callable[[bytes | str], object]
    ) -> None:
        """Ends by raising `Dropped`, or another `AgentError` if no new link could do better."""
        try:
            stream = await self._connect()
            try:
                await self._serve(stream, on_open, on_message)
            finally:
                await trio.aclose_forcefully(stream)
        except Exception as error:  # whatever the library lets out is a failure of the link
            raise self._explain(first_of(error)) from None
        finally:
            self._ended.set()

    async def _connect(self) -> trio.SocketStream | trio.SSLStream[trio.SocketStream]:
        host, port = self._url.hostname or "", self._url.port
        if self._tls is None:
            return await trio.open_tcp_stream(host, port or 80)
        return await trio.open_ssl_over_tcp_stream(
            host, port or 443, ssl_context=self._tls, https_compatible=True
        )

    async def _serve(
        self,
        stream: trio.SocketStream | trio.SSLStream[trio.SocketStream],
        on_open: Callable[[], object],
        on_message: Callable[[bytes | str], object],
    ) -> None:
        url, reading = self._url, trio.Event()
        headers = [(b"Authorization", f"Bearer {self._token}".encode())] if self._token else []

        async def talk() -> None:
            reading.set()  # the next line starts the reader before it yields
            socket = self._socket = await websocket.wrap_client_stream(
                reader,
                stream,
                url.netloc,
                (url.path or "/") + (f"?{url.query}" if url.query else ""),
                extra_headers=headers,
                message_queue_size=_QUEUE,
                max_message_size=MAX_LINE,
                receive_buffer_size=_READ_SIZE,
            )
            nursery.start_soon(self._write, socket)
            nursery.start_soon(_ping, socket)
            self._trouble = "lost the link to"
            on_open()
            try:
                while True:
                    on_message(await socket.get_message())
            except websocket.ConnectionClosed:
                if not self._saying_goodbye:  # which still needs the reader
                    raise

        if isinstance(stream, trio.SSLStream):
            await stream.do_handshake()  # the library would hide why it failed
        self._trouble = "no WebSocket handshake with"
        async with trio.open_nursery() as nursery:
            # The library's reader has a nursery to itself, so that we see it end.
            async with trio.open_nursery() as reader:
                nursery.start_soon(talk)
                await reading.wait()
            if self._socket is None:
                raise ConnectionError("it hung up, or does not speak WebSocket")

    async def _write(self, socket: websocket.WebSocketConnection) -> None:
        try:
            while (text := await self._unsent.receive()) is not None:
                await socket.send_message(text)
        except websocket.ConnectionClosed:
            return  # for `talk` to find, after the messages that came before it
        self._saying_goodbye = True
        await socket.aclose()
        raise ConnectionError("we closed it")

    def _explain(self, error: BaseException) -> AgentError:
        where = self._url.netloc
        if isinstance(error, AgentError):
            return error
        if isinstance(error, websocket.ConnectionRejected):
            status = error.status_code
            if status in (401, 403):
                what = "refused the token" if self._token else "wants a token"
                return AgentError("login", f"{where} {what} (HTTP {status})")
            kind: CauseKind = "error" if status >= 500 or status == 408 else "rejected"
            kind = "provider" if status in (429, 502, 503, 504) else kind
            return Dropped(kind, f"{where} refused the connection (HTTP {status})")
        if isinstance(error, websocket.ConnectionClosed):
            code, reason = (error.reason.code, error.reason.reason) if error.reason else (1006, "")
            how = f"code {code}: {reason}" if reason else f"code {code}"
            if code in _REFUSALS:  # a new link would only bring the same message again
                why = _REFUSALS[code]
                return AgentError("rejected", f"the link to {where} closed, as {why} ({how})")
            return Dropped("error", f"the link to {where} closed ({how})")
        cause = first_of(error.__cause__ or error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AgentError("launch", f"cannot trust {where}: {cause.verify_message}")
        # A server that cannot be reached says nothing of the job, so a batch must not drop it.
        kind = "startup" if isinstance(cause, OSError) else "error"
        return Dropped(kind, f"{self._trouble} {where}: {str(cause) or repr(cause)}")


async def _ping(socket: websocket.WebSocketConnection) -> None:
    with suppress(websocket.ConnectionClosed):
        while True:
            await trio.sleep(PING_EVERY)
            with trio.move_on_after(PONG_SECONDS) as scope:
                await socket.ping()
            if scope.cancelled_caught:
                raise ConnectionError(f"it did not answer a ping in {PONG_SECONDS:g} s")
