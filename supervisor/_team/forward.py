"""Pass an agent's request up to whoever gave it the work."""

from collections.abc import Callable, Mapping
from sqlite3 import Connection

import trio

from .._core.requests import Request
from .._runtime.desk import Answer, Ask
from .._store import mail
from . import wording
from .office import Office
from .resident import Resident


def forwarder(
    office: Office,
    residents: Mapping[str, Resident],
    asker: str,
    givers: Callable[[Connection], tuple[str, ...]],
) -> Ask:
    """`givers` is read at each request, since a coordinator may have been replaced meanwhile."""

    async def ask_agent(giver: Resident, request: Request) -> Answer:
        text = office.store.text(wording.forwarded(asker, request))

        async def notify() -> None:
            await office.persist(lambda db: mail.post(db, mail.RUNTIME, giver.address, text))
            office.ring(giver.address)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(notify)  # after the request is open, so no answer comes too soon
            return await giver.desk.ask(request)

    async def ask(request: Request) -> Answer:
        for address in await office.store.read(givers):
            if address in (mail.PERSON, mail.RUNTIME):
                break
            giver = residents.get(address)
            if giver is None or giver.stopped or address == asker:
                return None
            policy = giver.member.agent.permissions
            if request.call and policy in (None, "deny"):
                return False
            answer = await ask_agent(giver, request)
            # Its yes is final only if it could have made the call itself without asking.
            if request.call is None or answer is not True or policy == "allow":
                return answer
            if policy == "ask":
                break
        desk = office.services.desk
        return await desk.ask(request) if desk.attended else None

    return ask
