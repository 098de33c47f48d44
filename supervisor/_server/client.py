"""One WebSocket client.

Nothing is queued for it. It has cursors, and is sent the next page when it has taken the last. So a
slow client costs no memory, and one that reconnects has missed nothing.
"""

import json
import logging

import attrs
import trio
from trio_websocket import ConnectionClosed, WebSocketConnection

from .._core.errors import BusyError, InputError, StoreError
from . import changes, job_pages, messages
from .clipping import Data
from .job_pages import Cursor
from .messages import Id
from .source import ViewSource

POLL = 0.25
PATIENCE = 20.0  # for a client to take one message, or to answer a ping
PING_EVERY = 10.0
HEARTBEAT = 2.0  # A browser cannot see pings, and must learn quickly that we are gone.
REQUEST_GAP = 0.01
SEEN_JOBS = 20  # A browser keeps the pages of so many jobs after it has left them.

logger = logging.getLogger("supervisor")


@attrs.define
class _Following:
    id: Id
    cursor: int
    total: int | None = None
    has_more: bool = True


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
        self._seen: dict[str, _Watching] = {}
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
        await self._send_text(json.dumps({"type": type, **data}))

    async def _send_text(self, text: str) -> None:
        with trio.fail_after(PATIENCE):
            await self._socket.send_message(text)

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
                if await self._source.read(lambda db: job_pages.revision(db, key)) is None:
                    raise InputError("the store has no such job")
                self._seen.pop(key, None)
                self._watching = self._seen[key] = _Watching(id, key, cursor)
                if len(self._seen) > SEEN_JOBS:
                    del self._seen[next(iter(self._seen))]
            case messages.Tools(command):
                await self._send("tools", {"id": id, **await self._source.tools(command)})
            case messages.Compare(batch):
                await self._source.status()
                while not self._source.board.is_loaded:
                    await self._source.status()
                scores = self._source.board.scores(batch)
                await self._send("comparison", {"id": id, "batch": batch, "agents": scores})
            case messages.Whole(ref):
                text = await self._source.whole(ref)
                await self._send("whole", {"id": id, "ref": ref, "text": text})
            case messages.Patch(key, number, whole):
                patch = await self._source.patch(key, number, whole=whole)
                await self._send("patch", {"id": id, **patch})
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
                more = await self._push_job(self._watching) | await self._push_jobs()
                # After the last word, a page that the client has kept could never be mended.
                for seen in list(self._seen.values()) if last else ():
                    more |= await self._push_job(seen)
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
        if "gone" in changed:  # A job's calls are cut off when its supervisor dies.
            for watching in self._seen.values():
                watching.rev = None
        if changed:
            self._status = status
            await self._send("status", {**changed, "now": self._source.now()})

    async def _push_jobs(self) -> bool:
        if (following := self._following) is None:
            return False
        texts, going_on = self._source.board.changes(following.cursor)
        has_finished = following.has_more and not going_on["more"]
        if texts or has_finished or going_on["total"] != following.total:
            head = json.dumps({"type": "jobs", "id": following.id, **going_on})
            await self._send_text(f'{head[:-1]}, "jobs": [{",".join(texts)}]}}')
        following.cursor, following.total = going_on["cursor"], going_on["total"]
        following.has_more = going_on["more"]
        return bool(going_on["more"])

    async def _push_job(self, watching: _Watching | None) -> bool:
        if watching is None:
            return False
        key = watching.key
        if await self._source.read(lambda db: job_pages.revision(db, key)) == watching.rev:
            return False
        found = await self._source.read(
            lambda db: job_pages.job(db, key, watching.cursor, first=watching.first)
        )
        if found is None:  # It has been pruned.
            return False
        page, watching.cursor, row = found
        if changes.has_changes(row) and not page["more"]:
            page["diff"] = await self._source.diff(row)
        watching.first, watching.rev = False, None if page["more"] else row.rev
        cursor = messages.write_cursor(watching.cursor)
        await self._send("job", {"id": watching.id, **page, "cursor": cursor})
        return bool(page["more"])
