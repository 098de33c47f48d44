"""What the runtime says to a model about its calls and its background work."""

import re
from collections.abc import Iterable, Mapping

from ..._core.calls import ToolCall
from ..._core.checkpoint import quote_output
from ..._core.diagnosis.snapshot import Snapshot
from ..._core.diagnosis.stacks import Stacks

_US = "The supervisor that runs you unattended"
_LONGEST_NAME = 300
# The word must open the reply, stand alone on a line or be in capitals, or "no need to wait" would
# be a yes. A wrong yes only keeps the job open, while a wrong no ends work that the model needs.
_YES = re.compile(r"\A\W*wait(ing)?\b|^\W*wait\W*$", re.IGNORECASE | re.MULTILINE)
_CAPITALS = re.compile(r"\b(WAIT|DONE)\b")


def stopped(call: str, seconds: float, reason: str) -> str:
    return (
        f"{_US} stopped a call ({call}) after {round(seconds, 1):g} s, because {reason}. "
        "This is not an order to give up. The call may have had some of its effect. Do not run "
        "it in the same way again: find another way, and carry on with the task."
    )


def handed_back(call: ToolCall, seconds: float, reason: str, advice: str = "") -> str:
    how_to_wait = "read its output file or end your turn, and you will be told when it finishes"
    if call.parent is not None:
        # A subagent that ends its turn loses its shells.
        how_to_wait = "sleep and read its output file. Ending your turn would end the call"
    return (
        f"{_US} moved a call ({call}) to the background after {seconds:.0f} s, because {reason}. "
        "The user did not ask for this. The call is still running, so do not start it again. If "
        f"you need its result, {how_to_wait}. If it is a server, use it as it is. If it will "
        f"never finish, stop it.{advice}"
    )


def timed_out(call: ToolCall, seconds: float, account: str, advice: str = "") -> str:
    return (
        f"{_US} looked at this call ({call}) as it reached its timeout, after {seconds:.0f} s: "
        f"{account}.{advice}"
    )


def looks_hung(call: ToolCall, seconds: float, reason: str, advice: str = "") -> str:
    return (
        f"{_US} sees that a command ({call}) may have hung after {seconds:.0f} s, because "
        f"{reason}. It is still running. If that is as you meant it, leave it. If it will never "
        f"finish, stop it.{advice} Then carry on with the task, and end with your whole answer."
    )


def how_to_see_more(snapshot: Snapshot | None, stacks: Mapping[int, Stacks]) -> str:
    """Say which process to end for the output that a filter holds back, or for Go's stacks."""
    own = () if snapshot is None else snapshot.own
    parents = {process.parent for process in own}
    filters = {process.pid: process for process in own if process.fed_by}
    advice = ""
    for pid, found in stacks.items():
        if found.prints_on_quit and pid not in parents:
            advice = f" `kill -QUIT {pid}` ends its Go program, which then prints where it was."
    feeders = {pid for process in filters.values() for pid in process.fed_by} - filters.keys()
    if feeders and not advice:
        pids = " ".join(map(str, sorted(feeders)))
        last = list(filters.values())[-1]
        advice = f" To see the output that {last} holds back, end what feeds it: `kill {pids}`."
    return advice


def repeating(call: ToolCall, times: int) -> str:
    return (
        f"This is the supervisor that runs you unattended. You have made the same call ({call}) "
        f"{times} times and got the same result. Try something else, or sleep 10 s between tries "
        "if you are waiting for something. If you keep repeating it, the job will be ended."
    )


def question(work: Iterable[tuple[str, str]]) -> str:
    """`work` holds a description of each piece of live work, and what it was last seen doing."""
    return (
        f"{_US} sees that you have ended your turn while this still runs:\n{_listed(work)}\n"
        "If you are waiting for any of it to finish, reply with the one word WAIT, and you will "
        "be told when it does. If your task is done, reply DONE, and the work will be ended. "
        "Your last answer stands, so do not repeat it, and use no tool."
    )


def says_wait(reply: str) -> bool:
    reply = reply[:10_000]
    return _YES.search(reply) is not None or set(_CAPITALS.findall(reply)) == {"WAIT"}


def says_done(reply: str) -> bool:
    return reply.strip(" \n.*`") == "DONE"


def work_ended(work: Iterable[tuple[str, str]]) -> str:
    """`work` holds a description of each piece of work, and how it ended."""
    return (
        f"{_US} reports that this background work is over:\n{_listed(work)}\n"
        "If you were waiting for it, check what it did and carry on with the task. End with "
        "your whole answer, since it will replace the one that you gave before."
    )


def _listed(work: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {quote_output(name, _LONGEST_NAME)}: {detail}" for name, detail in work)
