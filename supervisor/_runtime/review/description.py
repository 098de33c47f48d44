"""The text of a pull request. What others wrote stays text: it mentions and closes nothing."""

import re
from collections.abc import Sequence

from ..._core.checkpoint import clip
from ..._core.text import plain
from ..._store.job_rows import JobRow

LONGEST_PART = 12_000  # GitHub takes 65,536 characters in all.
CHECK_LINES = 30
_BREAK = "\N{ZERO WIDTH SPACE}"
_ISSUE = re.compile(r"https?://[\w.:-]+/([\w.-]+/[\w.-]+)/issues/(\d+)")
_BEGINS = "<!-- supervisor: this part is replaced by each update -->"
_ENDS = "<!-- supervisor: end -->"
# These would mention someone, pass for a trailer, or keep CI from running on a squash.
_ACTS = re.compile(
    r"(?<![a-z\d])@(?=\w)|Supervisor-(?=Task|Result)|Co-(?=authored-by)|skip-(?=checks)"
    r"|\[(?=(skip|no) (ci|actions)]|(ci|actions) skip])",
    re.IGNORECASE,
)
_CLOSES = re.compile(
    r"\b(close[sd]?|fix(?:e[sd])?|resolve[sd]?)\b(?=[:\s]+(?:\S*#\d|gh-\d|\S+/(?:issues|pull)/\d))",
    re.IGNORECASE,
)


def inert(text: str) -> str:
    """A fence is not enough, since a squash can turn a body into a commit's message."""
    text = _CLOSES.sub(r"\1 issue", plain(text))
    return _ACTS.sub(rf"\g<0>{_BREAK}", text)


def describe(row: JobRow, task: str, remarks: Sequence[str], trailers: str) -> str:
    outcome = row.outcome
    ending = "\n".join(outcome.check_output.split("\n")[-CHECK_LINES:])
    agent = " with ".join(filter(None, (outcome.agent, outcome.model)))
    parts = {
        "To look at": "\n".join(remarks),
        "Task": task,
        "The agent's answer": outcome.text,
        "The end of the check's output": ending,
        "Agent and cost": f"{agent}, {row.spent.price()}",
    }
    sections = [f"### {title}\n\n{_fenced(text)}" for title, text in parts.items() if text.strip()]
    if issue := _ISSUE.fullmatch(row.labels.get("issue", "")):
        sections.insert(0, f"Closes {issue[1]}#{issue[2]}")
    return "\n\n".join([_BEGINS, *sections, trailers, _ENDS])


def renew(body: str, ours: str) -> str:
    """Replace our part of a body, and keep what people have written round it."""
    before, begins, _ = body.partition(_BEGINS)
    _, ends, after = body.rpartition(_ENDS)
    return f"{before}{ours}{after}" if begins and ends else f"{body}\n\n{ours}"


def _fenced(text: str) -> str:
    text = inert(clip(text.strip(), LONGEST_PART))
    fence = "`" * max((len(run) + 1 for run in re.findall("``+", text)), default=3)
    return f"{fence}text\n{text}\n{fence}"
