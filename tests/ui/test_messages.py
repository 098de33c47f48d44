"""Any bytes give a message or a clear error, and any message gets one reply."""

import json

import attrs
import h11
import pytest
import trio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from supervisor import InputError
from supervisor._server import client as client_module
from supervisor._server import messages, web
from supervisor._server.admission import Admission
from supervisor._server.job_pages import Cursor
from tests.ui.rig import connect, live, start, until

TEXT = st.text(st.characters(), max_size=20)
NUMBERS = st.integers() | st.floats() | st.sampled_from([1, 2**63, 10**400])
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
FITTING = {
    str: TEXT | st.sampled_from(["KEY", "\ud800", "\0", "9.9.9.9.9"]),
    int: NUMBERS,
    float: NUMBERS,
    bool: st.booleans(),
}


def shaped(values):
    return st.one_of(
        st.fixed_dictionaries(
            {"type": st.just(name), **{f.name: values(f.type) for f in attrs.fields(cls)}},
            optional={"id": JSON},
        )
        for name, cls in messages.TYPES.items()
    ).map(json.dumps)


ANYTHING = shaped(FITTING.get) | shaped(lambda _: JSON) | JSON.map(json.dumps) | st.binary()


@settings(max_examples=300)
@given(ANYTHING)
@example("[" * 60_000)
@example("9" * 60_000)
@example('{"type": ["follow"]}')
@example('{"type": "stop", "job": ' + "[" * 900 + "]" * 900 + "}")
def test_parsing_gives_a_message_or_an_error(data):
    id, message = messages.parse(data)
    assert isinstance(message, messages.Message | InputError)
    json.dumps(id, allow_nan=False)


@settings(max_examples=8)
@given(st.lists(ANYTHING, min_size=30, max_size=30))
@example(['{"type": "extend", "job": "KEY", "call": 1, "seconds": 1' + "0" * 400 + "}"])
@example(['{"type": "watch", "job": "KEY", "since": "9.999999999999.9.9.9"}'])
def test_every_message_gets_one_reply(batch):
    async def hang(ctx):
        with ctx.tool_call("wait"):
            await trio.sleep_forever()

    async def main():
        async with live() as (supervisor, view), connect(view) as client:
            _, key = start(supervisor, hang)
            bystander, _ = start(supervisor, hang, id="bystander")
            await until(lambda: bystander._handle.record.running)
            for data in batch:
                await client.socket.send_message(
                    data.replace("KEY", key) if isinstance(data, str) else data
                )
            await until(lambda: len(client.of("reply")) == len(batch) or client.closed)
            assert not client.closed
            assert bystander.state == "working"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client_module, "REQUEST_GAP", 0)
        patch.setattr(web, "READ_RATE", 1e9)
        trio.run(main)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("[]", "one JSON object"),
        ('{"type": "dance"}', "type must be one of follow, watch"),
        ('{"type": "stop", "job": "k"}', "stop.call is missing"),
        ('{"type": "cancel", "jobs": "k"}', "did you mean job?"),
        ('{"type": "extend", "job": "k", "call": 1, "seconds": NaN}', "finite number above 0"),
        ('{"type": "follow", "since": -1}', "not a cursor"),
    ],
)
def test_an_error_names_its_cause(data, words):
    assert words in str(messages.parse(data)[1])


@given(st.lists(st.integers(0, 10**17), min_size=4, max_size=9, unique=True).map(sorted))
def test_a_cursor_survives_the_trip(numbers):
    cursor = Cursor(*numbers[:4], tuple(numbers[4:]))
    assert messages.read_cursor(messages.write_cursor(cursor)) == cursor


VISIBLE = st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1)


@given(VISIBLE, VISIBLE | st.just("localhost"), st.lists(VISIBLE, max_size=1))
def test_no_request_without_the_token_is_admitted(query, host, origins):
    headers = [("Host", host), *(("Origin", origin) for origin in origins)]
    request = h11.Request(method="GET", target=f"/?token={query}", headers=headers)
    assert Admission(frozenset({"localhost"})).refusal(request)
