"""Pass a request up to whoever gave the work, and to the person if that one ignores it."""

from collections.abc import Awaitable, Callable, Mapping
from sqlite3 import Connection

import trio

from .._core.requests import Request
from .._runtime.pending import Answer, Ask
from .._store import mail
from .._watchdog.nursery import open_quiet_nursery
from . import wording
from .member import LiveMember
from .state import TeamState


class Forwarding:
    """One request on its way up the chain of givers. The person may answer it at any step."""

    def __init__(
        self, state: TeamState, members: Mapping[str, LiveMember], asker: str, request: Request
    ) -> None:
        self._state = state
        self._members = members
        self._asker = asker
        self._request = request
        self._timer = state.services.watcher.timer
        # However busy the givers are, the person gets half of the time that the request may take.
        self._person_at = self._timer.now() + members[asker].approval_seconds / 2
        self._ignored = trio.Event()
        self._person_asked = False

    async def run(self, givers: tuple[str, ...]) -> Answer:
        return await _first(
            lambda: self._state.forwarded.ask(self._request),
            lambda: self._climb(givers),
            self._ask_person_once_ignored,
        )

    async def _climb(self, givers: tuple[str, ...]) -> Answer:
        is_call = self._request.call is not None
        for address in givers:
            # An MCP client is never asked, since it would be approving its own work.
            if address in (mail.PERSON, mail.RUNTIME, mail.CLIENT):
                break
            giver = self._members.get(address)
            if giver is None or giver.stopped or address == self._asker:
                return None
            policy = giver.settings.agent.permissions
            if is_call and policy in (None, "deny"):
                return False
            answer = await self._ask_member(giver)
            # Its yes is final only if it could have made the call itself without asking.
            if not is_call or answer is not True or policy == "allow":
                return answer
            if policy == "ask":
                break
        if not self._state.services.requests.attended:
            return None
        return await self._ask_person()

    async def _ask_member(self, giver: LiveMember) -> Answer:
        async with open_quiet_nursery() as nursery:
            # The task starts after the request is open, so that no answer can come too soon.
            nursery.start_soon(self._tell_and_watch, giver)
            answer = await giver.requests.ask(self._request)
            nursery.cancel_scope.cancel()
        return answer

    async def _tell_and_watch(self, giver: LiveMember) -> None:
        text = wording.forwarded(self._asker, self._request, tools=giver.has_tools)
        await self._post(giver.address, text)
        with self._timer.move_on_at(self._person_at):
            await giver.wait_until_mail_is_left()
        if not self._ignored.is_set():
            self._ignored.set()
            await self._post(
                mail.PERSON, wording.ignored(self._asker, giver.address, self._request)
            )

    async def _ask_person_once_ignored(self) -> Answer:
        await self._ignored.wait()
        return await self._ask_person()

    async def _ask_person(self) -> Answer:
        if self._person_asked:
            await trio.sleep_forever()  # The task that asked first returns the answer.
        self._person_asked = True
        return await self._state.services.requests.ask(self._request)

    async def _post(self, address: str, text: str) -> None:
        stored = self._state.store.seal(text)
        await self._state.persist(lambda db: mail.post(db, mail.RUNTIME, address, stored))
        self._state.notify(address)


def forwarder(
    state: TeamState,
    members: Mapping[str, LiveMember],
    asker: str,
    givers: Callable[[Connection], tuple[str, ...]],
) -> Ask:
    """`givers` is read at each request, since a coordinator may have been replaced meanwhile."""

    async def ask(request: Request) -> Answer:
        chain = await state.store.read(givers)
        return await Forwarding(state, members, asker, request).run(chain)

    return ask


async def _first(*sources: Callable[[], Awaitable[Answer]]) -> Answer:
    """Return the answer that comes first, and cancel the other sources."""
    answers: list[Answer] = []

    async def listen(source: Callable[[], Awaitable[Answer]]) -> None:
        answers.append(await source())
        nursery.cancel_scope.cancel()

    async with open_quiet_nursery() as nursery:
        for source in sources:
            nursery.start_soon(listen, source)
    return answers[0]
