"""A click does what was meant, once."""

import trio
from playwright.sync_api import expect

from supervisor import Job
from supervisor.agents import Function
from supervisor.batch import run_batch
from supervisor.team import Member, open_team
from supervisor.testing import Scripted, call, hang, say, stall
from tests.browser.support import button, choose_job, expect_state, open_job, record, served


def asking_to_run(command):
    return Scripted(call(command, 0, needs_permission=True), say("Done."), permissions="ask")


async def asking_a_question(ctx):
    return await ctx.ask("Which region?")


def test_the_next_card_does_not_slide_under_the_pointer(page, live):
    harmless = live.start("harmless", asking_to_run("ls -l"))
    page.goto(live.url)
    button(page, "Approve").hover()
    harmful = live.start("harmful", asking_to_run("rm -r"))
    expect(page.locator(".request")).to_have_count(2)
    live.call(harmless.cancel)
    expect(page.locator(".request")).to_have_count(1)
    for wait in (0, 4500):
        page.wait_for_timeout(wait)
        page.mouse.down()
        page.mouse.up()
    page.wait_for_timeout(500)
    assert harmful.state == "waiting"
    button(page, "Approve").click()
    assert live.run(harmful.wait).status == "succeeded"


def test_the_end_of_a_long_command_is_in_sight_beside_approve(page, live):
    live.start("long", asking_to_run("echo harmless\n" * 200 + "x" * 900 + "; rm -r build"))
    page.goto(live.url)
    command = page.locator(".request pre")
    expect(command).to_contain_text("rm -r build")
    hidden = "node => [node.scrollHeight - node.clientHeight, node.scrollWidth - node.clientWidth]"
    assert command.evaluate(hidden) == [0, 0]
    box = command.bounding_box()
    assert 0 < button(page, "Approve").bounding_box()["y"] - box["y"] - box["height"] < 40


def test_a_double_click_confirms_nothing_and_extends_once(page, live):
    run = live.start("stuck", Scripted(hang(), say("Done.")))
    open_job(page, live, "stuck")
    page.locator(".row .label").click()
    button(page, "Give it").dblclick(delay=150)
    for name in ("Stop call", "Cancel job"):
        button(page, name).dblclick(delay=100)
        expect(button(page, f"Confirm: {name.lower()}")).to_be_visible()
    page.wait_for_timeout(1000)
    expect(button(page, "Extended at")).to_have_count(1)
    expect(page.locator(".took")).to_contain_text("running")
    assert run.outcome is None


def test_a_double_click_sends_one_message(page, live):
    heard = []

    async def listener(ctx):
        heard.append(ctx.prompt)

    live.run(lambda: live.supervisor.conversation("chat", agent=listener))
    page.goto(live.url)
    page.get_by_role("link", name="chat").click()
    page.get_by_role("textbox").fill("hello")
    button(page, "Send").dblclick()
    expect(page.locator("tbody .badge")).to_have_text(["succeeded"])
    page.wait_for_timeout(1000)
    assert heard == ["hello"]


def test_a_half_typed_answer_survives_opening_its_job(page, live):
    run = live.start("asker", Function(asking_a_question, permissions="ask"))
    page.goto(live.url)
    page.get_by_label("Your answer").fill("south")
    page.locator(".request").get_by_role("link", name="asker").click()
    expect_state(page, "waiting for a person")
    expect(page.get_by_label("Your answer")).to_have_value("south")
    button(page, "Answer").click()
    assert live.run(run.wait).text == "south"


def test_a_request_past_the_fiftieth_can_be_answered(page, live):
    runs = [live.start(f"job-{number}", asking_to_run("ls")) for number in range(55)]
    page.goto(live.url)
    expect(page.locator(".needs")).to_contain_text("5 more requests")
    choose_job(page, "job-54")
    expect_state(page, "waiting for a person")
    button(page, "Approve").click()
    assert live.run(runs[-1].wait).status == "succeeded"


def test_a_store_alone_offers_no_gate_but_can_cancel_an_interrupted_job(page, tmp_path):
    async def story(supervisor):
        with trio.move_on_after(5):
            async with open_team(supervisor, {"worker": Member(Scripted(say("Done.")))}) as team:
                await team.dispatch("worker", "Deploy", id="deploy", gate="May I?")
        with trio.move_on_after(5):
            await run_batch(supervisor, [Job("Go", id="cut", agent=Scripted(stall()))], name="b")

    with served(record(tmp_path / "s.db", story)) as url:
        page.goto(url)
        expect(page.locator(".request")).to_contain_text("supervisor team answer deploy yes")
        expect(button(page, "Open the gate")).to_have_count(0)
        choose_job(page, "cut")
        expect_state(page, "interrupted")
        button(page, "Cancel job").click()
        button(page, "Confirm: cancel job").click()
        expect_state(page, "cancelled")
