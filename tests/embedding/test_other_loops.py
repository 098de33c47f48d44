"""The same supervisor from asyncio and from plain code. Time is real here, since two loops run."""

import asyncio
import contextvars
import functools
import inspect
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import sniffio
import trio
from anyio.from_thread import BlockingPortal

import supervisor as trio_api
from supervisor import (
    BusyError,
    CallTooSlowError,
    InputError,
    Job,
    Profile,
    Retry,
    StoreError,
    Verdict,
    aio,
    event,
    sync,
)
from supervisor._portal import asyncio_host
from supervisor._portal.shared import Settings
from supervisor.agents import Function
from supervisor.batch import run_batch
from supervisor.testing import Scripted, call, fail, hang, say

QUICK = {"tools": {"*": Profile(floor=0.05, cold_start=0.05)}, "retry": Retry(backoff=0)}
user = contextvars.ContextVar("user", default="nobody")


def on_asyncio(test):
    @functools.wraps(test, assigned=("__name__", "__doc__"))
    def run(**fixtures):
        threads = threading.active_count()
        asyncio.run(asyncio.wait_for(test(**fixtures), 30))
        # Trio keeps its idle workers for a while.
        alive = [t for t in threading.enumerate() if not t.name.startswith("Trio thread")]
        assert len(alive) <= threads

    run.__signature__ = inspect.signature(test)
    del run.__wrapped__
    return run


class Waiter:
    """An agent that waits for ever, and needs the loop to clean up."""

    def __init__(self):
        self.began = asyncio.Event()
        self.cleaned_up = False

    async def __call__(self, ctx):
        if ctx.checkpoint:
            return f"from {ctx.checkpoint.state}"
        ctx.save(900)
        self.began.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            self.cleaned_up = True


@pytest.mark.parametrize("module", [aio, sync])
def test_each_mirror_has_all_that_trio_has(module):
    def parameters(function):
        return set(inspect.signature(function).parameters) - {"timeout"}

    for name in ("Supervisor", "Run", "Conversation"):
        for member, original in vars(getattr(trio_api, name)).items():
            if not member.startswith("_"):
                mirror = getattr(getattr(module, name), member)
                assert not callable(original) or parameters(mirror) == parameters(original)
    taken = parameters(module.open_supervisor) - {"settings"} | Settings.__optional_keys__
    assert taken == parameters(trio_api.open_supervisor)


@on_asyncio
async def test_agents_and_hooks_run_on_the_callers_loop_with_its_context():
    seen = set()

    def note(who):
        on_our_loop = asyncio.get_running_loop() is loop
        seen.add((who, on_our_loop, sniffio.current_async_library(), user.get()))

    async def agent(ctx):
        note("agent")
        with pytest.raises(CallTooSlowError, match="tiebreaker says"), ctx.tool_call("fetch"):
            await asyncio.sleep(60)
        assert asyncio.current_task().cancelling() == 0
        return await ctx.ask("Which?")

    async def ask(request):
        note("ask")
        await checkpointed.wait()
        return "blue"

    async def tiebreaker(overdue):
        note("tiebreaker")
        return Verdict("kill", reason="no")

    def on_checkpoint(checkpoint):
        note("on_checkpoint")
        checkpointed.set()

    loop = asyncio.get_running_loop()
    checkpointed = asyncio.Event()
    hooks = {"ask": ask, "tiebreaker": tiebreaker, "on_checkpoint": on_checkpoint}
    async with aio.open_supervisor(**QUICK, **hooks) as supervisor:
        user.set("sender")
        first = Function(lambda ctx: asyncio.sleep(0, 1 / 0), fallback=[Function(agent)])
        outcome = await supervisor.run(Job("Go", agent=first, attempts=1))
    assert outcome.text == "blue"
    assert seen == {(who, True, "asyncio", "sender") for who in ("agent", *hooks)}


@on_asyncio
async def test_only_the_call_that_hangs_is_stopped():
    async def fetch(ctx, tool, seconds):
        try:
            with ctx.tool_call(tool):
                await asyncio.sleep(seconds)
        except CallTooSlowError:
            return "stopped"
        return "ok"

    async def agent(ctx):
        return await asyncio.gather(fetch(ctx, "hangs", 60), fetch(ctx, "healthy", 0.2))

    async with aio.open_supervisor(tools={"hangs": QUICK["tools"]["*"]}) as supervisor:
        assert (await supervisor.run(Job("Go", agent=agent))).text == '["stopped", "ok"]'


@on_asyncio
async def test_an_outer_cancellation_wins_over_a_stop():
    async def agent(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as outer:
                with ctx.tool_call("fetch"):
                    try:
                        await asyncio.sleep(60)
                    finally:
                        outer.reschedule(0)
                        await asyncio.sleep(60)
        return "timed out"

    async with aio.open_supervisor(**QUICK) as supervisor:
        assert (await supervisor.run(Job("Go", agent=agent))).text == "timed out"


@on_asyncio
async def test_a_worker_thread_can_report_and_no_call_starts_past_the_cap():
    ran = []

    def work(ctx):
        for number in range(10):
            with ctx.tool_call("step", number):
                ran.append(number)

    async with aio.open_supervisor() as supervisor:
        job = Job("Go", agent=lambda ctx: asyncio.to_thread(work, ctx), limits={"calls": 2})
        assert (await supervisor.run(job)).cause.kind == "cap"
    assert ran == [0, 1]


@pytest.mark.parametrize("library", [trio, asyncio])
def test_an_answer_that_passes_a_cap_stands_and_other_work_is_cut_off(library):
    async def agent(ctx):
        ctx.say("Not an answer.")
        ctx.spend(cost=2)
        if ctx.task == "waits":
            await library.sleep(60)
        elif ctx.task == "calls":
            with ctx.tool_call("step"):
                pass
        return "Paid for."

    async def main(opener):
        async with opener() as supervisor:
            # Trio runs tasks in a random order, so once would prove little.
            for task in ("answers", "waits", "calls") * 8:
                outcome = await supervisor.run(Job(task, agent=agent, limits={"cost": 1}))
                seen.add((task, outcome.status, outcome.calls, outcome.cost))

    seen = set()
    if library is trio:
        trio.run(main, trio_api.open_supervisor)
    else:
        asyncio.run(main(aio.open_supervisor))
    assert seen == {
        ("answers", "succeeded", 0, 2),
        ("waits", "failed", 0, 2),
        ("calls", "failed", 0, 2),
    }


@pytest.mark.parametrize("canceller", ["asyncio", "anyio"])
@on_asyncio
async def test_cancelling_run_cancels_the_job_and_waits_for_its_end(canceller):
    agent = Waiter()
    scope = anyio.CancelScope()

    async def request():
        with scope:
            await supervisor.run(Job("Go", id="a", agent=agent))

    async with aio.open_supervisor() as supervisor:
        task = asyncio.create_task(request())
        await agent.began.wait()
        (task if canceller == "asyncio" else scope).cancel()
        await asyncio.wait([task])
        assert agent.cleaned_up and (task.cancelled() or scope.cancelled_caught)
        assert (await supervisor.job("a")).status == "cancelled"


@on_asyncio
async def test_an_agent_that_swallows_a_cancellation_is_cancelled_again(monkeypatch):
    monkeypatch.setattr(asyncio_host, "CANCEL_AGAIN_SECONDS", 0.05)
    began = asyncio.Event()

    async def agent(ctx):
        began.set()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(60)

    async with aio.open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=agent))
        await began.wait()
        run.cancel()
    assert run.outcome.status == "cancelled"


@on_asyncio
async def test_an_agents_own_cancellation_or_trio_code_fails_only_its_job():
    async def cancelled(ctx):
        raise asyncio.CancelledError

    async def for_trio(ctx):
        await trio.sleep(1)

    async with aio.open_supervisor(**QUICK) as supervisor:
        one = await supervisor.run(Job("Go", agent=cancelled))
        other = await supervisor.run(Job("Go", agent=for_trio))
    assert (one.cause.kind, one.attempts) == ("error", 3)
    assert (other.cause.kind, other.attempts) == ("launch", 1)


@on_asyncio
async def test_an_exception_interrupts_the_jobs_and_they_can_be_resumed(tmp_path):
    agent = Waiter()
    with pytest.raises(KeyError):
        async with aio.open_supervisor(store=tmp_path / "db") as supervisor:
            run = supervisor.start(Job("Go", id="a", agent=agent))
            await agent.began.wait()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run.wait(), 0.01)
            with pytest.raises(BusyError):
                supervisor.start(run.job)
            raise KeyError
    assert ((await run.wait()).status, agent.cleaned_up) == ("interrupted", True)
    assert [item.outcome async for item in run.events(since=None)] == [run.outcome]
    run.cancel()
    with pytest.raises(trio.ClosedResourceError):
        supervisor.start(run.job)

    async with aio.open_supervisor(store=tmp_path / "db") as supervisor:
        [record] = await supervisor.jobs(status="interrupted")
        run = await supervisor.resume(record.id, agent=agent)
    assert run.outcome.text == "from 900"


@on_asyncio
async def test_a_read_that_times_out_loses_no_event():
    async def agent(ctx):
        for number in range(100):
            ctx.say(f"{number} ")
            await asyncio.sleep(0.001)

    seen = []
    async with aio.open_supervisor() as supervisor:
        chat = await supervisor.conversation("room", agent=agent)
        async with chat.send("Count").events() as events:
            while not (seen and isinstance(seen[-1], event.Finished)):
                try:
                    async with asyncio.timeout(0.001 * (len(seen) % 3)):
                        seen.append(await anext(events))
                except TimeoutError:
                    seen.append(await anext(events))
        assert [said for said, _ in await chat.history()] == ["Count"]
    assert [item.seq for item in seen] == list(range(1, len(seen) + 1))
    assert len(seen) > 100


def test_what_stops_it_from_opening_is_raised_as_itself(tmp_path):
    async def main():
        async with aio.open_supervisor(store=tmp_path):
            pass

    with pytest.raises(StoreError):
        asyncio.run(main())
    with pytest.raises(InputError), sync.open_supervisor(mode="loose"):
        pass


def test_a_batch_says_that_it_needs_trios_supervisor():
    batch = functools.partial(run_batch, jobs=[Job("Go", id="a", agent=Scripted())], name="night")
    with sync.open_supervisor() as supervisor, pytest.raises(InputError, match="under Trio"):
        trio.run(batch, supervisor)


def test_plain_code_in_many_threads_with_hooks_that_block():
    def ask(request):
        return supervisor.job(request.job).prompt == "Allowed"

    agent = Scripted(call(seconds=0.01, needs_permission=True), say("Done."), permissions="ask")
    with sync.open_supervisor(ask=ask, concurrency=2) as supervisor, ThreadPoolExecutor(4) as pool:
        jobs = [Job(prompt, agent=agent) for prompt in ("Allowed", "Other") * 3]
        statuses = [outcome.status for outcome in pool.map(supervisor.run, jobs)]
        assert statuses == ["succeeded", "blocked"] * 3
        chat = supervisor.conversation("room", agent=Scripted(fail("login")))
        with chat.send("Hello").events(since=0) as events:
            assert list(events)[-1].outcome == chat.history()[0][1]


def test_a_wait_that_times_out_leaves_the_job_running():
    with sync.open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=Scripted(say("Working."), hang())))
        with run.events() as events:
            next(item for item in events if isinstance(item, event.CallStarted))
        with pytest.raises(TimeoutError):
            run.wait(0.01)
        assert (run.state, run.text_so_far) == ("working", "Working.")
        assert run.checkpoint().cut_off
        supervisor.shutdown()
    assert run.wait().status == "interrupted"


def test_ctrl_c_while_the_block_waits_interrupts_its_jobs():
    async def agent(ctx):
        await trio.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await trio.sleep_forever()

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), sync.open_supervisor() as supervisor:
            run = supervisor.start(Job("Go", agent=agent))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert run.outcome.status == "interrupted"


def test_a_signal_handler_can_shut_it_down_in_the_middle_of_a_call(monkeypatch):
    def signalled(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGUSR1)
        return BlockingPortal.start_task_soon(*arguments)

    before = signal.signal(signal.SIGUSR1, lambda *_: supervisor.shutdown())
    try:
        with sync.open_supervisor() as supervisor:
            run = supervisor.start(Job("Go", agent=Scripted(hang())))
            monkeypatch.setattr(BlockingPortal, "start_task_soon", signalled)
            assert run.wait().status == "interrupted"
    finally:
        signal.signal(signal.SIGUSR1, before)


async def exits(ctx):
    raise SystemExit(3)


def test_an_agent_that_exits_fails_alone():
    with sync.open_supervisor() as supervisor:
        other = supervisor.start(Job("Go", agent=Scripted(hang())))
        outcome = supervisor.run(Job("Go", agent=exits, attempts=1))
        assert (outcome.status, other.outcome) == ("failed", None)
        other.cancel()


@on_asyncio
async def test_an_agent_that_exits_leaves_the_loop_running():
    async with aio.open_supervisor() as supervisor:
        outcome = await supervisor.run(Job("Go", agent=exits, attempts=1))
    assert "sys.exit(3)" in outcome.cause.message


def test_a_plain_hook_may_give_a_coroutine():
    async def answer(text):
        return text

    with sync.open_supervisor(ask=lambda request: answer("blue")) as supervisor:
        assert supervisor.run(Job("Go", agent=lambda ctx: ctx.ask("Which?"))).text == "blue"


@on_asyncio
async def test_a_checkpoint_can_be_taken_after_the_block():
    agent = Waiter()
    async with aio.open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=agent))
        await agent.began.wait()
        await supervisor.shutdown()
    checkpoint = await run.checkpoint()
    assert checkpoint.elapsed == pytest.approx(run.outcome.elapsed, abs=0.5)
    async with aio.open_supervisor() as supervisor:
        assert (await supervisor.run(run.job, checkpoint=checkpoint)).text == "from 900"


@on_asyncio
async def test_two_readers_share_a_channel_to_its_end():
    async def agent(ctx):
        for _ in range(10):
            ctx.say("word ")
            await asyncio.sleep(0.002)

    async def read():
        numbers = [item.seq async for item in events]
        assert run.outcome
        return numbers

    async with aio.open_supervisor() as supervisor:
        run = supervisor.start(Job("Go", agent=agent))
        with run.events() as events:
            one, other = await asyncio.gather(read(), read())
    assert sorted(one + other) == list(range(1, 16))


@pytest.mark.parametrize("first_turn", ["returns", "is cancelled"])
@on_asyncio
async def test_a_thread_that_outlives_its_turn_cannot_reach_the_next(first_turn):
    contexts = []
    began = asyncio.Event()
    ran = []

    def left_over(ctx):
        ctx.say("Private.")
        ctx.save("private")
        with ctx.tool_call("step"):
            ran.append("step")

    async def agent(ctx):
        contexts.append(ctx)
        began.set()
        if ctx.task == "is cancelled":
            await asyncio.sleep(60)
        if ctx.task == "next":
            await asyncio.gather(asyncio.to_thread(left_over, contexts[0]), return_exceptions=True)

    async with aio.open_supervisor() as supervisor:
        chat = await supervisor.conversation("room", agent=agent)
        first = chat.send(first_turn)
        await began.wait()
        if first_turn == "is cancelled":
            first.cancel()
        second = chat.send("next")
        outcome = await second.wait()
        assert (outcome.text, outcome.calls, (await second.checkpoint()).state) == ("", 0, None)
    assert ran == (["step"] if first_turn == "returns" else [])
