"""What an adapter is: an `Agent` that opens a `Session`, which tells a `Report` what happens.

An adapter translates one wire protocol, offers the stops that its agent has, and says which
processes belong to a call. It decides nothing. The runtime bounds every method here with a cancel
scope, so none of them needs a timeout of its own.
"""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol, get_args

import attrs

from .._core.background import Task, TaskStatus
from .._core.calls import CallStatus, ToolCall
from .._core.checkpoint import Checkpoint
from .._core.diagnosis.evidence import Sample
from .._core.errors import InputError, SupervisorError, check_type, check_word
from .._core.outcome import Cause, CauseKind, Outcome, Tokens
from .._core.prices import Prices
from .._os import tree

Permissions = Literal["allow", "deny", "ask", "forward"]
"""How we answer when an agent asks to make a call that its own settings do not allow.

With ``ask`` a person decides, and with ``forward`` the team member that gave it the work.
"""

_COMMAND = re.compile(r"/[\w:-]+(\s|$)")


class AgentError(SupervisorError):
    """A failure that an adapter, or a function agent, can classify.

    `kind` is a `~supervisor.CauseKind`, which decides what follows. For example, "provider" pauses
    the job without using up an attempt, and "login" ends it at once. `resets_at` is when a provider
    says that it will take requests again, in seconds since the epoch.
    """

    __module__ = "supervisor.agents"

    def __init__(self, kind: CauseKind, message: str, *, resets_at: float | None = None) -> None:
        check_word("kind", kind, CauseKind)
        if not isinstance(resets_at, int | float | None):
            raise InputError(f"resets_at must be seconds since the epoch, not {resets_at!r:.60}")
        super().__init__(message)
        self.cause: Cause = Cause(kind, str(message), resets_at=resets_at)


@attrs.frozen
class WorktreePaths:
    """Where a job's worktree is, and the user's checkout that it stands for."""

    path: str
    """The root of the worktree."""
    checkout: str
    """The root of the user's checkout."""
    borrowed_from: str
    """The user's `.git` folder, whose objects it reads."""


@attrs.frozen(kw_only=True)
class Launch:
    """How one session is to be started."""

    cwd: str
    """The directory to work in."""
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Variables to add to the agent's own."""
    scrub_env: bool = False
    """Whether it inherits only an allowlist of our variables."""
    withheld: tuple[str, ...] = ()
    """Variables of ours that the agent must not inherit."""
    model: str | None = None
    """The model to ask for, if any."""
    args: tuple[str, ...] = ()
    """Extra arguments for its program."""
    instructions: str = ""
    """What the agent is to be told apart from the user's prompt."""
    resume: str | None = None
    """The conversation to continue. If it no longer exists, fail with `conversation_gone`."""
    budget: float | None = None
    """US dollars left under the job's cap."""
    metered: bool = False
    """Whether the cost is wanted as it grows, for a cap that this job shares with others."""
    mark: str | None = None
    """The environment variable by which this session's processes are found after a crash."""
    clock_jumps: bool = False
    """Whether Trio's clock is a mock that leaps ahead, which nothing real could keep up with."""
    is_attended: bool = False
    """Whether requests are answered although the agent has no `permissions`, by an app's `ask`."""
    worktree: WorktreePaths | None = None
    """Set if `cwd` is in a worktree that was made for the job."""


@attrs.frozen
class Image:
    """An image that comes with a task."""

    path: str
    """Its file."""
    media_type: str
    """Its type, such as "image/png"."""
    base64: str = attrs.field(repr=False)
    """Its content."""


@attrs.frozen(kw_only=True)
class Message:
    """What starts a turn."""

    id: str
    """Stays the same when a message that was never acknowledged is sent again."""
    text: str
    """The task or, after a stop, a note that holds the task and the checkpoint."""
    task: str
    """The job's prompt."""
    images: tuple[Image, ...] = ()
    """The images that come with the task."""
    checkpoint: Checkpoint | None = None
    """What earlier attempts did, or None on the first."""
    about_background: bool = False
    """Whether it is our question or news about background work, rather than the task."""
    job: str = ""
    """The job's id."""
    attempt: int = 1
    """The number of this attempt, from 1."""
    history: tuple[tuple[str, Outcome], ...] = ()
    """A conversation's earlier messages with their outcomes, for an agent that `needs_history`."""

    @property
    def is_command(self) -> bool:
        """Whether it is for the agent itself, as `/compact` is."""
        return not self.about_background and bool(_COMMAND.match(self.task))

    @property
    def text_naming_images(self) -> str:
        """For an agent that cannot take images: they are named, never dropped."""
        if not self.images:
            return self.text
        paths = "\n".join(image.path for image in self.images)
        return (
            f"{self.text}\n\nThese images belong to the task, but could not be attached:\n{paths}"
        )


class Report(Protocol):
    """Where a session sends what its agent does. `parent` is the id of a subagent's call.

    Repeats, gaps and unknown ids are tolerated. A value of the wrong type raises `TypeError`.
    """

    def conversation(self, id: str) -> None:
        """The agent's own id for this conversation, by which it can be resumed."""

    def model(self, name: str) -> None:
        """The model that the agent is using, which may not be the one that was asked for."""

    def turn_started(self) -> None:
        """The message is acknowledged, or the agent has begun a turn unprompted."""

    def turn_ended(self, text: str | None = None, failure: Cause | None = None) -> None:
        """Without `text`, the answer is what was said since the last call."""

    def text(self, text: str, parent: str | None = None) -> None:
        """The model said this."""

    def thinking(self, text: str, parent: str | None = None) -> None:
        """`text` is empty if the provider withholds it. That still shows the model at work."""

    def activity(self, parent: str | None = None) -> None:
        """The model produced something that is not text. Never report a ping or a heartbeat."""

    def retrying(self, seconds: float, why: str) -> None:
        """The agent has announced that it will wait, and try its provider again."""

    def hook_started(self, name: str, call: str | None = None) -> None:
        """A call or, with none, the agent itself is waiting for a hook that the user set up."""

    def hook_ended(self, call: str | None = None) -> None:
        """That wait is over."""

    def call_started(self, call: ToolCall) -> bool:
        """It now runs, and is not just announced. False asks you to hold it back if you can."""

    def call_progress(self, id: str) -> None:
        """The call is getting somewhere, which extends its deadline."""

    def call_moved(self, id: str) -> None:
        """The agent's own timeout let the model go on. The call stays open."""

    def call_released(self, id: str) -> None:
        """The model no longer waits for this shell. It becomes a task with the same id."""

    def call_ended(self, id: str, status: CallStatus, result: str = "") -> None:
        """The call is over, and gave back `result`."""

    def task_started(self, task: Task) -> None:
        """Background work began. An agent task is also an open `subagent` call with its id."""

    def task_updated(self, id: str, status: TaskStatus | None) -> None:
        """A background task's status has changed. None changes nothing."""

    def usage(self, tokens: Tokens, cost: float | None = None) -> None:
        """What is new since the last report. A `cost` prices all tokens since the last cost."""

    def account(self, name: str, *, is_metered: bool = False) -> None:
        """Who pays, such as "an API key". One that `is_metered` pays for each token."""

    def allowance(self, window: str, used: float) -> None:
        """The share of a subscription's allowance that is gone, in a window such as "7-day"."""

    def save(self, state: Any) -> None:
        """Keep JSON-like data in the checkpoint."""

    async def flush(self) -> None:
        """Wait until all that has been reported is on disk, or raise `~supervisor.StoreError`."""

    def diagnostic(self, message: str, error: BaseException | None = None) -> None:
        """With an `error`, it is logged as a failure, with the traceback."""

    def warning(self, message: str) -> None:
        """Something in the agent's set-up that its user should hear of, even in a large batch."""

    async def explain_timeout(self, id: str) -> str | None:
        """A note on where a call is, for a model that the agent's own timeout has just freed."""

    async def permit(self, call: ToolCall) -> bool:
        """Whether the call may run. It is opened if need be, and ended if it is denied."""

    async def ask(self, question: str, call: str | None = None) -> str | None:
        """A person's answer, if there is one. `call` is the call whose clock stops meanwhile."""


class Session(ABC):
    """One live agent. Its other methods are called only while `run` runs, or is about to."""

    phase = "starting"
    """What it is doing before the acknowledgement, to end the sentence "... while"."""
    takes_questions = False
    """Whether a model reads its messages, and so can be asked if it needs its background work."""
    reports_endings = False
    """Whether the agent gives the model a turn by itself, when background work ends."""
    holds_calls = False
    """Whether a call never runs if `Report.call_started` asks for it to be held back."""
    explains_stops = True
    """Whether a model reads why its call was stopped. If code does, it gets the bare reason."""
    polls_calls = False
    """Whether the model gets its turn back from any long call, and may then keep polling it."""
    shell_timeout: float = 0.0
    """For how long the bare agent lets a silent shell run, if we cannot hand one back."""

    @abstractmethod
    async def run(self) -> None:
        """Serve the agent until it ends. When this returns or is cancelled, nothing is left."""

    @abstractmethod
    async def send(self, message: Message) -> None:
        """Start a turn, after any handshake. Call `Report.turn_started` once it is taken."""

    def can_hand_back(self, id: str) -> bool:
        """Whether this call could be moved to the background, alive."""
        return False

    async def hand_back(self, id: str, why: str) -> bool:
        """Ask for that, and for the model to be told `why`. Then report `call_moved`."""
        return False

    async def stop_call(self, id: str, why: str) -> bool:
        """Rung 1: ask for one call to be stopped and the model told `why`. False if we cannot."""
        return False

    async def interrupt(self) -> bool:
        """Rung 2: ask for the turn to end, and the agent to stay. False if we cannot."""
        return False

    async def tell(self, text: str) -> bool:
        """Put a note before the model in the turn that is running. False if we cannot."""
        return False

    async def close(self, *, busy: bool) -> str | None:
        """Ask the agent to end; `run` is cancelled soon after. May return a note for the record."""
        return None

    async def inspect(self, id: str | None) -> Sample | None:
        """Measure a call's or a task's processes, or with None the whole agent's."""
        return None

    async def processes(self, id: str) -> Sequence[tree.Process]:
        """The processes that certainly belong to a call. They will be ended with it."""
        return []

    @property
    def pid(self) -> int | None:
        """The id of the agent's process, if it has one."""
        return None

    @property
    def returncode(self) -> int | None:
        """How that process ended, which is negative for a signal."""
        return None

    @property
    def last_words(self) -> str:
        """What may explain a crash, such as the end of stderr."""
        return ""


def as_agent(agent: "Agent | Callable[[Any], Awaitable[object]]") -> "Agent":
    if isinstance(agent, Agent):
        return agent
    # It is named here rather than imported, since its module is built on this one.
    wrapped: Agent = pkgutil.resolve_name(f"{__package__}._function:Function")(agent)
    return wrapped


def as_agents(
    agents: "Iterable[Agent | Callable[[Any], Awaitable[object]]]",
) -> tuple["Agent", ...]:
    if isinstance(agents, str) or not isinstance(agents, Iterable):
        raise InputError(f"fallback must be a list of agents, not {agents!r:.60}")
    return tuple(map(as_agent, agents))


def check_variables(env: Mapping[str, str]) -> None:
    """No message shows a value, which may be a secret."""
    if not isinstance(env, Mapping):
        raise InputError(f"env must be a mapping, not a {type(env).__name__}")
    for name, value in env.items():
        if not (isinstance(name, str) and name) or "=" in name or "\0" in name:
            raise InputError("each name in env must be a string, with no = in it")
        if not isinstance(value, str) or "\0" in value:
            raise InputError(f"env[{name!r}] must be a string, with no NUL in it")


def _some_text(_: object, field: "attrs.Attribute[Any]", value: str | None) -> None:
    check_type(field.name, value, str, optional=True)


def _known_permissions(_: object, __: object, value: str | None) -> None:
    if value is not None and value not in get_args(Permissions):
        raise InputError(f"permissions must be allow, deny, ask or forward, not {value!r}")


def _some_prices(_: object, __: object, value: Prices | None) -> None:
    check_type("prices", value, Prices, optional=True)


@attrs.frozen(kw_only=True)
class Agent(ABC):
    """How to reach an agent. Its fields are the keys of a config's ``[agents.NAME]`` table.

    To adapt a new agent, subclass it as a frozen attrs class, and give it a `session`.
    """

    kind: ClassVar[str]
    """What a config calls the class."""
    rungs: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)
    """The stops that it has: 1 for a call, 2 for a turn, 3 for its process, and 4 for a fresh
    start.
    """
    quiet: ClassVar[bool] = False
    """Whether it works for long without a word, and so gets the longer `model_silence`."""
    reports_calls: ClassVar[bool] = True
    """If not, its silence is judged on the evidence of all its processes."""
    reports_cost: ClassVar[bool] = True
    """If not, a cap on cost needs `prices`."""
    reports_tokens: ClassVar[bool] = True
    """Whether it says how many tokens it has used."""
    reports_allowance: ClassVar[bool] = False
    """Whether it says how much of a subscription is gone."""
    keeps_conversation: ClassVar[bool] = False
    """Whether only `conversation_gone` justifies a fresh start."""
    needs_history: ClassVar[bool] = False
    """Whether it keeps no conversation of its own, so that each message must bring the history."""

    permissions: Permissions | None = attrs.field(default=None, validator=_known_permissions)
    """How its requests are answered. If this is not set, they go to the ``ask`` of
    `~supervisor.open_supervisor`, or are refused if there is none. A policy that is set holds
    whatever mode the agent starts in.
    """
    model: str | None = attrs.field(default=None, validator=_some_text)
    """The model to ask for. By default the agent chooses."""
    name: str | None = attrs.field(default=None, eq=False, validator=_some_text)
    """What outcomes call it. By default that is its name in the config, or else its kind."""
    fallback: tuple["Agent", ...] = attrs.field(default=(), converter=as_agents)
    """The agents or async functions that carry a job on, in order, if this one's provider is out or
    its attempts are used up.
    """
    prices: Prices | None = attrs.field(default=None, validator=_some_prices)
    """What its tokens cost. These take the place of any cost that it reports."""

    @abstractmethod
    def session(self, launch: Launch, report: Report) -> Session:
        """Return a session for one live agent. It is not started until its `~Session.run` is
        called.
        """

    def check(self, launch: Launch) -> None:  # noqa: B027
        """Raise `InputError` if a session could not start. It may block, briefly."""

    def would_bill(self, variable: str, launch: Launch) -> bool:
        """Whether a key in our `variable` would take the place of its login. It may block."""
        return False

    @property
    def can_interrupt(self) -> bool:
        """Whether its turn can be ended while the agent stays."""
        return 2 in self.rungs

    @property
    def provider(self) -> str:
        """Jobs with the same provider are paused together when it is overloaded."""
        return self.kind

    @property
    def secrets(self) -> Mapping[str, str]:
        """Its own variables. The values of the secret-looking ones are masked."""
        return {}


def with_settings(agent: Agent, **settings: Any) -> Agent:
    """Change settings of an agent and of its fallbacks, so that falling back loosens nothing."""
    for name in settings.keys() - attrs.fields_dict(type(agent)).keys():
        raise InputError(f"an agent of the kind {agent.kind} has no setting {name}")
    fallback = tuple(with_settings(other, **settings) for other in agent.fallback)
    return attrs.evolve(agent, fallback=fallback, **settings)
