"""A tiebreaker as plain data: the `[tiebreaker]` table in a config."""

from .._core.errors import InputError
from .._core.structure import structure
from .._core.tiebreak import Tiebreaker
from ._claude_cli import ClaudeCli
from ._sdk import Anthropic, OpenAI

KINDS: dict[str, type[Tiebreaker]] = {cls.kind: cls for cls in (Anthropic, OpenAI, ClaudeCli)}


def tiebreaker_from(table: object) -> Tiebreaker:
    if not isinstance(table, dict):
        raise InputError("tiebreaker must be a table, such as [tiebreaker], that has a kind")
    fields = dict(table)
    kind = fields.pop("kind", None)
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"tiebreaker.kind must be one of {', '.join(KINDS)}, not {kind!r:.60}")
    return structure(fields, KINDS[kind], "tiebreaker")
