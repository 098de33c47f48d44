"""Read a job file, and check all of it before anything starts."""

import difflib
import functools
import graphlib
import logging
import math
import os
import re
import shlex
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import attrs

from ..._core.errors import InputError, check_type
from ..._core.settings import Limits
from ..._core.structure import structure
from ..._runtime.jobs.place import with_sandbox
from ..._runtime.jobs.spec import Job, Path, is_command
from ...agents import Agent
from ...agents._interface import with_settings
from .formats import column_name, parse_json, read_records
from .rows import READ_COLUMNS, Row, Templates, is_blank
from .templates import as_text

AgentNamed = Callable[[str | None], Agent]
"""Gets a job's `agent`, or None if it names none."""

MAX_SIZE = 128 << 20
MAX_ID = 200
NO_TEMPLATES = Templates()

_FIELDS = (
    "id", "prompt", "cwd", "agent", "model", "limits", "attempts", "after", "check",
    "permissions", "env", "args", "scrub_env", "sandbox",
)  # fmt: skip
_LIMITS = tuple(attrs.fields_dict(Limits))
# Other tools' words for these. To pass over one would run the job in the wrong order or place.
_MEANT = {
    **dict.fromkeys(
        ("depends", "depends_on", "dependson", "dependencies", "deps", "needs"), "after"
    ),
    **dict.fromkeys(("dir", "directory", "workdir"), "cwd"),
    "timeout": "limits.total",
}
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")

logger = logging.getLogger("supervisor")


@attrs.frozen
class JobFile:
    """The bytes of a job file, which are kept since a pipe can be read only once."""

    name: str
    data: bytes
    is_pipe: bool

    @classmethod
    def read(cls, path: Path) -> "JobFile":
        """The path "-" stands for stdin."""
        path = os.fspath(path)
        is_stdin = path == "-"
        name = "stdin" if is_stdin else path
        try:
            with open(0 if is_stdin else path, "rb", closefd=not is_stdin) as file:
                is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
                return cls(name, file.read(MAX_SIZE + 1), is_stdin or not is_regular)
        except OSError as error:
            raise InputError(f"cannot read the job file {name}: {error.strerror}") from None

    def jobs(
        self,
        agent_named: AgentNamed,
        templates: Templates = NO_TEMPLATES,
        warn: Callable[[str], object] = logger.warning,
    ) -> list[Job]:
        extension = os.path.splitext(self.name)[1]
        try:
            return parse_jobs(self.data, extension, agent_named, templates, warn)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


def parse_jobs(
    data: bytes,
    extension: str,
    agent_named: AgentNamed,
    templates: Templates = NO_TEMPLATES,
    warn: Callable[[str], object] = logger.warning,
) -> list[Job]:
    """Return the jobs that are still to do, which leaves out those that the file marks as done."""
    records = read_records(_decode(data), extension, templates.lacking)
    rows = [(place, Row(pairs)) for place, pairs in records]
    if not rows:
        raise InputError("it holds no jobs")
    reader = _RowReader(agent_named, templates, all(row.has("id") for _, row in rows))
    places = []
    jobs = []
    done = []
    for place, row in rows:
        id = ""
        try:
            id = reader.id(row)
            if row.is_done:
                done.append(id)
            else:
                jobs.append(reader.job(row, id))
                places.append(place)
        except InputError as error:
            job = f" job {id:.60}:" if id else ""
            raise InputError(f"{place}:{job} {error}") from None
        except RecursionError:
            raise InputError(f"{place}: it is nested too deeply") from None
    jobs = _resolve_after(jobs, done)
    check_jobs(jobs, places)
    if ignored := list(reader.ignored):
        warn(f"these are no fields of a job, and are ignored: {ignored!r:.200}")
    if done:
        warn(f"the file marks {len(done):,} of its {len(rows):,} jobs as done already")
    return jobs


class _RowReader:
    """Makes a job of each row of one file, and notes the columns that it passes over."""

    def __init__(self, agent_named: AgentNamed, templates: Templates, all_have_ids: bool) -> None:
        self._agent = functools.cache(functools.partial(_agent, functools.cache(agent_named)))
        self._templates = templates
        self._used = templates.columns
        self._all_have_ids = all_have_ids
        self.ignored: dict[str, None] = {}

    def id(self, row: Row) -> str:
        id = self._templates.id_of(row, all_have_ids=self._all_have_ids)
        if is_blank(id):
            self._fields(row)  # A misspelt name would be the better thing to say.
            raise InputError("id is missing; --id can make one from other columns")
        return _id(id, "id")

    def job(self, row: Row, id: str) -> Job:
        fields = self._fields(row)
        fields["prompt"] = self._templates.prompt_of(row, id)
        if is_blank(fields["prompt"]):
            raise InputError("prompt is missing; --prompt can make one from other columns")
        if check := self._templates.check_of(row, id):
            fields["check"] = check
        for name in ("prompt", "cwd", "agent", "model", "permissions"):
            value = fields.get(name, "")
            if not isinstance(value, str) or (name != "prompt" and not value.isprintable()):
                raise InputError(f"{name} must be text, not {value!r:.60}")
        sandbox = _flag(fields.get("sandbox", False), "sandbox")
        return _job(
            id, fields, self._agent(fields.get("agent"), fields.get("permissions"), sandbox)
        )

    def _fields(self, row: Row) -> dict[str, Any]:
        """What is not blank, by our own names. A limit may also stand on its own, as a column."""
        fields: dict[str, Any] = {}
        for key, value in row.pairs:
            name = column_name(key)
            if name in _LIMITS and name not in _FIELDS:
                name = f"limits.{name}"
            elif name.startswith("env."):
                name = f"env.{key.partition('.')[2].strip()}"
            elif _MEANT.get(name) == "after" and not row.is_ours:
                name = "after"
            if name == "env" and _is_a_name(value):
                self.ignored[key] = None
            elif name not in _FIELDS and not name.startswith(("limits.", "env.")):
                self._pass_over(key, row)
            elif not is_blank(value):
                if name in fields:
                    raise InputError(f"{name:.60} is given twice")
                fields[name] = value
        return fields

    def _pass_over(self, key: str, row: Row) -> None:
        name = column_name(key)
        is_read = (
            name in self._used or name == "passes" or (name in READ_COLUMNS and not row.is_ours)
        )
        if not is_read:
            _refuse_near_miss(name)
            self.ignored[key] = None


def _resolve_after(jobs: list[Job], done: Iterable[str]) -> list[Job]:
    """Split each cell that names several jobs. A job that is done already holds up nothing."""
    to_do = {job.id or "" for job in jobs}
    known = to_do.union(done)
    resolved = []
    for job in jobs:
        after = [id for id in _split(job.after, known) if id in to_do or id not in known]
        resolved.append(attrs.evolve(job, after=after) if job.after else job)
    return resolved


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


def _is_a_name(env: Any) -> bool:
    """Whether a cell names an environment, as "staging" does, and sets no variable."""
    return isinstance(env, str) and re.fullmatch(r"\s*\w[^=]*", env) is not None


def _refuse_near_miss(name: str) -> None:
    if meant := _field_like(name):
        raise InputError(f"unknown field {name:.60}; did you mean {meant}?")


@functools.lru_cache(maxsize=1024)
def _field_like(name: str) -> str | None:
    close = difflib.get_close_matches(name[:60], _FIELDS + _LIMITS, n=1, cutoff=0.8)
    return _MEANT.get(name) or next(iter(close), None)


def _agent(
    agent_named: AgentNamed, name: str | None, permissions: str | None, sandbox: bool
) -> Agent:
    agent = agent_named(name)
    if permissions is not None:
        if permissions.lower() not in ("allow", "deny", "ask"):
            raise InputError(f"permissions must be allow, deny or ask, not {permissions!r:.60}")
        agent = with_settings(agent, permissions=permissions.lower())
    # A job can ask for the sandbox, but cannot leave one that its agent has.
    return with_sandbox(agent) if sandbox else agent


def _job(id: str, fields: dict[str, Any], agent: Agent) -> Job:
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
        id=id,
        agent=agent,
        cwd=fields.get("cwd"),
        model=fields.get("model"),
        env=_env(fields),
        scrub_env=_flag(fields.get("scrub_env", False), "scrub_env"),
        args=_words(fields.get("args", []), "args"),
        limits=_limits(fields),
        attempts=attempts,
        check=fields.get("check"),
        after=[_id(id, "after") for id in (after if isinstance(after, list) else [after])],
    )


def _flag(value: Any, field: str) -> bool:
    word = as_text(value).strip().lower()
    if word not in ("true", "yes", "1", "false", "no", "0"):
        raise InputError(f"{field} must be true or false, not {value!r:.60}")
    return word in ("true", "yes", "1")


def _words(value: Any, field: str) -> list[str]:
    """Take a list, or a cell that holds one as JSON or as a shell would split it."""
    if isinstance(value, str) and value.startswith("["):
        value = parse_json(value)
    elif isinstance(value, str):
        try:
            value = shlex.split(value)
        except ValueError as error:
            raise InputError(f"{field} cannot be split into words: {error}") from None
    if not isinstance(value, list) or not all(map(_is_word, value)):
        raise InputError(f"{field} must be a list of strings")
    return [str(word) for word in value]


def _is_word(value: Any) -> bool:
    return type(value) in (str, int, float) and "\0" not in str(value)


def _env(fields: Mapping[str, Any]) -> dict[str, str]:
    """No message here quotes a value, since it may be a secret."""
    table = fields.get("env", {})
    if isinstance(table, str) and table.startswith("{"):
        table = parse_json(table)
    elif isinstance(table, str | list):
        pairs = [word.split("=", 1) for word in _words(table, "env")]
        table = dict(pairs) if all(len(pair) == 2 for pair in pairs) else None
    if not isinstance(table, dict):
        raise InputError("env must be a table, or words of the form NAME=value")
    alone = {k.removeprefix("env."): v for k, v in fields.items() if k.startswith("env.")}
    env = {}
    for name, value in (table | alone).items():
        if not name or "=" in name or not name.isprintable():
            raise InputError(f"env has a name that no variable can have: {name!r:.60}")
        if not (_is_word(value) or isinstance(value, bool)):
            raise InputError(f"env.{name:.60} must be text")
        env[name] = value if isinstance(value, str) else as_text(value)
    return env


def _id(value: Any, field: str) -> str:
    if type(value) not in (str, int, float) or (type(value) is float and not math.isfinite(value)):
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
        column_name(name): _number(value, f"limits.{name:.60}")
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
