"""Find the id, the prompt and the status in a row that was not written for us."""

import functools
import math
import re
import textwrap
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import attrs

from ..._core.errors import InputError
from .formats import column_name, parse_json
from .templates import MissingColumnError, Template, as_text

# These are the names that trackers, planning tools, SWE-bench and our checklists use.
_IDS = (
    "id", "instance_id", "number", "issue_key", "key", "identifier", "task_id", "taskid",
    "ticket_id", "issue_id",
)  # fmt: skip
_OTHER_TITLES = ("summary", "subject", "task_name", "name")
_PROSE = ("title", "problem_statement", "body", "description")
_CRITERIA = ("acceptancecriteria", "acceptance_criteria")
_DETAILS = {
    "details": "Details",
    "design": "Design",
    "steps": "Steps",
    **dict.fromkeys(("acceptance", "custom_field_(acceptance_criteria)"), "Acceptance criteria"),
    **dict.fromkeys(("teststrategy", "test_strategy"), "Test strategy"),
    **dict.fromkeys(("subtasks", "sub_tasks"), "Subtasks"),
}
_FLAGS = ("passes", "done", "completed", "closed")
STATUS_COLUMNS = ("status", "state", "status_category", "resolution", *_FLAGS)
_DONE = {
    "done", "closed", "complete", "completed", "finished", "resolved", "fixed", "merged", "shipped",
    "released", "cancelled", "canceled", "wontdo", "wontfix", "duplicate", "rejected", "obsolete",
    "archived", "deleted", "tombstone",
}  # fmt: skip
_PUT_OFF = {
    "deferred", "postponed", "onhold", "icebox", "review", "inreview", "codereview", "readyforqa",
    "inqa",
}  # fmt: skip
_LISTS_AS_TEXT = ("fail_to_pass", "pass_to_pass")
_ISSUE_URL = re.compile(r"https?://[^\s/]+/[^\s/]+/[^\s/]+/issues/(\d+)")
READ_COLUMNS = {
    *_IDS, *_OTHER_TITLES, *_PROSE, *_CRITERIA, *_DETAILS, "notes", "section", "url", "fields",
}  # fmt: skip


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def as_id(value: Any, field: str) -> str:
    if type(value) not in (str, int, float) or (type(value) is float and not math.isfinite(value)):
        raise InputError(f"{field} must be text or a number, not {value!r:.60}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


class Row:
    """One record of a job file, whose columns can be found however their names are spelt."""

    def __init__(self, pairs: Iterable[tuple[str, Any]], *, reads_details: bool = True) -> None:
        """Without `reads_details`, it has the prompt that release 0.1 gave it."""
        self.pairs = list(pairs)
        self._reads_details = reads_details
        self._values: dict[str, Any] = {}
        for key, value in self.pairs:
            if is_blank(self._values.get(name := column_name(key))):
                self._values[name] = value
        # Jira's API keeps all but the id one level down.
        if reads_details and isinstance(inner := self._values.get("fields"), dict):
            self._values = {column_name(k): v for k, v in inner.items()} | self._values

    def first(self, *names: str) -> Any:
        """Return the value of the first of these columns that is not blank, or None."""
        return next((self._values[name] for name in names if self.has(name)), None)

    def has(self, name: str) -> bool:
        return name in self._values and not is_blank(self._values[name])

    @property
    def is_ours(self) -> bool:
        """Whether it is written as a job, rather than taken from another tool."""
        return "prompt" in self._values

    @functools.cached_property
    def is_done(self) -> bool:
        """Whether it is a ticked box, or has a status that leaves nothing to do."""
        is_ticked = not {"true", "yes"}.isdisjoint(self._words_in(_FLAGS))
        return is_ticked or not _DONE.isdisjoint(self._words_in(STATUS_COLUMNS))

    @property
    def is_put_off(self) -> bool:
        """Whether it is neither done nor wanted tonight."""
        return not (self.is_done or _PUT_OFF.isdisjoint(self._words_in(STATUS_COLUMNS)))

    def _words_in(self, columns: Iterable[str]) -> list[str]:
        values = [self._values[name] for name in columns if name in self._values]
        return [as_word(v.get("name") if isinstance(v, dict) else v) for v in values]

    @property
    def id(self) -> Any:
        return self.first(*_IDS)

    @property
    def aliases(self) -> list[str]:
        """All that another row may call it by."""
        return [as_text(self._values[name]).strip() for name in _IDS if self.has(name)]

    @property
    def issue(self) -> str | None:
        """Its address, if it is one of GitHub's issues."""
        found = _ISSUE_URL.fullmatch(as_text(self.first("html_url", "url")))
        return found[0] if found and found[1] == as_text(self.first("number")) else None

    @property
    def prompt(self) -> Any:
        """Its prompt or, if the file has no such column, one that is made of its words."""
        if self.is_ours:
            return self._values["prompt"]
        parts = [as_text(self._values[name]).strip() for name in _PROSE if self.has(name)]
        for name in filter(self.has, _CRITERIA):
            parts.append(f"Acceptance criteria:\n{as_text(self._values[name])}")
        if self._reads_details:
            if not self.has("title") and (title := self.first(*_OTHER_TITLES)):
                parts.insert(0, as_text(title).strip())
            elif self.has("summary"):
                parts.insert(1, as_text(self._values["summary"]).strip())
            for name in filter(self.has, _DETAILS):
                parts.append(f"{_DETAILS[name]}:\n{_in_words(self._values[name])}")
        return "\n\n".join(parts) or None

    @property
    def notes(self) -> str:
        """Agents keep a log in these, so they are context, and no part of the task."""
        notes = None if self.is_ours else self.first("notes")
        return f"Notes:\n{_in_words(notes)}" if notes else ""

    def lookup(self, column: str) -> Any:
        """Return a column's value, or raise `KeyError`. `author.login` looks inside `author`."""
        name = column_name(column)
        if name in _LISTS_AS_TEXT and isinstance(self._values.get(name), str):
            with suppress(InputError):
                return parse_json(self._values[name])
        if name in self._values:
            return self._values[name]
        if name == "prompt" and self.prompt is not None:
            return self.prompt
        outer, dot, inner = column.partition(".")
        value = self._values.get(column_name(outer), "") if dot else ""
        if isinstance(value, dict):
            return Row(value.items()).lookup(inner)
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            return [Row(item.items()).lookup(inner) for item in value]
        if value is None:
            return None
        raise KeyError(column)


def as_word(status: Any) -> str:
    """Trackers spell one status in many ways, such as "Won't Do" and "wont-do"."""
    return re.sub(r"[\W_]", "", as_text(status).lower())


def _in_words(value: Any) -> str:
    """A list of tasks becomes a checklist, which shows the agent what is left to do."""
    if not isinstance(value, list):
        return as_text(value).strip()
    lines = []
    for item in value:
        row = Row(item.items() if isinstance(item, dict) else ())
        if text := as_text(row.prompt):
            box = "- [x] " if row.is_done else "- [ ] "
            lines.append(box + textwrap.indent(text, "  ").lstrip())
        else:
            lines.append(f"- {as_text(item)}")
    return "\n".join(lines)


@attrs.frozen
class Templates:
    """What `--id`, `--prompt` and `--check` say. Nothing inside a file is ever a template."""

    id: Template | None = None
    prompt: Template | None = None
    check: Template | None = None

    @classmethod
    def of(cls, id: str | None, prompt: str | None, check: str | None) -> "Templates":
        given = {"--id": id, "--prompt": prompt, "--check": check}
        for flag, text in given.items():
            if text is not None and not text.strip():
                raise InputError(f"{flag} is empty")
        return cls(*(Template(flag, text) if text else None for flag, text in given.items()))

    @property
    def columns(self) -> set[str]:
        return set().union(*map(_columns, (self.id, self.prompt, self.check)))

    def as_first_read(self) -> "Templates":
        """Release 0.1 took one brace from each side of any pair."""
        templates = (self.id, self.prompt, self.check)
        return Templates(*(t and attrs.evolve(t, keeps_double_braces=False) for t in templates))

    def keeps_prompt_of(self, row: Row) -> bool:
        """Whether the row's own prompt reaches the agent, and so should its context."""
        return not self.prompt or row.has("prompt") or "prompt" in _columns(self.prompt)

    def lacking(self, header: Collection[str]) -> list[str]:
        """Return the columns that a table would need besides those of `header`."""
        lacking: list[str] = []
        has_prose = any(name in header for name in ("prompt", *_PROSE, *_OTHER_TITLES))
        if not any(name in header for name in _IDS):
            lacking += _columns(self.id) if self.id else ["id"]
        if "prompt" not in header and self.prompt:
            lacking += _columns(self.prompt) - {"id", "prompt"}
        elif not has_prose:
            lacking.append("prompt")
        return [name for name in dict.fromkeys(lacking) if name not in header]

    def id_of(self, row: Row, *, all_have_ids: bool) -> Any:
        """If every row has an id, as GitHub's may, then `--id` can only mean to replace them."""
        if self.id and (all_have_ids or _applies(self.id, "id", row)):
            return _fill(self.id, row, row.id)
        return row.id

    def prompt_of(self, row: Row, id: str) -> Any:
        if self.prompt and _applies(self.prompt, "prompt", row):
            return _fill(self.prompt, row, id)
        return row.prompt

    def check_of(self, row: Row, id: str) -> str | None:
        """Return None if the row's own check stands."""
        if self.check and _applies(self.check, "check", row):
            return _fill(self.check, row, id, is_command=True)
        return None


def _columns(template: Template | None) -> set[str]:
    return {column_name(name.partition(".")[0]) for name in template.columns} if template else set()


def _applies(template: Template, field: str, row: Row) -> bool:
    """A row's own value wins, unless the template builds on it."""
    return not row.has(field) or field in _columns(template)


def _fill(template: Template, row: Row, id: Any, *, is_command: bool = False) -> str:
    def lookup(column: str) -> Any:
        if column == "id" and id is not None and not row.has("id"):
            return id
        return row.lookup(column)

    try:
        return template.fill_command(lookup) if is_command else template.fill(lookup)
    except MissingColumnError as error:
        known = ", ".join(key for key, _ in row.pairs)
        hint = "to keep a word in braces as it is, write {{word}}"
        raise InputError(f"{error}, and this row has only {known:.300}; {hint}") from None
