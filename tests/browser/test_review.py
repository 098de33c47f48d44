"""The morning's review, after a night that the command line has run."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from supervisor import Job
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, say, stall
from tests.browser.support import (
    SUPERVISOR,
    button,
    choose_job,
    cli,
    expect_state,
    open_job,
    record,
    served,
    with_view,
)

# It does what the last line of its message says, so a revision's feedback can be a command too.
AGENT = '[agents.sh]\nkind = "command"\ncommand = ["sh", "-c", "tail -n 1 | sh"]\n'


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Run a batch of shell commands in worktrees, and give the arguments that find its store."""
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    (project / "old.py").write_text("".join(f"line_{number} = 1\n" for number in range(50)))
    identity = "git config user.name Test && git config user.email test@example.com"
    subprocess.run(f"git init -q && {identity} && git add . && git commit -qm First", shell=True)
    (config := tmp_path / "config.toml").write_text(f'agent = "sh"\n{AGENT}')

    def run(*jobs):
        (file := tmp_path / "jobs.jsonl").write_text("\n".join(map(json.dumps, jobs)))
        cli("batch", file, "--worktrees", "--config", config, "--store", tmp_path / "s.db")
        return tmp_path / "s.db", "--config", config

    return run


def views(store, *arguments):
    """Yield the address of the served page, and then that of the report."""
    cli("report", "--html", "-o", store.with_name("report.html"), "--store", store, *arguments)
    with served(store, *arguments) as url:
        yield url
    yield store.with_name("report.html").as_uri()


def test_held_jobs_come_first_and_are_accepted_rejected_and_revised(page, night):
    held = [{"id": id, "prompt": f"echo 1 >{id}; echo BLOCKED: unsure of {id}"} for id in "abc"]
    store, *config = night({"id": "fine", "prompt": "echo 1 >fine"}, *held)
    with served(store, *config) as url:
        page.goto(url)
        expect(page.locator("h1")).to_have_text("3 jobs held for you")
        expect(page.locator("section").first).to_contain_text("unsure of a")
        page.get_by_role("link", name="Review it").first.click()
        expect(page.locator(".diff .added")).to_have_text("+1")
        button(page, "Accept").click()
        expect_state(page, "succeeded")

        page.get_by_role("link", name="Next held job").click()
        expect(page.locator("h1")).to_have_text("b held")
        button(page, "Reject").click()
        button(page, "Confirm: reject").click()
        expect_state(page, "rejected")

        page.get_by_role("link", name="Next held job").click()
        expect(page.locator("h1")).to_have_text("c held")
        page.get_by_label("What should change?").fill("echo 2 >c; echo Mended.")
        button(page, "Revise").click()
        expect_state(page, "succeeded")
        expect(page.locator(".diff .added")).to_have_text("+2")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator("h1")).to_have_text("Nothing needs you")
    cli("merge", "--batch", store.with_name("jobs.jsonl"), "--into", "morning", "--store", store)
    files = subprocess.check_output(["git", "ls-tree", "--name-only", "morning"], text=True)
    assert files.split() == ["a", "c", "fine", "old.py"]


def test_next_held_job_goes_round_them_all(page, night):
    store, *config = night(*({"id": id, "prompt": "echo BLOCKED: unsure"} for id in "abc"))
    with served(store, *config) as url:
        page.goto(url)
        page.get_by_role("link", name="Review it").first.click()
        for id in "abca":
            expect(page.locator("h1")).to_have_text(f"{id} held")
            page.get_by_role("link", name="Next held job").click()


def test_a_revision_that_was_killed_shows_its_feedback_and_can_go_on(page, night, tmp_path):
    store, *config = night({"id": "job", "prompt": "echo 1 >one"})
    with with_view("ui", "--store", store, *config) as (ui, url):
        page.goto(url)
        choose_job(page, "job")
        page.get_by_label("What should change?").fill(f"touch {tmp_path}/began; sleep 60")
        button(page, "Revise").click()
        expect(page.locator(".feedback")).to_contain_text("sleep 60")
        while not (tmp_path / "began").exists():
            page.wait_for_timeout(50)
        ui.kill()
    with served(store, *config) as url:
        page.goto(url)
        choose_job(page, "job")
        expect_state(page, "interrupted")
        expect(page.locator(".feedback")).to_contain_text("sleep 60")
        page.get_by_label("What should change?").fill("echo 2 >two")
        button(page, "Revise").click()
        expect_state(page, "succeeded")
        expect(page.locator(".file code")).to_have_text(["one", "two"])
    assert "sent back with:\n  echo 2 >two" in cli("show", "job", "--store", store)


def test_every_file_of_a_large_diff_is_listed_and_can_be_read(page, night):
    many = "for n in $(seq 100 349); do seq 200 >file-$n; done"
    store, *config = night({"id": "big", "prompt": f"seq 99999 >big; {many}; mv old.py zoo.py"})
    for address in views(store, *config):
        page.goto(address)
        choose_job(page, "big")
        expect(page.locator(".review")).to_contain_text("252 files")
        expect(page.locator(".diff")).to_have_count(0)
        button(page, "List the other 52 files").click()
        expect(page.locator(".file").last).to_have_text("old.py \u2192 zoo.pyrenamed+0 \u22120")
        button(page, "file-349").click()
        expect(page.locator(".diff")).to_contain_text("+++ b/file-349")
        button(page, "big").click()
        if address.startswith("http"):
            button(page, "Show all of it").click()
        expect(page.locator(".diff").first).to_contain_text("+99999")


def test_a_failed_check_opens_at_its_failure(page, night):
    check = "test -e new || exit 0; seq 300; echo 'FAILED test_sum: 1 != 2'; seq 300; exit 1"
    store, *config = night({"id": "red", "prompt": "touch new", "check": check, "attempts": 1})
    for address in views(store, *config):
        page.goto(address)
        choose_job(page, "red")
        expect(page.locator("pre.check mark")).to_have_text("FAILED test_sum: 1 != 2")
        expect(page.locator("pre.check mark")).to_be_in_viewport()


def test_a_calls_input_and_result_can_be_opened_whole(page, tmp_path):
    command, result = (f"{'a' * 5_000} the middle of the {name} {'z' * 5_000}" for name in "12")

    async def story(supervisor):
        agent = Scripted(call(command, result=result), say("Done."))
        await run_batch(supervisor, [Job("Go", id="job", agent=agent)], name="night")

    for address in views(record(tmp_path / "s.db", story)):
        page.goto(address)
        choose_job(page, "job")
        page.locator(".row .label").click()
        for left in (1, 0):
            button(page, "Show all of it").first.click()
            expect(button(page, "Show all of it")).to_have_count(left)
        expect(page.locator(".why pre")).to_have_text([command, result])


def test_a_stack_shows_with_its_call(page, live, tmp_path):
    (tmp_path / "test_site.py").write_text(
        "import threading\ndef test_site():\n    threading.Event().wait()\ntest_site()\n"
    )

    async def agent(ctx):
        await ctx.run_process([sys.executable, "test_site.py"])

    live.start("job", agent, cwd=tmp_path, attempts=1)
    open_job(page, live, "job")
    page.locator(".row .label").first.click()
    expect(page.locator(".why .stack")).to_contain_text("test_site.py:3, in test_site")


def test_ui_answers_a_batch_that_runs_in_another_process(page, tmp_path):
    (agent := tmp_path / "asking.py").write_text(
        "from supervisor.testing import Scripted, ask, call, say\n"
        "from supervisor.agents import Agent\n"
        "class Asking(Agent):\n"
        "    kind = 'asking'\n"
        "    def session(self, launch, report):\n"
        "        steps = call('make deploy', 0, needs_permission=True), ask('Where?'), say('ok')\n"
        "        return Scripted(*steps).session(launch, report)\n"
    )
    (config := tmp_path / "config.toml").write_text(
        f'agent = "a"\n[agents.a]\nkind = "{agent.stem}:Asking"\npermissions = "ask"\n'
        '[batch]\non_event = "true"'
    )
    (tmp_path / "jobs.jsonl").write_text('{"id": "deploy", "prompt": "Go"}')
    store = record(tmp_path / "s.db", lambda supervisor: supervisor.jobs())
    batch = [*SUPERVISOR, "batch", "jobs.jsonl", "--config", config, "--store", store]
    with subprocess.Popen(batch, cwd=tmp_path, stdin=subprocess.DEVNULL) as process:
        try:
            with served(store) as url:
                page.goto(url)
                expect(page.locator(".request pre")).to_have_text("make deploy")
                button(page, "Approve").click()
                page.get_by_label("Your answer").fill("south")
                button(page, "Answer").click()
                expect(page.locator("tbody .badge")).to_have_text("succeeded")
            assert process.wait(30) == 0
        finally:
            process.terminate()
    assert "nobody answered" not in cli("show", "deploy", "--store", store)


def test_escape_codes_leave_no_litter(page, tmp_path):
    link = "\x1b]8;;https://example.com\x1b\\docs\x1b]8;;\x1b\\"
    printed = f"\x1b[1;31mred\x1b(B\x1b[m \x1b]0;title\x07{link} 1%\r\x1b[2K99%\x1b[?25h\r\n"

    async def story(supervisor):
        agent = Scripted(call("ls", result=printed), say(printed[:4]), stall(1), say(printed[4:]))
        await run_batch(supervisor, [Job("Go", id="job", agent=agent)], name="night")

    store = record(tmp_path / "s.db", story)
    for address in views(store):
        page.goto(address)
        choose_job(page, "job")
        page.locator(".row .label").click()
        for shown in (page.locator(".why pre").last, page.locator(".transcript")):
            expect(shown).to_have_text("red docs 1% 99%")
    for form in ([], ["--csv"], ["--junit"]):
        text = cli("report", *form, "--store", store)
        assert "red docs 1%" in text and "\ufffd" not in text and "[2K" not in text


@pytest.mark.parametrize("width", [320, 760])
def test_tables_and_diffs_fit_a_phone(page, night, width):
    name = "a_very_long_name_" * 6
    store, *config = night({"id": "job", "prompt": f"echo {name * 3} >{name}; echo BLOCKED: why"})

    async def story(supervisor):
        agents = [Scripted(say("Done."), name=f"{name}{number}") for number in (1, 2)]
        jobs = [Job("Go", id=agent.name, agent=agent, trial_of="task") for agent in agents]
        await run_batch(supervisor, jobs, name="trial")

    page.set_viewport_size({"width": width, "height": 700})
    widest = "() => Math.max(...[...document.querySelectorAll('main *')].filter(node => !node.closest('.line')).map(node => node.getBoundingClientRect().right))"  # noqa: E501
    with served(record(store, story), *config) as url:
        page.goto(url)
        expect(page.locator(".agents tbody tr")).to_have_count(2)
        assert page.evaluate(widest) <= width
        choose_job(page, "job")
        expect(page.locator(".diff")).to_be_visible()
        assert page.evaluate(widest) <= width
