"""Pass an agent's request up to whoever gave it the work."""

from collections.abc import Callable, Mapping
from sqlite3 import Connection

import trio

from .._core.requests import Request
from .._runtime.pending import Answer, Ask
from .._store import mail
from . import wording
from .member import LiveMember
from .state import TeamState


def forwarder(
    state: TeamState,
    members: Mapping[str, LiveMember],
    asker: str,
    givers: Callable[[Connection], tuple[str, ...]],
) -> Ask:
    """`givers` is read at each request, since a coordinator may have been replaced meanwhile."""

    async def ask_agent(giver: LiveMember, request: Request) -> Answer:
        text = state.store.text(wording.forwarded(asker, request))

        async def notify() -> None:
            await state.persist(lambda db: mail.post(db, mail.RUNTIME, giver.address, text))
            state.notify(giver.address)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(notify)  # after the request is open, so no answer comes too soon
            return await giver.requests.ask(request)

    async def ask(request: Request) -> Answer:
        for address in await state.store.read(givers):
            if address in (mail.PERSON, mail.RUNTIME):
                break
            giver = members.get(address)
            if giver is None or giver.stopped or address == asker:
                return None
            policy = giver.settings.agent.permissions
            if request.call and policy in (None, "deny"):
                return False
            answer = await ask_agent(giver, request)
            # Its yes is final only if it could have made the call itself without asking.
            if request.call is None or answer is not True or policy == "allow":
                return answer
            if policy == "ask":
                break
        pending = state.services.requests
        return await pending.ask(request) if pending.attended else None

    return ask
