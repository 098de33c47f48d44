"""What the summary, `status`, `show` and the reports say of spend, results and work under way."""

import csv
import io
import json
import subprocess
import time
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import pytest
import trio
from trio.testing import MockClock

from supervisor import Job, Outcome, Tokens, open_supervisor
from supervisor._core.comparison import compare
from supervisor._core.decision import Decision
from supervisor._core.diagnosis.evidence import Evidence
from supervisor._core.spending import Spending
from supervisor._runtime.supervisor import runner_of
from supervisor.testing import Scripted, call, crash, fail, hang, say, spend, stall
from tests.batch.support import batch, until


def run(store, jobs, **options):
    return trio.run(
        lambda: batch(jobs, store=store, **options), clock=MockClock(autojump_threshold=0)
    )


def csv_rows(look):
    return {row["id"]: row for row in csv.DictReader(io.StringIO(look("report", "--csv")))}


@pytest.mark.parametrize(
    ("spent", "words"),
    [
        (Spending(cost=1234.567), "$1,234.57"),
        (Spending(cost=1.999, exact=False), "at least $1.99"),
        (Spending(cost=0.0042, exact=False), "at least $0.0042"),
        (Spending(exact=False), "cost unknown"),
        (Spending(), "$0.00"),
    ],
)
def test_a_price_claims_no_more_than_is_known(spent, words):
    assert spent.price() == words


def test_totals_keep_the_spend_of_a_run_that_was_replaced(store, look):
    run(store, [Job("p", id="a", agent=Scripted(spend(input=100, cost=2), fail("rejected")))])
    again = [Job("p", id="a", agent=Scripted(spend(input=10, cost=1), say("done")))]
    result = run(store, again, rerun_failed=True)
    for page in (result.summary, look("status"), look("report"), look("report", "--junit")):
        assert "110 tokens, $3.00, with 1 earlier run counted" in page
    assert json.loads(look("status", "--json"))["spent"]["cost"] == 3


def test_a_crash_leaves_the_cost_that_is_known(store, look):
    agent = Scripted(spend(cost=1.5), spend(input=5), crash(), spend(cost=0.25), say("done"))
    result = run(store, [Job("p", id="a", agent=agent)])
    for page in (result.summary, look("status"), look("report"), look("show", "a")):
        assert "at least $1.75" in page
    assert (csv_rows(look)["a"]["cost"], csv_rows(look)["a"]["known_cost"]) == ("", "1.75")


def test_a_denied_call_in_a_success_is_pointed_out(store, look):
    agent = Scripted(call("git push", needs_permission=True), call("ls"), say("done"))
    result = run(store, [Job("p", id="a", agent=agent)])
    for page in (result.summary, look("status"), look("report")):
        assert "a succeeded, but denied: shell: git push" in page
    for page in (look("show", "a"), look("report", "--junit"), csv_rows(look)["a"]["refusals"]):
        assert "denied: shell: git push" in page


def test_show_keeps_calls_in_order_over_a_rerun(store, look):
    agent = Scripted(call("first", 50), call("second", 50), fail("login"), call("third"), say("."))
    for _ in range(2):
        run(store, [Job("p", id="a", agent=agent)], options={"wall_clock": time.time})
    calls = [line.split()[3] for line in look("show", "a").splitlines() if " call " in line]
    assert calls == ["first", "second", "third"]


def test_agents_are_compared_only_by_trials_that_were_judged():
    stop = Decision("", 0, "stop", "")
    used = {"attempts": 1, "tokens": Tokens(10), "cost": 1.0, "trial_of": "x"}
    outcomes = [
        Outcome("x@slow", "failed", agent="slow", elapsed=30, stops=(stop,), **used),
        Outcome("x@slow.2", "succeeded", agent="slow", elapsed=10, **used),
        Outcome("x@quick", "succeeded", agent="quick", elapsed=5, **used),
        Outcome("x@quick.2", "cancelled", agent="quick", elapsed=99, **used),
        Outcome("mail-to@other", "succeeded", agent="other", attempts=1),
    ]
    figures = [
        (s.agent, s.passed, s.jobs, s.seconds, s.spent.tokens, s.spent.cost, s.stops)
        for s in compare(outcomes)
    ]
    assert figures == [("quick", 1, 1, 5, 10, 1, 0), ("slow", 1, 2, 20, 20, 2, 1)]


async def status_of(store, look, agent, prepare, **job):
    """Return `status` and `show` for a job under way, whose rows were written 40 s ago."""
    async with open_supervisor(store=store, wall_clock=lambda: time.time() - 40) as supervisor:
        runner = runner_of(supervisor)
        handle = runner.start(Job("p", id="a", agent=agent, **job))
        with trio.fail_after(30):
            while not prepare(handle):  # noqa: ASYNC110
                await trio.sleep(0.01)
        await runner.services.store.flush()
        pages = look("status"), look("show", "a")
        handle.cancel()
    return pages


async def test_status_gives_the_time_and_the_diagnosis_of_an_open_call(store, look):
    def diagnose(handle):
        if handle.record.running:
            handle.record.call_diagnosed(1, Evidence("idle", "it wants a lock", finding="waiting"))
        return handle.record.running

    status, shown = await status_of(store, look, Scripted(hang("make")), diagnose)
    [row] = [line for line in status.splitlines() if line.startswith("a ")]
    assert row.split()[6].startswith("0:4")
    assert "in shell: make for 0:4" in row and row.endswith("waiting: it wants a lock")
    assert "shell: make (running for 4" in shown


async def test_status_says_why_a_job_is_paused(store, look):
    agent = Scripted(fail("provider", "overloaded"))
    for page in await status_of(store, look, agent, lambda handle: handle.state == "paused"):
        assert "paused" in page and "overloaded" in page.partition("Prompt:")[0]


async def test_status_says_when_the_agent_itself_waits_for_its_provider(store, look):
    def retry(handle):
        if handle.accepted:
            handle.record.wait_for_provider(30, "it got HTTP 429")
        return handle.accepted

    status, _ = await status_of(store, look, Scripted(stall()), retry)
    assert "it got HTTP 429" in status


async def test_status_says_when_only_the_check_is_left(store, look):
    agent = Scripted(say("done"))
    status, _ = await status_of(store, look, agent, lambda h: h.record.answer, check="sleep 60")
    assert "the check is running" in status


@pytest.mark.parametrize("command", ["status", "report --json -o /dev/null"])
def test_answers_are_not_all_held_at_once(store, look, command):
    size = 200_000
    run(store, [Job("p", id=f"j{n}", agent=Scripted(say("x " * (size // 2)))) for n in range(20)])
    look(*command.split())  # The imports are not what is measured.
    tracemalloc.start()
    try:
        look(*command.split())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * size


@pytest.fixture
def repository(project):
    (project.folder / ".gitignore").write_text("*\n!*.txt\n")
    (project.folder / "old.txt").write_text("one\n")
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm base"
    line = f"git init -q . && git add old.txt && {commit}"
    subprocess.run(line, shell=True, cwd=project.folder, check=True)
    return project


def test_every_page_gives_results_checks_and_launches(repository, look):
    repository.write(
        edits="seq 3 > new.txt; rm old.txt",
        idle="true",
        fails=("true", {"check": "echo 'FAILED test_refund <3>'; echo 1 failed; false"}),
    )
    _, _, summary = repository.finish(repository.start("--worktrees"))
    result = json.loads(look("show", "edits", "--json"))["outcome"]["result"]
    assert f"Result of edits, by sh: 2 files, +3 -1, in {result['ref']}" in summary
    for page in (summary, look("status"), look("report")):
        assert "Succeeded, but changed nothing: idle" in page
    reports = [look("report", *form) for form in ([], ["--csv"], ["--junit"])]
    for page in (look("status"), look("show", "edits"), *reports):
        for words in (result["ref"], result["path"], "new.txt (+3 -0)", "old.txt (+0 -1)", "sh"):
            assert words in page
    for page in (look("show", "fails"), *reports):
        assert "FAILED test_refund" in page
    failure = ElementTree.fromstring(reports[2]).find(".//testcase[@name='fails']/failure")
    assert "FAILED test_refund <3>\n1 failed" in failure.text
    shown = look("show", "edits")
    assert "command: sh -c 'eval " in shown and "host: this machine" in shown


@pytest.mark.slow
def test_every_page_compares_agents(repository, look):
    with open(repository.folder / "config.toml", "a") as config:
        config.write('[agents.broken]\nkind = "command"\ncommand = ["false"]\n')
    repository.write(job="touch new.txt")
    _, _, summary = repository.finish(repository.start("--agent", "broken", "--repeat", "2"))
    for page in (summary, look("status"), look("report"), look("report", "--junit")):
        rows = [line.split()[:4] for line in page.partition("MEAN TIME")[2].splitlines()[1:3]]
        assert rows == [["sh", "2", "of", "2"], ["broken", "0", "of", "2"]]


@pytest.mark.slow
def test_a_call_that_a_kill_cut_off_is_not_running(project, look):
    agent = Path(__file__).parents[2] / "examples" / "native_agent.py"
    with open(project.folder / "config.toml", "a") as config:
        config.write(f'[agents.lines]\nkind = "native"\ncommand = ["python", "{agent}"]\n')
    project.write(job=("touch began; sleep 60", {"agent": "lines"}))
    process = project.start()
    project.wait_for("began")
    until(lambda: "(running for" in look("show", "job"))
    process.kill()
    process.wait()
    shown = look("show", "job")
    assert shown.startswith("interrupted") and "(cut off after" in shown
