"""Whatever comes down the socket gets an answer or a clear error, and the team goes on."""

import inspect
import json
import os

import trio
from hypothesis import example, given
from hypothesis import strategies as st
from trio.testing import MockClock

from supervisor import InputError, open_supervisor
from supervisor._server import socket_verbs
from supervisor._server.socket_verbs import VERBS, parse, reply_to
from supervisor.team import Team, open_team
from tests.conversations.support import echo

WORDS = st.sampled_from(
    ["a", "b", "person", "t", "t", "t@1", "task-1", "yes", "no", "5 s", "/clear"]
)
TEXT = st.one_of(WORDS, WORDS, WORDS, st.text(st.characters(), max_size=8), st.just("\ud800\0"))
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
FIELDS = {
    "wait": st.floats(),
    "batch": st.integers(0, 3) | st.integers(),
    "after": st.lists(TEXT, max_size=2),
    "failed": st.booleans(),
    "queue": st.booleans(),
}


def well_formed(verb):
    parameters = list(inspect.signature(VERBS[verb]).parameters.values())[1:]
    needed = {p.name: FIELDS.get(p.name, TEXT) for p in parameters if p.default is p.empty}
    optional = {p.name: FIELDS.get(p.name, TEXT) for p in parameters if p.name not in needed}
    return st.fixed_dictionaries({"verb": st.just(verb), **needed}, optional=optional)


GOOD = st.one_of(*map(well_formed, VERBS))
KEYS = st.sampled_from(["verb", "from", "self", "team", "to", "text", *FIELDS]) | TEXT
SPOILED = st.builds(dict.__or__, GOOD, st.dictionaries(KEYS, JUNK, max_size=2))


@given(st.binary() | (SPOILED | JUNK).map(lambda value: json.dumps(value).encode()))
@example(b"[" * 100_000)
@example(b'{"verb": "ack", "batch": ' + b"9" * 5000 + b"}")
def test_any_line_is_parsed_or_refused_in_one_short_line(line):
    try:
        verb, _, _ = parse(line)
    except InputError as error:
        assert len(str(error)) < 200
    else:
        assert verb in VERBS


@given(
    st.lists(
        st.tuples(st.sampled_from(["person", "mcp:client", "a", "b"]), GOOD | GOOD | SPOILED),
        min_size=8,
    )
)
def test_any_requests_get_replies(monkeypatch, requests):
    async def main():
        members = {"a": echo, "b": echo}
        async with open_supervisor() as sup, open_team(sup, members, coordinator="a") as team:
            await team.acting_as("a").dispatch("b", "x", id="t", gate="Sure?")
            for caller, request in requests:

                async def identify(*_, caller=caller):
                    return Team(team._served, caller)

                monkeypatch.setattr(socket_verbs, "identify", identify)
                reply = await reply_to(team._served, os.getpid(), json.dumps(request).encode())
                assert json.dumps(reply, allow_nan=False)
                assert "answer" in reply or "cannot use the store" not in reply["error"]
            assert len((await team.status()).members) == 2

    trio.run(main, clock=MockClock(autojump_threshold=0))
