"""Put as many results on a branch as pass there, with few runs of their checks.

All that fits is applied, one commit for each, and each distinct check is run once on the last. If
one fails, halving finds the first commit at which it does. That result is left out, and the rest
are applied again. Halving costs more than checking in turn when many are at fault, so after the
second fault a trial takes only as many new results as lay between the last two.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import attrs

from ..._core.errors import InputError
from ..._work import changes
from ..._work.conflicts import quote_names
from ..._work.message import result_trailer, task_trailer
from .branch import TargetBranch
from .candidate import Candidate, MergeStep, MergeVerdict, Refusal
from .proving import Failure, Proof, Prover

Group = Sequence[Candidate]
"""The copies of one task, of which the first that passes is taken. Usually there is only one."""


@attrs.frozen
class _Applied:
    candidate: Candidate
    commit: str
    tree: str
    verdict: MergeVerdict
    brought: Sequence[Candidate] = ()
    """Earlier jobs that were left out, and come in as a part of this one."""

    @property
    def checked(self) -> list[Candidate]:
        return [self.candidate, *self.brought] if self.verdict in ("merged", "fixed") else []


@attrs.define
class _Trial:
    applied: list[_Applied] = attrs.Factory(list)
    refusals: dict[Candidate, Refusal] = attrs.Factory(dict)
    """These stand only if the trial does, since they may be the fault of one of its results."""


class Trials:
    """Merges into one branch. The `MergeQueue` owns it."""

    def __init__(
        self,
        branch: TargetBranch,
        prover: Prover,
        candidates: Mapping[str, Candidate],
        is_in: Callable[[str], bool],
        note: Callable[[MergeStep], object],
    ) -> None:
        self._branch = branch
        self._git = branch.repository.git
        self._prover = prover
        self._candidates = candidates
        self._is_in = is_in
        self._note = note
        self._taken: list[Candidate] = []
        self._found_there: set[Candidate] = set()
        self._superseded: set[Proof] = set()
        self._commits: dict[tuple[object, ...], _Applied | Refusal] = {}

    async def merge(self, groups: Sequence[Group]) -> None:
        """Give each candidate a step, or a `refusal`."""
        queue = list(groups)
        span = stride = len(queue)
        last_fault: int | None = None
        while queue:
            trial = await self._apply_all(queue[:span])
            found = await self._find_fault(trial.applied)
            if found is None:
                await self._accept(trial)
                last_fault = last_fault if last_fault is None else last_fault - span
                del queue[:span]
                span = stride = 2 * stride
            elif await self._fails_already(found[1].proof, trial.applied):
                self._superseded.add(found[1].proof)
            elif not self._supersedes(*found, trial.applied):
                culprit, failure = found
                refusal = Refusal(
                    failure.reason,
                    failure.output,
                    is_fixable=failure.is_the_works,
                    proof=failure.proof,
                )
                culprit.candidate.refusal = _waiting([c.id for c in culprit.brought]) or refusal
                position = next(n for n, group in enumerate(queue) if culprit.candidate in group)
                if last_fault is not None:
                    stride = max(1, position - last_fault - 1)
                    span = position + 1 + stride
                last_fault = position

    # Applying.

    async def _apply_all(self, groups: Sequence[Group]) -> _Trial:
        trial = _Trial()
        tip = self._branch.tip
        inside: set[str] = set()
        for group in groups:
            for candidate in await self._in_order_of_choice(group):
                missing = [
                    id for id in self._before(candidate) if not (id in inside or self._is_in(id))
                ]
                key = (candidate, candidate.mended, tip, *missing)
                if key not in self._commits:
                    self._commits[key] = await self._apply(candidate, tip, missing, group)
                applied = self._commits[key]
                if isinstance(applied, Refusal):
                    trial.refusals[candidate] = applied
                    continue
                trial.applied.append(applied)
                inside.update(each.id for each in (candidate, *applied.brought))
                tip = applied.commit
                break
        return trial

    async def _in_order_of_choice(self, group: Group) -> list[Candidate]:
        """A copy that an earlier merge has taken comes first, so that no second one follows it."""
        untried = [copy for copy in group if copy.refusal is None]
        if len(untried) > 1:
            for copy in untried:
                if copy.result.changed and await self._branch.has(copy.result):
                    return [copy]
        return untried

    def _before(self, candidate: Candidate) -> Iterator[str]:
        """Yield the jobs that it comes after, however far back, the nearest first."""
        unvisited = list(candidate.listed.after)
        seen = set(unvisited)
        for id in unvisited:
            yield id
            if id in self._candidates:
                further = [each for each in self._candidates[id].listed.after if each not in seen]
                seen.update(further)
                unvisited += further

    async def _apply(
        self, candidate: Candidate, onto: str, missing: list[str], group: Group
    ) -> _Applied | Refusal:
        git = self._git
        branch = self._branch
        result = candidate.result
        tree = await git.tree_of(onto)
        if result.changed and await branch.has(result):
            if candidate not in self._taken:  # Its check holds, as in the merge that took it.
                self._taken.append(candidate)
                self._found_there.add(candidate)
            return _Applied(candidate, onto, tree, "already_merged")
        waiting = _waiting(missing)
        if not result.changed:
            if any(copy.result.changed for copy in group):
                return Refusal("it changed nothing, where another copy did")
            return waiting or _Applied(candidate, onto, tree, "unchanged")
        # A result holds the work of the jobs before it, so it may bring in one that was left out.
        # That is how the resolution of a conflict between two of them gets in.
        brought = [self._candidates[id] for id in missing if id in self._candidates]
        if waiting and (len(brought) < len(missing) or not all(map(self._may_bring, brought))):
            return waiting

        try:
            if mended := candidate.mended:
                merged = await changes.apply(git, onto, mended.origin, mended.commit)
            else:
                merged = await changes.apply(
                    git, onto, await self.base_of(candidate, missing), result.commit
                )
        except changes.TooOldError:
            raise
        except InputError as error:
            return Refusal(str(error))
        if files := merged.conflicts:
            reason = f"it conflicts with {branch.name} in {quote_names(files)}"
            return waiting or Refusal(reason, is_conflict=True, is_fixable=True)
        if merged.tree == tree:
            return waiting or _Applied(candidate, onto, tree, "already_merged")
        trailers = [
            line
            for each in (candidate, *brought)
            for line in (
                task_trailer(each.listed.task, each.row.digest),
                result_trailer(each.result.commit),
            )
        ]
        if mended:
            trailers.append(result_trailer(mended.commit))
        commit = await git.commit(
            merged.tree, [onto], "\n".join([candidate.subject, "", *trailers])
        )
        return _Applied(candidate, commit, merged.tree, "fixed" if mended else "merged", brought)

    def _may_bring(self, earlier: Candidate) -> bool:
        """Of several copies of a task, the one that was not taken must not come in by this door."""
        others = (c for c in self._candidates.values() if c.listed.task == earlier.listed.task)
        is_only_copy = earlier.row.outcome.trial_of is None or all(c is earlier for c in others)
        return earlier.branch is self._branch and is_only_copy

    async def base_of(self, candidate: Candidate, missing: Collection[str] = ()) -> str:
        """Return the commit from which its change counts: what the branch has of its work."""
        result = candidate.result
        if missing:
            earlier = (self._candidates.get(id) for id in reversed(list(self._before(candidate))))
            present = {
                each.id: each.result
                for each in earlier
                if each and each.id not in missing and each.branch is self._branch
            }
            return (await changes.combine(self._git, result.origin, present))[0]
        # A person may have added to a result that is merged already.
        own = attrs.evolve(result, origin=result.base)
        merged = await self._branch.merged_before(result)
        return await changes.latest_merged(self._git, own, merged) or result.base

    # Checking.

    async def _find_fault(self, applied: Sequence[_Applied]) -> tuple[_Applied, Failure] | None:
        new = [each for each in applied if each.checked]
        if not new:
            return None
        # Those of the newest results go first, since they are the likeliest to fail.
        checks = [proof for job in reversed(self._jobs(new)) for proof in job.checks]
        checks = [proof for proof in dict.fromkeys(checks) if proof not in self._superseded]
        failure = await self._prove(new, checks)
        if failure is None:
            return None
        proof = failure.proof
        low, high = 0, len(new) - 1
        while low < high and proof not in self._proofs(new[: low + 1]):
            low += 1
        passed = (n + 1 for n in range(low, high) if self._prover.has_passed(new[n].tree, proof))
        low = max(passed, default=low)
        while low < high:
            middle = (low + high) // 2
            if earlier := await self._prove(new[: middle + 1], [proof]):
                high, failure = middle, earlier
            else:
                low = middle + 1
        return new[high], failure

    def _jobs(self, applied: Sequence[_Applied]) -> list[Candidate]:
        return [*self._taken, *(job for each in applied for job in each.checked)]

    def _proofs(self, applied: Sequence[_Applied]) -> set[Proof | None]:
        return {proof for job in self._jobs(applied) for proof in (job.setup, *job.checks)}

    async def _prove(self, applied: Sequence[_Applied], checks: Sequence[Proof]) -> Failure | None:
        setups = list(dict.fromkeys(job.setup for job in self._jobs(applied) if job.setup))
        return await self._prover.prove(applied[-1].commit, applied[-1].tree, setups, checks)

    async def _fails_already(self, proof: Proof, applied: Sequence[_Applied]) -> bool:
        """The check of a job that an earlier merge took may since have been outgrown."""
        owners = {job for job in self._jobs(applied) if proof in job.checks}
        if not owners or not owners <= self._found_there:
            return False
        tip = self._branch.tip
        setups = list(dict.fromkeys(job.setup for job in self._taken if job.setup))
        return bool(await self._prover.prove(tip, await self._git.tree_of(tip), setups, [proof]))

    def _supersedes(self, culprit: _Applied, failure: Failure, applied: Sequence[_Applied]) -> bool:
        """A job may undo what an earlier one's own check looks for, since it was built on that."""
        jobs = self._jobs(applied[: applied.index(culprit) + 1])
        owners = {job.id for job in jobs if failure.proof in job.checks}
        earlier = set(self._before(culprit.candidate)) - {each.id for each in culprit.brought}
        if (
            owners
            and owners <= earlier
            and not any(failure.proof in j.checks for j in self._jobs(applied) if j not in jobs)
        ):
            self._superseded.add(failure.proof)
            return True
        return False

    async def _accept(self, trial: _Trial) -> None:
        if trial.applied:
            await self._branch.move_to(trial.applied[-1].commit)
        for candidate, refusal in trial.refusals.items():
            candidate.refusal = refusal
        for applied in trial.applied:
            id = applied.candidate.id
            self._taken += applied.checked
            commit = applied.commit if applied.checked else None
            reason = "it changed nothing" if applied.verdict == "unchanged" else ""
            self._note(MergeStep(id, applied.verdict, reason, commit))
            for earlier in applied.brought:
                self._note(MergeStep(earlier.id, "merged", f"as a part of {id}", commit))


def _waiting(missing: Sequence[str]) -> Refusal | None:
    if not missing:
        return None
    return Refusal(f"it comes after {missing[0]}, which is not merged", waits_for=tuple(missing))
