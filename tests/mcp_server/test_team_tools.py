"""The tools for a team, used by a client from outside it, over a real socket."""

import os
import re
import tempfile
from contextlib import asynccontextmanager

import pytest
import trio
from mcp import Client
from mcp.server.mcpserver import Context

from supervisor import InputError, open_supervisor
from supervisor._mcp.results import PAGE, Answer
from supervisor._mcp.server import make_server
from supervisor._mcp.team_tools import TeamTools
from supervisor._server.socket_client import call
from supervisor._store.mail import CLIENT
from supervisor.agents import _team_server
from supervisor.team import Member, open_team
from tests.conversations.support import puppet
from tests.mcp_server.support import Tools
from tests.team.support import drain
from tests.team.test_forward import careful


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own can be too long for a socket
        yield os.path.join(folder, "team.sock")


@asynccontextmanager
async def connect(path, address=CLIENT, members=None):
    async with Client(make_server("", TeamTools(path, address, members).tools())) as client:
        yield Tools(client)


@asynccontextmanager
async def host(path, **members):
    with trio.fail_after(120):
        async with open_supervisor() as sup, open_team(sup, members, socket=path) as team:
            yield team


async def test_a_client_asks_dispatches_and_has_mail_of_its_own(path):
    go = trio.Event()

    async def worker(ctx):
        await go.wait()
        return "forty-two"

    async with host(path, dev=puppet(worker)) as team, connect(path) as tools:
        early = await tools.ask_member(to="dev", question="how many?", wait=0.01)
        assert not early["done"]
        go.set()
        assert (await tools.get_answer(id=early["id"], wait=-1))["text"] == "forty-two"

        await tools.send_mail(to="person", text="for the person")
        task = await tools.dispatch_task(to="dev", prompt="count")
        box = await tools.read_mail(wait=100)
        [report] = box["mail"]
        assert report["text"] == f"Task {task['id']}, given to dev: succeeded.\n\nforty-two"
        assert await tools.read_mail() == box
        assert (await tools.read_mail(acknowledge=box["batch"]))["mail"] == []
        assert await drain(team) == ["for the person"]

        status = await tools.team_status()
        assert (status["you"], status["tasks"][0]["giver"]) == (CLIENT, CLIENT)
        assert status["questions"] == [{"id": early["id"], "member": "dev", "status": "succeeded"}]


async def test_a_client_opens_no_gate_and_approves_no_request(path):
    members = {
        "dev": puppet(careful, permissions="forward"),
        "ops": Member(puppet(), gated=True),
        "hidden": puppet(),
    }
    async with host(path, **members) as team, connect(path, members=["dev", "ops"]) as tools:
        assert not {"answer_request", "report"} & await tools.names()
        held = await tools.dispatch_task(to="ops", prompt="deploy")
        await tools.dispatch_task(to="dev", prompt="clean up")
        while not (requests := (await team.status()).requests):  # noqa: ASYNC110
            await trio.sleep(0.01)
        for id, why in [(held["id"], "only a person"), (requests[0].id, "waits for an answer")]:
            request = {"verb": "answer", "from": CLIENT, "id": id, "answer": "yes"}
            with pytest.raises(InputError, match=why):
                await trio.to_thread.run_sync(call, path, request)
        assert "person's leave" in await tools.refusal("ask_member", to="ops", question="deploy")
        assert "person's leave" in await tools.refusal("send_mail", to="ops", text="deploy")

        status = await tools.team_status()
        assert [member["address"] for member in status["members"]] == ["dev", "ops"]
        assert (status["requests"], status["tasks"][0]["state"]) == ([], "gated")
        for tool, text in [
            ("ask_member", "question"),
            ("send_mail", "text"),
            ("dispatch_task", "prompt"),
        ]:
            assert "lets you reach dev, ops" in await tools.refusal(
                tool, to="hidden", **{text: "x"}
            )
        await tools.cancel_task(id=held["id"])
        assert (await team.status()).gates == ()


async def test_a_server_that_claims_to_be_a_member_is_known_by_its_process(path):
    async with connect(path, "dev") as tools:
        assert await tools.names() == set(_team_server.TOOLS)
        assert "does `supervisor serve` run?" in await tools.refusal("team_status")
        async with host(path, dev=puppet()):
            assert "cannot act as 'dev'" in await tools.refusal("team_status")


async def test_long_mail_comes_in_pages_and_is_acknowledged_only_at_its_end(path):
    texts = ["a" * 15_000, "b" * 9_000, "c" * 50_000]
    async with host(path, dev=puppet()) as team, connect(path) as tools:
        for text in texts:
            await team.mail(CLIENT, text)
        pages = [await tools.read_mail()]
        while (page := pages[-1])["mail"]:
            assert (page["batch"] is None) != (page["next_offset"] is None)
            pages.append(
                await tools.read_mail(
                    offset=page["next_offset"] or 0, acknowledge=page["batch"] or 0
                )
            )
        assert "skip unread mail" in await tools.refusal("read_mail", acknowledge=1, offset=1)
    read = ["".join(message["text"] for message in page["mail"]) for page in pages]
    assert "".join(read) == "".join(texts)
    assert max(map(len, read)) == PAGE


async def test_a_team_that_ends_in_mid_question_leaves_its_asker_the_id(path, tmp_path):
    asked = trio.Event()

    async def worker(ctx):
        if not asked.is_set():
            asked.set()
            await trio.sleep_forever()
        return "forty-two"

    async def serve(until, task_status):
        async with (
            open_supervisor(store=tmp_path / "store.db") as supervisor,
            open_team(supervisor, {"dev": puppet(worker)}, socket=path),
        ):
            task_status.started()
            await until()

    async def the_asker_waits():
        await asked.wait()
        await waiting.wait()

    class Watched(TeamTools):
        async def get_answer(self, id: str, context: Context, wait: float = -1) -> Answer:
            waiting.set()
            return await super().get_answer(id, context, wait)

    waiting = trio.Event()
    server = make_server("", Watched(path, CLIENT).tools())
    with trio.fail_after(120):
        async with Client(server) as client:
            tools = Tools(client)
            async with trio.open_nursery() as nursery:
                await nursery.start(serve, the_asker_waits)
                why = await tools.refusal("ask_member", to="dev", question="how many?", wait=-1)
            id = re.search(r"get_answer with the id (\S+)", why)[1]
            async with trio.open_nursery() as nursery:
                await nursery.start(serve, trio.sleep_forever)
                assert (await tools.get_answer(id=id))["text"] == "forty-two"
                nursery.cancel_scope.cancel()
