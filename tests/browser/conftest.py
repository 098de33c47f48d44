"""Real Chromium, and a supervisor in a thread of its own."""

import contextlib
import functools
import queue
import shutil
import threading
from urllib.parse import urlsplit

import pytest
import trio
from playwright.sync_api import expect, sync_playwright

from supervisor import Job, Profile, Retry, Verdict, open_supervisor
from supervisor.batch import BatchSettings, run_batch
from supervisor.live import open_live_view

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    if CHROMIUM is None:
        pytest.fail("these tests need chromium on PATH; on Debian, apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """It fails a test on a script error, a breach of the policy, a dialog or a fetch."""
    faults = []
    with browser.new_context(viewport={"width": 1360, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda m: "WebSocket connection" in m.text or faults.append(m.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.is_navigation_request() or faults.append(r.url))
        yield page
    assert faults == []


async def tiebreaker(overdue):
    return Verdict("kill", "The mirror has been silent since it connected.")


class Live:
    """The browser reaches the view through a relay, which a test can cut."""

    def __init__(self, supervisor, view, relay_port, nursery):
        self.supervisor = supervisor
        self.is_silent = False
        """While this is set, the link stays open and carries nothing."""
        self._nursery = nursery
        self._port = urlsplit(view.url).port
        self.url = view.url.replace(f":{self._port}/", f":{relay_port}/")
        self.finish = trio.Event()
        self._links = set()
        self._up = True
        token = trio.lowlevel.current_trio_token()
        self.call = functools.partial(trio.from_thread.run_sync, trio_token=token)
        self.run = functools.partial(trio.from_thread.run, trio_token=token)

    def start(self, id, agent, prompt="A task", **options):
        return self.call(self.supervisor.start, Job(prompt, id=id, agent=agent, **options))

    def finish_job(self, id, agent, **options):
        return self.run(self.start(id, agent, **options).wait)

    def start_batch(self, name, jobs, /, **settings):
        """Return a function that interrupts the batch, as Ctrl-C does."""
        scope = trio.CancelScope()

        async def batch():
            with scope:
                chosen = BatchSettings(stagger=0, **settings)
                await run_batch(self.supervisor, jobs, name=name, settings=chosen)

        self.call(self._nursery.start_soon, batch)
        return lambda: self.call(scope.cancel)

    def set_network(self, up):
        self._up = up
        self.call(lambda: [link.cancel() for link in self._links if not up])

    async def relay(self, near):
        async def pump(source, sink):
            async for data in source:
                while self.is_silent:  # noqa: ASYNC110
                    await trio.sleep(0.05)
                await sink.send_all(data)
            nursery.cancel_scope.cancel()

        if self._up:
            with contextlib.suppress(OSError, ExceptionGroup):
                far = await trio.open_tcp_stream("127.0.0.1", self._port)
                async with far, trio.open_nursery() as nursery:
                    self._links.add(nursery.cancel_scope)
                    nursery.start_soon(pump, near, far)
                    nursery.start_soon(pump, far, near)


@pytest.fixture
def live(tmp_path):
    ready = queue.Queue()
    options = {
        "store": tmp_path / "store.db",
        "tools": {"fetch": Profile(floor=0.5, cold_start=2, ceiling=60)},
        "retry": Retry(backoff=0),
        "tiebreaker": tiebreaker,
    }

    async def main():
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        async with trio.open_nursery() as nursery, open_supervisor(**options) as supervisor:
            async with open_live_view(supervisor) as view, trio.open_nursery() as batches:
                live = Live(supervisor, view, listeners[0].socket.getsockname()[1], batches)
                await nursery.start(trio.serve_listeners, live.relay, listeners)
                ready.put(live)
                await live.finish.wait()
                batches.cancel_scope.cancel()
            nursery.cancel_scope.cancel()

    thread = threading.Thread(target=trio.run, args=[main], daemon=True)
    thread.start()
    live = ready.get(timeout=60)
    live.store = options["store"]
    yield live
    with contextlib.suppress(trio.RunFinishedError):
        live.call(live.finish.set)
    thread.join(60)
    assert not thread.is_alive()
