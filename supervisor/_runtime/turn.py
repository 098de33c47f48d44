"""One job, or one turn of a conversation, from its prompt to its outcome."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import attrs
import trio

from .._core.calls import one_line
from .._core.checkpoint import Checkpoint, hand_over
from .._core.errors import InputError
from .._core.events import Finished, StateChanged
from .._core.outcome import Cause, Outcome, Status
from .._os import tree
from .._watchdog.timer import Countdown, off_loop, on_mock_clock
from ..agents import Function, Image, Message, ProcessAgent
from . import stops
from .attempt import Attempt
from .check import run_check
from .ending import crash, until_settled
from .job import launch_for, preflight
from .providers import Provider
from .recovery import Recovery
from .run import Run
from .seat import Seat
from .services import Services

HOOK_SECONDS = 2.0
_SHUT_DOWN = Cause("cancelled", "the supervisor was shut down")


class Turn:
    _provider: Provider

    def __init__(
        self, services: Services, seat: Seat, run: Run, why: str = "", *, unprompted: bool = False
    ) -> None:
        """`why` explains a start from a checkpoint. An `unprompted` turn has begun already."""
        self._services, self._seat, self._run = services, seat, run
        self._job, self._journal = run.job, run._journal
        self._timer = services.watcher.timer
        self._recovery = Recovery(services, run.job, self._journal, why)
        self._unprompted = unprompted
        self._total = Countdown(self._timer, self._out_of_time)
        self._images: tuple[Image, ...] = ()
        self._accepted = 0
        self._paused_for = 0.0
        self._attempt_is_open = False
        self._setback: tuple[Cause, int] | None = None  # the last, and the calls made by then

    async def take(self) -> None:
        """Whatever happens, the run ends with an outcome and its waiters are woken."""
        run, interrupted = self._run, True
        cause: Cause | None = _SHUT_DOWN
        try:
            with run._scope:
                await self._seat.claim(run)
                cause = await self._make_attempts()
            if run._scope.cancelled_caught:
                cause = run._aborted
            interrupted = run._scope.cancelled_caught and run._interrupted
        except InputError as error:
            cause, interrupted = Cause("launch", str(error)), False
        except Exception as error:
            cause, interrupted = Cause("error", f"supervision failed: {error!r}"), False
        finally:
            self._total.stop()
            with trio.CancelScope(shield=True):  # each step in it has its own bound
                await self._conclude(cause, interrupted)

    async def _make_attempts(self) -> Cause | None:
        job, journal, seat = self._job, self._journal, self._seat
        self._provider = self._services.provider(job.agent.provider)
        if not self._unprompted:
            self._images = await off_loop(lambda: preflight(job))
        if seat.may_have_leftovers and isinstance(job.agent, ProcessAgent) and not on_mock_clock():
            await tree.end_marked(seat.mark)
        seat.may_have_leftovers = False
        journal.conversation_id = seat.conversation_id
        journal.begin()
        self._total.start(journal.limits.total - journal.elapsed)
        while True:
            if cause := self._recovery.nothing_left() or await self._wait_for_provider():
                return cause
            round, calls_before = self._provider.round, journal.tally.calls
            attempt, resumed = await self._begin_attempt(round)
            cause = await self._follow(attempt) or await self._judge(attempt, resumed, calls_before)
            if cause is None or cause.kind == "denied":
                return cause
            if cause.kind == "provider" and journal.limits.provider_wait:
                now = self._services.store.wall_clock()
                announced = cause.resets_at and cause.resets_at - now
                jitter = self._services.jitter(journal.id, "pause", round)
                self._provider.failed(round, cause.message, announced, jitter)
            await self._end_attempt(cause, keep_process=cause.kind == "check")
            self._setback = cause, journal.tally.calls
            fruitless = resumed and journal.tally.calls == calls_before
            delay = self._recovery.after(cause, fruitless_resume=fruitless)
            if delay is None:
                return cause
            await self._take_checkpoint()
            if delay:
                await self._timer.sleep(delay)

    async def _wait_for_provider(self) -> Cause | None:
        provider, journal = self._provider, self._journal
        if not journal.limits.provider_wait or self._unprompted:
            return None
        if not provider.must_wait:
            await provider.admit()
            return None
        seconds = max(0.0, provider.resumes_at - self._timer.now())
        journal.decide("pause", f"its provider is next tried in {seconds:.0f} s: {provider.reason}")
        with self._paused():
            async with self._run._while_paused():
                with self._timer.move_on_after(journal.limits.provider_wait - self._paused_for):
                    await provider.admit()
                    return None
        waited = journal.limits.provider_wait
        return Cause("provider", f"it waited {waited:g} s for its provider: {provider.reason}")

    @contextmanager
    def _paused(self) -> Iterator[None]:
        journal, began = self._journal, self._timer.now()
        self._total.stop()
        with journal.paused():
            yield
        self._paused_for += self._timer.now() - began
        self._total.start(journal.limits.total - journal.elapsed)

    async def _begin_attempt(self, round: int) -> tuple[Attempt, bool]:
        """The attempt, and whether it is a new process that resumes an old conversation."""
        job, journal, seat, recovery = self._job, self._journal, self._seat, self._recovery
        cap, was_live = journal.limits.cost, seat.live
        launch = attrs.evolve(
            launch_for(job),
            resume=recovery.to_resume(seat.conversation_id),
            # A process that outlives this turn must not keep this turn's budget.
            budget=cap - (journal.tally.cost or 0) if cap and not seat.keeps_process else None,
        )
        why = recovery.why + (await seat.recap() if recovery.fresh else "")
        message = None if self._unprompted else await self._message(why)
        resumed = None if seat.live else launch.resume
        journal.attempt_started(resumed)
        self._attempt_is_open = True
        attempt = self._run._attempt = await seat.occupy(job.agent, launch, journal)
        attempt.silences = recovery.silences
        attempt.hooks.accepted = self._on_accepted
        attempt.hooks.answered = lambda: self._provider.answered(round)
        attempt.hooks.stopped = self._take_checkpoint
        if message:
            attempt.take_on(journal)
            attempt.send(message)
        self._unprompted = False
        return attempt, attempt is not was_live and resumed is not None

    async def _message(self, why: str) -> Message:
        task, id = self._job.prompt, f"{self._journal.log.filing.key}-{self._journal.tally.calls}"
        message = Message(id=f"{id}-{self._accepted}", text=task, task=task, images=self._images)
        if not why or message.is_command:
            return message
        checkpoint = await self._journal.checkpoint()
        return attrs.evolve(message, text=hand_over(checkpoint, why), checkpoint=checkpoint)

    def _on_accepted(self) -> None:
        self._accepted += 1
        self._recovery.accepted()
        self._run._accepted.set()

    async def _follow(self, attempt: Attempt) -> Cause | None:
        """See the attempt through rung 2, to its answer or its failure."""
        while True:
            await until_settled(attempt, linger=not self._seat.keeps_process)
            if attempt.failure:
                # An answer can be what passes a cap. It has been paid for, so it stands.
                answered = attempt.failure.kind == "cap" and attempt.answer and not attempt.busy
                return None if answered else attempt.failure
            if attempt.closing:
                await trio.lowlevel.checkpoint()
                return crash(attempt) if attempt.was_busy else None
            if not attempt.troubles:
                return None
            trouble = attempt.troubles.popleft()
            over = trouble.watch.closed.is_set() if trouble.watch else not attempt.in_turn
            if over:
                continue
            if not await stops.interrupt(attempt, trouble):
                return Cause("hang", trouble.reason)
            self._setback = Cause("hang", trouble.reason), self._journal.tally.calls
            await self._take_checkpoint()
            why = f"It interrupted your turn, because {trouble.reason}."
            attempt.send(await self._message(why))

    async def _judge(self, attempt: Attempt, resumed: bool, calls_before: int) -> Cause | None:
        """The agent says that it is done. Is it?"""
        job, journal, denied = self._job, self._journal, attempt.denied
        cause = None
        if not attempt.answer and not Message(id="", text="", task=job.prompt).is_command:
            if resumed and journal.tally.calls == calls_before:
                return Cause("empty", "the resumed conversation came back empty")
            cause = self._unmended_setback()
        if job.check:
            cause, self._recovery.check_report = await run_check(
                job, attempt.launch, self._timer, journal.limits.check
            )
        if denied and (cause or not job.check):
            return Cause("denied", f"{denied.call} was denied, and no later call succeeded")
        return cause

    def _unmended_setback(self) -> Cause | None:
        """Doing nothing after a failure is no success, unless the agent may work unseen."""
        agent = self._job.agent
        if self._setback is None or isinstance(agent, Function) or not agent.reports_calls:
            return None
        cause, calls = self._setback
        if calls < self._journal.tally.calls:
            return None
        preface = "" if cause.kind == "empty" else "it gave no answer, after this: "
        return Cause("empty", preface + cause.message)

    async def _end_attempt(self, cause: Cause | None, *, keep_process: bool) -> None:
        attempt, journal = self._run._attempt, self._journal
        if attempt and not keep_process and attempt.journal is journal:
            forced = attempt.busy and not attempt.closing
            self._recovery.silences = attempt.silences
            if forced and cause and cause.kind != "cancelled":
                journal.decide("end_process", cause.message)
            await self._seat.vacate()
            if attempt.closing_note and self._attempt_is_open:
                journal.diagnostic(attempt.closing_note)
        if self._attempt_is_open:
            self._attempt_is_open = False
            journal.attempt_ended(attempt.session.pid if attempt else None, cause)

    def _out_of_time(self) -> None:
        total = self._journal.limits.total
        self._run._abort(Cause("total", f"it reached its total limit of {total:g} s"))

    async def _take_checkpoint(self) -> None:
        journal, hook = self._journal, self._services.on_checkpoint
        journal.log.checkpoint(journal.at, journal.head())
        if hook is None:
            return
        checkpoint: Checkpoint = await journal.checkpoint()
        with self._timer.move_on_after(HOOK_SECONDS) as scope:
            try:
                if inspect.isawaitable(result := hook(checkpoint)):
                    await result
            except Exception as error:
                journal.diagnostic(f"on_checkpoint failed: {error!r}")
        if scope.cancelled_caught:
            journal.diagnostic(f"on_checkpoint did not return in {HOOK_SECONDS:g} s")

    async def _conclude(self, cause: Cause | None, interrupted: bool) -> None:
        run, journal, attempt = self._run, self._journal, self._run._attempt
        only_lingering = attempt and self._attempt_is_open and not (attempt.busy or self._job.check)
        if cause and cause.kind == "total" and attempt and only_lingering and attempt.answer:
            cause = None
        status = _status(cause, interrupted)
        answered = status in ("succeeded", "blocked")
        keep = self._seat.keeps_process and answered and not (attempt and attempt.failure)
        if cause is None and run._gave_up:
            cause, status = Cause("gave_up", run._gave_up), "failed"
        await self._end_attempt(cause, keep_process=keep)
        ended = attempt.left_running if attempt and not attempt.exited_by_itself else ()
        for description in ended:
            journal.decide("end_background", f"the job was over, and this still ran: {description}")
        if cause:
            note = f"; {attempt.closing_note}" if attempt and attempt.closing_note else ""
            message = one_line(self._services.store.secrets.mask(cause.message), 2000) + note
            cause = attrs.evolve(cause, message=message)
        if status == "failed" and cause:
            journal.decide("give_up", cause.message)
        if attempt and not answered:
            await self._take_checkpoint()

        code, tally = attempt.session.returncode if attempt else None, journal.tally
        has_answer = answered or (cause and cause.kind == "check")
        outcome = Outcome(
            id=journal.id,
            status=status,
            text=(attempt and has_answer and attempt.answer) or str(journal.text),
            attempts=journal.attempt,
            calls=tally.calls,
            stops=tuple(journal.stops),
            tool_timeouts=tally.tool_timeouts,
            tokens=tally.tokens,
            cost=None if tally.unpriced else tally.cost,
            exit_code=code if code is not None and code >= 0 else None,
            signal=-code if code is not None and code < 0 else None,
            cause=cause,
            ended_background=ended,
            conversation_id=journal.conversation_id,
            elapsed=journal.elapsed,
        )
        journal.finish(outcome)
        # Nobody hears of an outcome before it is on disk, unless the disk is what is failing.
        await self._services.store.try_flush()
        run.outcome, run._attempt = outcome, None
        self._seat.release(run)
        journal.emit(StateChanged(journal.id, journal.at, "done"))
        journal.emit(Finished(journal.id, journal.at, outcome))
        journal.bus.end()
        run._accepted.set()
        run._done.set()


def _status(cause: Cause | None, interrupted: bool) -> Status:
    if interrupted:
        return "interrupted"
    if cause is None:
        return "succeeded"
    if cause.kind == "denied":
        return "blocked"
    return "cancelled" if cause.kind == "cancelled" else "failed"
