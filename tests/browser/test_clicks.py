"""A click does what was meant, once."""

import time

import pytest
import trio
from playwright.sync_api import expect

from supervisor import Job
from supervisor.agents import Function
from supervisor.batch import run_batch
from supervisor.team import Member, open_team
from supervisor.testing import Scripted, call, fail, hang, say, stall
from tests.browser.support import (
    button,
    choose_job,
    cli,
    expect_eventually,
    expect_state,
    open_job,
    record,
    served,
    with_view,
)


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


UNDER_POINTER = "([x, y]) => document.elementFromPoint(x, y).textContent"


def point_at(page, control):
    control.hover()
    box = control.bounding_box()
    return box, [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]


def assert_still(page, control, box, spot):
    assert control.bounding_box() == pytest.approx(box, abs=1)
    assert page.evaluate(UNDER_POINTER, spot) == control.text_content()


def test_a_third_request_moves_nothing(page, live):
    live.start("asker", Function(asking_a_question, permissions="ask"))
    force = live.start("force", asking_to_run("git push --force"))
    page.goto(live.url)
    expect(page.locator(".request")).to_have_count(2)
    box, spot = point_at(page, button(page, "Answer"))
    live.start("third", asking_to_run("ls"))
    expect(page.locator(".request")).to_have_count(3)
    assert_still(page, button(page, "Answer"), box, spot)
    page.mouse.click(*spot)
    page.wait_for_timeout(500)
    assert force.state == "waiting"


def test_a_control_stays_still_as_things_come_and_go_above_it(page, live):
    live.finish_job("held", Scripted(say("BLOCKED: no key")))
    page.goto(live.url)
    accept = button(page, "Accept")
    box, spot = point_at(page, accept)
    asking = live.start("asks", asking_to_run("rm -r build"))
    live.start("paused", Scripted(fail("provider", "Busy.", resets_at=time.time() + 999)))
    expect(page.locator(".request")).to_have_count(1)
    expect(page.locator(".banner")).to_contain_text("Busy.")
    assert_still(page, accept, box, spot)
    live.call(asking.cancel)
    expect(page.locator(".needs")).to_have_count(0)
    assert_still(page, accept, box, spot)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text("Accepted")


def test_a_row_stays_under_the_pointer_when_its_job_ends(page, live):
    first = live.start("first", Scripted(stall()))
    live.start("second", Scripted(stall()))
    page.goto(live.url)
    name = page.get_by_role("link", name="first")
    box, spot = point_at(page, name)
    live.call(first.cancel)
    expect(page.locator("tbody .badge")).to_have_text(["cancelled", "working"])
    assert_still(page, name, box, spot)
    page.mouse.move(5, 5)
    expect(page.locator("tbody a")).to_have_text(["second", "first"])


def test_a_button_that_comes_under_a_resting_pointer_takes_no_press(page, live):
    harmless = live.start("harmless", asking_to_run("ls"))
    page.goto(live.url)
    _, spot = point_at(page, button(page, "Approve"))
    page.mouse.move(5, 5)
    live.call(harmless.cancel)
    expect(page.locator(".needs")).to_have_count(0)
    page.get_by_role("searchbox").fill("nothing")  # A row under the pointer would be held still.
    expect(page.locator("tbody")).to_have_count(0)
    page.mouse.move(*spot)
    harmful = live.start("harmful", asking_to_run("rm"))
    expect(button(page, "Approve")).to_be_enabled()
    assert page.evaluate(UNDER_POINTER, spot) == "Approve"
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text("has just moved")
    assert harmful.state == "waiting"
    page.mouse.move(spot[0] + 3, spot[1])
    page.mouse.down()
    page.mouse.up()
    assert live.run(harmful.wait).status == "succeeded"


def test_a_new_width_lets_no_press_through(page, live):
    run = live.start("force", asking_to_run("git push --force"))
    page.set_viewport_size({"width": 520, "height": 900})
    page.goto(live.url)
    _, spot = point_at(page, button(page, "Approve"))
    page.set_viewport_size({"width": 530, "height": 900})
    page.wait_for_timeout(1500)
    assert page.evaluate(UNDER_POINTER, spot) == "Approve"
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text("has just moved")
    page.mouse.click(spot[0] + 3, spot[1])
    assert live.run(run.wait).status == "succeeded"


def test_after_a_tap_no_card_takes_the_place_of_another(browser, live):
    with browser.new_context(viewport={"width": 390, "height": 900}, has_touch=True) as context:
        page = context.new_page()
        page.goto(live.url)
        for number, command in enumerate(("ls -l", "cat README", "git push --force"), 1):
            live.start(f"job-{number}", asking_to_run(command))
            expect(page.locator(".request")).to_have_count(number)
        second = page.locator(".request", has_text="cat README")
        expect(button(second, "Approve")).to_be_enabled()
        box = second.bounding_box()
        button(page, "Approve").first.tap()
        expect(page.get_by_role("alert")).to_have_text("Approved: ls -l")
        page.wait_for_timeout(6000)
        assert second.bounding_box() == pytest.approx(box, abs=1)


def test_an_answer_that_is_being_typed_stays_in_sight(page, live):
    live.start("asker", Function(asking_a_question, permissions="ask"))
    page.goto(live.url)
    answer = page.get_by_label("Your answer")
    answer.click()
    page.locator("tbody a").hover()
    page.keyboard.type("south")
    box = answer.bounding_box()
    for number in range(3):
        live.start(f"job-{number}", asking_to_run("ls"))
    expect(page.locator(".request")).to_have_count(4)
    assert answer.bounding_box() == pytest.approx(box, abs=1)


def test_rows_do_not_jump_when_the_pointer_slips_off_a_link(page, live):
    live.finish_job("done", Scripted(say("Done.")))
    asking = live.start("asks", asking_to_run("ls"))
    page.goto(live.url)
    expect(page.locator(".request")).to_have_count(1)
    name = page.locator("tbody").get_by_role("link", name="done")
    box, spot = point_at(page, name)
    live.call(asking.cancel)
    expect(page.locator(".needs")).to_have_count(0)
    page.mouse.move(spot[0] + 600, spot[1])
    page.wait_for_timeout(2500)
    assert name.bounding_box() == pytest.approx(box, abs=1)


def test_holding_enter_confirms_nothing(page, live):
    run = live.start("job", Scripted(stall()))
    open_job(page, live, "job")
    button(page, "Cancel job").focus()
    for _ in range(10):  # Each after the first is a repeat.
        page.keyboard.down("Enter")
        page.wait_for_timeout(50)
    page.keyboard.up("Enter")
    page.wait_for_timeout(500)
    assert run.outcome is None
    page.keyboard.press("Enter")
    assert live.run(run.wait).status == "cancelled"


def test_a_gate_opens_only_once_its_whole_task_is_shown(page, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        '[agents.cat]\nkind = "command"\ncommand = ["cat"]\n[team.members.worker]\nagent = "cat"'
    )
    task = "Tidy up. " * 1500 + "Drop the database. " + "Tidy up. " * 1500
    socket = ["--socket", tmp_path / "s"]
    with with_view("serve", "--config", config, "--store", tmp_path / "db", *socket, "--ui") as (
        _,
        url,
    ):
        expect_eventually(
            lambda: cli(
                "team", "dispatch", "worker", task, "--id", "t", "--gate", "May I?", *socket
            )
        )
        page.goto(url)
        expect(page.locator(".request")).to_contain_text("characters left out")
        expect(button(page, "Open the gate")).to_have_count(0)
        button(page, "Show all of it").click()
        expect(page.locator(".request pre")).to_have_text(task)
        button(page, "Open the gate").click()
        expect(page.get_by_role("alert")).to_have_text("The gate is open.")


def test_escape_clears_a_search_and_its_filter(page, live):
    for id in ("apple", "pear"):
        live.finish_job(id, Scripted(say("Done.")))
    page.goto(live.url)
    page.get_by_role("searchbox").fill("app")
    expect(page.locator("tbody a")).to_have_text(["apple"])
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.locator("tbody a")).to_have_count(2)


def test_only_failed_is_for_one_job_and_hides_no_call_that_is_linked_to(page, live):
    for id in ("one", "two"):
        live.finish_job(id, Scripted(call("ls", 0), call("make", 0, fails=True), say("Done.")))
    open_job(page, live, "one")
    button(page, "Only the 1 call").click()
    expect(page.locator(".timeline li")).to_have_count(1)
    page.locator("figure circle.good").click()
    expect(page.locator("li.chosen")).to_contain_text("ls")
    page.get_by_role("link", name="Overview").click()
    choose_job(page, "two")
    expect(page.locator(".timeline li")).to_have_count(2)
