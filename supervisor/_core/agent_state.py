"""The phases of one live agent, and every transition between them.

Theory of operation
-------------------

An agent is always in one phase. Whatever may change that phase is an event: what the job asks for,
what the adapter reports, and limits that run out. `transition` maps a phase and an event to the
next phase and a list of actions. It has no clock and no I/O. `_runtime/agent.py` feeds the events
in and performs the actions.

A healthy job goes IDLE, PROMPTED, WORKING, BACKGROUND, IDLE, CLOSING, CLOSED. BACKGROUND lasts no
time at all unless some work has outlived the turn.

Each phase is either at rest, which means that the job has the next move, or has one limit that
bounds it. `transition` arms and disarms that limit itself, so no row of the table can forget to.

Agents repeat themselves and report things late, so an event with no row is ignored.

A failure is not a phase. It is noted, the job wakes, and the job closes the agent. Until then the
agent goes on through its phases, since the answer that passed a cap may be in the very next line.
"""

from enum import Enum, auto

import attrs

from .calls import CallRecord
from .diagnosis.evidence import Evidence
from .outcome import Cause


class Phase(Enum):
    IDLE = auto()  # It has no turn, and no work that the job waits for.
    PROMPTED = auto()  # A message has been sent, and not yet acknowledged.
    WORKING = auto()  # The model is in a turn.
    BACKGROUND = auto()  # The turn has ended, but work that it began may be alive.
    ASKED = auto()  # We have asked the model whether it still needs that work.
    REPLYING = auto()  # The model is in the turn that replies to our question.
    INTERRUPTING = auto()  # We have asked for the turn to end.
    CLEARING = auto()  # The interrupted turn has ended, and its processes are being ended.
    INTERRUPTED = auto()  # It is ready to be told why it was interrupted.
    CLOSING = auto()
    CLOSED = auto()  # Its whole process tree is gone.


class On(Enum):
    """The kinds of event."""

    PROMPT = auto()  # The job sends its task, or a note that hands the task over.
    NOTIFY = auto()  # The model must hear that its background work has ended.
    ASK = auto()  # Only the model can say whether its background work is needed.
    TURN_STARTED = auto()
    TURN_ENDED = auto()
    WORK_STARTED = auto()  # A call or a subagent is about to begin.
    WORK_CHANGED = auto()  # The set of background tasks has changed.
    CALL_ENDED = auto()
    CALL_HUNG = auto()  # We have decided to stop a call or a task.
    SETTLED = auto()  # There is no more background work to wait for.
    STARTUP_EXPIRED = auto()
    TROUBLE = auto()  # The model is silent, or a call has survived its stop.
    INTERRUPT_DONE = auto()
    FAILED = auto()
    CLOSE = auto()
    EXITED = auto()  # The agent has ended without being asked to.
    TREE_GONE = auto()


class Do(Enum):
    """The actions, apart from arming and disarming limits."""

    FORGET_ANSWER = auto()
    POSE_QUESTION = auto()
    SEND = auto()
    ADOPT = auto()  # Find a job to record this work, if the last one is over.
    ACCEPT = auto()  # Record that the agent has taken the job's message.
    BEGIN_TURN = auto()
    BEGIN_REPLY = auto()
    END_TURN_CALLS = auto()
    TAKE_ANSWER = auto()
    TAKE_REPLY = auto()
    NOTE_CALL = auto()
    COUNT_STOP = auto()
    SHOW_STATE = auto()
    FAIL = auto()
    FAIL_STARTUP = auto()
    BLAME_EXIT = auto()
    INTERRUPT = auto()
    DEFER = auto()  # Keep this trouble until the interrupt that is under way is over.
    RAISE_DEFERRED = auto()
    SHUT_DOWN = auto()
    END_ALL_CALLS = auto()


class Limit(Enum):
    STARTUP = auto()
    SILENCE = auto()  # While a call is open, that call's deadline stands in for it.
    BACKGROUND = auto()  # Each piece of work has a watch, with a ceiling.
    INTERRUPT = auto()
    CLOSE = auto()


@attrs.frozen
class Arm:
    limit: Limit


@attrs.frozen
class Disarm:
    limit: Limit


Action = Do | Arm | Disarm


@attrs.define
class Trigger:
    """Something that has happened, with whatever its actions need to know."""

    kind: On
    text: str = ""
    """What the model said, what to send to it, or the reason for some trouble."""
    cause: Cause | None = None
    call: str | None = None
    record: CallRecord | None = None
    evidence: Evidence | None = None


LIMITS = {
    Phase.PROMPTED: Limit.STARTUP,
    Phase.WORKING: Limit.SILENCE,
    Phase.BACKGROUND: Limit.BACKGROUND,
    Phase.ASKED: Limit.STARTUP,
    Phase.REPLYING: Limit.SILENCE,
    Phase.INTERRUPTING: Limit.INTERRUPT,
    Phase.CLEARING: Limit.INTERRUPT,
    Phase.CLOSING: Limit.CLOSE,
}
AT_REST = (Phase.IDLE, Phase.INTERRUPTED, Phase.CLOSED)
ENDING = (Phase.CLOSING, Phase.CLOSED)
IN_TURN = (Phase.WORKING, Phase.REPLYING, Phase.INTERRUPTING)
UNACKNOWLEDGED = (Phase.PROMPTED, Phase.ASKED)

# A next phase of None means that the phase stays as it is.
Row = tuple[Phase | None, tuple[Do, ...]]

# These rows hold in each phase before CLOSING, unless that phase has a row of its own.
WHILE_LIVE: dict[On, Row] = {
    On.PROMPT: (Phase.PROMPTED, (Do.FORGET_ANSWER, Do.SEND)),
    On.TURN_ENDED: (Phase.BACKGROUND, (Do.END_TURN_CALLS, Do.TAKE_ANSWER)),
    On.WORK_STARTED: (None, (Do.ADOPT,)),
    On.WORK_CHANGED: (None, (Do.SHOW_STATE,)),
    On.CALL_ENDED: (None, (Do.NOTE_CALL,)),
    On.CALL_HUNG: (None, (Do.COUNT_STOP,)),
    On.FAILED: (None, (Do.FAIL,)),
    On.CLOSE: (Phase.CLOSING, (Do.SHUT_DOWN,)),
    On.EXITED: (Phase.CLOSING, (Do.BLAME_EXIT, Do.SHUT_DOWN)),
}

TABLE: dict[Phase, dict[On, Row]] = {
    Phase.IDLE: {
        On.TURN_STARTED: (Phase.WORKING, (Do.ADOPT, Do.BEGIN_TURN)),
        On.WORK_STARTED: (Phase.BACKGROUND, (Do.ADOPT,)),
    },
    Phase.PROMPTED: {
        On.TURN_STARTED: (Phase.WORKING, (Do.ACCEPT, Do.BEGIN_TURN)),
        On.STARTUP_EXPIRED: (None, (Do.FAIL_STARTUP,)),
        On.TROUBLE: (Phase.CLEARING, (Do.INTERRUPT,)),
    },
    Phase.WORKING: {
        On.TURN_STARTED: (None, (Do.ADOPT,)),
        On.TROUBLE: (Phase.INTERRUPTING, (Do.INTERRUPT,)),
    },
    Phase.BACKGROUND: {
        On.TURN_STARTED: (Phase.WORKING, (Do.ADOPT, Do.BEGIN_TURN)),
        On.SETTLED: (Phase.IDLE, ()),
        On.NOTIFY: (Phase.PROMPTED, (Do.SEND,)),
        On.ASK: (Phase.ASKED, (Do.POSE_QUESTION, Do.SEND)),
        On.TROUBLE: (Phase.CLEARING, (Do.INTERRUPT,)),
    },
    Phase.ASKED: {
        On.TURN_STARTED: (Phase.REPLYING, (Do.BEGIN_REPLY,)),
        On.TURN_ENDED: (Phase.BACKGROUND, (Do.END_TURN_CALLS, Do.TAKE_REPLY)),
        # An agent that does not even take the question has not asked for the work to be kept.
        On.STARTUP_EXPIRED: (Phase.BACKGROUND, (Do.TAKE_REPLY,)),
        On.TROUBLE: (Phase.CLEARING, (Do.INTERRUPT,)),
    },
    Phase.REPLYING: {
        On.TURN_ENDED: (Phase.BACKGROUND, (Do.END_TURN_CALLS, Do.TAKE_REPLY)),
        On.TROUBLE: (Phase.INTERRUPTING, (Do.INTERRUPT,)),
    },
    # After an interrupt an agent may claim anything, even success, so no answer is taken.
    Phase.INTERRUPTING: {
        On.TURN_ENDED: (Phase.CLEARING, (Do.END_TURN_CALLS,)),
        On.TROUBLE: (None, (Do.DEFER,)),
    },
    Phase.CLEARING: {
        On.TURN_STARTED: (Phase.INTERRUPTING, (Do.BEGIN_TURN,)),
        On.TURN_ENDED: (None, (Do.END_TURN_CALLS,)),
        On.TROUBLE: (None, (Do.DEFER,)),
        On.INTERRUPT_DONE: (Phase.INTERRUPTED, ()),
    },
    Phase.INTERRUPTED: {
        On.PROMPT: (Phase.PROMPTED, (Do.FORGET_ANSWER, Do.SEND, Do.RAISE_DEFERRED)),
        On.TURN_ENDED: (None, (Do.END_TURN_CALLS,)),
        On.TROUBLE: (None, (Do.DEFER,)),
    },
    Phase.CLOSING: {
        On.TREE_GONE: (Phase.CLOSED, (Do.END_ALL_CALLS,)),
    },
    Phase.CLOSED: {},
}


def transition(phase: Phase, kind: On) -> tuple[Phase, tuple[Action, ...]]:
    """Return the next phase, and the actions to perform, in order."""
    row = TABLE[phase].get(kind)
    if row is None and phase not in ENDING:
        row = WHILE_LIVE.get(kind)
    if row is None:
        return phase, ()
    following, actions = row
    if following is None:
        return phase, actions

    before = LIMITS.get(phase)
    after = LIMITS.get(following)
    if before is after:
        return following, actions
    disarm = (Disarm(before),) if before else ()
    arm = (Arm(after),) if after else ()
    return following, (*disarm, *arm, *actions)
