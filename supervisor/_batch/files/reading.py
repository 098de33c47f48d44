"""Read a job file, and check all of it before anything starts."""

import difflib
import functools
import graphlib
import logging
import os
import re
import shlex
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeGuard

import attrs

from ..._core.errors import InputError, check_type
from ..._core.settings import Limits
from ..._core.structure import structure
from ..._core.task import Part, Source, Wording, with_context
from ..._runtime.jobs.place import with_sandbox
from ..._runtime.jobs.spec import Job, Path, is_command
from ...agents import Agent
from ...agents._interface import with_settings
from .formats import column_name, parse_json, read_records
from .links import AFTER_COLUMNS, LINK_COLUMNS, Links
from .record import Record
from .rows import READ_COLUMNS, STATUS_COLUMNS, Row, Templates, as_id, is_blank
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
    **dict.fromkeys(AFTER_COLUMNS, "after"),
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
        """Return its jobs, with those that it marks as done."""
        extension = os.path.splitext(self.name)[1]
        # A path from the current directory leads to a worktree's own copy of the file.
        path = os.path.relpath(self.name)
        path = os.path.abspath(path) if path.startswith(os.pardir) else path
        try:
            return parse_jobs(
                self.data, extension, agent_named, templates, warn, "" if self.is_pipe else path
            )
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


def parse_jobs(
    data: bytes,
    extension: str,
    agent_named: AgentNamed,
    templates: Templates = NO_TEMPLATES,
    warn: Callable[[str], object] = logger.warning,
    path: str = "",
) -> list[Job]:
    """Return the jobs, with those that are marked as done. `path` is for the agents to read."""
    records = list(read_records(_decode(data), extension, templates.lacking, path, warn))
    if not records:
        raise InputError("it holds no jobs")
    rows = [Row(r.twin_pairs if r.twin_pairs and r.is_twin else r.pairs) for r in records]
    reader = _RowReader(agent_named, templates, all(row.has("id") for row in rows))
    ids = []
    for record, row in zip(records, rows, strict=True):
        with _placed(record, ""):
            ids.append(reader.id(row))
    links = Links(ids, rows)
    for index, record in enumerate(records):
        with _placed(record, ids[index]):
            links.read(index, record.after)
    links.finish()
    done = [row.is_done for row in rows]
    taken = {id for id, is_done in zip(ids, done, strict=True) if not is_done}
    places = []
    jobs = []
    for index, (id, record, row) in enumerate(zip(ids, records, rows, strict=True)):
        if id in links.put_off:
            continue
        # A row that is done is never refused. If it makes no job, then it has no result either.
        with suppress(*[InputError] if done[index] else []), _placed(record, id):
            if done[index] and (id in taken or not _is_an_id(id)):
                continue
            part_of = None if record.part_of is None else ids[record.part_of]
            jobs.append(reader.job(record, row, id, links, index, part_of))
            places.append(record.place)
            taken.add(id)
    if no_jobs := set(ids) - taken:
        jobs = [attrs.evolve(j, after=[id for id in j.after if id not in no_jobs]) for j in jobs]
    check_jobs(jobs, places)
    for remark in _remarks(rows, links, reader.ignored):
        warn(remark)
    return jobs


def _remarks(rows: Sequence[Row], links: Links, ignored: Collection[str]) -> Iterator[str]:
    """Say what the file holds that no job is made of."""
    done = sum(row.is_done for row in rows)
    # In a file of our own, a status that marks nothing may well mean something else.
    if done or links.put_off or not rows[0].is_ours:
        ignored = [key for key in ignored if column_name(key) not in STATUS_COLUMNS]
    if ignored:
        yield f"these are no fields of a job, and are ignored: {list(ignored)!r:.200}"
    if links.absent:
        yield f"these are not in the file, so no job waits for them: {list(links.absent)!r:.200}"
    if links.put_off:
        yield f"these are put off, or wait for one that is: {list(links.put_off)!r:.200}"
    if done:
        yield f"the file marks {done:,} of its {len(rows):,} jobs as done already"


@contextmanager
def _placed(record: Record, id: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        job = f" job {id:.60}:" if id else ""
        raise InputError(f"{record.place}:{job} {error}") from None
    except RecursionError:
        raise InputError(f"{record.place}: it is nested too deeply") from None


class _RowReader:
    """Makes a job of each row of one file, and notes the columns that it passes over."""

    def __init__(self, agent_named: AgentNamed, templates: Templates, all_have_ids: bool) -> None:
        self._agent = functools.cache(functools.partial(_agent, functools.cache(agent_named)))
        self._templates = templates
        self._first_templates = templates.as_first_read()
        self._used = templates.columns
        self._all_have_ids = all_have_ids
        self.ignored: dict[str, None] = {}

    def id(self, row: Row) -> str:
        id = self._templates.id_of(row, all_have_ids=self._all_have_ids)
        if is_blank(id):
            self._fields(row)  # A misspelt name would be the better thing to say.
            raise InputError("id is missing; --id can make one from other columns")
        return as_id(id, "id")

    def job(
        self, record: Record, row: Row, id: str, links: Links, index: int, part_of: str | None
    ) -> Job:
        fields = self._fields(row)
        wording = self._wording(row, id, record.context or row.notes)
        fields["prompt"] = wording.prompt
        if wording.check:
            fields["check"] = wording.check
        for name in ("cwd", "agent", "model", "permissions"):
            value = fields.get(name, "")
            if not isinstance(value, str) or not value.isprintable():
                raise InputError(f"{name} must be text, not {value!r:.60}")
        as_twin = None
        if record.twin_pairs:
            other = Row(record.pairs if record.is_twin else record.twin_pairs)
            as_twin = self._wording(other, self.id(other), record.context)
            if record.is_twin:
                wording, as_twin = as_twin, wording
        source = Source(
            wording=wording,
            as_twin=as_twin,
            is_done=row.is_done,
            part=Part(row.lookup("title"), part_of) if part_of else None,
            is_order_inferred=index in links.inferred,
        )
        sandbox = _flag(fields.get("sandbox", False), "sandbox")
        agent = self._agent(fields.get("agent"), fields.get("permissions"), sandbox)
        labels = {"issue": issue} if (issue := row.issue) else {}
        return _job(id, fields, agent=agent, after=links.after[index], labels=labels, source=source)

    def _wording(self, row: Row, id: str, context: str) -> Wording:
        prompt = self._templates.prompt_of(row, id)
        if is_blank(prompt):
            raise InputError("prompt is missing; --prompt can make one from other columns")
        if not isinstance(prompt, str):
            raise InputError(f"prompt must be text, not {prompt!r:.60}")
        first_prompt = first_check = None
        if not row.is_ours or self._first_templates != self._templates:
            first_row = Row(row.pairs, reads_details=False)
            with suppress(InputError):  # That release refused the row, and so never ran it.
                first_prompt = self._first_templates.prompt_of(first_row, id)
                first_check = self._first_templates.check_of(first_row, id)
        return Wording(
            id,
            with_context(prompt, context) if self._templates.keeps_prompt_of(row) else prompt,
            self._templates.check_of(row, id),
            first_prompt or prompt,
            first_check,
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
        is_read = not row.is_ours and (name in READ_COLUMNS or name in LINK_COLUMNS)
        if not (is_read or name in self._used or name == "passes"):
            _refuse_near_miss(name)
            self.ignored[key] = None


def _is_an_id(id: str | None) -> TypeGuard[str]:
    return id is not None and 0 < len(id) <= MAX_ID and id.isprintable()


def check_jobs(jobs: Sequence[Job], places: Sequence[str] | None = None) -> None:
    """Refuse a job with no id, a repeated id, an unknown dependency and a cycle."""

    def place(index: int) -> str:
        return places[index] if places else f"jobs[{index}]"

    index_of: dict[str, int] = {}
    for index, job in enumerate(jobs):
        check_type(place(index), job, Job)
        if not _is_an_id(job.id):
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


def _job(id: str, fields: dict[str, Any], **others: Any) -> Job:
    if "check" in fields and not is_command(fields["check"]):
        raise InputError("check must be a shell command or a list of strings")
    attempts = _number(fields.get("attempts"), "attempts")
    if attempts is not None and type(attempts) is not int:
        raise InputError(f"attempts must be a whole number, not {attempts!r:.60}")
    return Job(
        fields["prompt"],
        id=id,
        cwd=fields.get("cwd"),
        model=fields.get("model"),
        env=_env(fields),
        scrub_env=_flag(fields.get("scrub_env", False), "scrub_env"),
        args=_words(fields.get("args", []), "args"),
        limits=_limits(fields),
        attempts=attempts,
        check=fields.get("check"),
        **others,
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
