"""One WebSocket client.

Nothing is queued for it. It has cursors into the store, and is sent the next page when it has taken
the last. So a slow client costs no memory, and one that reconnects has missed nothing.
"""

import json
import logging

import attrs
import trio
from trio_websocket import ConnectionClosed, WebSocketConnection

from .._core.errors import BusyError, InputError, StoreError
from .._store import view
from .._store.view import Cursor, Data
from . import messages
from .messages import Id
from .source import ViewSource

POLL = 0.25
PATIENCE = 20.0  # for a client to take one message, or to answer a ping
PING_EVERY = 10.0
HEARTBEAT = 2.0  # A browser cannot see pings, and must learn quickly that we are gone.
REQUEST_GAP = 0.01

logger = logging.getLogger("supervisor")


@attrs.define
class _Following:
    id: Id
    cursor: int
    total: int | None = None


@attrs.define
class _Watching:
    id: Id
    key: str
    cursor: Cursor
    first: bool = True
    rev: int | None = None
    """The job's revision when the client last had all of it."""


class Client:
    def __init__(self, socket: WebSocketConnection, source: ViewSource) -> None:
        self._socket = socket
        self._source = source
        self._following: _Following | None = None
        self._watching: _Watching | None = None
        self._status: Data = {}
        self._wake = trio.Event()
        self._dismissed = False
        self.gone = trio.Event()

    def dismiss(self) -> None:
        self._dismissed = True
        self._wake.set()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._listen)
                nursery.start_soon(self._ping)
                nursery.start_soon(self._beat)
                await self._push()
                await self._socket.aclose(1001, "the supervisor has finished")
        except* (ConnectionClosed, trio.TooSlowError):
            pass
        except* Exception:
            logger.exception("the live view failed, and has dropped a client")
        finally:
            self.gone.set()

    async def _send(self, type: str, data: Data) -> None:
        with trio.fail_after(PATIENCE):
            await self._socket.send_message(json.dumps({"type": type, **data}))

    async def _ping(self) -> None:
        while True:
            await trio.sleep(PING_EVERY)
            with trio.fail_after(PATIENCE):
                await self._socket.ping()

    async def _beat(self) -> None:
        while True:
            await trio.sleep(HEARTBEAT)
            if self._status:
                await self._send("status", {"now": self._source.now()})

    async def _listen(self) -> None:
        while True:
            id, message = messages.parse(await self._socket.get_message())
            try:
                if isinstance(message, InputError):
                    raise message
                await self._obey(id, message)
            except (InputError, BusyError, StoreError) as error:
                await self._send("reply", {"id": id, "ok": False, "error": str(error)})
            else:
                await self._send("reply", {"id": id, "ok": True})
            self._wake.set()
            await trio.sleep(REQUEST_GAP)

    async def _obey(self, id: Id, message: messages.Message) -> None:
        match message:
            case messages.Follow(since):
                self._following = _Following(id, since)
            case messages.Watch(""):
                self._watching = None
            case messages.Watch(key, since):
                cursor = messages.read_cursor(since)
                if await self._source.read(lambda db: view.revision(db, key)) is None:
                    raise InputError("the store has no such job")
                self._watching = _Watching(id, key, cursor)
            case messages.Tools():
                await self._send("tools", {"id": id, **await self._source.tools()})
            case messages.Compare(batch):
                scores = await self._source.read(lambda db: view.comparison(db, batch))
                await self._send("comparison", {"id": id, **scores})
            case _:
                await self._source.act(message)

    async def _push(self) -> None:
        while True:
            self._wake, last = trio.Event(), self._dismissed
            if last:
                await self._source.settle()
            try:
                await self._push_status()
                # A page of each in turn, so that a long list does not hold up the job in view.
                more = await self._push_job() | await self._push_jobs()
            except StoreError as error:
                logger.debug("the live view will read again: %s", error)
                more = False
            if last and not more:
                return
            if not more:
                with trio.move_on_after(POLL):
                    await self._wake.wait()

    async def _push_status(self) -> None:
        status = await self._source.status()
        if self._watching:
            status = {**status, "job_requests": self._source.requests_of(self._watching.key)}
        changed = {name: part for name, part in status.items() if part != self._status.get(name)}
        if self._status and "gone" in changed:
            await self._read_unfinished_again()
        if changed:
            self._status = status
            await self._send("status", {**changed, "now": self._source.now()})

    async def _read_unfinished_again(self) -> None:
        """How a job stands changes when its supervisor dies, although its row does not."""
        if following := self._following:
            first = await self._source.read(view.first_unfinished)
            following.cursor = min(following.cursor, first)
        if self._watching:
            self._watching.rev = None

    async def _push_jobs(self) -> bool:
        if (following := self._following) is None:
            return False
        page = await self._source.read(lambda db: view.jobs(db, following.cursor))
        if page["jobs"] or page["total"] != following.total:
            await self._send("jobs", {"id": following.id, **page})
        following.cursor, following.total = page["cursor"], page["total"]
        return bool(page["more"])

    async def _push_job(self) -> bool:
        if (watching := self._watching) is None:
            return False
        key = watching.key
        if await self._source.read(lambda db: view.revision(db, key)) == watching.rev:
            return False
        found = await self._source.read(
            lambda db: view.job(db, key, watching.cursor, first=watching.first)
        )
        if found is None:  # it has been pruned
            return False
        page, watching.cursor = found
        await self._source.add_diff(page)
        watching.first, watching.rev = False, None if page["more"] else page["job"]["rev"]
        cursor = messages.write_cursor(watching.cursor)
        await self._send("job", {"id": watching.id, **page, "cursor": cursor})
        return bool(page["more"])
