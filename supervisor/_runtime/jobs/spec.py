"""A job: all that it takes to run it, and to run it again."""

import base64
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from ..._core.errors import InputError, check_type
from ..._core.result import Result
from ..._core.settings import Limits, positive
from ..._core.task import Source
from ...agents import Agent, ClaudeCode, Context, Function, Image, Launch
from ...agents._interface import WorktreePaths
from ...agents._process import host_of, in_place_of

Path = str | os.PathLike[str]
Command = str | Sequence[str]
AgentLike = Agent | Callable[[Context], Awaitable[object]]

MAX_IMAGE = 20 << 20
_SIGNATURES = {
    "image/png": (0, b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": (0, b"\xff\xd8\xff"),
    "image/gif": (0, b"GIF8"),
    "image/webp": (8, b"WEBP"),
}


def as_agent(agent: AgentLike) -> Agent:
    if isinstance(agent, Agent):
        return agent
    if isinstance(agent, type) or not callable(agent):
        raise InputError(f"agent must be an Agent instance or an async function, not {agent!r}")
    return Function(agent)


def _strings(items: Path | Iterable[Path]) -> tuple[str, ...]:
    several = [items] if isinstance(items, str | os.PathLike) else items
    return tuple(os.fspath(item) for item in several)


def _path(path: Path | None) -> str | None:
    return None if path is None else os.path.abspath(os.path.expanduser(path))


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
    """How a job's own repository is made, and what its work is held to."""

    base: str | None = attrs.field(default=None, validator=a_ref)
    """The commit to start from, by any name that git knows. By default that is HEAD."""
    setup: Command | None = attrs.field(default=None, validator=a_command, hash=False)
    """A command that is run at its root, before the agent. What that writes is not work."""
    teardown: Command | None = attrs.field(default=None, validator=a_command, hash=False)
    """A command that undoes what `setup` did outside it. It is run however the job ends."""
    protect: tuple[str, ...] = attrs.field(default=(), converter=as_globs)
    """Globs for the files that the job must not change. `existing:GLOB` lets it add new ones."""
    checks: int | None = attrs.field(default=None, validator=positive)
    """How many checks may run at once in the repository. By default they take turns."""
    check: Command | None = attrs.field(default=None, validator=a_command, hash=False)
    """A check of the whole, which is run at its root before the job's own."""
    builds_on: Mapping[str, Result] = attrs.field(factory=dict, hash=False, repr=False)
    """Results to apply to the base, by their jobs' ids. Those of the job's `after` are added."""


def _worktree(value: Worktree | bool | None) -> Worktree | None:
    if not isinstance(value, Worktree | bool | None):
        raise InputError(f"worktree must be True, False or a Worktree, not {value!r:.60}")
    return Worktree() if value is True else value or None


@attrs.frozen(kw_only=True)
class Job:
    """A task, the agent that is to do it, and all else that it takes to run it again."""

    prompt: str = attrs.field(kw_only=False)
    agent: Agent = attrs.field(default=ClaudeCode(), converter=as_agent)
    id: str | None = None
    cwd: str | None = attrs.field(default=None, converter=_path)
    model: str | None = None
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False, hash=False)
    scrub_env: bool = False
    """Inherit only an allowlist, and what the agent needs to reach its model."""
    args: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    """Extra arguments for the agent's program."""
    resume: str | None = None
    """The agent's own id for a conversation to continue."""
    images: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    limits: Limits | Mapping[str, float] = attrs.field(factory=dict, hash=False)
    """A mapping changes only the limits that it names."""
    attempts: int | None = attrs.field(default=None, validator=positive)
    check: str | Sequence[str] | None = attrs.field(default=None, hash=False)
    """A shell command or an argument list. Its exit status decides whether the job succeeded."""
    after: tuple[str, ...] = attrs.field(default=(), converter=_strings)
    """The ids of the jobs that must succeed first."""
    labels: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """An app's own names and values, by which it can find the job in the store."""
    worktree: Worktree | None = attrs.field(default=None, converter=_worktree)
    """With True or a `Worktree`, the job works in a repository of its own, and leaves a result."""
    trial_of: str | None = None
    """The task, if this is one of several tries at it. Those are compared, and one is merged."""
    source: Source | None = attrs.field(default=None, eq=False, repr=False)
    """It is set on a job that is read from a file, for its batch to know it again."""

    def __attrs_post_init__(self) -> None:
        check_type("prompt", self.prompt, str)
        if not self.prompt.strip():
            raise InputError("the prompt is empty")
        limits_for(self, Limits())
        check_type("trial_of", self.trial_of, str, optional=True)
        check_type("labels", self.labels, Mapping)
        for text in (*self.labels, *self.labels.values()):
            check_type("each label's name and value", text, str)


def limits_for(job: Job, base: Limits) -> Limits:
    if isinstance(job.limits, Limits):
        return job.limits
    for name in job.limits.keys() - attrs.fields_dict(Limits).keys():
        raise InputError(f"unknown limit: {name}")
    return attrs.evolve(base, **job.limits) if job.limits else base  # type: ignore[arg-type]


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
