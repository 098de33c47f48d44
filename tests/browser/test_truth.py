"""The page never claims what is not so."""

import json
import re
import signal
from contextlib import nullcontext

import pytest
import trio
from playwright.sync_api import expect

from supervisor import Job
from supervisor.agents import AgentError, Function
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, crash, fail, hang, say, spend, stall
from tests.browser.support import (
    button,
    choose_job,
    cli,
    expect_state,
    fact,
    open_job,
    record,
    row_of,
    served,
    with_view,
)

DONE = Scripted(say("Done."))
FOR_EVER = Scripted(stall())
SECONDS_TO_NOTICE = 10_000  # in milliseconds


def expect_unknown(page):
    expect(page).to_have_title("(unknown) supervisor", timeout=SECONDS_TO_NOTICE)
    expect(page.locator("tbody .badge").first).to_have_text("unknown")
    expect(page.locator("tbody .badge", has_text="working")).to_have_count(0)
    expect(button(page, "Running")).to_have_count(0)
    expect(page.get_by_role("status")).to_be_in_viewport()
    expect(page.get_by_role("status")).to_have_text("Reconnecting")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_jobs_read_unknown_when_their_supervisor_dies_or_freezes(page, tmp_path, ending):
    config = tmp_path / "config.toml"
    config.write_text('[agents.slow]\nkind = "command"\ncommand = ["/bin/sh", "-c", "sleep 99"]')
    run = ["run", "Wait", "--agent", "slow", "--config", config, "--store", tmp_path / "s.db"]
    with with_view(*run, "--ui") as (process, url):
        page.goto(url)
        expect(page.locator("tbody .badge")).to_have_text("working")
        process.send_signal(ending)
        expect_unknown(page)


def test_a_link_that_silently_drops_is_noticed_wherever_one_has_scrolled(page, live):
    for number in range(60):
        live.start(f"job-{number}", FOR_EVER)
    page.goto(live.url)
    page.locator("tbody tr").nth(59).scroll_into_view_if_needed()
    live.is_silent = True
    expect_unknown(page)
    live.is_silent = False
    expect(page.locator("tbody .badge").first).to_have_text("working")
    expect(page).to_have_title("supervisor")


def test_a_quiet_link_that_is_healthy_stays_live(page, live):
    live.start("quiet", FOR_EVER)
    page.goto(live.url)
    expect(page.get_by_role("status")).to_have_text("Live")
    for _ in range(18):
        page.wait_for_timeout(500)
        assert page.title() == "supervisor"


def test_an_interrupted_batch_counts_only_what_was_done(page, live):
    jobs = [Job("Do it", id=f"j{n}", agent=DONE if n < 6 else FOR_EVER) for n in range(300)]
    interrupt = live.start_batch("night", jobs, jobs=2)
    page.goto(live.url)
    expect(button(page, "Running")).to_have_text("Running2")
    expect(page.locator(".title")).to_contain_text("6 of 300 jobs done")
    interrupt()
    expect(button(page, "Need a look")).to_have_text("Need a look2")
    expect(page.locator(".title")).to_contain_text("6 of 300 jobs done")


def failing_at_first(kind="rejected", times=1):
    runs = []

    async def agent(ctx):
        runs.append(ctx.prompt)
        if len(runs) <= times:
            raise AgentError(kind, "It went wrong.")
        return "Mended."

    return agent, runs


def test_a_retry_in_a_batch_runs_and_the_old_run_links_to_the_new(page, live):
    agent, runs = failing_at_first()
    live.start_batch("night", [Job("Try", id="a", agent=agent), Job("On", id="b", agent=FOR_EVER)])
    open_job(page, live, "a")
    button(page, "Retry job").click()
    expect(page.get_by_role("alert")).to_have_text("It will run again.")
    page.get_by_role("link", name="See its latest run").click()
    expect_state(page, "succeeded")
    assert len(runs) == 2


def expect_run_or_refusal(page, runs, reason):
    """A promise to run the job must be kept, and a refusal must give its reason."""
    alert = page.get_by_role("alert")
    expect(alert).to_have_text(re.compile(f"It will run again|{reason}"))
    if alert.text_content() == "It will run again.":
        page.get_by_role("link", name="See its latest run").click()
        expect_state(page, "succeeded")
    else:
        before = len(runs)
        page.wait_for_timeout(1500)
        assert len(runs) == before


def test_a_retry_in_a_halted_batch_runs_or_says_why_not(page, live):
    agent, runs = failing_at_first("login", times=2)
    live.start_batch("night", [Job("On", id="b", agent=FOR_EVER), Job("Try", id="a", agent=agent)])
    page.goto(live.url)
    expect(page.locator(".banner")).to_contain_text("halted")
    choose_job(page, "a")
    button(page, "Retry job").click()
    expect_run_or_refusal(page, runs, "starts nothing more")


def test_a_retry_as_its_batch_ends_runs_or_says_why_not(page, live):
    agent, runs = failing_at_first()
    go = trio.Event()

    async def last(_):
        await go.wait()

    live.start_batch("night", [Job("Try", id="a", agent=agent), Job("On", id="b", agent=last)])
    open_job(page, live, "a")
    button(page, "Retry job").click()
    live.call(go.set)
    expect_run_or_refusal(page, runs, "batch (has ended|is not running)")


def test_a_retry_after_a_job_that_failed_is_refused(page, live):
    go = trio.Event()

    async def first(_):
        await go.wait()
        raise AgentError("rejected", "No.")

    jobs = [
        Job("First", id="first", agent=first),
        Job("Second", id="second", agent=DONE, after="first"),
        Job("On", id="other", agent=FOR_EVER),
    ]
    live.start_batch("night", jobs)
    open_job(page, live, "second")
    button(page, "Cancel job").click()
    button(page, "Confirm: cancel job").click()
    expect_state(page, "cancelled")
    live.call(go.set)
    page.wait_for_timeout(500)
    button(page, "Retry job").click()
    expect(page.get_by_role("alert")).to_contain_text("comes after")


def test_a_second_batch_does_not_count_the_first(page, live):
    costly = Scripted(spend(cost=7), fail("rejected", "No."))
    live.run(lambda: run_batch(live.supervisor, [Job("A", id="a", agent=costly)], name="first"))
    live.start_batch("second", [Job("B", id="b", agent=Scripted(spend(cost=1), stall()))])
    page.goto(live.url)
    expect(page.locator(".title")).to_contain_text("0 of 1 job done \u00b7 cost $1.00")
    expect(page.locator("h1")).to_have_text("Nothing in this batch needs you")
    page.get_by_label("Batch").select_option("")
    expect(page.locator("h1")).to_have_text("1 job to look at")


def test_a_failure_that_a_later_run_mended_needs_no_look(page, live):
    live.finish_job("flaky", Scripted(fail("rejected", "No.")))
    page.goto(live.url)
    expect(page.locator("h1")).to_have_text("1 job to look at")
    live.finish_job("flaky", DONE)
    expect(page.locator("h1")).to_have_text("Nothing needs you")


def test_a_report_speaks_only_for_the_jobs_that_it_holds(page, tmp_path):
    async def story(supervisor):
        await supervisor.run(Job("Alone", id="alone", agent=Scripted(fail("rejected", "No."))))
        await run_batch(supervisor, [Job("A", id="a", agent=DONE)], name="night")

    report = tmp_path / "report.html"
    cli("report", "night", "--html", "-o", report, "--store", record(tmp_path / "s.db", story))
    page.goto(report.as_uri())
    expect(page.locator("h1")).to_have_text("Nothing in this batch needs you")
    expect(page.get_by_label("Batch").locator("option")).to_have_text(["night"])


def test_the_plots_show_the_estimates_that_the_cli_lists(page, tmp_path):
    async def story(supervisor):
        steps = [call("make", seconds) for seconds in (20, 30, 50, 60)]
        many = [call(f"ls ./{number}") for number in range(200)]
        await supervisor.run(Job("Build", id="build", agent=Scripted(*steps, *many, say("Done."))))

    store = record(tmp_path / "s.db", story)
    listed = cli("deadlines", "make", "--json", "--store", store).splitlines()
    [estimate] = [row for row in map(json.loads, listed) if row["command"] == "make"]
    minutes, seconds = divmod(round(estimate["deadline"]), 60)
    with served(store) as url:
        page.goto(url)
        choose_job(page, "build")
        expect(page.locator("figcaption").first).to_contain_text("the last 150 of 200 calls")
        page.get_by_role("link", name="Tools").click()
        choice = page.get_by_label("Command").locator("option", has_text="shell: make in")
        page.get_by_label("Command").select_option(choice.get_attribute("value"))
        caption = page.locator("figcaption")
        expect(caption).to_have_count(1)
        expect(caption).to_contain_text("4 calls \u00b7 median 40 s")
        expect(caption).to_contain_text(f"next deadline {minutes} min {seconds} s")


def test_attempts_agree_with_show_after_a_pause_and_a_crash(page, tmp_path):
    async def story(supervisor):
        agent = Scripted(call(), fail("provider", "Busy."), call(), crash(), call(), say("Done."))
        await supervisor.run(Job("Go", id="job", agent=agent))

    store = record(tmp_path / "s.db", story)
    assert "(2 attempts" in cli("show", "job", "--store", store)
    with served(store) as url:
        page.goto(url)
        choose_job(page, "job")
        expect(fact(page, "Attempts")).to_have_text("2")


def test_a_single_job_that_is_retried_keeps_its_timeline_in_order(page, live):
    steps = call("first", 1), fail("rejected", "No."), call("second", 0), say("Done.")
    live.finish_job("job", Scripted(*steps))
    open_job(page, live, "job")
    button(page, "Retry job").click()
    expect_state(page, "succeeded")
    rows = page.locator(".timeline li .label")
    expect(rows).to_contain_text(["first", "Gave up", "Retried", "second"])
    page.wait_for_timeout(500)
    attempts = fact(page, "Attempts").text_content()
    assert f"({attempts} attempt" in cli("show", "job", "--store", live.store)


def test_the_cost_is_that_of_status_with_runs_that_were_replaced(page, tmp_path):
    async def story(supervisor):
        for steps in ([spend(cost=3), fail("rejected")], [spend(cost=9.89), say("Done.")]):
            jobs = [Job("Go", id="a", agent=Scripted(*steps))]
            await run_batch(supervisor, jobs, name="night", rerun_failed=True)

    store = record(tmp_path / "s.db", story)
    assert "$12.89" in cli("status", "--store", store)
    cli("report", "--html", "-o", tmp_path / "report.html", "--store", store)
    with served(store) as url:
        for address in (url, (tmp_path / "report.html").as_uri()):
            page.goto(address)
            expect(page.locator(".title")).to_contain_text("1 of 1 job done \u00b7 cost $12.89")


def test_the_comparison_has_a_batchs_last_jobs(page, live):
    go = trio.Event()

    async def last(_):
        await go.wait()
        return "Done."

    agents = {"quick": Scripted(say("Done."), name="quick"), "slow": Function(last, name="slow")}
    jobs = [Job("Go", id=name, agent=agent, trial_of="task") for name, agent in agents.items()]
    live.start_batch("trial", jobs)
    page.goto(live.url)
    expect(page.locator(".agents tbody tr")).to_have_count(1)

    async def end_at_once():
        go.set()
        while any(handle.outcome is None for handle in live.supervisor._runner.running.values()):  # noqa: ASYNC110
            await trio.sleep(0.001)
        live.finish.set()

    live.run(end_at_once)
    expect(page.get_by_role("status")).to_have_text("Finished")
    expect(page.locator(".agents tbody tr")).to_contain_text(["quick1 of 1", "slow1 of 1"])


def test_a_page_that_was_seen_before_is_true_after_the_end(page, live):
    go = trio.Event()

    async def agent(ctx):
        with ctx.tool_call("build"):
            await go.wait()
        return "Done."

    run = live.start("job", agent)
    open_job(page, live, "job")
    expect(page.locator(".took")).to_contain_text("running")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".jobs")).to_be_visible()
    live.call(go.set)
    live.run(run.wait)
    live.call(live.finish.set)
    expect(page.get_by_role("status")).to_have_text("Finished")
    choose_job(page, "job")
    expect(page.locator(".row .bar.good")).to_have_count(1)
    expect(page.locator(".timeline")).not_to_contain_text("cut off", timeout=100)


def test_plots_follow_the_config_and_keep_a_command_that_many_calls_have_followed(page, tmp_path):
    async def story(supervisor):
        many = [call(f"ls ./{number}") for number in range(2_100)]
        steps = *[call("make", 4)] * 4, *many, say("Done.")
        await run_batch(supervisor, [Job("Go", id="a", agent=Scripted(*steps))], name="night")

    (config := tmp_path / "config.toml").write_text("[tools.shell]\nfloor = 19")
    store = record(tmp_path / "s.db", story)
    cli("report", "--html", "-o", tmp_path / "report.html", "--store", store, "--config", config)
    with served(store, "--config", config) as url:
        for address in (url, (tmp_path / "report.html").as_uri()):
            page.goto(address)
            page.get_by_role("link", name="Tools").click()
            plot = page.locator("figure", has_text="shell: make")
            expect(plot).to_contain_text("next deadline 19 s")
            expect(plot.locator("circle")).to_have_count(4)


@pytest.mark.parametrize("is_from_elsewhere", [False, True])
def test_a_row_names_the_current_call_and_not_a_server(page, live, is_from_elsewhere):
    server = hang("npm start", tool="fetch", looks="serving")
    live.start("site", Scripted(server, call("npm test", 99, looks="working"), say("Done.")))
    with served(live.store) if is_from_elsewhere else nullcontext(live.url) as url:
        page.goto(url)
        expect(row_of(page, "site").locator("code")).to_have_text("shell: npm test")
        expect(page.locator("h1")).to_have_text("Nothing needs you")


def test_a_late_calls_card_counts_the_time_that_a_person_gave_it(page, live):
    live.start("slow", Scripted(hang("make", tool="fetch", looks="working")))
    page.goto(live.url)
    expect(page.locator("h1")).to_have_text("1 job past a deadline")
    button(page, "Give it").click()
    expect(page.locator(".late-call")).to_contain_text("a person has given it until 1 min")
    expect(page.locator("h1")).to_have_text("Nothing needs you")


def test_a_job_that_waits_for_its_next_attempt_says_so(page, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('[agents.bad]\nkind = "command"\ncommand = ["false"]\n[retry]\nbackoff = 99')
    run = ["run", "Go", "--agent", "bad", "--config", config, "--store", tmp_path / "s.db", "--ui"]
    with with_view(*run) as (_, url):
        page.goto(url)
        expect(page.locator("tbody .badge")).to_have_text("waiting to retry")
        expect(page.locator("td.latest")).to_contain_text("to go")
        assert "waits for its next attempt" in cli("status", "--store", tmp_path / "s.db")


def test_a_conversation_keeps_a_long_answer_and_a_message_whose_turn_failed(page, live):
    answer = "".join(f"{number:05} " for number in range(2_315)) + "ok"

    async def agent(ctx):
        if ctx.task == "Break it":
            raise AgentError("rejected", "I will not.")
        return answer

    chat = live.run(lambda: live.supervisor.conversation("chat", agent=agent))
    for text in ("Count", "Break it"):
        live.run(live.call(chat.send, text).wait)
    page.goto(live.url)
    page.get_by_role("link", name="chat").click()
    failed, counted = (page.locator(".answers article").nth(number) for number in (0, 1))
    expect(failed).to_have_text("Break itfailed I will not.")
    expect(counted).to_contain_text(f"[{len(answer) - 4_000} characters left out]")
    button(page, "Show all of it").click()
    expect(counted).to_have_text(f"Count{answer}")
    page.locator("tbody a").last.click()
    expect(page.locator(".transcript")).to_contain_text(answer)
