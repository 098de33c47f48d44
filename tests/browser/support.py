import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import trio
import trio.testing
from playwright.sync_api import expect

from supervisor import open_supervisor

SUPERVISOR = [sys.executable, "-m", "supervisor"]


def button(page, name):
    return page.get_by_role("button", name=re.compile(f"^{name}"))


def open_job(page, live, id):
    page.goto(live.url)
    choose_job(page, id)


def choose_job(page, id):
    page.locator(".jobs tbody").get_by_role("link", name=id, exact=True).click()


def row_of(page, id):
    return page.locator(".jobs tbody tr", has=page.get_by_role("link", name=id, exact=True))


def expect_eventually(condition):
    until = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < until
        time.sleep(0.1)


def expect_state(page, state):
    expect(page.locator("h1 .badge")).to_have_text(state)


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def cli(*arguments):
    done = subprocess.run([*SUPERVISOR, *map(str, arguments)], capture_output=True, text=True)
    return done.stdout


@contextmanager
def with_view(*arguments, **options):
    """Run a command that serves the live view, and give its process and the page's address."""
    command = [*SUPERVISOR, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Live view: "))
            yield process, line.removeprefix("Live view: ").strip()
        finally:
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)


@contextmanager
def served(store, *arguments):
    with with_view("ui", "--store", store, *arguments) as (_, url):
        yield url


def record(store, story, **options):
    """Fill a store with what `story(supervisor)` does, on a clock that costs no time."""

    async def main():
        async with open_supervisor(store=store, **options) as supervisor:
            await story(supervisor)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return store
