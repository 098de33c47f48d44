"""Which rows of a job file wait for which."""

import graphlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .formats import column_name, parse_json
from .rows import Row, as_id, as_word, is_blank

AFTER_COLUMNS = ("depends", "depends_on", "dependson", "dependencies", "deps", "needs")
# A tracker's export is often filtered, so these may name a row that it lacks.
_BLOCKERS = ("blocked_by", "blockedby", "inward_issue_link_(blocks)")
_PARENTS = ("parent", "parent_id", "parentid", "parent_key")
LINK_COLUMNS = {*AFTER_COLUMNS, *_BLOCKERS, *_PARENTS}
_NO_ORDER = {
    "related", "relates", "relatesto", "discoveredfrom", "duplicates", "supersedes", "repliesto",
    "tracks", "causedby", "validates",
}  # fmt: skip


class Links:
    """Call `read` for each row, and then `finish`."""

    def __init__(self, ids: Sequence[str], rows: Sequence[Row]) -> None:
        self.after: list[list[str]] = [[] for _ in rows]
        """For each row, the ids that it comes after."""
        self.inferred: set[int] = set()
        """The rows that come after one which no column of dependencies names."""
        self.absent: dict[str, None] = {}
        """What a tracker's links name, and the file lacks."""
        self.put_off: dict[str, None] = {}
        """The ids that are not wanted yet, and those that wait for them."""
        self._ids = ids
        self._rows = rows
        self._index_of = {alias: i for i, row in enumerate(rows) for alias in row.aliases}
        self._index_of |= {id: index for index, id in enumerate(ids)}
        self._parent_of: dict[int, int] = {}

    def read(self, index: int, earlier_steps: Iterable[int]) -> None:
        row = self._rows[index]
        # A step follows only the latest ones, so one that is ticked must still pass the order on.
        for step in earlier_steps:
            self._infer(index, self._ids[step])
        if row.is_done:
            return
        for key, cell in row.pairs:
            name = column_name(key)
            if is_blank(cell) or not (
                name == "after" or (name in LINK_COLUMNS and not row.is_ours)
            ):
                continue
            is_stated = name == "after" or name in AFTER_COLUMNS
            if is_stated and isinstance(cell, str) and cell.startswith("["):
                cell = parse_json(cell)
            if isinstance(cell, dict):
                cell = cell.get("nodes", [cell])  # GraphQL puts each list inside an object.
            for link in cell if isinstance(cell, list) else [cell]:
                if isinstance(link, dict):
                    self._read_object(index, Row(link.items()), is_parent=name in _PARENTS)
                elif is_stated:
                    for id in self._split(as_id(link, "after")):
                        self._add(index, id, is_stated=True)
                else:
                    for id in self._split(str(link)):
                        self._add(index, id, is_parent=name in _PARENTS)

    def _read_object(self, index: int, link: Row, *, is_parent: bool) -> None:
        kind = as_word(link.first("dependency_type", "dep_type", "type"))
        if kind not in _NO_ORDER and not link.is_done:
            id = link.first("depends_on_id", "depends_on", "number") or link.id
            self._add(index, as_id(id, "after"), is_parent=is_parent or kind == "parentchild")

    def _split(self, cell: str) -> Iterator[str]:
        """One cell may name several jobs, and an id may itself hold a space or a comma."""
        ids = [cell]
        for separators in (r"[,;|\n]", r"\s"):
            pieces = ([id] if id in self._index_of else re.split(separators, id) for id in ids)
            ids = [id.strip() for several in pieces for id in several]
        return filter(None, ids)

    def _add(
        self, index: int, id: str, *, is_stated: bool = False, is_parent: bool = False
    ) -> None:
        other = self._index_of.get(id, self._index_of.get(id.removeprefix("#")))
        # A subtask, such as 3.2, is done by the job that holds it.
        holder = self._index_of.get(id.rpartition(".")[0])
        if other is None and holder is not None and self._rows[holder].has("subtasks"):
            if holder == index:
                return
            other = holder
        if is_parent:
            if other is not None and other != index:
                self._parent_of[index] = other
        elif is_stated:  # An id that no row has is refused with the file's other faults.
            self.after[index].append(id if other is None else self._ids[other])
        elif other is None:
            self.absent[id] = None
        else:
            self._infer(index, self._ids[other])

    def _infer(self, index: int, id: str) -> None:
        self.after[index].append(id)
        self.inferred.add(index)

    def finish(self) -> None:
        self._order_families()
        self.after = [list(dict.fromkeys(ids)) for ids in self.after]
        waiting = defaultdict(list)
        for id, after in zip(self._ids, self.after, strict=True):
            for other in after:
                waiting[other].append(id)
        unvisited = [id for id, row in zip(self._ids, self._rows, strict=True) if row.is_put_off]
        for id in unvisited:
            if id not in self.put_off:
                self.put_off[id] = None
                unvisited += waiting[id]

    def _order_families(self) -> None:
        """Have each part wait for what its epic waits for, and the epic for its parts.

        An epic that ran beside its parts would do their work a second time.
        """
        if not self._parent_of:
            return
        graph = {id: set(after) for id, after in zip(self._ids, self.after, strict=True)}
        added = {}
        for part, whole in self._parent_of.items():
            if not self._rows[whole].is_done:
                added[self._ids[whole], self._ids[part]] = whole
            for epic in self._epics_of(part) if not self._rows[part].is_done else ():
                for id in self.after[epic]:
                    if epic not in self._epics_of(self._index_of.get(id)):
                        added[self._ids[part], id] = part
        added = {(id, other): i for (id, other), i in added.items() if other not in graph[id]}
        for id, other in added:
            graph[id].add(other)
        # What the file says outright wins over what we make of its families.
        while edge := next(filter(added.__contains__, _a_cycle(graph)), None):
            graph[edge[0]].remove(edge[1])
            del added[edge]
        for (_, other), index in added.items():
            self._infer(index, other)

    def _epics_of(self, index: int | None) -> list[int]:
        epics: list[int] = []
        while index in self._parent_of and (index := self._parent_of[index]) not in epics:
            epics.append(index)
        return epics


def _a_cycle(graph: Mapping[str, Iterable[str]]) -> Iterable[tuple[str, str]]:
    """Return each job of one cycle, with the job that it comes after."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return itertools.pairwise(reversed(error.args[1]))
    return ()
