"""A supervisor with its live view, and clients that talk to it."""

import itertools
import json
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
import trio_websocket

from supervisor import Job, open_supervisor
from supervisor._watchdog.nursery import open_quiet_nursery
from supervisor.agents import Function
from supervisor.live import open_live_view

PATIENCE = 60
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


class Client:
    """Keeps all that it is sent."""

    def __init__(self, socket):
        self.socket = socket
        self.messages = []
        self.status = {}
        self.jobs = {}
        self.closed = None
        self._ids = itertools.count(1)

    async def read(self):
        try:
            while True:
                message = json.loads(await self.socket.get_message(), parse_constant=int)
                self.messages.append(message)
                if message["type"] == "status":
                    self.status |= message
                elif message["type"] == "jobs":
                    self.jobs |= {job["id"]: job for job in message["jobs"]}
        except trio_websocket.ConnectionClosed as error:
            self.closed = error.reason.code

    def of(self, type):
        return [message for message in self.messages if message["type"] == type]

    def gathered(self, part):
        return [item for page in self.of("job") for item in page[part]]

    @property
    def text(self):
        return "".join(text["text"] for text in self.gathered("texts"))

    async def ask(self, type, **fields):
        """The error, or None."""
        id = next(self._ids)
        await self.socket.send_message(json.dumps({"type": type, "id": id, **fields}))
        (reply,) = await until(lambda: [r for r in self.of("reply") if r["id"] == id])
        assert reply["ok"] == ("error" not in reply)
        return reply.get("error")

    async def first(self, part):
        return (await until(lambda: self.status.get(part)))[0]


async def until(condition):
    with trio.fail_after(PATIENCE):
        while not (value := condition()):  # noqa: ASYNC110
            await trio.sleep(0.01)
    return value


@asynccontextmanager
async def connect(view):
    """Leaving drops the connection, with no farewell."""
    async with open_quiet_nursery() as nursery:
        socket = await trio_websocket.connect_websocket_url(
            nursery, view.api_url, message_queue_size=100, max_message_size=16 << 20
        )
        client = Client(socket)
        nursery.start_soon(client.read)
        try:
            yield client
        finally:
            nursery.cancel_scope.cancel()
            socket._stream.socket.close()


@asynccontextmanager
async def live(**options):
    async with open_supervisor(**options) as supervisor, open_live_view(supervisor) as view:
        yield supervisor, view
        for run in list(supervisor._runner.running.values()):
            run.cancel()


def start(supervisor, function, id="job", **options):
    """The run, and its key."""
    run = supervisor.start(
        Job("A task", id=id, agent=Function(function, permissions="ask"), **options)
    )
    return run, key_of(run)


def key_of(run):
    return run._handle.place.key


async def dial(view):
    return await trio.open_tcp_stream("127.0.0.1", urlsplit(view.url).port)


def head(url, **headers):
    parts = urlsplit(url)
    headers = {"Host": parts.netloc, **(UPGRADE if parts.scheme == "ws" else {}), **headers}
    lines = [f"GET {parts.path}?{parts.query} HTTP/1.1", *map(": ".join, headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()


async def exchange(view, data):
    """All that the server sends, up to its close or its acceptance of a WebSocket."""
    received = b""
    async with await dial(view) as stream:
        await stream.send_all(data)
        with trio.fail_after(PATIENCE):
            async for chunk in stream:
                received += chunk
                if received.startswith(b"HTTP/1.1 101"):
                    break
    return received


def frame(text):
    """A short message from a client, masked with zeros."""
    return bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text.encode()
