import pytest

from supervisor.testing import conformance
from tests.claude.script import (
    INTERRUPTED,
    UNKNOWN_SESSION,
    Fake,
    asks,
    begin,
    delta,
    ends,
    exit,
    init,
    result,
    starts,
    stopped,
    task,
    wait,
)

PONG = result("pong")
ECHO = [begin(), f"emit({result()} | {{'result': heard['message']['content']}})"]
IF_ALLOWED = "assert (heard['response']['response']['behavior'] == 'allow') is {}"
HANDED_OVER = [begin(), "assert '<task>' in heard['message']['content']", PONG]

SCRIPTS = {
    "answer": [[begin(), PONG]],
    "echo": [[ECHO, ECHO]],
    "call": [[begin(), starts("c", command="echo hello"), ends("c", "hello"), PONG]],
    "failed_call": [[begin(), starts("c"), ends("c", "boom", True), result("")]],
    "allowed": [[begin(), asks("c"), IF_ALLOWED.format(True), ends("c"), PONG]],
    "denied": [
        [begin(), asks("c"), IF_ALLOWED.format(False), ends("c", "no", True), result("refused")]
    ],
    "hung_call": [[begin(), starts("c"), task("t", "c"), stopped("c", "t"), PONG]],
    "stall": [[begin(), wait("interrupt"), INTERRUPTED, HANDED_OVER]],
    "crash": [[begin(), exit(1)], HANDED_OVER],
    "cancel": [[begin(), delta(text="working")]],
    "mute": [[]],
    "gone": [[UNKNOWN_SESSION, exit(1)], [wait("user"), init("new"), PONG]],
}


@pytest.mark.parametrize("scenario", conformance.SCENARIOS)
async def test_it_conforms(scenario, tmp_path):
    await conformance.check(Fake(tmp_path, *SCRIPTS[scenario]).agent, scenario, patience=0.3)
