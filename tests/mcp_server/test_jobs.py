"""The tools for jobs, through the official client, with the server in this process."""

import shutil
import subprocess
from contextlib import asynccontextmanager

import pytest
import trio
from mcp import Client

from supervisor import Job, open_supervisor
from supervisor._batch.settings import BatchSettings
from supervisor._mcp.grant import Grant
from supervisor._mcp.job_tools import JobTools
from supervisor._mcp.jobs import ClientJobs
from supervisor._mcp.results import PAGE
from supervisor._mcp.server import make_server
from supervisor._runtime.supervisor import runner_of
from supervisor.agents import Command
from tests.conversations.support import puppet
from tests.mcp_server.support import Tools


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def serve(tmp_path, project):
    @asynccontextmanager
    async def serve(agent=None, *, setup=None, **given):
        grant = Grant(**{"agents": {"a": agent or puppet()}, "directories": [project], **given})
        async with (
            open_supervisor(store=tmp_path / "store.db") as supervisor,
            trio.open_nursery() as nursery,
        ):
            jobs = ClientJobs(runner_of(supervisor), nursery, grant, BatchSettings(setup=setup))
            server = make_server("", JobTools(jobs).tools(), jobs.store.secrets)
            async with Client(server) as client:
                yield Tools(client)
            nursery.cancel_scope.cancel()

    return serve


async def make_repository(project):
    script = "git init -q; git -c user.name=a -c user.email=a@b commit -qm one --allow-empty"
    await trio.run_process(["sh", "-c", script], cwd=project, stderr=subprocess.DEVNULL)


async def test_a_wait_is_not_the_limit_of_the_job(autojump_clock, serve):
    progress = []

    async def note(count, total, message):
        progress.append((count, message))

    async with serve() as tools:
        began = trio.current_time()
        id = (await tools.start_job(prompt="30 s", wait=0))["id"]
        assert trio.current_time() == began
        early = await tools.wait_for_job(id=id, wait=2)
        assert (early["status"], early["done"], early["text"]) == ("working", False, "on it")
        final = await tools.wait_for_job(id=id, wait=-1, progress=note)
        assert (final["status"], final["done"], final["text"]) == ("succeeded", True, "did 30 s")
    assert progress == [(count, f"{id} is working. on it") for count in range(1, 6)]
    async with serve() as tools:
        assert await tools.wait_for_job(id=id) == final
        [listed] = (await tools.list_jobs())["jobs"]
        assert (listed["id"], listed["status"], listed["prompt"]) == (id, "succeeded", "30 s")


async def test_a_job_outlives_a_call_that_its_client_gives_up(autojump_clock, serve):
    async with serve() as tools:
        with trio.move_on_after(3):
            await tools.start_job(prompt="30 s", wait=-1)
        [listed] = (await tools.list_jobs())["jobs"]
        assert (await tools.wait_for_job(id=listed["id"]))["text"] == "did 30 s"


async def test_the_next_server_resumes_a_job_when_it_is_waited_for(
    autojump_clock, serve, monkeypatch
):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    agent = puppet()
    async with serve(agent) as tools:
        id = (await tools.start_job(prompt="30 s for postgres", wait=5))["id"]
    async with serve(agents={"b": agent}) as tools:
        assert "gives you the agents b" in await tools.refusal("wait_for_job", id=id)
    async with serve(agent) as tools:
        assert (await tools.show_job(id=id))["status"] == "interrupted"
        assert (await tools.wait_for_job(id=id))["text"] == "did 30 s for [secret]"
    assert [launch.resume for launch in agent.life.launches] == [None, "history-1"]
    assert agent.life.messages[-1].task == "30 s for postgres"


async def test_a_second_server_follows_a_running_job_and_does_not_run_it(autojump_clock, serve):
    agent = puppet()
    async with serve(agent) as first, serve(agent) as second:
        id = (await first.start_job(prompt="30 s", wait=1))["id"]
        assert (await second.wait_for_job(id=id))["text"] == "did 30 s"
    assert len(agent.life.launches) == 1


async def test_a_client_gets_only_what_the_config_gives(autojump_clock, serve, project, tmp_path):
    (project / "inner").mkdir()
    (project / "link").symlink_to(tmp_path)
    (tmp_path / "project-two").mkdir()
    agent = puppet(permissions="deny")
    async with open_supervisor(store=tmp_path / "store.db") as supervisor:
        await supervisor.run(Job("private", agent=puppet(), id="other", cwd=project))
    async with serve(agent, jobs=1) as tools:
        for directory in ("..", "link", "~", "/", "../project-two"):
            why = await tools.refusal("start_job", prompt="x", directory=directory)
            assert "gives you the directories" in why
        assert "gives you the agents" in await tools.refusal("start_job", prompt="x", agent="codex")
        assert "no such directory" in await tools.refusal("start_job", prompt="x", directory="no")
        assert "empty" in await tools.refusal("start_job", prompt=" ")
        for tool in ("wait_for_job", "show_job", "diff_job", "cancel_job"):
            assert "no job named" in await tools.refusal(tool, id="other")
        assert agent.life.launches == []

        id = (await tools.start_job(prompt="30 s", directory="inner", wait=1))["id"]
        assert agent.life.launches[0].cwd == str(project / "inner")
        assert "1 jobs at once" in await tools.refusal("start_job", prompt="x")
        assert (await tools.cancel_job(id=id))["status"] == "cancelled"
        assert (await tools.wait_for_job(id=id))["status"] == "cancelled"
    async with serve(directories=[tmp_path / "project-two"]) as tools:
        assert await tools.list_jobs() == {"jobs": []}
        assert "no job named" in await tools.refusal("show_job", id=id)


async def test_a_long_answer_comes_in_pages(autojump_clock, serve):
    whole = "".join(f"{number} é\n" for number in range(7000))

    async def talker(ctx):
        with ctx.tool_call("shell", kind="shell", command="x" * 50_000):
            pass
        return whole

    async with serve(puppet(talker)) as tools:
        pages = [await tools.start_job(prompt="y" * 50_000)]
        while offset := pages[-1]["next_offset"]:
            pages.append(await tools.wait_for_job(id=pages[0]["id"], offset=offset))
        assert len(str([await tools.show_job(id=pages[0]["id"]), await tools.list_jobs()])) < 5000
    assert "".join(page["text"] for page in pages) == whole
    assert max(len(page["text"]) for page in pages) == PAGE


@pytest.mark.parametrize(("supervised", "done"), [(False, True), (True, False)])
async def test_a_supervised_client_never_waits_until_it_looks_hung(
    autojump_clock, serve, monkeypatch, supervised, done
):
    if supervised:
        monkeypatch.setenv("SUPERVISOR_MARK_outer", "1")
    async with serve() as tools:
        assert (await tools.start_job(prompt="100 s", wait=-1))["done"] == done


@pytest.mark.slow
async def test_a_job_in_a_worktree_leaves_a_diff(serve, project):
    writer = Command(command=["sh", "-c", "seq 9000 > new.txt; echo written"])
    async with serve(writer) as tools:
        assert "git" in await tools.refusal("start_job", prompt="x", worktree=True)
        await make_repository(project)
        id = (await tools.start_job(prompt="write", worktree=True, wait=-1))["id"]
        pages = [await tools.diff_job(id=id)]
        while offset := pages[-1]["next_offset"]:
            pages.append(await tools.diff_job(id=id, offset=offset))
    assert (pages[0]["files"], pages[0]["added"], len(pages)) == (1, 9000, 3)
    added = "".join(f"+{number}\n" for number in range(1, 9001))
    assert "".join(page["text"] for page in pages).endswith(added)
    assert not (project / "new.txt").exists()

    async with serve(writer, setup="echo no compiler; exit 3") as tools:
        failed = await tools.start_job(prompt="write", worktree=True, wait=-1)
        assert (failed["status"], "setup" in failed["cause"]) == ("failed", True)
    async with serve(writer, setup="sleep 600") as tools:
        id = (await tools.start_job(prompt="write", worktree=True, wait=0.5))["id"]
        assert (await tools.cancel_job(id=id))["status"] == "cancelled"
        id = (await tools.start_job(prompt="write", worktree=True, wait=0.5))["id"]
    async with serve(writer) as tools:
        assert (await tools.wait_for_job(id=id, wait=-1))["text"] == "written"
    assert not (project / "new.txt").exists()


async def test_an_argument_that_a_tool_lacks_is_refused(autojump_clock, serve):
    agent = puppet()
    async with serve(agent) as tools:
        why = await tools.refusal("start_job", prompt="x", cwd="inner")
        assert "no argument 'cwd'; it takes prompt, agent, directory" in why
        assert agent.life.launches == []
        assert await tools.list_jobs(wait_for_previous=True) == {"jobs": []}


async def test_a_refusal_is_masked_and_short(autojump_clock, serve, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "open-sesame")
    async with serve() as tools:
        for directory in ("/open-sesame", "open-sesame/" + "x" * 50_000):
            why = await tools.refusal("start_job", prompt="x", directory=directory)
            assert ("[secret]" in why, "sesame" in why, len(why) < 2200) == (True, False, True)


async def test_a_wait_to_the_end_takes_over_from_a_server_that_closes(autojump_clock, serve):
    agent = puppet()

    async def first_server(task_status):
        async with serve(agent) as tools:
            task_status.started((await tools.start_job(prompt="30 s", wait=0))["id"])
            await trio.sleep(10)

    async with serve(agent) as tools, trio.open_nursery() as nursery:
        id = await nursery.start(first_server)
        answer = await tools.wait_for_job(id=id, wait=-1)
    assert (answer["status"], answer["text"]) == ("succeeded", "did 30 s")
    assert len(agent.life.launches) == 2


async def test_no_job_resumes_through_a_link_that_has_replaced_its_directory(
    autojump_clock, serve, project, tmp_path
):
    (project / "inner").mkdir()
    agent = puppet()
    async with serve(agent) as tools:
        id = (await tools.start_job(prompt="30 s", directory="inner", wait=1))["id"]
    (project / "inner").rmdir()
    (project / "inner").symlink_to(tmp_path)
    async with serve(agent) as tools:
        assert "gives you the directories" in await tools.refusal("wait_for_job", id=id)
    assert len(agent.life.launches) == 1


@pytest.mark.slow
async def test_a_patch_that_masking_shrinks_is_read_to_its_end(serve, project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "/run/keys/" + "k" * 190)  # A path holds no job, but is masked.
    await make_repository(project)
    writer = Command(command=["sh", "-c", "(yes $API_TOKEN | head -n 2500; echo end) > f; echo ok"])
    async with serve(writer) as tools:
        id = (await tools.start_job(prompt="write", worktree=True, wait=-1))["id"]
        first = await tools.diff_job(id=id)
        second = await tools.diff_job(id=id, offset=first["next_offset"])
    assert (first["text"] + second["text"]).endswith("+[secret]\n" * 2500 + "+end\n")
    assert second["next_offset"] is None


@pytest.mark.slow
async def test_a_job_that_cannot_resume_keeps_what_it_had_spent(serve, project):
    async def worker(ctx):
        with ctx.tool_call("build"):
            ctx.say("begun")
            begun.set()
            await trio.sleep_forever()

    begun = trio.Event()
    await make_repository(project)
    async with serve(puppet(worker)) as tools:
        id = (await tools.start_job(prompt="build", worktree=True, wait=0))["id"]
        await begun.wait()
    shutil.rmtree(project / ".git")
    async with serve(puppet(worker)) as tools:
        assert (await tools.wait_for_job(id=id, wait=-1))["status"] == "failed"
        assert (await tools.show_job(id=id))["calls"] == 1


@pytest.mark.slow
async def test_another_server_cancels_a_job_whose_setup_still_runs(serve, project):
    await make_repository(project)
    agent = puppet()
    async with serve(agent, setup="sleep 600") as first, serve(agent) as second:
        id = (await first.start_job(prompt="write", worktree=True, wait=0.5))["id"]
        assert (await second.cancel_job(id=id))["status"] == "cancelled"
    assert agent.life.launches == []
