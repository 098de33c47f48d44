"""Know a file's jobs again among those that its batch has run, however the file has changed."""

import graphlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any

import attrs

from .._core.names import digest
from .._core.task import Source, Wording, task_digest, task_of
from .._runtime.jobs.spec import Job
from .._store import basis, history, job_rows
from .._store.codec import storable
from .files.reading import check_jobs
from .staleness import check_digest, is_done


def recognise(db: Connection, batch: str, jobs: Sequence[Job], *, rerun_failed: bool) -> list[Job]:
    """Return the jobs as the batch knows them, so that none repeats work that it has finished.

    One that is marked as done stays only if it succeeded here, since its result is still needed.
    """
    earlier = _Earlier(db, storable(batch), rerun_failed)
    wordings = earlier.wordings_of(jobs)
    known = [earlier.as_it_ran(j, wordings[j.id]) if j.id in wordings else j for j in jobs]
    renamed = {old.id: new.id or "" for old, new in zip(jobs, known, strict=True)}
    if any(old != new for old, new in renamed.items()):
        known = [attrs.evolve(job, after=[renamed[id] for id in job.after]) for job in known]
        check_jobs(known)
    left_out = {
        renamed[job.id]
        for job in jobs
        if (is_done(job) and not earlier.has_succeeded(renamed[job.id]))
        or earlier.has_covered(job, renamed)
    }
    return _without(known, left_out)


def to_do(jobs: Sequence[Job]) -> list[Job]:
    return _without(jobs, {job.id or "" for job in jobs if is_done(job)})


def _without(jobs: Sequence[Job], ids: Collection[str]) -> list[Job]:
    """Leave jobs out. What came after one of them now comes after what that did."""
    if not ids:
        return list(jobs)
    graph = {job.id or "": job.after for job in jobs}
    after: dict[str, tuple[str, ...]] = {}
    for id in graphlib.TopologicalSorter(graph).static_order():
        found = (after[other] if other in ids else [other] for other in graph[id])
        after[id] = tuple(dict.fromkeys(each for several in found for each in several))
    return [attrs.evolve(job, after=after[job.id or ""]) for job in jobs if job.id not in ids]


class _Earlier:
    """The latest run of each of a batch's jobs."""

    def __init__(self, db: Connection, batch: str, rerun_failed: bool) -> None:
        self._db = db
        self._rows = {row.id: row for row in job_rows.jobs_of(db, batch, answers=False)}
        self._bases = basis.of_batch(db, batch)
        self._rerun_failed = rerun_failed

    def has_succeeded(self, id: str | None) -> bool:
        return id in self._rows and self._rows[id].outcome.status == "succeeded"

    def wordings_of(self, jobs: Sequence[Job]) -> dict[str | None, Wording]:
        """Choose each job's wording. Of the boxes with the same words, one has the plain id."""
        chosen = {}
        taken = set()
        rivals = defaultdict[str, list[tuple[Job, Source]]](list)
        # Two boxes may be alike in all but a tick. It is the open one that ran as a twin.
        for _, job in sorted(enumerate(jobs), key=lambda pair: (is_done(pair[1]), -pair[0])):
            if (source := _source_of(job)) is None:
                continue
            chosen[job.id] = source.as_twin or source.wording
            id = _id_for(job, chosen[job.id].id)
            if source.as_twin and id not in taken and self._ran_as_twin(id, source):
                taken.add(id)
            elif source.as_twin:
                rivals[_id_for(job, source.wording.id)].append((job, source))
        for id, boxes in rivals.items():
            if id in self._rows and len(boxes) > 1:
                boxes.sort(key=lambda box: self._distance(id, *box))
            elif id not in self._rows:
                boxes = [(job, source) for job, source in boxes if job.id == id]
            chosen |= {job.id: source.wording for job, source in boxes[:1]}
        return chosen

    def _ran_as_twin(self, id: str, source: Source) -> bool:
        assert source.as_twin is not None
        if id not in self._rows:
            return False
        # `--id` may give both wordings the same id.
        is_alike = source.as_twin.id == source.wording.id
        return not is_alike or self._rows[id].digest == task_digest(source.as_twin.prompt)

    def _distance(self, id: str, job: Job, source: Source) -> tuple[bool, int, bool, bool]:
        """How unlike a box is to the one that ran under `id`. Their headings tell them apart."""
        prompt = source.wording.prompt
        unshared = set(prompt.split("\n")) ^ set(self._prompt(id).split("\n"))
        is_reworded = task_digest(prompt) != self._rows[id].digest
        return is_reworded, len(unshared), not source.is_done, job.id != id

    def as_it_ran(self, job: Job, wording: Wording) -> Job:
        id = _id_for(job, wording.id)
        changes: dict[str, Any] = {}
        if (id, wording.prompt) != (job.id, job.prompt):
            changes = {"id": id, "prompt": wording.prompt, "check": wording.check or job.check}
            if job.trial_of:
                changes |= {"trial_of": wording.id, "labels": {**job.labels, "task": wording.id}}
        changes.update(self._as_finished(id, wording))
        return attrs.evolve(job, **changes) if changes else job

    def _as_finished(self, id: str, wording: Wording) -> Iterator[tuple[str, Any]]:
        """Yield the fields that a finished job ran with, where the file still means the same."""
        row = self._rows.get(id)
        if row is None or row.may_go_on or row.outcome.status == "skipped":
            return
        if self._rerun_failed and not self.has_succeeded(id):
            return
        old = self._bases[row.key]
        if row.digest != task_digest(wording.prompt):
            if not old.has_details and row.digest == digest(wording.first_prompt):
                yield "prompt", wording.first_prompt
            elif _differs_by_ticks(task_of(ran := self._prompt(id)), task_of(wording.prompt)):
                yield "prompt", ran
        is_reread = wording.first_check not in (None, wording.check) and not old.has_details
        if is_reread and old.check == check_digest(wording.first_check):
            yield "check", wording.first_check

    def has_covered(self, job: Job, renamed: Mapping[str | None, str]) -> bool:
        """Whether an open box was a part of a job that succeeded, and has since been ticked."""
        part = job.source and job.source.part
        if not part or renamed[job.id] in self._rows:
            return False
        whole = renamed.get(_id_for(job, part.of))
        if whole is None or not self.has_succeeded(whole):
            return False
        lines = task_of(self._prompt(whole)).split("\n")
        return any(" ".join(line.partition("]")[2].split()) == part.title for line in lines)

    def _prompt(self, id: str) -> str:
        return history.prompt(self._db, self._rows[id].key)


def _source_of(job: Job) -> Source | None:
    """A program may have given a job another id or prompt since it was read, and those stand."""
    if job.source is None:
        return None
    wordings = filter(None, (job.source.wording, job.source.as_twin))
    is_as_read = (job.trial_of or job.id, job.prompt) in [(w.id, w.prompt) for w in wordings]
    return job.source if is_as_read else None


def _id_for(job: Job, task: str) -> str:
    """A copy for one of several agents has its task's id, and then an ending of its own."""
    return task + (job.id or "").removeprefix(job.trial_of) if job.trial_of else task


def _differs_by_ticks(old: str, new: str) -> bool:
    """Whether boxes inside a task have been ticked, which says only that it has been done."""
    if len(old) != len(new):
        return False
    return bool(re.fullmatch(re.escape(old).replace(re.escape("[ ]"), r"\[[ xX]\]"), new))
