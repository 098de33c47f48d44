"""Let a person in another terminal see and answer what a batch's agents ask."""

import os
import shlex
import sys
from contextlib import suppress

from .._core.errors import StoreError
from .._core.requests import Request, in_words
from .._runtime.services import Services
from .._store import requests


class WaitingRequests:
    """Copies a batch's open requests to the store, and brings back the answers given there."""

    def __init__(self, services: Services, batch: str) -> None:
        self._store = services.store
        self._pending = services.requests
        self._batch = batch
        self._posted: set[str] = set()

    def post(self, request: Request, job_key: str) -> requests.Waiting:
        mask = self._store.secrets.mask
        text, options = in_words(request, self._store.secrets)
        waiting = requests.Waiting(
            id=request.id,
            job=job_key,
            job_id=request.job,
            batch=self._batch,
            tool=mask(request.call.tool) if request.call else None,
            text=text,
            options=options,
            command=self._command(request),
            asked=self._store.wall_clock(),
        )
        self._posted.add(request.id)
        requests.post(self._store, waiting)
        return waiting

    async def take_answers(self) -> None:
        """Pass on the answers that have come, and withdraw the requests that have closed."""
        if not self._posted:
            return
        with suppress(StoreError):
            answers = await self._store.read(lambda db: requests.answers(db, self._batch))
            for id, answer in answers.items():
                if id in self._posted and self._pending.answer(id, answer):
                    self._posted.remove(id)
                    requests.close(self._store, id, took_answer=True)
        self.withdraw_closed()

    def withdraw_closed(self) -> None:
        for id in self._posted.difference(request.id for request in self._pending.open):
            self._posted.remove(id)
            requests.close(self._store, id, took_answer=False)

    def _command(self, request: Request) -> str:
        # The other terminal may have neither our virtual environment nor our default store.
        script = os.path.join(os.path.dirname(sys.executable), "supervisor")
        program = [script] if os.path.exists(script) else [sys.executable, "-m", "supervisor"]
        answer = "allow" if request.call else "YOUR ANSWER"
        store = self._store.path or ":memory:"
        return shlex.join([*program, "answer", "--store", store, request.id, answer])
