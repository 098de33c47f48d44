"""A job: all that it takes to run it, and to run it again."""

import base64
import os
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import attrs

from ..._core.errors import InputError, check_takes_one, check_type, is_async
from ..._core.result import Result
from ..._core.settings import Limits, check_kinds, given_limits, positive
from ..._core.task import Source
from ...agents import Agent, ClaudeCode, Context, Image, Launch
from ...agents._interface import WorktreePaths, as_agent, check_variables
from ...agents._process import host_of, in_place_of

Path = str | os.PathLike[str]
Command = str | Sequence[str]
CheckFunction = Callable[[str], Awaitable[object]]
AgentLike = Agent | Callable[[Context], Awaitable[object]]

_DEFAULT_LIMITS = Limits()
MAX_IMAGE = 20 << 20
_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
}


def _strings(items: Path | Iterable[Path]) -> tuple[str, ...]:
    is_one = isinstance(items, str | bytes) or not isinstance(items, Iterable)
    several: Iterable[Any] = [items] if is_one else items  # type: ignore[assignment]
    # What is no string stays as it is, for the job to refuse by the name of its field.
    return tuple(os.fspath(item) if isinstance(item, os.PathLike) else item for item in several)


def _path(path: Path | None) -> str | None:
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"cwd must be a path, not {path!r:.60}")
    return None if path is None else os.path.abspath(os.path.expanduser(path))


def _check(check: str | Sequence[Path] | CheckFunction | None) -> Command | CheckFunction | None:
    if isinstance(check, list | tuple):
        check = type(check)(_strings(check))
    if is_async(check):
        check_takes_one("check", check)
        return cast(CheckFunction, check)
    if check in (None, "", [], ()) or is_command(check):
        return cast(Command | None, check)
    raise InputError(
        f"check must be a shell command, a list of words or an async function, not {check!r:.60}"
    )


def as_script(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def is_command(value: object) -> bool:
    words = value if isinstance(value, list | tuple) else [value]
    usable = all(isinstance(word, str) and "\0" not in word for word in words)
    return usable and bool(words) and bool(str(words[0]).strip())


def a_command(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
    if value is not None and not is_command(value):
        raise InputError(f"{field.name} must be a shell command or a list of strings")


def a_ref(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
    if value is not None and not (isinstance(value, str) and value.strip() and value.isprintable()):
        raise InputError(f"{field.name} must name a commit, such as origin/main, not {value!r:.60}")


def as_globs(value: str | Iterable[str]) -> tuple[str, ...]:
    # One glob on its own would otherwise be taken for a list of its characters.
    globs = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(glob, str) and glob.strip() and "\0" not in glob for glob in globs):
        raise InputError('protect must be a list of globs, such as ["tests/*"]')
    return globs


@attrs.frozen(kw_only=True)
class Worktree:
    """How a job's own repository is made, and what its work is held to.

    Each command is a string for the shell, or a list of words.
    """

    base: str | None = attrs.field(default=None, validator=a_ref)
    """The commit to start from, by any name that git knows. By default that is HEAD."""
    setup: Command | None = attrs.field(default=None, validator=a_command, hash=False)
    """A command that is run at its root, before the agent. What that writes is not work."""
    teardown: Command | None = attrs.field(default=None, validator=a_command, hash=False)
    """A command that undoes what `setup` did outside it. It is run however the job ends."""
    protect: tuple[str, ...] = attrs.field(default=(), converter=as_globs)
    """Globs for the files that the job must not change.

    They start at the repository's root, and ``*`` also matches ``/``. One for a folder covers
    everything in it, and one with no ``/`` matches that name at any depth. One that begins with
    ``existing:`` covers only the files that the base has.
    """
    checks: int | None = attrs.field(default=None, validator=positive)
    """How many checks may run at once in the repository. By default they take turns."""
    check: Command | None = attrs.field(default=None, validator=a_command, hash=False)
    """A check of the whole, which is run at its root before the job's own."""
    builds_on: Mapping[str, Result] = attrs.field(factory=dict, hash=False, repr=False)
    """Results to apply to the base, by their jobs' ids. Those of the job's `after` are added."""

    def __attrs_post_init__(self) -> None:
        check_type("builds_on", self.builds_on, Mapping)
        check_kinds(self)


def _worktree(value: Worktree | bool | None) -> Worktree | None:
    if not isinstance(value, Worktree | bool | None):
        raise InputError(f"worktree must be True, False or a Worktree, not {value!r:.60}")
    return Worktree() if value is True else value or None


@attrs.frozen(kw_only=True)
class Job:
    """A task, the agent that is to do it, and all else that it takes to run it again.

    A value that could not work raises `InputError` here. What depends on the disk, such as a
    directory that is missing, fails the job with the cause ``launch``.
    """

    prompt: str = attrs.field(kw_only=False)
    """The task."""
    agent: Agent = attrs.field(default=ClaudeCode(), converter=as_agent)
    """An `~supervisor.agents.Agent`, or an async function that takes a
    `~supervisor.agents.Context`. By default it is Claude Code.
    """
    id: str | None = None
    """The job's name in events and the store. By default one is made up."""
    cwd: str | None = attrs.field(default=None, converter=_path)
    """The directory to work in. By default that is the current one when the job is started."""
    model: str | None = None
    """The model to ask for, in place of the agent's own setting."""
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)
    """More environment variables for the agent, its tools and the check."""
    scrub_env: bool = False
    """Whether the agent inherits only an allowlist of variables, and those that it needs to reach
    its model.
    """
    args: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    """Extra arguments for the agent's program."""
    resume: str | None = None
    """The agent's own id of a conversation to continue, such as `Outcome.conversation_id`."""
    images: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    """Paths of PNG, JPEG, GIF or WebP files, of up to 20 MiB each."""
    limits: Limits | Mapping[str, float | None] = attrs.field(factory=dict, hash=False)
    """A `Limits`, or a mapping of its fields. Only those that you give take the place of the
    supervisor's. To lift a cap, use a mapping such as ``{"cost": None}``.
    """
    attempts: int | None = attrs.field(default=None, validator=positive)
    """It takes the place of `Retry.attempts`."""
    check: Command | CheckFunction | None = attrs.field(default=None, converter=_check, hash=False)
    """What decides whether the job has succeeded. If it fails, the agent is told, and tries again.

    A shell command or a list of words passes if it exits with 0. An async function is given the
    agent's answer, and passes if it returns a true value. If it raises, it fails, and the agent
    gets the message, so ``assert passed, "why not"`` gives a reason. The job's files are in the
    ``cwd`` of `Run.checkpoint`. A function cannot be stored: `Supervisor.resume` needs it again,
    and a merge does not run it.
    """
    after: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    """The ids of the jobs that must succeed first. If one does not, this job is ``skipped``.

    In a batch, they may be anywhere in its list. Otherwise they must have been started before this
    one, by any supervisor on the same store, or it fails. If one of them is interrupted, so is this
    job, and both can be resumed. A job in a worktree starts with their results.
    """
    labels: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """Your own names and values, by which `Supervisor.jobs` can find the job."""
    worktree: Worktree | None = attrs.field(default=None, converter=_worktree)
    """With True or a `Worktree`, the job works in a repository of its own, and leaves a result."""
    trial_of: str | None = None
    """The task, if this is one of several tries at it. Those are compared, and one is merged."""
    source: Source | None = attrs.field(default=None, eq=False, repr=False)
    """`~supervisor.batch.read_jobs` sets this, so that a batch knows the job again after its file
    has changed. Leave it as it is.
    """

    def __attrs_post_init__(self) -> None:
        check_type("prompt", self.prompt, str)
        if not self.prompt.strip():
            raise InputError("the prompt is empty")
        for name in ("id", "model", "resume", "trial_of"):
            check_type(name, getattr(self, name), str, optional=True)
        for name in ("args", "images", "after"):
            for text in getattr(self, name):
                check_type(f"each of {name}", text, str)
        check_kinds(self)
        check_type("source", self.source, Source, optional=True)
        check_variables(self.env)
        if not isinstance(self.limits, Limits | Mapping):
            raise InputError(f"limits must be a Limits or a mapping, not {self.limits!r:.60}")
        limits_for(self, _DEFAULT_LIMITS)
        check_type("labels", self.labels, Mapping)
        for text in (*self.labels, *self.labels.values()):
            check_type("each label's name and value", text, str)


def limits_for(job: Job, base: Limits) -> Limits:
    given = given_limits(job.limits)
    for name in given.keys() - attrs.fields_dict(Limits).keys():
        raise InputError(f"unknown limit: {name}")
    return attrs.evolve(base, **given) if given else base


def check_command(job: Job) -> Command | None:
    """Return the job's check, unless that is a function."""
    return None if callable(job.check) else job.check or None


def with_fallbacks(job: Job) -> list[Job]:
    """Return the job as each of its agents would get it, in order."""
    # A model, arguments and a conversation mean something only to the agent that they were for.
    others = (
        attrs.evolve(job, agent=in_place_of(job.agent, agent), model=None, args=(), resume=None)
        for agent in job.agent.fallback
    )
    return [job, *others]


def name_of(agent: Agent) -> str:
    return agent.name or agent.kind


def provider_of(job: Job) -> str:
    """Jobs that share this are paused together. A model can have a usage limit of its own."""
    return f"{job.agent.provider} {job.model or job.agent.model}"


def building_on(job: Job, results: Mapping[str, Result | None]) -> Job:
    """Return the job with the results of those that it comes after, if it has a worktree."""
    if job.worktree is None or not any(results.values()):
        return job
    given = {id: attrs.evolve(result, files=()) for id, result in results.items() if result}
    worktree = attrs.evolve(job.worktree, builds_on={**job.worktree.builds_on, **given})
    return attrs.evolve(job, worktree=worktree)


def secrets_of(job: Job) -> Iterator[Mapping[str, str]]:
    """Yield the variables of the job and of its agents, any of which may hold a secret."""
    yield job.env
    for agent in (job.agent, *job.agent.fallback):
        yield agent.secrets


def launch_for(job: Job, worktree: WorktreePaths | None = None) -> Launch:
    return Launch(
        cwd=job.cwd or os.getcwd(),
        env=job.env,
        scrub_env=job.scrub_env,
        model=job.model or job.agent.model,
        args=job.args,
        resume=job.resume,
        worktree=worktree,
    )


def preflight(job: Job, *, has_cost_cap: bool = False) -> tuple[Image, ...]:
    """Raise `InputError` for a job that could not start, or return its images. This blocks."""
    launch = launch_for(job)
    if not (host_of(job.agent) or os.path.isdir(launch.cwd)):
        raise InputError(f"no such directory: {launch.cwd}")
    for each in with_fallbacks(job):
        each.agent.check(launch_for(each))
        if has_cost_cap:
            _refuse_if_unpriced(each.agent)
    return tuple(map(_read_image, job.images))


def _refuse_if_unpriced(agent: Agent) -> None:
    prices = agent.prices
    if agent.reports_cost or (prices and (agent.reports_tokens or prices.are_zero)):
        return
    lacks, mend = "no cost", "give it `prices`, or cap its tokens instead"
    if not agent.reports_tokens:
        lacks, mend = "neither cost nor tokens", "if it is free, give it `prices` of 0"
    raise InputError(f"a cap on cost cannot hold, since {name_of(agent)} reports {lacks}; {mend}")


def _read_image(path: str) -> Image:
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.isfile(path):
        raise InputError(f"no such image file: {path}")
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_IMAGE + 1)
    except OSError as error:
        raise InputError(f"cannot read the image {path}: {error.strerror}") from None
    if len(data) > MAX_IMAGE:
        raise InputError(f"the image {path} is over the limit of {MAX_IMAGE >> 20} MiB")
    for media_type, (offset, signature) in _SIGNATURES.items():
        if data.startswith(signature, offset):
            return Image(path, media_type, base64.b64encode(data).decode())
    raise InputError(f"the image {path} is not a PNG, JPEG, GIF or WebP file")
