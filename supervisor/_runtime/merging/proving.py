"""Run checks on exactly the tree of a commit, and remember which have passed on which."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import attrs

from ..._core.names import slug
from ..._os.ports import Ports
from ..._work import results, snapshot
from ..._work.checkout import Checkout
from ...agents._process import place_for
from ..jobs import variables
from ..jobs.commands import Commands
from ..jobs.spec import Command, Job, as_script, launch_for
from ..services import Services
from .branch import TargetBranch


@attrs.frozen
class Proof:
    """A setup or a check. Two that would do the same are equal, whichever jobs they are from."""

    what: str
    job: Job = attrs.field(eq=False)
    """It says how the command is confined and limited."""
    command: Command = attrs.field(eq=False)
    folder: str = attrs.field(eq=False)
    """Where it runs, from the root."""
    name: str = attrs.field(eq=False)

    @classmethod
    def of(
        cls, job: Job, command: Command, name: str, folder: str = ".", *, is_setup: bool = False
    ) -> "Proof":
        words = [command] if isinstance(command, str) else list(command)
        place = place_for(job.agent, launch_for(job))
        what = (words, isinstance(command, str), folder, sorted(job.env.items()), place, job.limits)
        return cls(repr((*what, is_setup)), job, command, folder, name)


@attrs.frozen
class Failure:
    proof: Proof
    reason: str
    output: str
    is_the_works: bool
    """Whether a check ran and found fault, so that an agent could mend that."""


class Prover:
    """The one worktree of a merge. Each tree gets it afresh, so no trial sees another's files."""

    def __init__(
        self, services: Services, branch: TargetBranch, path: str, say: Callable[[str], object]
    ) -> None:
        self._services = services
        self._branch = branch
        self._checkout = Checkout(branch.repository, path)
        self._say = say
        self._start = branch.tip
        self._ready: tuple[str, Sequence[Proof]] | None = None
        self._passed: set[tuple[str, Proof]] = set()
        self._ports = Ports()
        self._to_tear_down: dict[object, Job] = {}

    @classmethod
    @asynccontextmanager
    async def opened(
        cls, services: Services, branch: TargetBranch, say: Callable[[str], object]
    ) -> AsyncIterator["Prover"]:
        path = os.path.join(await branch.repository.worktrees_folder(), branch.worktree)
        prover = cls(services, branch, path, say)
        with prover._ports:
            try:
                yield prover
            finally:
                await prover._tear_down()
                await prover._checkout.discard()
                await prover._checkout.remove_empty_parents()

    def _commands(self, job: Job) -> Commands:
        id = f"merge-{slug(self._branch.name)}"
        named = variables.of_job(id, self._ports, self._start)
        return Commands(self._services, job, self._checkout, named)

    async def _tear_down(self) -> None:
        while self._to_tear_down:
            await self._commands(self._to_tear_down.popitem()[1]).tear_down(self._say)

    def has_passed(self, tree: str, proof: Proof) -> bool:
        return (tree, proof) in self._passed

    async def prove(
        self, commit: str, tree: str, setups: Sequence[Proof], checks: Sequence[Proof]
    ) -> Failure | None:
        """Return the first failure on `commit`, whose tree is `tree`."""
        for proof in checks:
            if self.has_passed(tree, proof):
                continue
            if failure := await self._make_ready(commit, tree, setups, proof.job):
                return failure
            if proof not in setups and (failure := await self._run(proof, is_check=True)):
                return failure
            self._passed.add((tree, proof))
        return None

    async def _make_ready(
        self, commit: str, tree: str, setups: Sequence[Proof], job: Job
    ) -> Failure | None:
        checkout = self._checkout
        if self._ready == (tree, setups):
            await results.undo(checkout)  # The last check may have mended what this one tests.
            return None
        self._ready = None
        await self._tear_down()
        await checkout.remove()
        await self._commands(job).check_out(self._start, commit, None, self._say)
        for setup in setups:
            if failure := await self._run(setup, is_check=False):
                return failure
        await snapshot.take(checkout, commit)
        self._ready = tree, setups
        return None

    async def _run(self, proof: Proof, *, is_check: bool) -> Failure | None:
        commands = self._commands(proof.job)
        if teardown := proof.job.worktree and proof.job.worktree.teardown:
            self._to_tear_down[as_script(teardown)] = proof.job
        if is_check:
            done, ran_twice = await commands.check(proof.command, proof.name, proof.folder)
            if ran_twice and done.cause is None:
                self._say(f"the {proof.name} passed only at the second run")
        else:
            done = await commands.run(proof.command, proof.name)
        if done.cause is None:
            return None
        is_the_works = is_check and done.cause.kind == "check"
        return Failure(
            proof, f"once it is merged, {commands.describe(done)}", done.output, is_the_works
        )
