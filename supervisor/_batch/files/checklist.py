"""Read a Markdown checklist. Each box is a row, with all that is indented below it."""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import attrs

from ..._core.errors import InputError
from ..._core.names import digest

BOX = re.compile(
    r"^(?P<indent>[ \t]*)(?:[-*+]|\d{1,9}[.)])\s*\[(?P<mark>[\sxX]?)\](?![(\[])(?P<title>.*)",
    re.MULTILINE,
)
_NEARLY_A_BOX = re.compile(r"\s*(?:[^\s`]{0,8}[^\w\s`]\s+){0,3}\[ \]\s")
_HEADING = re.compile(r" {0,3}#{1,6}\s+(.*)")
_FENCE = re.compile(r"`{3,}(?=[^`]*$)|~{3,}")
_BEGINS_A_BLOCK = re.compile(r"[-*+_=#>|<`~]|\d{1,9}[.)]\s")
_SLUG_LENGTH = 40


@attrs.define
class _Item:
    line: int
    indent: int
    ticked: bool
    title: str
    section: str
    below: list[str] = attrs.Factory(list)

    @property
    def body(self) -> str:
        return textwrap.dedent("\n".join(self.below)).strip("\n")

    def holds(self, line: str) -> bool:
        """Whether `line`, which comes next, is a part of this item."""
        if not line or _indent(line) > self.indent:
            # An open box under a ticked one is still work to do.
            box = BOX.match(line)
            return not (self.ticked and box and not box["mark"].strip())
        # Markdown lets a paragraph run on without its indent.
        follows_text = not self.below or bool(self.below[-1])
        return follows_text and not _BEGINS_A_BLOCK.match(line.lstrip())


def checklist_items(text: str) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    items = [item for item in _find_items(text) if item.title or item.body]
    if not items:
        raise InputError('it holds no checklist; begin each job with "- [ ] "')
    titles = Counter(item.title for item in items)
    for item in items:
        # An id comes from the item's words, so that it stays the same wherever the item moves.
        identity = item.title
        body = item.body
        if titles[item.title] > 1:
            # Only the heading may tell the agent which of them is meant.
            heading = item.section and f"This is listed under: {item.section}"
            body = f"{body}\n\n{heading}".strip("\n")
            identity += body
        row = {
            "id": f"{_slug(item.title)}-{digest(identity)[:6]}".lstrip("-"),
            "title": item.title,
            "body": body,
            "section": item.section,
            "passes": item.ticked,
        }
        yield f"line {item.line}", list(row.items())


def _find_items(text: str) -> list[_Item]:
    items: list[_Item] = []
    item = None
    section = ""
    hidden_until = ""  # A box in a code block or a comment is only an example.
    for number, line in enumerate(map(str.rstrip, text.split("\n")), 1):
        if item and item.holds(line):
            item.below.append(line)
            continue
        item = None
        bare = line.lstrip()
        if hidden_until:
            if bare.startswith(hidden_until) or (hidden_until == "-->" and "-->" in bare):
                hidden_until = ""
        elif fence := _FENCE.match(bare):
            hidden_until = fence[0]
        elif bare.startswith("<!--") and "-->" not in bare:
            hidden_until = "-->"
        elif heading := _HEADING.match(line):
            section = heading[1].strip("# ")
        elif box := BOX.match(line):
            # An accent can be saved in two ways, and the id must not depend on the editor.
            title = unicodedata.normalize("NFC", " ".join(box["title"].split()))
            item = _Item(number, _indent(line), bool(box["mark"].strip()), title, section)
            items.append(item)
        elif _NEARLY_A_BOX.match(line):
            hint = 'if it is a job, begin it with "- [ ] "'
            raise InputError(f"line {number}: {line!r:.60} is no item of a list; {hint}")
    return items


def _indent(line: str) -> int:
    """In steps of two, since one stray space does not nest an item."""
    line = line.expandtabs(4)
    return (len(line) - len(line.lstrip())) // 2


def _slug(title: str) -> str:
    slug = "-".join(re.findall(r"[^\W_]+", title.lower()))
    if len(slug) > _SLUG_LENGTH:
        return slug[: _SLUG_LENGTH + 1].rsplit("-", 1)[0]
    return slug
