"""Real WebSocket servers on loopback: one that a test steers, and one that follows the protocol."""

import functools
import json
import math
from contextlib import asynccontextmanager, suppress

import attrs
import trio
from trio_websocket import ConnectionClosed, serve_websocket

from supervisor.agents import Remote

TOKEN = "a-dummy-token"


class Peer:
    """The server's end of one link."""

    def __init__(self, socket, path):
        self.socket, self.path = socket, path

    async def hear(self):
        return json.loads(await self.socket.get_message())

    async def expect(self, type):
        message = await self.hear()
        assert message["type"] == type
        return message

    async def say(self, type, seq=None, **fields):
        numbered = {} if seq is None else {"seq": seq}
        await self.socket.send_message(json.dumps({"type": type, **numbered, **fields}))

    async def greet(self, unread=0, conversation="c1"):
        hello = await self.expect("hello")
        await self.say("hello", protocol=1, conversation=conversation, unread=unread)
        return hello

    async def begin(self, seq=1):
        """Go as far as the acknowledgement, and return the turn's id."""
        await self.greet()
        turn = (await self.expect("prompt"))["turn"]
        await self.say("ack", seq, turn=turn)
        return turn

    async def drop(self):
        """With no closing handshake."""
        await trio.aclose_forcefully(self.socket._stream)

    async def rest(self):
        """The types of the messages from here to the link's end."""
        heard = []
        with suppress(ConnectionClosed):
            while True:
                heard.append((await self.hear())["type"])
        return heard


class Server:
    def __init__(self):
        self.token, self.status, self.url, self.stalls = TOKEN, None, None, 0
        self._arrived, self.peers = trio.open_memory_channel(math.inf)

    def agent(self, **settings):
        return Remote(**{"url": self.url, "token": TOKEN, **settings})

    async def accept(self):
        return await self.peers.receive()

    async def serve(self, peer):
        self._arrived.send_nowait(peer)
        await trio.sleep_forever()

    async def handle(self, request):
        if self.stalls:
            self.stalls -= 1
            await trio.sleep_forever()
        with suppress(ConnectionClosed):
            if dict(request.headers).get(b"authorization") != f"Bearer {self.token}".encode():
                await request.reject(401, body=b"who are you?")
            elif self.status:
                await request.reject(self.status)
            else:
                await self.serve(Peer(await request.accept(), request.path))


@attrs.define
class Conversation:
    events: list = attrs.Factory(list)
    turn: str | None = None
    turn_begins: int = 0
    running: bool = False


class Faithful(Server):
    """Does what docs/native-protocol.md asks of a server. `reply` is its agent."""

    def __init__(self, reply):
        super().__init__()
        self.reply, self.conversations, self.prompts = reply, {}, []
        self.drops = []
        """For each link in turn, after how many messages in either direction it is cut."""

    async def serve(self, peer):
        left = self.drops.pop(0) if self.drops else math.inf

        async def count():
            nonlocal left
            if (left := left - 1) < 0:
                await peer.drop()
                raise ConnectionClosed(None)

        hello = await peer.expect("hello")
        name = hello["conversation"] or f"c{len(self.conversations)}"
        if hello["conversation"] and name not in self.conversations:
            await peer.say("error", kind="conversation_gone", message="never met")
            return
        chat = self.conversations.setdefault(name, Conversation())
        sent = chat.turn_begins if hello["after"] is None else hello["after"]
        await count()
        await peer.say("hello", protocol=1, conversation=name, unread=len(chat.events) - sent)
        while True:
            for event in chat.events[sent:]:
                await count()
                await peer.say(seq=(sent := sent + 1), **event)
            message = await peer.hear()
            await count()
            if message["type"] == "prompt" and message["turn"] != chat.turn:
                chat.turn, chat.turn_begins, chat.running = message["turn"], len(chat.events), True
                self.prompts.append(message["text"])
            elif message["type"] == "prompt" or not chat.running:
                continue
            for event in self.reply(message):
                chat.events.append(event)
                chat.running = event["type"] != "result"


@asynccontextmanager
async def serving(server, tls=None):
    listen = functools.partial(serve_websocket, message_queue_size=100, max_message_size=1 << 25)
    async with trio.open_nursery() as nursery:
        listener = await nursery.start(listen, server.handle, "127.0.0.1", 0, tls)
        server.url = f"{'wss' if tls else 'ws'}://127.0.0.1:{listener.port}"
        yield server
        nursery.cancel_scope.cancel()
