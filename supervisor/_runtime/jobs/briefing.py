"""What a job tells its agent at the start of each attempt, and which conversation it resumes."""

import attrs

from ..._core.checkpoint import hand_over
from ..._core.outcome import Outcome
from ...agents import Image, Message
from ..record import Recorder
from .spec import Job

_FRESH = " Your earlier conversation could not be resumed, so you start without its history."
_FILES_LOST = (
    " Your working directory is a new one, without the changes that you had made to files. "
    "Make them again, even where the record below says that a call finished."
)


class Briefing:
    """Remembers why the last attempt ended, until an agent has been told. A `JobLoop` owns it."""

    def __init__(self, job: Job, record: Recorder, why: str) -> None:
        """`why` explains a start from a checkpoint."""
        self._job = job
        self._record = record
        self._why = why
        self._fresh_since: int | None = None
        self._abandoned: str | None = None
        self.images: tuple[Image, ...] = ()
        self.history: tuple[tuple[str, Outcome], ...] = ()

    @property
    def fresh(self) -> bool:
        """Whether the next attempt starts without the agent's own history."""
        return self._fresh_since == self._record.accepted

    @property
    def why(self) -> str:
        """What to tell the next attempt. If this is empty, it gets the plain prompt."""
        return (self._why + (_FRESH if self.fresh else "")).strip()

    def explain(self, why: str, *, has_begun: bool = False) -> None:
        # An agent that never took the prompt has nothing to carry on from.
        if has_begun or self._why or self._record.accepted:
            self._why = why

    def files_are_lost(self) -> None:
        if self._why:
            self._why += _FILES_LOST

    def hand_to(self, job: Job) -> None:
        """Another agent takes over. It has no history of its own to resume or abandon."""
        self._job = job
        self._fresh_since = None

    def start_fresh(self) -> None:
        self._fresh_since = self._record.accepted
        self._abandoned = self._record.conversation_id

    def to_resume(self, conversation_id: str | None) -> str | None:
        # A server that has made a replacement may have our prompt, though it has not said so.
        replaced = self._job.agent.keeps_conversation and conversation_id != self._abandoned
        if self.fresh and not replaced:
            return None
        return conversation_id

    async def message(self, why: str) -> Message:
        record = self._record
        task = self._job.prompt
        id = f"{record.log.place.key}-{record.tally.calls}-{record.accepted}"
        message = Message(
            id=id,
            text=task,
            task=task,
            images=self.images,
            job=record.id,
            attempt=record.spent + 1,
            history=self.history,
        )
        if not why or (message.is_command and not record.start.feedback):
            return message
        checkpoint = await record.checkpoint()
        return attrs.evolve(message, text=hand_over(checkpoint, why), checkpoint=checkpoint)
