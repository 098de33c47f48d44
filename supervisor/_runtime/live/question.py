"""Our question to a model that has ended its turn with work alive, and what its reply means."""

from . import wording
from .calls import OpenCalls


class Question:
    """One asking of "do you still need this work?". The `LiveAgent` owns it."""

    def __init__(self, calls: OpenCalls) -> None:
        self._calls = calls
        self._calls_made = calls.record.tally.calls
        self._is_overtaken = False
        self.work = calls.background_work()
        """The work that was alive when we asked."""
        self.needed: bool | None = None
        """Whether the model wants the work kept. It is None if the model did not say."""

    def turn_started(self) -> None:
        # If the work has ended already, this turn may be the agent's own report of that.
        self._is_overtaken = self.work.keys() != self._calls.background_work().keys()

    def take_reply(self, reply: str, answer: str) -> str:
        """Return the job's answer, which a mere reply to our question leaves as it was."""
        if wording.says_wait(reply):
            self.needed = True
        elif self._is_overtaken and reply and not wording.says_done(reply):
            return reply
        elif self._calls.record.tally.calls > self._calls_made and reply:
            # The model went back to work instead, so what it said adds to its answer.
            return f"{answer}\n\n{reply}".strip()
        else:
            self.needed = False
        return answer
