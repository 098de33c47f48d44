"""The page, against a live run."""

import signal
import subprocess
import sys

import trio
from playwright.sync_api import expect

from supervisor.agents import AgentError, Function
from supervisor.testing import Scripted, call, crash, hang, say, spend
from tests.browser.support import button, expect_state, open_job

MARKUP = '<script>alert(1)</script><img src=x onerror="alert(2)">'


def test_a_hang_is_seen_to_be_stopped_and_the_reason_can_be_read(page, live):
    go = trio.Event()
    fetch = {"tool": "fetch", "kind": "web"}

    async def wait(_):
        await go.wait()

    steps = wait, hang("dead mirror", **fetch), crash(), say("I used the cache.")
    live.start("site", Scripted(*steps))
    open_job(page, live, "site")
    expect(page.get_by_text("No calls yet.")).to_be_visible()
    live.call(go.set)
    expect(page.locator(".took")).to_contain_text("running")
    button(page, "Stopped at").click()
    why = page.get_by_role("region", name="Explanation")
    expect(why).to_contain_text("It showed no sign of work")
    for name, value in {
        "Deadline": "2 s (cold start)",
        "Floor": "0.5 s",
        "Ceiling": "1 min",
        "State": "idle",
        "Reason": "The mirror has been silent since it connected.",
    }.items():
        expect(why.locator(f"dt:text-is('{name}') + dd")).to_contain_text(value)
    expect_state(page, "succeeded")
    expect(page.locator(".row.event")).to_contain_text("Retried attempt 2 of 3")
    expect(page.locator("figure circle.bad")).to_have_count(1)

    page.reload()  # the address holds the choice
    expect(why).to_contain_text("The mirror has been silent")
    page.get_by_role("link", name="Tools").click()
    page.locator("figure circle").click()
    expect(why).to_contain_text("dead mirror")


def test_a_call_is_approved_and_a_question_answered_by_keyboard(page, live):
    async def agent(ctx):
        with ctx.tool_call("shell", command="make deploy") as deploy:
            assert await deploy.permit()
        return await ctx.ask("Which region?")

    async def noisy(ctx):
        while True:
            ctx.spend(cost=0.01)
            await trio.sleep(0.05)

    live.start("noisy", noisy)
    run = live.start("deploy", Function(agent, permissions="ask"))
    page.goto(live.url)
    expect(page.locator(".request")).to_contain_text("make deploy")
    expect(page.locator("tbody a").first).to_have_text("deploy")
    expect(page).to_have_title("(1) supervisor")

    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(10):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                return
        raise AssertionError("Tab does not reach it")

    tab_to(button(page, "Approve"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Your answer"))
    page.keyboard.type("jakarta / south", delay=80)  # while the page is redrawn round it
    page.keyboard.press("Enter")
    assert live.run(run.wait).text == "jakarta / south"

    expect(page.locator("tbody a").first).to_have_text("noisy")
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("deploy")
    expect(page.locator(".row .label")).to_be_visible()
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".why")).to_contain_text("make deploy")
    page.keyboard.press("Escape")
    expect(page.locator(".why")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(page.locator("h1")).to_have_text("Nothing needs you")


def test_the_page_reconnects_and_has_missed_nothing(page, live):
    go = trio.Event()

    async def agent(ctx):
        ctx.say("Before. ")
        with ctx.tool_call("wait"):
            await go.wait()
        with ctx.tool_call("next"):
            ctx.say("Meanwhile.")

    run = live.start("story", agent)
    open_job(page, live, "story")
    expect(page.locator(".transcript")).to_have_text("Before.")
    live.set_network(up=False)
    expect(page.get_by_role("status")).to_have_text("Reconnecting")
    live.call(go.set)
    live.run(run.wait)
    live.run(live.start("another", Scripted(say("Done."))).wait)
    live.set_network(up=True)
    expect_state(page, "succeeded")
    expect(page.locator(".transcript")).to_have_text("Before. Meanwhile.")
    expect(page.locator(".row .bar.good")).to_have_count(2)
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("tbody a")).to_have_text(["another", "story"])
    live.call(live.finish.set)
    expect(page.get_by_role("status")).to_have_text("Finished")


def test_markup_from_an_agent_is_shown_as_text(page, live):
    async def agent(ctx):
        ctx.say(f"{MARKUP} \u202egnp.exe")
        with ctx.tool_call(MARKUP, command=MARKUP) as made:
            await made.permit()
            made.result = MARKUP
        raise AgentError("rejected", MARKUP)

    live.start(MARKUP, Function(agent, permissions="ask"), prompt=MARKUP)
    open_job(page, live, MARKUP)
    expect(page.locator(".request pre")).to_have_text(MARKUP)
    button(page, "Approve").click()
    expect(page.locator(".banner")).to_have_text(MARKUP)
    page.locator(".row .label").first.click()
    expect(page.locator(".why pre")).to_have_text([MARKUP, MARKUP])
    expect(page.locator(".transcript")).to_have_text(f"{MARKUP} \ufffdgnp.exe")
    expect(page.locator("figcaption strong")).to_have_text(MARKUP)
    expect(page.locator("#app script, #app img")).to_have_count(0)


def test_more_time_stop_cancel_and_retry(page, live):
    live.start("stuck", Scripted(hang("first"), hang("second"), say("At last.")))
    open_job(page, live, "stuck")
    page.locator(".row .label").click()
    button(page, "Give it 2 min 15 s more").click()
    expect(button(page, "Extended at")).to_be_visible()
    button(page, "Stop call").click()
    button(page, "Confirm: stop call").click()
    expect(page.locator(".took")).to_contain_text(["stopped", "running"])
    button(page, "Cancel job").click()
    button(page, "Confirm: cancel job").click()
    expect_state(page, "cancelled")
    button(page, "Retry job").click()
    expect_state(page, "succeeded")
    expect(page.locator(".transcript")).to_have_text("At last.")


def test_a_message_reaches_a_conversation(page, live):
    async def echo(ctx):
        return ctx.prompt.upper()

    live.run(lambda: live.supervisor.conversation("a/b c", agent=echo))
    page.goto(live.url)
    page.get_by_role("link", name="a/b c").click()
    page.get_by_role("textbox").fill("hello")
    button(page, "Send").click()
    expect(page.get_by_role("textbox")).to_have_value("")
    page.locator("tbody a").click()
    expect(page.locator(".transcript")).to_contain_text("HELLO")


def test_nothing_overflows_a_phone(page, live):
    long = "x" * 300
    steps = spend(cost=1234.5), say(long), call(long, 0), call(long, needs_permission=True)
    live.start(long, Scripted(*steps, permissions="ask"), prompt=long)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(live.url)
    for target in ("tbody a", ".row .label", ".why"):
        expect(page.locator(target).first).to_be_visible()
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        page.locator(target).first.click()


def test_the_demo(page):
    command = [sys.executable, "-m", "supervisor", "demo", "--ui"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            page.goto(demo.stderr.readline().removeprefix("Live view: ").strip())
            page.get_by_role("link", name="demo", exact=True).first.click()
            button(page, "Stopped at").click(timeout=60_000)
            expect(page.locator(".why")).to_contain_text("It is deadlocked")
            page.get_by_role("link", name="Overview").click()
            button(page, "Approve").click(timeout=60_000)
            expect(page.locator("tbody .badge")).to_have_text(["succeeded"] * 2)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 130
    expect(page.get_by_role("status")).to_have_text("Finished")
