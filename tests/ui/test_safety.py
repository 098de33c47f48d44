"""Who gets in, and what a bad client can do once it is in."""

import json
import re
import socket
from contextlib import AsyncExitStack, suppress

import pytest
import trio

from supervisor import InputError, open_supervisor
from supervisor._server import client as client_module
from supervisor._server import plots, web
from supervisor.live import open_live_view
from tests.ui.rig import PATIENCE, connect, dial, exchange, frame, head, live, start, until


def with_token(url, token):
    return re.sub("token=.*", token, url)


async def test_a_wrong_token_origin_or_host_gets_nothing():
    async with live() as (_, view):
        token = view.url.partition("token=")[2]
        origin = view.url.partition("/?")[0]
        for url in (view.url, view.api_url):
            for request in (
                head(with_token(url, "")),
                head(with_token(url, "token=wrong")),
                head(with_token(url, f"token={token[:-1]}")),
                head(with_token(url, "token=%ff%00")),
                head(with_token(url, ""), Authorization="Bearer wrong"),
                head(url, Origin="http://other.example"),
                head(url, Origin="null"),
                head(url, Origin="http://127.0.0.1:1"),
                head(url, Origin=f"{origin}.other.example"),
                head(url, Host="other.example"),
                head(url, Host="localhost.other.example", Origin="http://localhost.other.example"),
            ):
                response = await exchange(view, request)
                assert response.startswith(b"HTTP/1.1 403"), request
                body = response.partition(b"\r\n\r\n")[2]
                assert len(body) < 100
                assert token.encode() not in response


async def test_the_right_ones_get_in():
    async with live() as (_, view):
        token = view.url.partition("token=")[2]
        assert view.on_loopback
        assert token not in repr(view)
        for url, status in ((view.url, b"200"), (view.api_url, b"101")):
            for request in (
                head(url),
                head(url, Origin=view.url.partition("/?")[0]),
                head(url, Host="localhost:9000", Origin="http://localhost:9000"),  # a tunnel
                head(url, Host="[::1]:9000", Cookie="x" * 20_000),
                head(with_token(url, ""), Authorization=f"Bearer {token}"),
            ):
                assert (await exchange(view, request))[9:12] == status, request


async def test_the_page_has_a_strict_policy():
    async with live() as (_, view):
        response = (await exchange(view, head(view.url))).decode()
    policy = re.search("Content-Security-Policy: (.*)", response)[1]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert "Referrer-Policy: no-referrer" in response


async def test_a_port_in_use_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with open_supervisor() as supervisor:
            with pytest.raises(InputError, match="in use"):
                async with open_live_view(supervisor, port=taken.getsockname()[1]):
                    pass
            assert not supervisor._services.requests.attended


async def test_an_exception_from_the_block_comes_out_as_itself(tmp_path):
    with pytest.raises(KeyError):
        async with live(store=tmp_path / "store.db") as (_, view), connect(view):
            raise KeyError


@pytest.mark.parametrize("store", [None, "store.db"])
async def test_a_client_that_never_reads_delays_no_job(store, tmp_path, monkeypatch):
    """The job runs to its end while the server is stuck in a send to that client."""
    blocked, send_all = [], web._Throttled.send_all

    async def spy(self, data):
        blocked.append(trio.current_time())
        await send_all(self, data)
        blocked.pop()

    async def talk(ctx):
        while not (blocked and trio.current_time() - blocked[0] > 0.3):
            ctx.say("x" * 200_000)
            with ctx.tool_call("step"):
                await trio.sleep(0.02)
        stuck_since = blocked[0]
        for _ in range(200):
            with ctx.tool_call("step"):
                await trio.lowlevel.checkpoint()
        return str(stuck_since)

    monkeypatch.setattr(web._Throttled, "send_all", spy)
    monkeypatch.setattr(web, "FAREWELL_SECONDS", 0.05)
    async with AsyncExitStack() as later, live(store=store and tmp_path / store) as (sup, view):
        deaf = await later.enter_async_context(await dial(view))
        run, key = start(sup, talk)
        await sup._services.store.flush()  # A job can be watched only once it is in the store.
        await deaf.send_all(head(view.api_url))
        assert (await deaf.receive_some(12)) == b"HTTP/1.1 101"
        await deaf.send_all(frame(json.dumps({"type": "watch", "job": key})))
        with trio.fail_after(PATIENCE):
            outcome = await run.wait()
        assert outcome.status == "succeeded"
        assert blocked == [float(outcome.text)]
        async with connect(view) as other:
            await other.ask("follow")
            await until(lambda: other.jobs.get("job", {}).get("status") == "succeeded")


async def test_one_that_ignores_pings_is_dropped_and_one_that_answers_is_kept(monkeypatch):
    monkeypatch.setattr(client_module, "PING_EVERY", 0.05)
    monkeypatch.setattr(client_module, "PATIENCE", 1.0)
    async with live() as (_, view), connect(view) as healthy, await dial(view) as mute:
        await mute.send_all(head(view.api_url))
        with trio.fail_after(PATIENCE):
            assert b"".join([chunk async for chunk in mute]).startswith(b"HTTP/1.1 101")
        assert await healthy.ask("follow") is None


@pytest.mark.parametrize(
    "data",
    [
        b"\xff" * 50,
        b"\x81\x05plain",  # not masked
        b"\x81\x82\0\0\0\0\xff\xfe",  # not UTF-8
        frame("{}") * 3 + b"\x89\x80\0\0\0\0" + b"\x88\x80\0\0\0\0",  # unread, a ping, a close
        b"\x81\xff\x7f" + b"\xff" * 7 + b"\0" * 4 + b"cut off",
    ],
)
async def test_a_broken_client_cancels_nothing(data):
    release = trio.Event()

    async def wait(ctx):
        await release.wait()

    async with live() as (supervisor, view), connect(view) as healthy:
        run, _ = start(supervisor, wait)
        async with await dial(view) as stream:
            await stream.send_all(head(view.api_url))
            await stream.receive_some()
            await stream.send_all(data)
            await stream.send_eof()
            with trio.fail_after(PATIENCE), suppress(trio.BrokenResourceError):
                async for _ in stream:
                    pass
        assert await healthy.ask("follow") is None
        release.set()
        assert (await run.wait()).status == "succeeded"


async def test_bad_requests_get_an_error_status():
    async with live() as (_, view):
        for request, status in (
            (b"\x16\x03\x01 hello\r\n\r\n", b"400"),
            (head(view.api_url.replace("ws:", "http:")), b"400"),
            (head(view.url.replace("/?", "/../store.db?")), b"404"),
            (head(view.url).replace(b"GET", b"POST"), b"404"),
            (b"GET / HTTP/1.1\r\nX: ".ljust(web.MAX_HEAD + 1, b"x"), b"431"),
        ):
            assert (await exchange(view, request))[9:12] == status, request[:50]


async def test_a_bug_in_serving_one_client_ends_only_that_client(monkeypatch, caplog):
    monkeypatch.setattr(plots, "estimates", lambda *_: 1 / 0)
    async with live() as (_, view), connect(view) as first, connect(view) as second:
        await first.socket.send_message('{"type": "tools"}')
        await until(lambda: first.closed)
        assert await second.ask("follow") is None
    assert "ZeroDivisionError" in caplog.text


async def test_the_size_of_a_message_is_limited(monkeypatch):
    monkeypatch.setattr(web, "READ_RATE", 1e9)
    async with live() as (_, view), connect(view) as client:
        await client.socket.send_message('{"type": "follow"}'.ljust(web.MAX_MESSAGE))
        assert (await until(lambda: client.of("reply")))[0]["ok"]
        await client.socket.send_message('{"type": "follow"}'.ljust(web.MAX_MESSAGE + 1))
        assert await until(lambda: client.closed) == 1009


async def test_the_number_of_clients_is_limited():
    async with live() as (_, view), AsyncExitStack() as stack:
        for _ in range(web.MAX_CLIENTS):
            last = await stack.enter_async_context(connect(view))
        assert (await exchange(view, head(view.api_url))).startswith(b"HTTP/1.1 503")
        await last.socket.aclose()
        with trio.fail_after(PATIENCE):
            while (await exchange(view, head(view.api_url))).startswith(b"HTTP/1.1 503"):
                pass


async def test_idle_connections_lock_nobody_out():
    async with live() as (_, view), AsyncExitStack() as stack:
        idle = [await stack.enter_async_context(await dial(view)) for _ in range(web.MAX_STRANGERS)]
        async with connect(view) as client:
            assert await client.ask("follow") is None
        with trio.fail_after(web.HEAD_SECONDS / 2):
            assert await idle[0].receive_some() == b""


async def test_secrets_are_masked_in_what_is_not_stored_too():
    secret = "hunter2-hunter2"

    async def leak(ctx):
        ctx.say(f"It is {secret}.")
        with ctx.tool_call("sh", {"env": secret}, command=f"login {secret}") as call:
            await call.permit()

    async with live() as (supervisor, view), connect(view) as client:
        _, key = start(supervisor, leak, env={"API_KEY": secret})
        await client.ask("watch", job=key)
        request = await client.first("requests")
        await until(lambda: client.text and client.gathered("calls"))
    assert request["text"] == 'login [secret]\n\n{"env": "[secret]"}'
    assert client.status["calls"][0]["label"] == "sh: login [secret]"
    assert secret not in json.dumps(client.messages)
