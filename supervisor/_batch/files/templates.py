"""Text with `{column}` in it, which is filled in from each row of a job file."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any

import attrs

from ..._core.errors import InputError

Lookup = Callable[[str], Any]
"""Returns a column's value, or raises `KeyError`."""

# Other braces are left alone, since JSON, awk and `find -exec` are full of them.
_MARK = re.compile(r"\{\{(?P<literal>[^{}]*)\}\}|(?P<dollar>\$?)\{(?P<column>[^\W\d][\w .-]*)\}")
# Double braces round anything but a name are another language's: Go's, Jinja's or GitHub's.
_FOREIGN = re.compile(r"\$\{\{|\{\{(?![^\W\d]\w*+(?:[ .-]\w++)*+\}\})[^{}]*\}\}")
_SHELL_TOKEN = re.compile(r"""\\.|\$\(|['"()]""", re.DOTALL)
# These read their arguments as code once more, so that no quoting of ours would hold.
_READS_CODE = re.compile(r"(?:^|[\s;&|(])(?:eval|ssh)\s[^;&|\n]*$|\$\(\([^)]*$")
_READS_QUOTED_CODE = re.compile(
    r"""\b(?:\w*sh|python[\d.]*|node|perl|ruby)\s+(?:-\w+\s+)*-\w*[ce]\s+(?:'[^']*|"(?:[^"\\]|\\.)*)$"""
)


class MissingColumnError(InputError):
    """A template names a column that the row does not have."""


@attrs.frozen
class Template:
    """The value of `--id`, `--prompt` or `--check`. `{{name}}` stands for the text `{name}`."""

    flag: str
    text: str
    keeps_double_braces: bool = attrs.field()
    """One such mark shows that all are another language's, as `{{end}}` is after `{{range .}}`."""

    @keeps_double_braces.default
    def _is_foreign(self) -> bool:
        return _FOREIGN.search(self.text) is not None

    @property
    def columns(self) -> list[str]:
        """The columns that it needs. `${NAME}` is taken for a shell's variable."""
        marks = _MARK.finditer(self.text)
        return [mark["column"] for mark in marks if mark["column"] and not mark["dollar"]]

    def fill(self, lookup: Lookup) -> str:
        def replace(mark: re.Match[str]) -> str:
            if mark["column"] is None:
                return self._literal(mark)
            try:
                return mark["dollar"] + as_text(self._value(mark["column"], lookup))
            except MissingColumnError:
                if mark["dollar"]:
                    return mark[0]
                raise

        return _MARK.sub(replace, self.text)

    def fill_command(self, lookup: Lookup) -> str:
        """Fill in a shell command, in which each value stays text. A list gives several words.

        A value that the shell could misread goes into a variable. The shell does not parse what a
        variable holds, so this is safe wherever the template has put its own quotes.
        """
        assignments: list[str] = []

        def refer_to(word: str, before: str) -> str:
            if shlex.quote(word) == word:
                return word
            quote = _open_quote(before)
            if _READS_CODE.search(before) or (quote and _READS_QUOTED_CODE.search(before)):
                raise InputError(
                    f"{self.flag} would have {word!r:.60} read as code; pass it as an argument, "
                    """as in: sh -c 'echo "$1"' sh {column}"""
                )
            name = f"_value{len(assignments) + 1}"
            assignments.append(f"{name}={shlex.quote(word)}; ")
            if quote == '"':
                return f"${{{name}}}"
            return f'{quote}"${name}"{quote}'

        def replace(mark: re.Match[str]) -> str:
            if mark["column"] is None:
                return self._literal(mark)
            if mark["dollar"]:
                return mark[0]
            value = self._value(mark["column"], lookup)
            items = value if isinstance(value, list) else [value]
            return " ".join(refer_to(as_text(item), self.text[: mark.start()]) for item in items)

        command = _MARK.sub(replace, self.text)
        return "".join(assignments) + command

    def _literal(self, mark: re.Match[str]) -> str:
        return mark[0] if self.keeps_double_braces else mark[0][1:-1]

    def _value(self, column: str, lookup: Lookup) -> Any:
        try:
            return lookup(column)
        except KeyError:
            raise MissingColumnError(f"{self.flag} names the column {column}") from None


def as_text(value: Any) -> str:
    """Put a cell into words. A list has one item to a line."""
    if value is None:
        return ""
    if isinstance(value, list):
        return "\n".join(f"- {as_text(item)}" for item in value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    # GitHub ends the lines of an issue's body with CRLF.
    return str(value).replace("\r\n", "\n")


def _open_quote(command: str) -> str:
    """Return the quotation mark that is open at the end of a piece of shell, if one is."""
    opened = [""]
    position = 0
    while found := _SHELL_TOKEN.search(command, position):
        token = found[0]
        position = found.end()
        if token == "'" and opened[-1] != '"':
            # Nothing is special inside single quotes, not even a backslash.
            position = command.find("'", position) + 1
            if not position:
                return "'"
        elif (token, opened[-1]) in (('"', '"'), (")", "(")):
            opened.pop()
        elif token in ('"', "$(") or (token == "(" and opened[-1] != '"'):
            opened.append(token[-1])
    return '"' if opened[-1] == '"' else ""
