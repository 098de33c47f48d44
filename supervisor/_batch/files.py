"""Read a job file, and check all of it before anything starts."""

import difflib
import functools
import graphlib
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from .._core.errors import InputError, check_type
from .._core.settings import Limits
from .._core.structure import structure
from .._runtime.job_spec import Job, Path
from ..agents import Agent
from .formats import READERS, parse_json
from .settings import is_command

MAX_SIZE = 128 << 20
MAX_ID = 200

_FIELDS = ("id", "prompt", "cwd", "agent", "model", "limits", "attempts", "after", "check")
_LIMITS = tuple(attrs.fields_dict(Limits))
# Other tools' words for these. To pass over one would run the job in the wrong order or place.
_MEANT = {
    **dict.fromkeys(("depends", "depends_on", "dependencies", "deps", "needs"), "after"),
    **dict.fromkeys(("dir", "directory", "workdir"), "cwd"),
    "timeout": "limits.total",
}
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")

logger = logging.getLogger("supervisor")


def read_jobs(path: Path, agent_named: Callable[[str | None], Agent]) -> list[Job]:
    """`agent_named` gets each job's `agent`, or None if it names none."""
    path = os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SIZE + 1)
        return parse_jobs(data, os.path.splitext(path)[1], agent_named)
    except OSError as error:
        raise InputError(f"cannot read the job file {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_jobs(
    data: bytes, extension: str, agent_named: Callable[[str | None], Agent]
) -> list[Job]:
    if (reader := READERS.get(extension.lower())) is None:
        raise InputError("its name must end in .jsonl, .csv or .toml, to say what it holds")
    agent_named = functools.cache(agent_named)
    places, jobs, ignored = [], [], dict[str, None]()
    for place, pairs in reader(_decode(data)):
        try:
            jobs.append(_job(_fields(pairs, ignored), agent_named))
        except InputError as error:
            given = (id for key, id in pairs if _name(key) == "id" and isinstance(id, str | int))
            job = f" job {str(id).strip():.60}:" if (id := next(given, "")) != "" else ""
            raise InputError(f"{place}:{job} {error}") from None
        except RecursionError:
            raise InputError(f"{place}: it is nested too deeply") from None
        places.append(place)
    if not jobs:
        raise InputError("it holds no jobs")
    ids = {job.id or "" for job in jobs}
    jobs = [attrs.evolve(job, after=_split(job.after, ids)) if job.after else job for job in jobs]
    check_jobs(jobs, places)
    if ignored:
        logger.warning("these are no fields of a job, and are ignored: %.200r", list(ignored))
    return jobs


def check_jobs(jobs: Sequence[Job], places: Sequence[str] | None = None) -> None:
    """Refuse a job with no id, a repeated id, an unknown dependency and a cycle."""

    def place(index: int) -> str:
        return places[index] if places else f"jobs[{index}]"

    index_of: dict[str, int] = {}
    for index, job in enumerate(jobs):
        check_type(place(index), job, Job)
        if not job.id or len(job.id) > MAX_ID or not job.id.isprintable():
            wanted = f"1 to {MAX_ID} printable characters"
            raise InputError(f"{place(index)}: id must be {wanted}, not {job.id!r:.60}")
        if (first := index_of.setdefault(job.id, index)) != index:
            raise InputError(f"{place(index)}: duplicate id {job.id}, first on {place(first)}")
    for index, job in enumerate(jobs):
        for unknown in (id for id in job.after if id not in index_of):
            what = f"is after an unknown job, {unknown:.{MAX_ID}}"
            raise InputError(f"{place(index)}: job {job.id} {what}")
    try:
        graphlib.TopologicalSorter({job.id: job.after for job in jobs if job.after}).prepare()
    except graphlib.CycleError as error:
        ids = error.args[1][::-1]
        shown = " after ".join(ids if len(ids) < 10 else [*ids[:6], "...", ids[-1]])
        raise InputError(f"{place(index_of[ids[0]])}: a cycle of jobs: {shown}") from None


def _decode(data: bytes) -> str:
    if len(data) > MAX_SIZE:
        raise InputError(f"it is over the limit of {MAX_SIZE >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
        before = text.partition("\0")[0]  # UTF-16 without a BOM decodes, to text full of these
    except UnicodeDecodeError as error:
        text, before = None, error.object[: error.start].decode()
    if text != before:
        line = before.count("\n") + 1
        raise InputError(f'line {line}: it is not UTF-8 text; save it as UTF-8 ("CSV UTF-8")')
    # Inside a cell too, or saving the file elsewhere would change its prompts.
    return before.replace("\r\n", "\n").replace("\r", "\n")


def _name(key: str) -> str:
    return "_".join(key.lower().replace("-", " ").split())


def _fields(pairs: Iterable[tuple[str, Any]], ignored: dict[str, None]) -> dict[str, Any]:
    """What is not blank, by our own names. A limit may also stand on its own, as a column."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if (name := _name(key)) in _LIMITS and name not in _FIELDS:
            name = f"limits.{name}"
        if name not in _FIELDS and not name.startswith("limits."):
            if key not in ignored:
                _refuse_near_miss(name)
            ignored[key] = None
        elif not (value is None or value == [] or (isinstance(value, str) and not value.strip())):
            if name in fields:
                raise InputError(f"{name:.60} is given twice")
            fields[name] = value
    return fields


def _refuse_near_miss(name: str) -> None:
    close = difflib.get_close_matches(name[:60], _FIELDS + _LIMITS, n=1, cutoff=0.8)
    if meant := _MEANT.get(name) or next(iter(close), None):
        raise InputError(f"unknown field {name:.60}; did you mean {meant}?")


def _job(fields: dict[str, Any], agent_named: Callable[[str | None], Agent]) -> Job:
    for name in ("id", "prompt"):
        if name not in fields:
            raise InputError(f"{name} is missing")
    for name in ("prompt", "cwd", "agent", "model"):
        value = fields.get(name, "")
        if not isinstance(value, str) or (name != "prompt" and not value.isprintable()):
            raise InputError(f"{name} must be text, not {value!r:.60}")
    if "check" in fields and not is_command(fields["check"]):
        raise InputError("check must be a shell command or a list of strings")
    attempts = _number(fields.get("attempts"), "attempts")
    if attempts is not None and type(attempts) is not int:
        raise InputError(f"attempts must be a whole number, not {attempts!r:.60}")
    after = fields.get("after", [])
    if isinstance(after, str) and after.startswith("["):
        after = parse_json(after)
    return Job(
        fields["prompt"],
        id=_id(fields["id"], "id"),
        agent=agent_named(fields.get("agent")),
        cwd=fields.get("cwd"),
        model=fields.get("model"),
        limits=_limits(fields),
        attempts=attempts,
        check=fields.get("check"),
        after=[_id(id, "after") for id in (after if isinstance(after, list) else [after])],
    )


def _id(value: Any, field: str) -> str:
    if type(value) not in (str, int, float):
        raise InputError(f"{field} must be text or a number, not {value!r:.60}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _split(after: Iterable[str], ids: Collection[str]) -> list[str]:
    """One cell may name several jobs, and an id may itself hold a space or a comma."""
    for separators in (r"[,;|\n]", r"\s"):
        pieces = ([id] if id in ids else re.split(separators, id) for id in after)
        after = [id.strip() for several in pieces for id in several]
    return [id for id in dict.fromkeys(after) if id]


def _limits(fields: Mapping[str, Any]) -> dict[str, Any]:
    table = fields.get("limits", {})
    if isinstance(table, str) and table.startswith("{"):
        table = parse_json(table)
    if not isinstance(table, dict):
        raise InputError(f"limits must be a table, not {table!r:.60}")
    alone = {k.removeprefix("limits."): v for k, v in fields.items() if k.startswith("limits.")}
    limits = {
        _name(name): _number(value, f"limits.{name:.60}")
        for name, value in (table | alone).items()
        if value is not None
    }
    if limits:
        structure(limits, Limits, "limits")
    return limits


def _number(value: Any, field: str) -> Any:
    """A cell is text, perhaps with a decimal comma. What is no number is left to be refused."""
    if isinstance(value, str):
        if _AMBIGUOUS.fullmatch(value):
            either = f"{value[:-4]}{value[-3:]} or {value[:-4]}.{value[-3:]}0"
            raise InputError(f"{field} is {value}, which can be read in two ways; write {either}")
        try:
            value = float(value.replace(",", "."))
        except ValueError:
            return value
    if type(value) in (int, float) and not abs(value) < 1e15:
        raise InputError(f"{field} must be a number below 1e15")
    return int(value) if isinstance(value, float) and value.is_integer() else value
