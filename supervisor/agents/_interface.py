"""What an adapter is: an `Agent` that opens a `Session`, which tells a `Report` what happens.

An adapter translates one wire protocol, offers the stops that its agent has, and says which
processes belong to a call. It decides nothing. The runtime bounds every method here with a cancel
scope, so none of them needs a timeout of its own.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol, get_args

import attrs

from .._core.background import Task, TaskStatus
from .._core.calls import CallStatus, ToolCall
from .._core.checkpoint import Checkpoint
from .._core.diagnosis.evidence import Sample
from .._core.errors import InputError, check_type
from .._core.outcome import Cause, CauseKind, Outcome, Tokens
from .._core.prices import Prices
from .._os import tree

Permissions = Literal["allow", "deny", "ask", "forward"]

_COMMAND = re.compile(r"/[\w:-]+(\s|$)")


class AgentError(Exception):
    """A failure that the adapter, or a function agent, can classify."""

    def __init__(self, kind: CauseKind, message: str, *, resets_at: float | None = None) -> None:
        super().__init__(message)
        self.cause = Cause(kind, message, resets_at=resets_at)


@attrs.frozen
class WorktreePaths:
    """Where a job's worktree is, and the user's checkout that it stands for."""

    path: str
    checkout: str
    borrowed_from: str
    """The user's `.git` folder, whose objects it reads."""


@attrs.frozen(kw_only=True)
class Launch:
    """How one session is to be started."""

    cwd: str
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    """Variables to add to the agent's own."""
    scrub_env: bool = False
    withheld: tuple[str, ...] = ()
    """Variables of ours that the agent must not inherit."""
    model: str | None = None
    args: tuple[str, ...] = ()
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
    worktree: WorktreePaths | None = None
    """Set if `cwd` is in a worktree that was made for the job."""


@attrs.frozen
class Image:
    path: str
    media_type: str
    base64: str = attrs.field(repr=False)


@attrs.frozen(kw_only=True)
class Message:
    """What starts a turn."""

    id: str
    """Stays the same when a message that was never acknowledged is sent again."""
    text: str
    """The task or, after a stop, a note that holds the task and the checkpoint."""
    task: str
    images: tuple[Image, ...] = ()
    checkpoint: Checkpoint | None = None
    about_background: bool = False
    """Whether it is our question or news about background work, rather than the task."""
    job: str = ""
    attempt: int = 1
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

    def text(self, text: str, parent: str | None = None) -> None: ...

    def thinking(self, text: str, parent: str | None = None) -> None:
        """`text` is empty if the provider withholds it. That still shows the model at work."""

    def activity(self, parent: str | None = None) -> None:
        """The model produced something that is not text. Never report a ping or a heartbeat."""

    def retrying(self, seconds: float, why: str) -> None:
        """The agent has announced that it will wait, and try its provider again."""

    def hook_started(self, name: str, call: str | None = None) -> None:
        """A call or, with none, the agent itself is waiting for a hook that the user set up."""

    def hook_ended(self, call: str | None = None) -> None: ...

    def call_started(self, call: ToolCall) -> bool:
        """It now runs, and is not just announced. False asks you to hold it back if you can."""

    def call_progress(self, id: str) -> None: ...

    def call_moved(self, id: str) -> None:
        """The agent's own timeout let the model go on. The call stays open."""

    def call_released(self, id: str) -> None:
        """The model no longer waits for this shell. It becomes a task with the same id."""

    def call_ended(self, id: str, status: CallStatus, result: str = "") -> None: ...

    def task_started(self, task: Task) -> None:
        """Background work began. An agent task is also an open `subagent` call with its id."""

    def task_updated(self, id: str, status: TaskStatus | None) -> None: ...

    def usage(self, tokens: Tokens, cost: float | None = None) -> None:
        """What is new since the last report. A `cost` prices all tokens since the last cost."""

    def account(self, name: str, *, is_metered: bool = False) -> None:
        """Who pays, such as "an API key". One that `is_metered` pays for each token."""

    def allowance(self, window: str, used: float) -> None:
        """The share of a subscription's allowance that is gone, in a window such as "7-day"."""

    def save(self, state: Any) -> None:
        """Keep JSON-like data in the checkpoint."""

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
    shell_timeout = 0.0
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
        return None

    @property
    def returncode(self) -> int | None:
        """Negative for a signal."""
        return None

    @property
    def last_words(self) -> str:
        """What may explain a crash, such as the end of stderr."""
        return ""


def _agents(agents: Iterable["Agent"]) -> tuple["Agent", ...]:
    agents = tuple(agents)
    for agent in agents:
        check_type("each fallback", agent, Agent)
    return agents


def _known_permissions(_: object, __: object, value: str | None) -> None:
    if value is not None and value not in get_args(Permissions):
        raise InputError(f"permissions must be allow, deny, ask or forward, not {value!r}")


def _some_prices(_: object, __: object, value: Prices | None) -> None:
    check_type("prices", value, Prices, optional=True)


@attrs.frozen(kw_only=True)
class Agent(ABC):
    """How to reach an agent. Its fields are the keys of an `[agents.NAME]` table."""

    kind: ClassVar[str]
    rungs: ClassVar[tuple[int, ...]] = (1, 2, 3, 4)
    quiet: ClassVar[bool] = False
    """Whether it works for long without a word, and so gets the longer `model_silence`."""
    reports_calls: ClassVar[bool] = True
    """If not, its silence is judged on the evidence of all its processes."""
    reports_cost: ClassVar[bool] = True
    """If not, a cap on cost needs `prices`."""
    reports_tokens: ClassVar[bool] = True
    reports_allowance: ClassVar[bool] = False
    keeps_conversation: ClassVar[bool] = False
    """Whether only `conversation_gone` justifies a fresh start."""
    needs_history: ClassVar[bool] = False
    """Whether it keeps no conversation of its own, so that each message must bring the history."""

    permissions: Permissions | None = attrs.field(default=None, validator=_known_permissions)
    """By default we grant nothing beyond what the agent's own settings allow."""
    model: str | None = None
    name: str | None = attrs.field(default=None, eq=False)
    """What outcomes call it. By default that is its name in the config, or else its kind."""
    fallback: tuple["Agent", ...] = attrs.field(default=(), converter=_agents)
    """The agents that carry a job on, in order, if this one's provider is out or it has failed."""
    prices: Prices | None = attrs.field(default=None, validator=_some_prices)
    """What its tokens cost. These take the place of any cost that it reports."""

    @abstractmethod
    def session(self, launch: Launch, report: Report) -> Session: ...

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
