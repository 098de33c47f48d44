"""The page on a store from an earlier run: served, and as a report."""

import time

import pytest
import trio
import trio.testing
from playwright.sync_api import expect

from supervisor import Job, open_supervisor
from supervisor._server.report import report_html
from supervisor._store import history, pruning
from supervisor.testing import Scripted, call, fail, hang, say, spend
from tests.browser.support import served

JOBS = 10_000
MARKUP = "</script><script>alert(1)</script>"

# From an input event to the frame that shows its effect, in milliseconds.
SEARCH = """async (text) => {
  const box = document.querySelector("input[type=search]");
  const began = performance.now();
  box.value = text;
  box.dispatchEvent(new Event("input"));
  do await new Promise(requestAnimationFrame);
  while (document.querySelector("tbody a").textContent !== text);
  return performance.now() - began;
}"""


def fill(path, jobs):
    async def main():
        async with open_supervisor(store=path) as supervisor:
            supervisor._services.store.database.connection.execute("PRAGMA synchronous = OFF")
            for number in range(jobs - 2):
                agent = Scripted(call("make", 1 + number % 7), spend(cost=0.01), say("Done."))
                await supervisor.run(Job(f"Task {number}", id=f"job-{number:05}", agent=agent))
            steps = [call(f"step {number}") for number in range(3_000)]
            await supervisor.run(
                Job("Go on", id="long", agent=Scripted(hang(), *steps, say("Done.")))
            )
            agent = Scripted(say(MARKUP), hang("git push"), fail("rejected"))
            await supervisor.run(Job("Push", id="broken", agent=agent))

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return path


@pytest.fixture(scope="session")
def large_store(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("large") / "store.db", JOBS)


def look_round(page, url):
    began = time.monotonic()
    page.goto(url)
    page.get_by_role("heading", name="1 job to look at").wait_for()
    loaded = time.monotonic() - began
    expect(page.locator(".title")).to_contain_text("10,000 of 10,000 jobs done")
    searches = sorted(page.evaluate(SEARCH, f"job-{n:05}") for n in range(100, JOBS, 1_000))
    print(f"\nloaded in {loaded:.2f} s; a search takes {searches[5]:.0f} ms")
    assert loaded < 15
    assert searches[5] < 300
    page.get_by_role("searchbox").fill("")
    expect(page.locator("tbody tr")).to_have_count(100)

    page.get_by_role("link", name="broken").click()
    expect(page.locator(".transcript")).to_have_text(MARKUP)
    page.get_by_role("button", name="Stopped at").click()
    expect(page.locator(".why")).to_contain_text("It passed its deadline of 135 s")
    expect(page.get_by_role("button", name="Retry job")).to_have_count(0)

    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="long").click()
    expect(page.locator(".row .label").last).to_contain_text("step 2999")
    expect(page.locator(".timeline li")).to_have_count(101)
    expect(page.get_by_role("button", name="Stopped at")).to_be_visible()
    page.get_by_role("link", name="Tools").click()
    expect(page.locator("h1")).to_have_text("Tools")
    caption = page.locator("figcaption", has_text="shell: step")
    expect(caption).to_contain_text("the last 150 of 3,000 calls")


def test_the_page_stays_quick_with_ten_thousand_jobs(page, large_store):
    with served(large_store) as url:
        look_round(page, url)


def test_a_report_is_the_same_view_offline(page, large_store, tmp_path):
    report = tmp_path / "report.html"
    with history.open_history(large_store) as db:
        report.write_text(report_html(db))
    page.context.set_offline(True)
    look_round(page, report.as_uri())


def test_pruned_jobs_leave_the_page(page, tmp_path):
    store = fill(tmp_path / "store.db", 4)
    with served(store) as url:
        page.goto(url)
        expect(page.locator("tbody tr")).to_have_count(4)
        with history.open_history(store) as db:
            (before,) = db.execute("SELECT updated FROM jobs WHERE id = 'broken'").fetchone()
            pruning.delete(db, before)
        expect(page.locator("tbody a")).to_have_text(["broken"])
