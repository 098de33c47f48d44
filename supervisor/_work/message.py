"""The message of a job's commit."""

import re
import textwrap

from .._core.task import task_digest
from .changes import RESULT_TRAILER, TASK_TRAILER

SUBJECT = 72
_DECORATION = re.compile(r"^(#+ |[-*] (\[[ xX]\] )?|\d+[.)] |> |\$ )+|\*\*")
_END_OF_SENTENCE = re.compile(r"(?<=[a-z0-9)`]{2})[.!](\s+[A-Z].*|$)")


def subject_of(id: str, prompt: str) -> str:
    """Return the task's first sentence, as a person would write it in a subject."""
    lines = (
        " ".join(_DECORATION.sub("", line.strip()).split()) for line in prompt[:4000].split("\n")
    )
    first, second, *_ = [*filter(None, lines), "", ""]
    if first.endswith(":"):  # It only leads up to the task, as a template's first line does.
        first = f"{first} {second}".strip()
    text = _END_OF_SENTENCE.sub("", "".join(filter(str.isprintable, first)))
    text = textwrap.shorten(text, SUBJECT, placeholder="...")
    return text[0].upper() + text[1:] if text.strip(".") else id


def task_trailer(id: str, prompt_digest: str) -> str:
    """The digest tells the same task from another that has the same id."""
    return f"{TASK_TRAILER}: {' '.join(id.split())} {prompt_digest[:12]}"


def result_trailer(commit: str) -> str:
    return f"{RESULT_TRAILER}: {commit}"


def message_of(id: str, prompt: str, masked_prompt: str) -> str:
    return f"{subject_of(id, masked_prompt)}\n\n{task_trailer(id, task_digest(prompt))}"
