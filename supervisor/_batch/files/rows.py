"""Find the id, the prompt and the check in a row that was not written for us."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import attrs

from ..._core.errors import InputError
from .formats import ID_COLUMNS, column_name, parse_json
from .templates import MissingColumnError, Template, as_text

# These are the names that GitHub, ralph's prd.json, SWE-bench and our checklists use.
_PROSE = ("title", "problem_statement", "body", "description")
_CRITERIA = ("acceptancecriteria", "acceptance_criteria")
_LISTS_AS_TEXT = ("fail_to_pass", "pass_to_pass")
READ_COLUMNS = (*ID_COLUMNS, *_PROSE, *_CRITERIA, "section")


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


class Row:
    """One record of a job file, whose columns can be found however their names are spelt."""

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self.pairs = list(pairs)
        self._values: dict[str, Any] = {}
        for key, value in self.pairs:
            if is_blank(self._values.get(name := column_name(key))):
                self._values[name] = value

    def has(self, name: str) -> bool:
        return not is_blank(self._values.get(name))

    @property
    def is_ours(self) -> bool:
        """Whether it is written as a job, rather than taken from another tool."""
        return "prompt" in self._values

    @property
    def is_done(self) -> bool:
        """Whether it is a ticked box, or a story that passes already."""
        return as_text(self._values.get("passes")).strip().lower() in ("true", "yes")

    @property
    def id(self) -> Any:
        return next((self._values[name] for name in ID_COLUMNS if self.has(name)), None)

    @property
    def prompt(self) -> Any:
        """Its prompt or, if the file has no such column, one that is made of its words."""
        if self.is_ours:
            return self._values["prompt"]
        parts = [as_text(self._values[name]).strip() for name in _PROSE if self.has(name)]
        for name in filter(self.has, _CRITERIA):
            parts.append(f"Acceptance criteria:\n{as_text(self._values[name])}")
        return "\n\n".join(parts) or None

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

    def lacking(self, header: Collection[str]) -> list[str]:
        """Return the columns that a table would need besides those of `header`."""
        lacking: list[str] = []
        has_prose = any(name in header for name in ("prompt", *_PROSE))
        if not any(name in header for name in ID_COLUMNS):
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
