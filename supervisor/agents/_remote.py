"""A server that speaks our own protocol over WebSocket."""

import ipaddress
import json
import math
import os
import re
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NoReturn
from urllib.parse import urlsplit

import attrs
import trio

from .._core.errors import InputError
from .._core.outcome import Cause
from ._interface import Agent, AgentError, Launch, Report, Session
from ._native_protocol import Event, NativeProtocol
from ._process import need_real_time, read_event

if TYPE_CHECKING:
    from ._remote_link import Link

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 5.0
RECONNECT_SECONDS = 30.0  # for one try; the runtime's limits decide when to stop trying
# Together, less than the runtime gives `close`.
CONFIRM_SECONDS = 2.0
GOODBYE_SECONDS = 0.5

_VISIBLE_ASCII = re.compile(r"[!-~]+")


@attrs.frozen(kw_only=True)
class Remote(Agent):
    """An agent on another machine, which goes on working while the connection is down.

    - If the prompt is not acknowledged within ``startup``, the attempt fails, and the cause names
      the phase that it was in.
    - A first connection that fails is retried. HTTP 429, 502, 503 and 504 pause the jobs for that
      URL. Any other 4xx status but 408, or a certificate that is not trusted, fails the job.
    - If the connection drops later, or a ping gets no answer in 60 s, we reconnect with pauses from
      0.1 to 5 s, and go on from the last event. That spends no attempt, and the job's limits run
      on.
    - Only when the server says that the conversation is gone does a new one get the checkpoint.
    - To end a turn we ask the server to stop, and wait 2 s. The cause says whether it confirmed. A
      supervisor that is killed cannot ask.

    Proxies and redirects are not followed, and a message over 64 MiB fails the job. The job's
    directory and environment are not sent, and its check runs on the supervisor's machine.
    """

    kind: ClassVar[str] = "remote"
    quiet: ClassVar[bool] = True
    keeps_conversation: ClassVar[bool] = True

    url: str
    """Its WebSocket, which speaks our native protocol."""
    token: str | None = attrs.field(default=None, repr=False)
    """The bearer token to send. Only ``wss://`` carries one to another machine.

    It is never stored, so a conversation must be given its agent again after a restart.
    """
    token_env: str | None = None
    """The environment variable that holds the token."""
    ca_file: str | None = None
    """Certificates to trust in place of the system's."""

    def __attrs_post_init__(self) -> None:
        # No message shows the URL, since a mistaken one may hold a password.
        try:
            url = urlsplit(self.url)
            valid = url.scheme in ("ws", "wss") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not (valid and _VISIBLE_ASCII.fullmatch(self.url)):
            raise InputError("url must be like wss://HOST[:PORT][/PATH], in ASCII with no spaces")
        if "@" in url.netloc:
            raise InputError("url cannot hold a user or a password: use token_env")
        if self.token is not None and self.token_env is not None:
            raise InputError("give token or token_env, not both")
        if (self.token or self.token_env) and url.scheme == "ws" and not _is_local(url.hostname):
            raise InputError("ws:// would send the token to another machine in clear: use wss://")
        if self.ca_file and url.scheme == "ws":
            raise InputError("ca_file needs a url that begins wss://")

    def session(self, launch: Launch, report: Report) -> Session:
        return RemoteSession(self, launch, report)

    def check(self, launch: Launch) -> None:
        if self.token_env and not _bearer(self):
            raise InputError(f"{self.token_env}, which should hold the token, is not set")
        if _bearer(self) and not _VISIBLE_ASCII.fullmatch(_bearer(self)):
            raise InputError("the token has a space, or a character that a header cannot hold")
        if launch.args:
            raise InputError("a remote agent cannot be given arguments")
        if self.ca_file:
            _tls(self)

    @property
    def provider(self) -> str:
        return f"{self.kind} {self.url}"

    @property
    def secrets(self) -> Mapping[str, str]:
        return {"TOKEN": _bearer(self)}


def _bearer(agent: Remote) -> str:
    return (agent.token or os.environ.get(agent.token_env or "", "")).strip()


def _tls(agent: Remote) -> ssl.SSLContext | None:
    """This blocks."""
    if urlsplit(agent.url).scheme == "ws":
        return None
    try:
        return ssl.create_default_context(
            cafile=agent.ca_file and os.path.expanduser(agent.ca_file)
        )
    except OSError as error:
        raise InputError(f"cannot use the ca_file {agent.ca_file}: {error.strerror}") from None


def _is_local(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class RemoteSession(NativeProtocol):
    """Outlives its links. Events are numbered, so each link goes on where the last one stopped."""

    phase = "connecting"

    def __init__(self, agent: Remote, launch: Launch, report: Report) -> None:
        super().__init__(launch, report)
        self._agent = agent
        self._clock_jumps = launch.clock_jumps
        self._link: Link | None = None
        self._opening = trio.CancelScope()
        self._has_connected = False
        self._leaving = False
        self._seen: int | None = None
        self._unread = 0

    def write(self, message: object) -> None:
        assert self._link is not None
        self._link.write(json.dumps(message, separators=(",", ":")))

    async def run(self) -> None:
        need_real_time("connection", self._clock_jumps)
        async with trio.open_nursery() as self.nursery:
            try:
                await self._stay_connected()
            except AgentError as error:
                cause = error.cause
                if not (self.turn and self.turn.sent) or cause.kind == "conversation_gone":
                    raise
                message = f"{cause.message}; the server could not be asked to stop"
                raise AgentError(cause.kind, message, resets_at=cause.resets_at) from None

    async def _stay_connected(self) -> NoReturn:
        from ._remote_link import Dropped, Link  # here, to keep our own start-up quick

        agent, pause = self._agent, FIRST_PAUSE
        tls = await trio.to_thread.run_sync(_tls, agent, abandon_on_cancel=True)
        while True:
            seen, self._link = self._seen, Link(agent.url, _bearer(agent), tls)
            seconds = RECONNECT_SECONDS if self._has_connected else math.inf
            why = f"the server did not answer in {seconds:g} s"
            try:
                with trio.move_on_after(seconds) as self._opening:
                    await self._link.run(self._opened, self._take)
            except Dropped as error:
                if not self._has_connected:
                    raise
                why = str(error)
            if self._leaving:
                await trio.sleep_forever()
            self.is_ready, self.phase = False, f"reconnecting, because {why}"
            self.report.diagnostic(self.phase)
            pause = min(2 * pause, LONGEST_PAUSE) if seen == self._seen else FIRST_PAUSE
            await trio.sleep(pause)

    def _opened(self) -> None:
        self._has_connected, self._opening.deadline, self._unread = True, math.inf, 0
        self.phase = f"{'opening' if self.conversation else 'creating'} the conversation"
        self.write({**self.hello(), "after": self._seen})

    def _take(self, data: bytes | str) -> None:
        read_event(data, self.receive, self.report)

    def greeted(self, hello: Event) -> None:
        named, unread = hello.get("conversation"), hello.get("unread", 0)
        if not (named and isinstance(named, str) and type(unread) is int and unread >= 0):
            raise AgentError("rejected", "the server's hello lacks a conversation or a count")
        if self.conversation not in (None, named):
            message = f"the server opened the conversation {named}, and not {self.conversation}"
            raise AgentError("rejected", message)
        super().greeted(hello)
        self._unread, self.phase = unread, "draining unread events"
        if not (unread or self.is_ready):
            self.ready()

    def receive(self, message: Event) -> None:
        if message.get("type") in ("hello", "error"):
            super().receive(message)
            return
        try:
            if self._is_new(message["seq"]):
                super().receive(message)
        finally:
            if self._unread:
                self._unread -= 1
                if not self._unread:
                    self.ready()

    def _is_new(self, number: object) -> bool:
        if type(number) is not int:
            raise TypeError("seq must be a whole number")
        seen = self._seen
        if seen is not None and number <= seen:
            return False
        self._seen = number
        if seen is not None and number > seen + 1 and self.turn and self.turn.acknowledged:
            # Not raised: we keep the link, and so can still ask the server to stop.
            lost = f"the server skipped the events between {seen} and {number}"
            self.report.turn_ended(None, Cause("error", lost))
        return True

    async def close(self, *, busy: bool) -> str | None:
        turn, note = self.turn, None
        if turn:
            # Withdrawn. If the server has begun it after all, the next attempt takes it over.
            turn.prompt = None
        if turn and turn.sent:
            await self.interrupt()
            with trio.move_on_after(CONFIRM_SECONDS):
                await turn.over.wait()
            note = "the server confirmed that it stopped"
            if not turn.over.is_set():
                note = "the server did not confirm that it stopped, and may still be working"
        self._leaving = True
        if self._link:
            with trio.move_on_after(GOODBYE_SECONDS):
                await self._link.say_goodbye()
        return note
