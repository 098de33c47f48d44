"""The tools that reach a team. Each is a request on its socket, which checks who is calling."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import trio
from mcp.server.mcpserver import Context
from pydantic import BaseModel, Field

from .._core.errors import InputError
from .._server.socket_client import TeamAwayError, decode_reply, encode_request, unreachable
from .._store.codec import storable
from .._store.mail import CLIENT, PERSON
from .._team.settings import LONGEST_WAIT
from .results import PAGE, Answer, Offset, answer_of, line, progress_of
from .server import Tool
from .waiting import DEFAULT_WAIT, Wait, reporting_progress, seconds_of

LISTED = 40

Member = Annotated[str, Field(description="A member's address, as team_status lists it.")]


class MemberLine(BaseModel):
    address: str
    state: str
    coordinator: bool


class TaskLine(BaseModel):
    id: str
    giver: str
    worker: str
    state: str = Field(description="A task that is `gated` waits for a person.")
    prompt: str


class QuestionLine(BaseModel):
    id: str
    member: str
    status: str


class RequestLine(BaseModel):
    id: str
    text: str = Field(description="The start of it. Your mail has all of it.")


class Status(BaseModel):
    you: str
    unread: int
    members: list[MemberLine]
    tasks: list[TaskLine]
    tasks_left_out: int
    questions: list[QuestionLine] = Field(description="The latest that you have asked.")
    requests: list[RequestLine] = Field(description="Those that wait for your answer.")


class Message(BaseModel):
    sender: str
    text: str


class Mailbox(BaseModel):
    mail: list[Message]
    next_offset: int | None = Field(description="Where the rest of the batch begins, if any.")
    batch: int | None = Field(description="What to acknowledge, once you have dealt with the mail.")
    next_step: str


class Receipt(BaseModel):
    id: str


class TeamTools:
    """A team's verbs, for one member or for a client from outside the team."""

    def __init__(self, socket: str, address: str, members: Sequence[str] | None = None) -> None:
        """With `members`, no other member can be reached."""
        self._socket = socket
        self._address = address
        self._members = members

    @property
    def instructions(self) -> str:
        return (
            f"In the team of agents you are {self._address}. Use ask_member for an answer that you "
            "need now, dispatch_task for longer work, and send_mail for news."
        )

    def tools(self) -> list[Tool]:
        tools = [
            Tool(self.team_status, read_only=True),
            Tool(self.ask_member),
            Tool(self.get_answer, read_only=True),
            Tool(self.send_mail),
            Tool(self.read_mail),
            Tool(self.dispatch_task),
            Tool(self.cancel_task),
        ]
        # No task or request is ever given to a client from outside.
        if self._address != CLIENT:
            tools += [Tool(self.report), Tool(self.answer_request)]
        return tools

    async def team_status(self) -> Status:
        """List the team's members and tasks, your questions, and the requests that wait for you."""
        status = await self._call("status")
        tasks = [task for task in status["tasks"] if self._may_reach(task["worker"])]
        return Status(
            you=status["you"],
            unread=status["unread"],
            members=[MemberLine(**m) for m in status["members"] if self._may_reach(m["address"])],
            tasks=[
                TaskLine(**task | {"giver": task["givers"][0], "prompt": line(task["prompt"])})
                for task in tasks[-LISTED:]
            ],
            tasks_left_out=len(tasks[:-LISTED]),
            questions=[QuestionLine(**question) for question in status["questions"]],
            requests=[
                RequestLine(id=request["id"], text=line(request["text"]))
                for request in status["requests"][:LISTED]
            ],
        )

    async def ask_member(
        self, to: Member, question: str, context: Context[Any, Any], wait: Wait = DEFAULT_WAIT
    ) -> Answer:
        """Ask a member a question, and wait for its answer. It remembers your earlier questions,
        but not its other work. If `done` is false, call get_answer with the id, and do not ask
        again.
        """
        self._check_reach(to)
        asked = await self._call("ask", to=to, text=question, wait=0.0)
        return await self.get_answer(asked["id"], context, wait)

    async def get_answer(
        self, id: str, context: Context[Any, Any], wait: Wait = DEFAULT_WAIT, offset: Offset = 0
    ) -> Answer:
        """Wait for the answer to an earlier ask_member, or read it again."""

        async def fetch(seconds: float) -> Answer:
            return answer_of(**await self._call("result", id=id, wait=seconds), offset=offset)

        async def describe() -> str:
            return progress_of(await fetch(0.0))

        try:
            async with reporting_progress(context, describe):
                return await fetch(seconds_of(wait))
        except TeamAwayError:
            # Inside ask_member, this message is the caller's only way to learn the id.
            raise InputError(
                "the team is not being served, but it carries its questions on when `supervisor "
                f"serve` runs again. Do not ask again: call get_answer with the id {id} later."
            ) from None

    async def send_mail(
        self,
        to: Annotated[str, Field(description='A member, the sender of a message, or "person".')],
        text: str,
    ) -> Receipt:
        """Send a message, without waiting. An idle member is woken to read it."""
        if to != PERSON:
            self._check_reach(to)
        return Receipt(id=str(await self._call("mail", to=to, text=text)))

    async def read_mail(
        self,
        context: Context[Any, Any],
        acknowledge: Annotated[
            int, Field(ge=0, description="The batch that you have dealt with, to delete it first.")
        ] = 0,
        wait: Annotated[
            float, Field(ge=0, le=LONGEST_WAIT, description="Seconds to wait, if there is no mail.")
        ] = 0,
        offset: Offset = 0,
    ) -> Mailbox:
        """Read your oldest batch of mail, which includes the outcomes of tasks that you gave. You
        get the same batch again until you acknowledge it.
        """

        async def describe() -> str:
            return "There is no mail yet."

        if acknowledge and offset:
            raise InputError("give acknowledge or offset, since both would skip unread mail")
        if acknowledge:
            await self._call("ack", batch=acknowledge)
        async with reporting_progress(context, describe):
            delivery = await self._call("read", wait=float(wait))
        if delivery is None:
            return Mailbox(mail=[], next_offset=None, batch=None, next_step="There is no mail.")
        return _page_of_batch(delivery, offset)

    async def dispatch_task(
        self,
        to: Member,
        prompt: Annotated[str, Field(description="All that the member needs to know.")],
        after: Annotated[
            tuple[str, ...],
            Field(description="Tasks that must succeed first. It gets their results."),
        ] = (),
        gate: Annotated[
            str, Field(description="A question to which a person must say yes before it starts.")
        ] = "",
    ) -> Receipt:
        """Give a member a task, without waiting. Its outcome comes to you as mail."""
        self._check_reach(to)
        id = await self._call("dispatch", to=to, prompt=prompt, after=after, gate=gate or None)
        return Receipt(id=id)

    async def cancel_task(self, id: str) -> Receipt:
        """End a task that you gave, and skip the tasks that come after it."""
        await self._call("cancel", task=id)
        return Receipt(id=id)

    async def report(
        self,
        ticket: Annotated[str, Field(description="As your task gave it, such as task-1@1.")],
        text: str,
        failed: bool = False,
    ) -> Receipt:
        """Say that the task you work on cannot be done, with `failed`, or set its result. If you
        do neither, your last message is the result.
        """
        await self._call("report", ticket=ticket, text=text, failed=failed)
        return Receipt(id=ticket)

    async def answer_request(
        self,
        id: str,
        answer: Annotated[str, Field(description='"yes" or "no" or, for a question, any text.')],
    ) -> Receipt:
        """Answer a request that was forwarded to you by a member that works for you."""
        await self._call("answer", id=id, answer=answer)
        return Receipt(id=id)

    def _may_reach(self, address: str) -> bool:
        return self._members is None or address in self._members

    def _check_reach(self, address: str) -> None:
        if not self._may_reach(address):
            allowed = ", ".join(self._members or ()) or "no member"
            raise InputError(f"the config lets you reach {allowed}, and not {address!r:.80}")

    async def _call(self, verb: str, **fields: object) -> Any:
        """Cancelling this closes the connection, which tells the team that the wait is over."""
        request = encode_request({"verb": verb, "from": self._address, **fields})
        try:
            stream = await trio.open_unix_socket(self._socket)
        except OSError as error:
            raise unreachable(self._socket, error) from None
        reply = bytearray()
        async with stream:
            with suppress(trio.BrokenResourceError):
                await stream.send_all(request)
                while not reply.endswith(b"\n") and (chunk := await stream.receive_some()):
                    reply += chunk
        return decode_reply(bytes(reply))


def _page_of_batch(delivery: Mapping[str, Any], offset: int) -> Mailbox:
    """Offsets count through the texts of all the batch's messages, as if they were joined."""
    end = offset + PAGE
    mail = []
    position = 0
    for message in delivery["mail"]:
        if text := message["text"][max(0, offset - position) : max(0, end - position)]:
            mail.append(Message(sender=message["sender"], text=storable(text)))
        position += len(message["text"])
    if position > end:
        # The batch's id is held back, so that nothing is acknowledged before it has been read.
        step = f"The mail goes on. Call read_mail with offset={end}."
        return Mailbox(mail=mail, next_offset=end, batch=None, next_step=step)
    step = f"Act on this, and then call read_mail with acknowledge={delivery['id']}."
    return Mailbox(mail=mail, next_offset=None, batch=delivery["id"], next_step=step)
