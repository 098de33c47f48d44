"""Judge a result: run its checks, and hold it if their green proves too little."""

from collections.abc import Callable
from contextlib import suppress

import attrs

from ..._core import holds
from ..._core.errors import InputError
from ..._core.result import Result
from ..._core.suite_counts import SummaryReader
from ..._os.ports import Ports
from ..._work.conflicts import quote_names
from . import variables
from .baselines import Baseline, CheckRun, RedStreak
from .check import CheckResult
from .commands import Commands, as_script
from .spec import Command

_ALSO_ON_BASE = (
    " It fails in just this way without your work. If to mend that is no part of your task, "
    "do not get round it: say so, on a last line that begins `BLOCKED:`."
)
_COMMIT_HOOK = 'GIT_DIR="$PWD/.git/to-commit" git hook run --ignore-missing pre-commit'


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
            check.command, check.name, check.folder, is_no_flake=is_as_on_base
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
        existing = [path for path, existed in self.changed.items() if existed]
        if not (self.changed and (run.counts or holds.may_alter_the_suite(existing))):
            return
        if (base := await self._on_base(check, baseline)) is None:
            self.remarks.append(f"its {check.name} could not be run on the base, to compare")
        elif base.counts and run.counts and base.counts.unit == run.counts.unit:
            counts = base.counts
            if base.fault is not None and "&&" in as_script(check.command):
                counts = attrs.evolve(counts, is_whole=False)  # The later runners never began.
            if loss := holds.lost_tests(counts, run.counts):
                self.doubts.append(f"its {check.name} {loss}")
        elif base.fault is None:
            if base.counts and base.counts.ran:
                self.doubts.append(
                    f"its {check.name} no longer reports its tests as the base's does"
                )
        elif len(existing) == len(self.changed) and all(map(holds.is_test, existing)):
            self.doubts.append(
                f"it turned its {check.name} from red to green by changing only tests that were "
                f"there: {quote_names(existing)}"
            )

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
                        with suppress(InputError):
                            baseline.run = await self._run_on_base(check)
                        baseline.is_tried = True
        return baseline.run

    async def _run_on_base(self, check: Check) -> CheckRun | None:
        ours = self.commands
        checkout = ours.checkout.twin
        base = self.result.base
        with Ports() as ports:
            named = variables.of_job(f"{ours.job.id}-base", ports, base)
            commands = Commands(ours.services, ours.job, checkout, named)
            await checkout.remove()
            try:
                await commands.check_out(self.result.origin, base, None, lambda note: None)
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
    reader = SummaryReader()
    reader.feed(f"{done.output}\n".encode())
    return CheckRun(reader.counts, holds.fault_of(done.output, folder) if done.cause else None)
