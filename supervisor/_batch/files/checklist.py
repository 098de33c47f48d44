"""Read a Markdown checklist. Each box is a row, with all that is indented below it."""

import functools
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import attrs

from ..._core.checkpoint import clip
from ..._core.errors import InputError
from ..._core.names import digest
from .record import Pairs, Record
from .steps import Step, names_a_phase, order_of

BOX = re.compile(
    r"^(?P<indent>[ \t]*)(?:[-*+]|(?P<number>\d{1,9})[.)])"
    r"\s*\[(?P<mark>[\sxX]?)\](?![(\[])(?P<title>.*)",
    re.MULTILINE,
)
_NEARLY_A_BOX = re.compile(r"\s*(?:[^\s`]{0,8}[^\w\s`]\s+){0,3}\[ \]\s")
_OTHER_MARK = re.compile(r"\s*(?:[-*+]|\d{1,9}[.)])\s*\[[-~/>!?]\]\s")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_BOLD_LINE = re.compile(r"\*\*([^*]+)\*\*:?")
_FENCE = re.compile(r"`{3,}(?=[^`]*$)|~{3,}")
_BEGINS_A_BLOCK = re.compile(r"[-*+_=#>|<`~]|\d{1,9}[.)]\s")
_SLUG_LENGTH = 40
_SECTION_LENGTH = 4_000  # Every prompt repeats these, so a long introduction is clipped.
_BELOW_ALL_HEADINGS = 7


@attrs.define(eq=False)
class _Section:
    """A heading, and the text between it and the first box or heading below it."""

    level: int
    heading: str
    lines: list[str] = attrs.Factory(list)
    has_boxes: bool = False

    @property
    def text(self) -> str:
        return re.sub(r"\n{3,}", "\n\n", "\n".join(self.lines)).strip()


@attrs.define
class _Item:
    line: int
    indent: int
    ticked: bool
    title: str
    number: int | None
    sections: Sequence[_Section]
    """Those that it stands under, from the outermost."""
    below: list[str] = attrs.Factory(list)

    @property
    def body(self) -> str:
        return textwrap.dedent("\n".join(self.below)).strip("\n")

    @property
    def section(self) -> str:
        """The nearest heading. A bold line is none."""
        return [each.heading for each in self.sections if each.level < _BELOW_ALL_HEADINGS][-1]

    def pairs(self, *, as_twin: bool, copy: int = 0) -> Pairs:
        """`copy` counts the twins above it that are alike in body and heading too."""
        # An id comes from the item's words, so that it stays the same wherever the item moves.
        identity = self.title
        body = self.body
        if as_twin:
            heading = self.section and f"This is listed under: {self.section}"
            body = f"{body}\n\n{heading}".strip("\n")
            identity += body + "\n" * copy
        return [
            ("id", f"{_slug(self.title)}-{digest(identity)[:6]}".lstrip("-")),
            ("title", self.title),
            ("body", body),
            ("section", self.section),
            ("passes", self.ticked),
        ]

    def holds(self, line: str) -> bool:
        """Whether `line`, which comes next, is a part of this item."""
        if not line or _indent(line) > self.indent:
            # An open box under a ticked one is still work to do.
            box = BOX.match(line)
            return not (self.ticked and box and not box["mark"].strip())
        # Markdown lets a paragraph run on without its indent.
        follows_text = not self.below or bool(self.below[-1])
        return follows_text and not _BEGINS_A_BLOCK.match(line.lstrip())


def checklist_items(text: str, path: str, warn: Callable[[str], object]) -> Iterator[Record]:
    """`path` is how the agent is told of the file. It is empty for a pipe."""
    found, opening = _find_items(text, warn)
    items = [item for item in found if item.title or item.body]
    if not items:
        raise InputError('it holds no checklist; begin each job with "- [ ] "')
    steps = (Step(item.title, item.number, [s.heading for s in item.sections]) for item in items)
    context_of = functools.cache(functools.partial(_context, path, _joined(opening)))
    titles = set()
    copies = Counter[tuple[str, str, str]]()
    outer: list[int] = []
    for index, (item, after) in enumerate(zip(items, order_of(steps), strict=True)):
        while outer and items[outer[-1]].indent >= item.indent:
            outer.pop()
        alike = item.title, item.body, item.section
        yield Record(
            f"line {item.line}",
            item.pairs(as_twin=False),
            twin_pairs=item.pairs(as_twin=True, copy=copies[alike]),
            is_twin=item.title in titles,
            context=context_of(tuple(each for each in item.sections if each not in opening)),
            after=after,
            part_of=outer[0] if outer else None,
        )
        copies[alike] += item.title in titles
        titles.add(item.title)
        outer.append(index)


def _context(path: str, opening: str, sections: Sequence[_Section]) -> str:
    around = f"{opening}\n\n{_joined(sections)}".strip()
    if not (path or around):
        return ""
    words = (
        f"Your task is one box of {path or 'a checklist'}. The other boxes are other jobs, and "
        "you need not tick yours."
    )
    return f"{words} The text above it follows.\n\n{around}" if around else words


def _joined(sections: Sequence[_Section]) -> str:
    return clip("\n\n".join(filter(None, (each.text for each in sections))), _SECTION_LENGTH)


def _find_items(text: str, warn: Callable[[str], object]) -> tuple[list[_Item], list[_Section]]:
    """Return the items, and the sections that open the file."""
    items: list[_Item] = []
    item = None
    sections = [_Section(0, "")]
    opening = list(sections)
    hidden_until = ""  # A box in a code block or a comment is only an example.
    for number, line in enumerate(map(str.rstrip, text.split("\n")), 1):
        if item and item.holds(line):
            item.below.append(line)
            continue
        item = None
        bare = line.lstrip()
        is_comment = hidden_until == "-->" or bare.startswith("<!--")
        if hidden_until:
            if bare.startswith(hidden_until) or (hidden_until == "-->" and "-->" in bare):
                hidden_until = ""
        elif fence := _FENCE.match(bare):
            hidden_until = fence[0]
        elif is_comment and "-->" not in bare:
            hidden_until = "-->"
        elif section := _section_begun_by(line):
            sections = [*(each for each in sections if each.level < section.level), section]
            if not items:
                opening.append(section)
        elif box := BOX.match(line):
            # An accent can be saved in two ways, and the id must not depend on the editor.
            title = unicodedata.normalize("NFC", " ".join(box["title"].split()))
            counted = int(box["number"]) if box["number"] else None
            item = _Item(number, _indent(line), bool(box["mark"].strip()), title, counted, sections)
            items.append(item)
            sections[-1].has_boxes = True
        elif _NEARLY_A_BOX.match(line):
            hint = 'if it is a job, begin it with "- [ ] "'
            raise InputError(f"line {number}: {line!r:.60} is no item of a list; {hint}")
        elif _OTHER_MARK.match(line):
            warn(f"line {number}: {line!r:.60} is neither open nor ticked, so it is left out")
        if not (is_comment or sections[-1].has_boxes):
            sections[-1].lines.append(line)
    # The first box's own headings say nothing of the others, unless one is the file's title.
    own = [each for each in items[0].sections if each.level] if items else []
    if own and own[0].level == 1 and all(own[0] in each.sections for each in items):
        del own[0]
    return items, [each for each in opening if each not in own]


def _section_begun_by(line: str) -> _Section | None:
    if heading := _HEADING.match(line):
        return _Section(len(heading[1]), heading[2].strip("# "))
    if (bold := _BOLD_LINE.fullmatch(line)) and names_a_phase(bold[1]):
        return _Section(_BELOW_ALL_HEADINGS, bold[1])
    return None


def _indent(line: str) -> int:
    """In steps of two, since one stray space does not nest an item."""
    line = line.expandtabs(4)
    return (len(line) - len(line.lstrip())) // 2


def _slug(title: str) -> str:
    slug = "-".join(re.findall(r"[^\W_]+", title.lower()))
    if len(slug) > _SLUG_LENGTH:
        return slug[: _SLUG_LENGTH + 1].rsplit("-", 1)[0]
    return slug
