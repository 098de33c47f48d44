"""One job, from its queue to its outcome, by the table in `_core/job_phase.py`."""

import functools
import math
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import attrs
import trio

from ..._core import events, holds, retry
from ..._core.agent_state import Phase
from ..._core.errors import BusyError, InputError
from ..._core.job_phase import JobPhase, JobTrigger
from ..._core.names import run_name
from ..._core.outcome import Cause, Status, Tokens
from ..._core.result import Result
from ..._core.text import one_line, uncoloured
from ..._os.ports import Ports
from ..._os.project import project_of
from ..._os.sandbox import refused_write
from ..._watchdog.timer import Countdown
from ...agents import Function, Message, ProcessAgent
from ..live.agent import Assignment, LiveAgent
from ..providers import ProviderUse
from ..services import Services
from . import variables
from .briefing import Briefing
from .caller import Caller
from .check import CheckResult, SetupError, call_check, run_check
from .handle import JobHandle
from .pausing import Pausing
from .place import describe_launch, host_of
from .queue import SHUT_DOWN
from .slot import AgentSlot
from .spec import Job, check_command, launch_for, name_of, preflight, provider_of, with_fallbacks

if TYPE_CHECKING:
    from .worktree import JobWorktree

SAVE_WHEN_STOPPING = 4.0  # The files stay in the worktree, so the next run loses nothing.
_WAIT_FOR_A_PERSON = ("denied", "held")
_NOT_SAVED = "its work could not be saved as a result"


@attrs.frozen
class Attempt:
    """One try at a job: an agent gets a message, and is followed to its answer or its failure."""

    agent: LiveAgent
    provider_use: ProviderUse
    resumed: bool
    """Whether a new process was started to carry on an old conversation."""
    has_history: bool
    """Whether the agent had more before it than this attempt's message."""
    calls_before: int
    tokens_before: Tokens


@attrs.frozen
class Setback:
    """The job's last failure or interrupt, and how many calls it had made by then."""

    cause: Cause
    calls: int


class JobLoop:
    """Takes one job, or one message to a conversation, to exactly one outcome.

    It is the body of the job's task, and nothing else holds it. Others use the `JobHandle`.
    """

    def __init__(
        self, services: Services, slot: AgentSlot, handle: JobHandle, caller: Caller, why: str
    ) -> None:
        """`why` explains a start from a checkpoint."""
        self._services = services
        self._timer = services.watcher.timer
        self._slot = slot
        self._handle = handle
        self._caller = caller
        self._job = handle.job
        self._fallbacks: list[Job] = []
        self._worktree: JobWorktree | None = None
        self._ports = Ports()
        self._record = handle.record
        self._briefing = Briefing(handle.job, handle.record, why)
        self._total = Countdown(self._timer, self._out_of_time)
        self._attempts_each = handle.job.attempts or services.retry.attempts
        self._allowed = self._attempts_each
        self._unprompted = caller.unprompted
        self._is_retry = bool(why)
        self._project = ""
        self._dead_resumes = 0
        self._silences = 0
        self._pausing = Pausing(services, handle.record, caller.while_paused)
        self._answer = ""
        self._check_report = ""
        self._setback: Setback | None = None

    async def run(self, admit: Callable[[], Awaitable[None]]) -> None:
        """Whatever happens, the job ends with an outcome, and its waiters are woken."""
        handle = self._handle
        cause: Cause | None = SHUT_DOWN
        interrupted = True
        try:
            listening = (
                handle.observe(self._note_refused_write) if self._is_fenced else nullcontext()
            )
            with handle.scope, listening:
                await admit()
                await self._slot.claim(handle)
                await self._services.spacing.line_up(handle.id)
                await trio.lowlevel.checkpoint_if_cancelled()
                self._record.advance(JobTrigger.ADMITTED)
                await self._prepare()
                self._record.advance(JobTrigger.PREPARED)
                cause = await self._make_attempts()
                interrupted = False
            if handle.scope.cancelled_caught and handle.aborted:
                cause = handle.aborted.cause
                interrupted = handle.aborted.resumable
        except (InputError, BusyError) as error:
            cause = Cause("launch", str(error))
            if isinstance(error, SetupError):
                self._record.check_output = error.output
            interrupted = False
        except Exception as error:
            cause = Cause("error", f"supervision failed: {error!r}")
            self._record.diagnostic("supervision failed", error)
            interrupted = False
        finally:
            self._total.stop()
            with trio.CancelScope(shield=True):  # Each step in it has its own bound.
                await self._conclude(cause, interrupted)

    async def _prepare(self) -> None:
        asked = job = self._handle.job
        record = self._record
        await self._slot.end_leftovers(job.agent)
        if not host_of(job.agent):
            await self._services.learn_secrets(job.cwd, is_thorough=bool(job.worktree))
        if check_command(job):
            self._services.clock.need_real_time("a check that is a command")
        runs_programs = check_command(job) or isinstance(job.agent, ProcessAgent)
        if job.worktree:
            job = await self._prepare_worktree(job)
        elif runs_programs and not self._slot.keeps_process:
            self._ports.reserve()
            job = attrs.evolve(job, env={**variables.of_job(job.id, self._ports), **job.env})
        # A conversation stays with the agent that has its history.
        self._job, *self._fallbacks = [job] if self._slot.keeps_process else with_fallbacks(job)
        self._briefing.hand_to(self._job)

        def look_at_disk() -> None:
            has_cost_cap = bool(record.limits.cost) or self._handle.metered
            self._briefing.images = preflight(job, has_cost_cap=has_cost_cap)
            self._project = project_of(launch_for(asked).cwd)

        if not self._unprompted:
            await self._services.clock.run_blocking(look_at_disk)
        if job.agent.needs_history:
            self._briefing.history = await self._slot.history()
        # A job that had fallen back is carried on by the agent whose conversation it has.
        while record.agent != _name(self._job) and record.agent in [*map(_name, self._fallbacks)]:
            self._use_next_agent()
            # How many attempts the earlier agents used is not stored, so assume the most.
            self._allowed = min(self._allowed, record.spent) + self._attempts_each
        self._note_agent()
        record.conversation_id = self._slot.conversation_id
        record.begin()
        self._total.start(record.limits.total - record.elapsed)

    async def _prepare_worktree(self, job: Job) -> Job:
        from .worktree import JobWorktree  # A job without one need not wait for this import.

        record = self._record
        place = self._handle.place
        before = record.start
        name = (
            before.worktree or self._caller.worktree or run_name(place.batch, record.id, place.key)
        )
        say = self._caller.say or record.diagnostic
        worktree = self._worktree = JobWorktree(
            self._services, job, name, say=say, waiting=record.waiting, on_output=record.heard
        )
        record.works_in(name, before.cwd, before.task)
        record.set_state("working")
        job = await worktree.prepare(
            takes_over=self._caller.takes_over, is_revision=bool(before.feedback)
        )
        if worktree.is_new:
            record.advance(JobTrigger.FILES_LOST)
            if before.cwd is None:  # It was stopped before any agent had the job.
                self._briefing = Briefing(job, record, "")
            self._briefing.files_are_lost()
        if before.cwd not in (None, job.cwd):
            # An agent keeps its conversations by directory. The hand-over note is whole anyway.
            self._slot.conversation_id = None
        record.works_in(worktree.name, job.cwd, job.prompt)
        return job

    async def _make_attempts(self) -> Cause | None:
        """Return why the job did not succeed, or None if it did."""
        while True:
            attempt = None
            if self._record.phase is not JobPhase.ATTEMPT:
                # The agent had answered when we were stopped, so it is not needed again for that.
                self._record.attempt = self._record.spent + 1
                self._record.set_state("working")
                cause = await self._save_and_check()
            elif cause := self._nothing_left() or await self._wait_for_provider():
                return cause
            else:
                attempt = await self._begin_attempt()
                cause = await self._follow(attempt.agent)
                self._note_missing_tokens(attempt)
                cause = cause or await self._judge(attempt)
                if cause and cause.kind == "context" and self._had_only_its_task(attempt):
                    cause = Cause("rejected", f"the task is too long by itself: {cause.message}")
            if cause is None or cause.kind in _WAIT_FOR_A_PERSON:
                return cause

            plan = retry.decide(cause, self._history(attempt))
            if attempt and cause.kind == "provider" and plan.action in ("pause", "fall_back"):
                self._pausing.provider_failed(attempt.provider_use, cause)
            keep_process = cause.kind == "check" and plan.action != "fall_back"
            await self._end_attempt(cause, keep_process=keep_process)
            # A job that is stopped by its surroundings has not been judged, and may go on later.
            is_unjudged = plan.action == "give_up" and cause.kind in retry.SURROUNDINGS
            if plan.spends_attempt and not is_unjudged:
                self._record.spent += 1
            if plan.action == "give_up":
                return cause

            self._prepare_retry(plan, cause)
            await self._record.take_checkpoint()
            if plan.delay:
                why = f"it waits for its next attempt, after this: {cause.message}"
                await self._record.back_off(why, plan.delay)

    # Before an attempt.

    def _nothing_left(self) -> Cause | None:
        if self._record.spent >= self._allowed and self._fallbacks:
            self._fall_back("its attempts were spent before it was resumed")
        if self._record.spent >= self._allowed:
            return Cause("crash", f"its {self._allowed} attempts were spent before it was resumed")
        return self._record.over_cap(reached=True)

    async def _wait_for_provider(self) -> Cause | None:
        if not self._record.limits.provider_wait or self._unprompted:
            return None
        provider = self._services.provider(provider_of(self._job))
        while provider.must_wait and self._fallbacks:
            self._fall_back(f"its provider is out: {provider.reason}")
            provider = self._services.provider(provider_of(self._job))
        if not provider.must_wait:
            await provider.admit()
            return None
        self._total.stop()  # The wait does not count against it.
        if self._worktree:
            self._worktree.let_others_carry_on()
        cause = await self._pausing.wait(provider)
        self._total.start(self._record.limits.total - self._record.elapsed)
        return cause

    # An attempt.

    async def _begin_attempt(self) -> Attempt:
        job = self._job
        record = self._record
        slot = self._slot
        briefing = self._briefing
        provider_use = ProviderUse(self._services.provider(provider_of(job)))
        await self._services.spacing.set_apart(self._handle.place.key, record.id)
        before = record.tally.calls, record.tally.tokens
        paths = None
        if worktree := self._worktree:
            await worktree.hand_to_agent(is_new_process=not slot.live)
            commands = worktree.commands(job)
            job, paths = await commands.job_here(), commands.paths
        launch = attrs.evolve(
            launch_for(job, paths),
            resume=briefing.to_resume(slot.conversation_id),
            budget=self._budget(),
            metered=self._handle.metered,
            instructions="" if slot.keeps_process else holds.HOW_TO_DECLINE,
        )
        message = None
        if not self._unprompted:
            recap = await slot.recap() if briefing.fresh else ""
            message = await briefing.message(briefing.why + recap)
        self._unprompted = False

        has_history = bool(slot.live or launch.resume)
        resumes = None if slot.live else launch.resume
        record.attempt_started(resumes)
        assignment = Assignment(record, self._handle.forward, provider_use)
        agent = await slot.occupy(job.agent, launch, self._project or launch.cwd, assignment)
        self._handle.agent = agent
        record.launched(describe_launch(agent.agent, agent.launch, agent.session))
        agent.silence_limit.doublings = self._silences
        if message:
            agent.take_on(assignment)
            agent.send(message)
        return Attempt(agent, provider_use, resumes is not None, has_history, *before)

    def _budget(self) -> float | None:
        """A process that outlives this job must not keep this job's budget.

        Nor must an agent hold the job to it by other prices than ours.
        """
        cap = self._record.limits.cost
        if not cap or self._slot.keeps_process or self._job.agent.prices:
            return None
        return cap - (self._record.tally.cost or 0)

    async def _follow(self, agent: LiveAgent) -> Cause | None:
        """See the agent through any interrupts, and return its failure if it gave no answer."""
        while True:
            await agent.wait_until_at_rest()
            await self._services.spacing.wait_for_rest()
            if failure := agent.failure:
                # An answer can be what passes a cap. It has been paid for, so it stands.
                return None if failure.kind == "cap" and agent.has_answered else failure
            if agent.phase is not Phase.INTERRUPTED:
                return None
            reason = agent.trouble.text
            self._setback = Setback(Cause("hang", reason), self._record.tally.calls)
            await self._record.take_checkpoint()
            agent.send(await self._briefing.message(f"It interrupted your turn, because {reason}."))

    async def _judge(self, attempt: Attempt) -> Cause | None:
        """The agent says that it is done. Return why that is no success, if it is none."""
        job = self._job
        turn = attempt.agent.turn
        denied = turn.denied
        cause = None
        if not turn.answer and not Message(id="", text="", task=job.prompt).is_command:
            if self._was_fruitless(attempt):
                return Cause("empty", "the resumed conversation came back empty")
            cause = self._unmended_setback()
        if job.check or not (cause or denied):
            self._record.answer = turn.answer
            self._record.advance(JobTrigger.ANSWERED)
            cause = await self._save_and_check()
        if denied and (cause.kind != "held" if cause else not job.check):
            return Cause("denied", f"{denied.call} was denied, and no later call succeeded")
        return cause

    async def _save_and_check(self) -> Cause | None:
        """Return why the agent's work does not pass, if it does not."""
        record = self._record
        job = self._job
        worktree = self._worktree
        self._answer = record.answer or ""
        if record.phase is JobPhase.SAVING:
            if worktree or job.check:
                # The answer is stored first, so that a stop from here on does not throw it away.
                await self._services.store.try_flush()
            try:
                if worktree:
                    await worktree.save()
            except InputError as error:
                raise InputError(f"{_NOT_SAVED}: {error}") from None
            record.advance(JobTrigger.SAVED)
        result = CheckResult()
        declined = self._declined(self._answer)
        if worktree:
            is_last = record.spent + 1 >= self._allowed and not self._fallbacks
            result = await worktree.judge(
                job, self._answer, declined=declined, is_last_attempt=is_last
            )
        elif declined:
            result = CheckResult(Cause("held", declined))
        elif callable(job.check):
            result = await call_check(self._services, job, job.check, self._answer)
        elif command := job.check:
            review = variables.for_review(job.prompt, self._answer)
            job = attrs.evolve(job, env={**review, **job.env})
            launch = attrs.evolve(launch_for(job), mark=self._slot.mark)
            result = await run_check(self._services, job, command, launch, on_output=record.heard)
        record.check_output = result.output
        self._check_report = result.report
        # These say nothing of the work, so a later run still needs only the check.
        if result.cause and result.cause.kind not in ("launch", "base"):
            record.advance(JobTrigger.CHECK_FAILED)
        return result.cause

    def _declined(self, answer: str) -> str | None:
        """In a conversation, someone is there to read the answer."""
        return None if self._slot.keeps_process else holds.declined(answer)

    @property
    def _is_fenced(self) -> bool:
        agent = self._handle.job.agent
        return any(getattr(each, "sandbox", False) for each in (agent, *agent.fallback))

    def _note_refused_write(self, event: events.Event) -> None:
        """A program says only that the file system is read-only, which hides the cause."""
        if isinstance(event, events.CallEnded) and (refusal := refused_write(event.record.result)):
            self._record.refused(refusal)

    def _was_fruitless(self, attempt: Attempt | None) -> bool:
        if attempt is None:
            return False
        return attempt.resumed and self._record.tally.calls == attempt.calls_before

    def _note_missing_tokens(self, attempt: Attempt) -> None:
        """Some agents count nothing for a turn that fails, and then its price is not known."""
        tally = self._record.tally
        prices = self._job.agent.prices
        is_uncounted = tally.calls > attempt.calls_before and tally.tokens == attempt.tokens_before
        tally.unpriced |= bool(prices and not prices.are_zero and is_uncounted)

    def _had_only_its_task(self, attempt: Attempt) -> bool:
        return not attempt.has_history and self._record.tally.calls == attempt.calls_before

    def _unmended_setback(self) -> Cause | None:
        """Doing nothing after a failure is no success, unless the agent may work unseen."""
        agent = self._job.agent
        setback = self._setback
        if setback is None or isinstance(agent, Function) or not agent.reports_calls:
            return None
        if setback.calls < self._record.tally.calls:
            return None
        if setback.cause.kind == "empty":
            return Cause("empty", setback.cause.message)
        return Cause("empty", f"it gave no answer, after this: {setback.cause.message}")

    async def _end_attempt(self, cause: Cause | None, *, keep_process: bool) -> None:
        agent = self._handle.agent
        record = self._record
        if agent and not keep_process and agent.record is record:
            self._silences = agent.silence_limit.doublings
            is_forced = agent.busy and not agent.closing
            if is_forced and cause and cause.kind != "cancelled":
                record.decide("end_process", cause.message)
            await self._slot.vacate()
            if agent.closing_note and record.attempt_is_open:
                record.diagnostic(agent.closing_note)
        if record.attempt_is_open:
            record.attempt_ended(agent.session.pid if agent else None, cause)

    # Between attempts.

    def _history(self, attempt: Attempt | None) -> retry.History:
        record = self._record
        return retry.History(
            allowed=self._allowed,
            spent=record.spent,
            is_retry=self._is_retry,
            fruitless_resume=self._was_fruitless(attempt),
            dead_resumes=self._dead_resumes,
            keeps_conversation=self._job.agent.keeps_conversation,
            may_pause=record.limits.provider_wait > 0,
            has_fallback=bool(self._fallbacks),
            backoff=self._services.retry.backoff,
            jitter=self._services.jitter(record.id, record.spent + 1),
        )

    def _prepare_retry(self, plan: retry.Plan, cause: Cause) -> None:
        """Record the plan, and note what the next attempt is to be told."""
        record = self._record
        briefing = self._briefing
        self._is_retry = True
        self._dead_resumes = plan.dead_resumes
        self._setback = Setback(cause, record.tally.calls)
        said = one_line(self._services.store.secrets.mask(cause.message), 600)
        number = f"attempt {record.spent + 1} of {self._allowed}"

        if plan.action == "fall_back":
            self._fall_back(said, self._check_report if cause.kind == "check" else "")
        elif plan.action == "pause":
            briefing.explain("Your provider was not taking requests, and it waited.")
        elif cause.kind == "check":
            briefing.explain(self._check_report, has_begun=True)
            record.decide("retry", f"{number}: {said}")
        elif plan.action == "retry":
            briefing.explain(f"Your last attempt was cut short: {said}.")
            record.decide("retry", f"{number} in {plan.delay:.1f} s: {said}")
        if plan.fresh:
            briefing.start_fresh()
            record.discard_attempt()
            record.decide("start_fresh", f"resuming did not work: {said}")

    def _fall_back(self, reason: str, report: str = "") -> None:
        """Give the job to the next agent, which gets attempts of its own and the checkpoint."""
        record = self._record
        before = _name(self._job)
        self._use_next_agent()
        self._note_agent()
        self._allowed = record.spent + self._attempts_each
        self._slot.conversation_id = record.conversation_id = None
        record.decide("fall_back", f"{record.agent} takes over from {before}: {reason}")
        why = f"Another agent began this task, and could not finish it: {reason}. {report}"
        self._briefing.explain(why.strip(), has_begun=bool(report))

    def _use_next_agent(self) -> None:
        self._job = self._fallbacks.pop(0)
        self._briefing.hand_to(self._job)

    def _note_agent(self) -> None:
        self._record.agent = _name(self._job)
        self._record.model = launch_for(self._job).model

    # The job's end.

    def _out_of_time(self) -> None:
        total = self._record.limits.total
        # The agent's own waits for its provider may have been taken off since this was armed.
        if (left := total - self._record.elapsed) > 0.01:
            self._total.start(left)
            return
        self._handle.abort(Cause("total", f"it reached its total limit of {total:g} s"))

    async def _conclude(self, cause: Cause | None, interrupted: bool) -> None:
        await self._services.spacing.wait_for_rest()
        handle = self._handle
        record = self._record
        agent = handle.agent
        is_unchecked = self._job.check or self._worktree
        was_only_lingering = handle.has_answered and record.attempt_is_open and not is_unchecked
        if cause and cause.kind == "total" and was_only_lingering:
            declined = self._declined(agent.turn.answer if agent else "")
            cause = Cause("held", declined) if declined else None
            if record.phase is JobPhase.ATTEMPT:
                record.advance(JobTrigger.ANSWERED)
                record.advance(JobTrigger.SAVED)
        status = _status(cause, interrupted)
        answered = status in ("succeeded", "blocked")
        keep_process = self._slot.keeps_process and answered and not (agent and agent.failure)
        if cause is None and handle.gave_up:
            cause = Cause("gave_up", handle.gave_up)
            status = "failed"

        await self._end_attempt(cause, keep_process=keep_process)
        ended = agent.left_running if agent else ()
        for description in ended:
            record.decide("end_background", f"the job was over, and this still ran: {description}")
        is_to_go_on = interrupted or (cause is not None and cause.kind in retry.SURROUNDINGS)
        result = await self._conclude_worktree(is_stopping=interrupted, is_over=not is_to_go_on)
        if self._is_fenced and agent and (refusal := refused_write(agent.session.last_words)):
            record.refused(refusal)
            cause = cause and attrs.evolve(cause, message=f"{refusal}: {cause.message}")
        if cause:
            cause = self._final_cause(cause, agent)
            if status == "failed":
                record.decide("give_up", cause.message)
        if agent and not answered:
            await record.take_checkpoint()

        answer = ""
        is_unjudged = record.phase in (JobPhase.SAVING, JobPhase.CHECKING)
        if answered or is_unjudged or (cause and cause.kind == "check"):
            answer = agent.turn.answer if agent else self._answer
        returncode = agent.session.returncode if agent else None
        outcome = record.finish(status, cause, answer, returncode, ended, result)
        # Nobody hears of an outcome before it is on disk, unless the disk is what is failing.
        await self._services.store.try_flush()
        self._slot.release(handle)
        self._services.spacing.leave(handle.place.key)
        self._ports.release()
        handle.announce(outcome)
        # An answer may be large, and what refers to itself is freed only when Python gets to it.
        del self._total
        if agent and agent.closed.is_set():
            agent.turn.answer = ""

    async def _conclude_worktree(self, *, is_stopping: bool, is_over: bool) -> Result | None:
        """A success has saved its result already, so nothing here can take that away."""
        worktree = self._worktree
        if worktree is None:
            return None
        # Saving has just failed or been cut short, and the job's next run begins with it.
        may_save = self._record.phase is not JobPhase.SAVING
        warn = functools.partial(self._record.decide, "warn")
        try:
            try:
                with trio.move_on_after(SAVE_WHEN_STOPPING if is_stopping else math.inf):
                    await worktree.conclude(may_save=may_save, is_over=is_over)
            finally:
                await worktree.tear_down(warn, is_stopping=is_stopping)
        except Exception as error:
            warn(f"its worktree was left as it was: {error}")
        finally:
            worktree.release()
        return worktree.result

    def _final_cause(self, cause: Cause, agent: LiveAgent | None) -> Cause:
        message = one_line(self._services.store.secrets.mask(uncoloured(cause.message)), 2000)
        if cause.kind == "login" and agent and (withheld := agent.launch.withheld):
            message += (
                f"; we keep {withheld[0]} from the agent, since the tiebreaker uses it; "
                "to bill the jobs to it, also set SUPERVISOR_TIEBREAKER_KEY"
            )
        if agent and agent.closing_note:
            message += f"; {agent.closing_note}"
        return attrs.evolve(cause, message=message)


def _name(job: Job) -> str:
    return name_of(job.agent)


def _status(cause: Cause | None, interrupted: bool) -> Status:
    if interrupted:
        return "interrupted"
    if cause is None:
        return "succeeded"
    if cause.kind in _WAIT_FOR_A_PERSON:
        return "blocked"
    if cause.kind == "cancelled":
        return "cancelled"
    if cause.kind == "dependency":
        return "skipped"
    return "failed"
