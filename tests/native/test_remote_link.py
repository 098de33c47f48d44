"""The remote agent's connection: tokens, TLS, sizes and trio-websocket's traps."""

import functools
import re
import ssl
from contextlib import suppress

import pytest
import trio
import trustme
from trio_websocket import ConnectionClosed
from wsproto.events import Ping

from supervisor import InputError, Job, open_supervisor
from supervisor.agents import Launch, Remote, _remote, _remote_link
from supervisor.agents._registry import agent_from, settings_of
from tests.native import obedient
from tests.native.remote_rig import open_rig, until
from tests.native.server import TOKEN, Faithful


def echoing():
    return Faithful(lambda message: obedient.reply(message, "echo"))


async def test_ten_megabytes_go_each_way():
    async with open_rig(echoing()) as rig:
        text = "x" * 10_000_000
        outcome = await rig.supervisor.run(Job(text, agent=rig.server.agent()))
        assert (outcome.attempts, outcome.text == text) == (1, True)


async def test_a_message_over_the_limit_is_refused_once(monkeypatch):
    async with open_rig() as rig:
        monkeypatch.setattr(_remote_link, "MAX_LINE", 1000)
        run = rig.start()
        peer = await rig.server.accept()
        await peer.begin()
        await peer.say("text", 2, text="x" * 2000)
        outcome = await run.wait()
        assert (outcome.cause.kind, outcome.attempts) == ("rejected", 1)
        assert "a message is too big" in outcome.cause.message
        assert outcome.cause.message.endswith("the server could not be asked to stop")


async def test_pongs_go_on_in_a_flood_and_leaving_in_one_cancels_nobody():
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        for seq in range(2, 1500):
            await peer.say("text", seq, text="x")
        await peer.socket.ping()
        await peer.say("result", 1500, turn=turn)
        with suppress(ConnectionClosed):
            for seq in range(1501, 1600):
                await peer.say("text", seq, text="late")
                if seq % 4 == 0 and not peer.socket.closed:
                    await peer.socket._send(Ping())
        assert (await run.wait()).text == "x" * 1498


async def test_leaving_does_not_wait_out_its_limit(monkeypatch):
    monkeypatch.setattr(_remote, "GOODBYE_SECONDS", 600)
    monkeypatch.setattr("supervisor._runtime.live.agent.CLOSE_SECONDS", 600)
    async with open_rig(echoing()) as rig:
        assert (await rig.start().wait()).text == "Work"


async def test_messages_that_make_no_sense_are_passed_over():
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        for junk in (b"\xff\x00", "hello", "[]", "{}", '{"type":"text","seq":"2"}', '{"seq":2}'):
            await peer.socket.send_message(junk)
        await peer.say("result", 3, turn=turn, text="done")
        assert (await run.wait()).text == "done"


@pytest.mark.parametrize(("token", "words"), [("wrong-one", "refused the"), (None, "wants a")])
async def test_a_wrong_token_is_not_retried(token, words):
    async with open_rig() as rig:
        outcome = await rig.start(rig.server.agent(token=token)).wait()
        assert (outcome.cause.kind, outcome.attempts) == ("login", 1)
        assert outcome.cause.message.endswith(f"{words} token (HTTP 401)")


async def test_a_reconnection_outlasts_a_restart_but_not_a_revoked_token():
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        await peer.begin()
        rig.server.status = 502
        with run.events() as events:
            await peer.drop()
            async for event in events:
                if "HTTP 502" in getattr(event, "message", ""):
                    rig.server.token = "another"
        assert (run.outcome.cause.kind, run.outcome.attempts) == ("login", 1)


@pytest.mark.parametrize(
    ("status", "kind", "attempts"),
    [(404, "rejected", 1), (500, "error", 3), (502, "provider", 3), (503, "provider", 3)],
)
async def test_an_http_refusal_never_replaces_the_conversation(status, kind, attempts):
    async with open_rig() as rig:
        rig.server.status = status
        outcome = await rig.start(resume="c1", limits={"provider_wait": 0}).wait()
        assert (outcome.cause.kind, outcome.attempts) == (kind, attempts)
        assert outcome.conversation_id == "c1"


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-not-a-websocket\r\n\r\n"])
async def test_a_broken_handshake_fails_at_once(answer, nursery):
    async def handle(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    serve = functools.partial(trio.serve_tcp, handle, 0, host="127.0.0.1")
    port = (await nursery.start(serve))[0].socket.getsockname()[1]
    async with open_rig() as rig:
        outcome = await rig.start(Remote(url=f"ws://127.0.0.1:{port}"), attempts=1).wait()
        assert outcome.cause.message.startswith("no WebSocket handshake with 127.0.0.1")


@pytest.mark.parametrize(
    ("listens", "words"), [(False, "cannot reach .* Connection refused"), (True, "connecting$")]
)
async def test_a_port_with_no_server_behind_it(listens, words):
    with trio.socket.socket() as socket:
        await socket.bind(("127.0.0.1", 0))
        if listens:
            socket.listen()
        agent = Remote(url=f"ws://127.0.0.1:{socket.getsockname()[1]}")
        async with open_rig() as rig:
            limits = {"startup": 0.3} if listens else {}
            outcome = await rig.start(agent, attempts=1, limits=limits).wait()
    assert re.search(words, outcome.cause.message)


async def test_a_link_that_answers_no_ping_is_replaced(monkeypatch):
    async with open_rig() as rig:
        monkeypatch.setattr(_remote_link, "PING_EVERY", 0.05)
        monkeypatch.setattr(_remote_link, "PONG_SECONDS", 0.3)
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        await peer.socket._stream_lock.acquire()  # so that it can send nothing, not even a pong
        peer = await rig.server.accept()
        monkeypatch.undo()
        await peer.greet(unread=1)
        await peer.say("result", 2, turn=turn, text="done")
        outcome = await run.wait()
        assert (outcome.text, outcome.attempts) == ("done", 1)


async def test_a_reconnection_that_hangs_is_tried_again(monkeypatch):
    monkeypatch.setattr(_remote, "RECONNECT_SECONDS", 0.3)
    async with open_rig() as rig:
        run = rig.start()
        peer = await rig.server.accept()
        turn = await peer.begin()
        rig.server.stalls = 1
        await peer.drop()
        peer = await rig.server.accept()
        await trio.sleep(0.4)  # the limit is lifted once a link is open
        await peer.greet(unread=1)
        await peer.say("result", 2, turn=turn, text="done")
        assert ((await run.wait()).text, rig.server.stalls) == ("done", 0)


@pytest.mark.parametrize(
    ("name", "trusted", "words"),
    [("127.0.0.1", True, ""), ("127.0.0.1", False, "issuer"), ("other.test", True, "mismatch")],
)
async def test_tls(name, trusted, words, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    async with open_rig(echoing(), tls) as rig:
        outcome = await rig.start(rig.server.agent(ca_file=ca_file if trusted else None)).wait()
        assert outcome.attempts == 1
        if words:
            assert (outcome.cause.kind, rig.server.prompts) == ("launch", [])
            assert words in outcome.cause.message
        else:
            assert outcome.text == "Work"


async def test_the_token_comes_from_a_variable_and_stays_out_of_the_store(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIN_NAME", f"{TOKEN}\n")
    async with open_rig(store=tmp_path / "store.db") as rig:
        url = f"{rig.server.url}/agents/a?b=c"
        run = rig.start(Remote(url=url, token_env="PLAIN_NAME"))
        peer = await rig.server.accept()
        turn = await peer.begin()
        await peer.say("text", 2, text=f"your token is {TOKEN}.")
        await until(lambda: run.text_so_far)
        await peer.say("result", 3, turn=turn)
        assert ((await run.wait()).status, peer.path) == ("succeeded", "/agents/a?b=c")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("*.db*") if file.is_file())
    assert b"your token is" in stored
    assert TOKEN.encode() not in stored


def test_only_a_tokens_variable_can_be_stored():
    table = {"kind": "remote", "url": "wss://agents.test", "token_env": "T"}
    assert settings_of(agent_from(table)) == table
    assert settings_of(agent := Remote(url="wss://agents.test", token=TOKEN)) is None
    assert TOKEN not in repr(agent)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "https://agents.test"}, "must be like wss://"),
        ({"url": "wss://"}, "must be like wss://"),
        ({"url": "wss://agents.test:port"}, "must be like wss://"),
        ({"url": "wss://[::1"}, "must be like wss://"),
        ({"url": "wss://agents.test/a b"}, "no spaces"),
        ({"url": "wss://me:hunter2@agents.test"}, "cannot hold a user"),
        ({"url": "ws://agents.test", "token": "t"}, "in clear"),
        ({"url": "ws://localhost", "ca_file": "ca.pem"}, "begins wss://"),
        ({"token": "t", "token_env": "T"}, "not both"),
        ({"token_env": "UNSET"}, "UNSET, which should hold the token, is not set"),
        ({"token": "a\r\nHeader: b"}, "a header cannot hold"),
        ({"ca_file": "/no/such.pem"}, "No such file"),
        ({"ca_file": __file__}, "no certificate"),
    ],
)
def test_bad_settings_are_refused_before_any_connection(settings, words):
    with pytest.raises(InputError, match=words):
        Remote(**{"url": "wss://agents.test", **settings}).check(Launch(cwd="."))


async def test_a_jumping_clock_is_refused(autojump_clock):
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Work", agent=Remote(url="ws://127.0.0.1:9")))
    assert "MockClock" in outcome.cause.message
