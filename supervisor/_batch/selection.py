"""Choose what a run holds: a part of the file, or a copy of each job for each agent."""

from collections.abc import Iterable, Sequence

import attrs

from .._core.names import names_matching
from .._runtime.jobs.spec import Job


def trials(by_agent: Sequence[Sequence[Job]], repeat: int) -> list[Job]:
    """Take the same jobs as each agent would get them, and return `repeat` copies of each.

    The ids are `ID@AGENT`, `ID@AGENT.2` and so on, so that a later run can add agents or repeats.
    The agents take turns, so that a run which is cut short still compares like with like.
    """
    copies = []
    names = [{job.id: job.agent.name or job.agent.kind for job in jobs} for jobs in by_agent]
    for number in range(1, repeat + 1):
        suffix = f".{number}" if number > 1 else ""
        for variants in zip(*by_agent, strict=True):
            for job, name_of in zip(variants, names, strict=True):
                agent = name_of[job.id]
                labels = {"task": job.id or "", "agent": agent, "repeat": str(number)}
                copy = attrs.evolve(
                    job,
                    id=f"{job.id}@{agent}{suffix}",
                    after=[f"{id}@{name_of[id]}{suffix}" for id in job.after],
                    # Work that another agent finished would be put down to the wrong one.
                    agent=attrs.evolve(job.agent, fallback=()),
                    labels={**job.labels, **labels},
                    trial_of=job.id,
                )
                copies.append(copy)
    return copies


def select(jobs: Sequence[Job], wanted: Iterable[str]) -> set[str]:
    """Return the ids that `--only` names, with those of the jobs that they come after."""
    by_id = {job.id or "": job for job in jobs}
    names = {name for job in jobs for name in (job.id or "", job.trial_of) if name}
    named = {name for text in wanted for name in names_matching(text, names)}
    found = [id for id, job in by_id.items() if id in named or job.trial_of in named]
    chosen = set()
    while found:
        if (id := found.pop()) not in chosen:
            chosen.add(id)
            found += by_id[id].after
    return chosen
