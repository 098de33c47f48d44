"""What the tools for jobs and for teams both return. Every text in a result is bounded."""

from typing import Annotated, Self

from pydantic import BaseModel, Field

from .._core.checkpoint import clip
from .._core.text import one_line
from .._store.codec import storable

PAGE = 20_000
"""In characters. Claude Code refuses a result of over 25,000 tokens."""
LINE = 200
NOTE = 2_000

Offset = Annotated[int, Field(ge=0, description="To read on in a long text, give `next_offset`.")]


class Page(BaseModel):
    """One part of a text that may be long."""

    text: str
    next_offset: int | None = Field(description="Where the rest of the text begins, if any.")

    @classmethod
    def of(cls, text: str, offset: int) -> Self:
        end = offset + PAGE
        return cls(text=storable(text[offset:end]), next_offset=end if end < len(text) else None)


class Answer(Page):
    """How a job or a member's turn stands."""

    id: str
    status: str
    done: bool = Field(description="If false, the work goes on and `text` is only the text so far.")
    cause: str | None = Field(description="Why it did not succeed.")


def answer_of(
    id: str, status: str, *, done: bool, text: str, cause: str | None, offset: int = 0
) -> Answer:
    # While the work goes on, its latest words say the most.
    page = Page.of(text, offset) if done else Page.of(text[-PAGE:], 0)
    return Answer(id=id, status=status, done=done, cause=cause and note(cause), **dict(page))


def progress_of(answer: Answer) -> str:
    return line(f"{answer.id} is {answer.status}. {answer.text[-LINE // 2 :]}")


def line(text: str) -> str:
    return storable(one_line(text, LINE))


def note(text: str) -> str:
    return storable(clip(text, NOTE))
