"""The page shows what matters."""

import subprocess
import time

import trio
import trio.lowlevel
from playwright.sync_api import expect

from supervisor import Job
from supervisor._runtime.record import HEARTBEAT
from supervisor._store import activity
from supervisor.agents import AgentError, Function
from supervisor.batch import BatchSettings, run_batch
from supervisor.team import Member, open_team
from supervisor.testing import Scripted, call, fail, hang, say, spend, stall
from tests.browser.support import (
    button,
    choose_job,
    cli,
    expect_eventually,
    expect_state,
    open_job,
    record,
    row_of,
    served,
    with_view,
)

DONE = Scripted(say("Done."))


def test_a_late_call_is_shown_with_its_diagnosis(page, live):
    live.start("polls", Scripted(hang("./poll.sh", looks="doubtful")))
    live.start("locked", Scripted(hang("cargo build", looks="waiting")))
    page.goto(live.url)
    expect(page.locator("h1")).to_have_text("1 job that may be hung")
    cards = page.locator(".late article")
    expect(cards.filter(has_text="./poll.sh")).to_contain_text("Doubtful: ")
    expect(cards.filter(has_text="cargo build")).to_contain_text("held by pid 2 (holder)")


def test_silent_agents_and_checks_are_pointed_out_and_those_that_speak_are_not(
    page, live, monkeypatch
):
    monkeypatch.setattr(activity, "SILENT_FOR", HEARTBEAT + 3)
    live.start("mute", Scripted(stall()))
    live.start("mute-check", DONE, check="sleep 99")
    live.start("talks", talker)
    live.start("talking-check", DONE, check="seq 99 | while read n; do echo $n; sleep 1; done")
    page.goto(live.url)
    expect(page.locator("h1")).to_have_text("Nothing needs you")
    expect(page.locator("h1")).to_have_text("2 jobs gone silent")
    expect(row_of(page, "mute")).to_contain_text("No news for")
    expect(row_of(page, "mute-check")).to_contain_text("the check is running")
    expect(row_of(page, "talks").locator(".badge")).to_have_text("working")
    expect(row_of(page, "talking-check").locator(".badge")).to_have_text("being checked")


async def talker(ctx):
    while True:
        ctx.say("Still here. ")
        await trio.sleep(1)


def test_a_batch_that_is_held_for_disk_space_needs_you_and_counts_no_earlier_one(page, live):
    earlier = [Job("Go", id="old", agent=Scripted(spend(cost=7), fail("rejected")))]
    live.run(lambda: run_batch(live.supervisor, earlier, name="earlier"))
    live.start_batch("night", [Job("Go", id="new", agent=DONE)], min_disk_mb=1e12)
    expect_eventually(lambda: "No new job starts" in cli("status", "--store", live.store))
    page.goto(live.url)
    expect(page.locator("h1")).to_have_text("1 batch held back")
    expect(page.locator(".title")).to_contain_text("0 of 1 job done \u00b7 cost $0.00")
    expect(page.locator("tbody a")).to_have_text(["new"])


def test_a_pause_is_shown_with_its_reason_and_its_end(page, live):
    outage = fail("provider", "You have reached your limit.", resets_at=time.time() + 3000)
    live.start_batch("night", [Job("Go", id="job", agent=Scripted(outage))])
    page.goto(live.url)
    expect(page.locator("h1")).to_have_text("1 job paused")
    banner = page.locator(".banner", has_text="next tried at")
    expect(banner).to_contain_text("You have reached your limit.")
    expect(banner).to_contain_text(" min")


def test_an_exact_name_comes_first_in_a_search(page, tmp_path):
    async def story(supervisor):
        for number in range(1, 200):
            await supervisor.run(Job("Go", id=f"job-{number}", agent=DONE))

    with served(record(tmp_path / "s.db", story)) as url:
        page.goto(url)
        expect(page.locator(".title")).to_contain_text("199 of 199")
        page.get_by_role("searchbox").fill("job-1")
        expect(page.locator("tbody a").first).to_have_text("job-1")


def test_a_conversation_shows_its_answers_and_mail_to_the_person_appears(page, tmp_path):
    async def story(supervisor):
        async def worker(ctx):
            await team.acting_as("worker").mail("person", "The disk is nearly full.")
            return "I have looked."

        async with open_team(supervisor, {"worker": Member(worker)}) as team:
            await (await team.say("worker", "Look round")).wait()

    with served(record(tmp_path / "s.db", story)) as url:
        page.goto(url)
        expect(page.locator("h1")).to_have_text("1 message for you")
        expect(page.locator(".mail")).to_contain_text("From workerThe disk is nearly full.")
        page.get_by_role("link", name="team/worker").click()
        expect(page.locator(".answers")).to_contain_text("I have looked.")


def test_a_stopped_call_says_why_and_failed_calls_can_be_found(page, tmp_path):
    async def story(supervisor):
        first = hang("./deadlock", looks="stuck"), call("make", fails=True)
        rest = [call(f"step {number}") for number in range(498)]
        await supervisor.run(Job("Go", id="long", agent=Scripted(*first, *rest, say("Done."))))

    with served(record(tmp_path / "s.db", story)) as url:
        page.goto(url)
        choose_job(page, "long")
        expect(page.locator(".row .reason")).to_contain_text("Nothing can wake it")
        button(page, "Only the 2 calls that failed").click()
        expect(page.locator(".timeline li .label")).to_contain_text(["./deadlock", "make"])
        expect(page.locator(".timeline li")).to_have_count(2)


def test_output_keeps_its_lines_and_loses_its_colour_codes(page, live):
    check = r"printf '\033[31mFAILED\033[0m one\nFAILED two\n'; exit 1"
    live.finish_job("checked", DONE, check=check, attempts=1)
    open_job(page, live, "checked")
    expect_state(page, "failed")
    assert page.locator("pre.check").inner_text().splitlines() == ["FAILED one", "FAILED two"]
    assert "\ufffd" not in page.locator("main").inner_text()

    async def broken(_):
        await trio.lowlevel.checkpoint()
        raise ValueError("no such region")

    live.finish_job("broken", broken, attempts=1)
    page.get_by_role("link", name="Overview").click()
    choose_job(page, "broken")
    expect(page.locator(".transcript")).to_contain_text("Traceback")
    assert (
        '    raise ValueError("no such region")' in page.locator("main").inner_text().splitlines()
    )


def test_a_batch_that_has_ended_gives_the_command_that_reopens_it(page, tmp_path):
    config = tmp_path / "config.toml"
    wait = "until [ -e go ]; do sleep 0.1; done; echo Done"
    config.write_text(f'[agents.sh]\nkind = "command"\ncommand = ["/bin/sh", "-c", "{wait}"]')
    (tmp_path / "jobs.jsonl").write_text('{"id": "a", "prompt": "Go", "agent": "sh"}')
    store = tmp_path / "my night.db"
    batch = ["batch", "jobs.jsonl", "--config", config, "--store", store, "--ui"]
    with with_view(*batch, cwd=tmp_path) as (_, url):
        page.goto(url)
        expect(page.locator("tbody .badge")).to_have_text("working")
        (tmp_path / "go").touch()
        expect(page.get_by_role("status")).to_have_text("Finished")
        expect(page.locator("tbody .badge")).to_have_text("succeeded")
        expect(page.locator(".notice code")).to_have_text(f"supervisor ui --store '{store}'")


def test_agents_are_compared_live_and_in_the_report(page, tmp_path):
    async def good(ctx):
        await trio.sleep(30)
        ctx.spend(input=900, cost=0.25)

    async def bad(_):
        raise AgentError("rejected", "No.")

    agents = {agent.__name__: Function(agent, name=agent.__name__) for agent in (good, bad)}
    jobs = [
        Job("Go", id=f"{task}@{name}", agent=agent, trial_of=task)
        for task in "ab"
        for name, agent in agents.items()
    ]
    store = record(tmp_path / "s.db", lambda supervisor: run_batch(supervisor, jobs, name="trial"))
    cli("report", "--html", "-o", tmp_path / "report.html", "--store", store)
    with served(store) as url:
        for address in (url, (tmp_path / "report.html").as_uri()):
            page.goto(address)
            first, second = (page.locator(".agents tbody tr").nth(n) for n in (0, 1))
            expect(first.locator("*")).to_have_text(
                ["good", "2 of 2", "0:30", "1,800", "$0.50", "0"]
            )
            expect(second).to_contain_text("bad0 of 2")


def test_a_jobs_page_has_its_diff_and_its_checks_output(page, live, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "index.html").write_text("<p>old</p>\n")
    identity = "-c user.name=Test -c user.email=test@example.com"
    commit = f"git init -q && git add . && git {identity} commit -qm First"
    subprocess.run(commit, shell=True, cwd=project, check=True)

    async def editor(ctx):
        await trio.Path(ctx.cwd, "index.html").write_text("<p>new</p>\n")
        return "Edited."

    job = Job("Edit", id="edit", agent=editor, cwd=project, check="echo 3 passed")
    settings = BatchSettings(worktrees=True)
    live.run(lambda: run_batch(live.supervisor, [job], name="night", settings=settings))
    cli("report", "--html", "-o", tmp_path / "report.html", "--store", live.store)
    for address in (live.url, (tmp_path / "report.html").as_uri()):
        page.goto(address)
        choose_job(page, "edit")
        expect(page.locator(".diff .added").last).to_have_text("+<p>new</p>")
        expect(page.locator(".diff .removed").last).to_have_text("-<p>old</p>")
        expect(page.locator("pre.check")).to_contain_text("3 passed")
