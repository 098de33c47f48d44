"""What every format of job file is read into."""

from collections.abc import Sequence
from typing import Any

import attrs

Pairs = list[tuple[str, Any]]


@attrs.frozen
class Record:
    """One row. Only a checklist has more than its place and its columns."""

    place: str
    """Where it stands, for a message."""
    pairs: Pairs
    twin_pairs: Pairs | None = None
    """Its columns if it must be told from another box with the same words."""
    is_twin: bool = False
    """Whether such a box stands above it."""
    context: str = ""
    """What the file says round it."""
    after: Sequence[int] = ()
    """The records that its number or its phase puts before it, by their index."""
    part_of: int | None = None
    """The ticked box under which it is indented, by its index."""
