"""Judge a result: run its checks, and hold it if their green proves too little."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import attrs
import trio

from ..._core import holds
from ..._core.errors import InputError
from ..._core.outcome import Cause
from ..._core.result import Result
from ..._os.ports import Ports
from ..._work.changes import Conflict
from ..._work.conflicts import quote_names, what_is_unresolved
from ..._work.protect import protected
from . import variables
from .baselines import Baseline, CheckRun, RedStreak
from .check import CheckResult
from .commands import Commands
from .spec import Command, as_script

_ALSO_ON_BASE = (
    " It fails in just this way without your work. If to mend that is no part of your task, "
    "do not get round it: leave your work as it is, and end your turn."
)
_COMMIT_HOOK = "git hook run --ignore-missing pre-commit"


@attrs.frozen
class Check:
    command: Command
    name: str
    folder: str = "."
    """Where it runs, from the root."""

    @property
    def is_hook(self) -> bool:
        return self.command is _COMMIT_HOOK


COMMIT_HOOK = Check(_COMMIT_HOOK, "pre-commit hook")


@attrs.define(eq=False, kw_only=True)
class Judging:
    """The checks of one result. A `JobWorktree` makes one for each answer."""

    commands: Commands
    result: Result
    changed: dict[str, bool]
    """The paths that it changes, and whether the base has each."""
    say: Callable[[str], object]
    doubts: list[str] = attrs.Factory(list)
    """The reasons to hold the job, if it passes."""
    remarks: list[str] = attrs.Factory(list)
    streak: RedStreak | None = None
    """This is set if a check fails just as it does on the base."""

    async def look_at_files(self, conflict: Conflict | None, protect: Sequence[str]) -> CheckResult:
        result = self.result
        checkout = self.commands.checkout
        if conflict and (
            problem := await what_is_unresolved(checkout, conflict, result.base, result.commit)
        ):
            return _failure(problem)
        if files := protected(self.changed, protect, result.resolved):
            return _failure(
                f"protected files were changed: {quote_names(files)}",
                f"Put each back as it is in the commit {result.base[:12]}, or delete it if it is "
                "new, and do the task without changing them.",
            )
        return CheckResult()

    async def run(self, check: Check) -> CheckResult:
        """The caller undoes what the check has written."""
        result = self.result
        path = self.commands.checkout.path
        baseline = await self._baseline(check, result.base)

        def is_as_on_base(failure: CheckResult) -> bool:
            return bool(baseline.run and baseline.run.fault == holds.fault_of(failure.output, path))

        if check.is_hook:
            await self.commands.checkout.stage(result.base, result.commit)
        done, ran_twice = await self.commands.check(
            check.command,
            check.name,
            check.folder,
            is_no_flake=lambda failure: check.is_hook or is_as_on_base(failure),
        )
        if done.cause and done.cause.kind != "check":
            if not check.is_hook:
                return done
            self.remarks.append(self.commands.describe(done))
            return CheckResult()
        run = _run_of(done, path)
        # A job that comes after this one, or changed nothing, has these very files for its base.
        own = await self._baseline(check, result.commit)
        if not own.is_tried and (own is baseline or run.fault is None):
            own.run, own.is_tried = run, True
        if done.cause is None:
            if ran_twice:
                self.remarks.append(f"its {check.name} passed only at the second run")
            if not check.is_hook:
                await self._weigh_pass(check, run, baseline)
        elif await self._on_base(check, baseline) and is_as_on_base(done):
            if baseline.streak.is_hopeless:
                baseline.streak = RedStreak()
            self.streak = baseline.streak
            message = f"{done.cause.message}; it fails in the same way on the base"
            cause = attrs.evolve(done.cause, message=message)
            return attrs.evolve(done, cause=cause, report=done.report + _ALSO_ON_BASE)
        baseline.streak.end()
        return done

    async def _weigh_pass(self, check: Check, run: CheckRun, baseline: Baseline) -> None:
        # A new file of tests can hide none of the old ones, but a new config can.
        altered = [p for p, existed in self.changed.items() if existed or holds.chooses_tests(p)]
        alters_suite = holds.may_alter_the_suite(altered)
        if not (self.changed and (run.counts or alters_suite)):
            return
        base = await self._on_base(check, baseline)
        if base is None:
            self.remarks.append(f"its {check.name} could not be run on the base, to compare")
            return
        before, now = base.counts, run.counts
        if before and now and before.unit == now.unit:
            # After a failure, the runners that follow `&&` never began.
            is_whole = before.is_whole and not (base.fault and "&&" in as_script(check.command))
            before = attrs.evolve(before, is_whole=is_whole and alters_suite)
            if loss := holds.lost_tests(before, now):
                self.doubts.append(f"its {check.name} {loss}")
                return
            # A run that was cut short has not counted the tests that could not be loaded.
            may_have_lost = not is_whole and (
                not before.ran or now.skipped > before.skipped or await self._takes_tests_away()
            )
            is_suspect = may_have_lost and all(
                holds.is_test(path) or holds.chooses_tests(path) for path in altered
            )
        elif base.fault is None and before and before.ran:
            self.doubts.append(f"its {check.name} no longer reports its tests as the base's does")
            return
        else:
            is_suspect = all(map(holds.is_test, altered))
        if is_suspect and base.fault is not None and len(altered) == len(self.changed):
            self.doubts.append(
                f"it turned its {check.name} from red to green by changing only tests that were "
                f"there, or their settings: {quote_names(altered)}"
            )

    async def _takes_tests_away(self) -> bool:
        root = trio.Path(self.commands.checkout.path)
        gone = [path for path in self.changed if not await (root / path).exists()]
        return bool(gone) or any(map(holds.chooses_tests, self.changed))

    async def _baseline(self, check: Check, commit: str) -> Baseline:
        repository = self.commands.checkout.repository
        setup = self._setup and as_script(self._setup)
        tree = await repository.git.tree_of(commit)
        key = (repository.common_dir, tree, setup, as_script(check.command), check.folder)
        return self.commands.services.baselines.of(*key)

    @property
    def _setup(self) -> Command | None:
        worktree = self.commands.job.worktree
        return worktree.setup if worktree else None

    async def _on_base(self, check: Check, baseline: Baseline) -> CheckRun | None:
        """A base that has conflicts in it says nothing."""
        if self.result.resolved:
            return None
        if not baseline.is_tried:
            with self.commands.waiting(f"its {check.name} is being run on the base, to compare"):
                async with baseline.lock:
                    if not baseline.is_tried:
                        with suppress(InputError, OSError):
                            baseline.run = await self._run_on_base(check)
                        baseline.is_tried = True
        return baseline.run

    async def _run_on_base(self, check: Check) -> CheckRun | None:
        ours = self.commands
        checkout = ours.checkout.twin
        base = self.result.base
        port_file = trio.Path(checkout.view_dir, "port")
        with Ports() as ports:
            had = await port_file.read_text() if await port_file.is_file() else ""
            ports.reserve(int(had) if had.isdigit() else None)
            named = variables.of_job(f"{ours.job.id}-base", ports, base)
            commands = Commands(ours.services, ours.job, checkout, named)
            await commands.tear_down(self.say)  # This is for a worktree that a crash has left.
            await checkout.remove()
            try:
                await commands.check_out(self.result.origin, base, None, lambda note: None)
                await port_file.write_text(str(ports.first))
                if self._setup:
                    await commands.set_up(self._setup)
                if check.is_hook:
                    await checkout.stage(base, base)
                done, _ = await commands.check(
                    check.command, check.name, check.folder, is_no_flake=lambda failure: True
                )
            finally:
                await commands.tear_down(self.say)
                await checkout.discard()
        return (
            _run_of(done, checkout.path) if not done.cause or done.cause.kind == "check" else None
        )


def _run_of(done: CheckResult, folder: str) -> CheckRun:
    return CheckRun(done.counts, holds.fault_of(done.output, folder) if done.cause else None)


def _failure(problem: str, advice: str = "") -> CheckResult:
    report = f"You ended your turn, but {problem}. {advice}".strip()
    return CheckResult(Cause("check", problem), problem, report)
