"""What `batch --dry-run` prints."""

import json
import textwrap
from collections.abc import Sequence

from .._batch.ledger import Entry
from .._core.checkpoint import clip
from .._core.secrets import Secrets
from .._core.text import plain
from .._runtime.jobs.spec import as_script, check_command

LONGEST_PROMPT = 1_000


def as_page(name: str, entries: Sequence[Entry], secrets: Secrets) -> str:
    blocks = []
    for entry in entries:
        job = entry.job
        check = as_script(check_command(job) or "")
        details = {
            "agent": job.agent.name,
            "model": job.model,
            "cwd": job.cwd,
            "after": ", ".join(job.after),
            "check": secrets.mask(check),
            "prompt": clip(secrets.mask(job.prompt), LONGEST_PROMPT),
        }
        lines = [f"{entry.id}: {_plan(entry)}" + (f", since {entry.why}" if entry.why else "")]
        for label, text in details.items():
            if text and entry.outcome is None:
                lines.append(f"  {label:<7}{textwrap.indent(text, ' ' * 9).lstrip()}")
        blocks.append("\n".join(lines))
    to_run = sum(entry.outcome is None for entry in entries)
    blocks.append(f"The batch {name} would run {to_run:,} of {len(entries):,} jobs.")
    return plain("\n".join(blocks))


def as_json(entry: Entry, secrets: Secrets) -> str:
    job = entry.job
    return json.dumps(
        {
            "id": entry.id,
            "plan": _plan(entry),
            "why": entry.why,
            "agent": job.agent.name,
            "model": job.model,
            "cwd": job.cwd,
            "after": job.after,
            "check": secrets.mask_data(job.check),
            "prompt": secrets.mask(job.prompt),
        }
    )


def _plan(entry: Entry) -> str:
    if entry.outcome:
        return f"keep as {entry.outcome.status}"
    if entry.rerun:
        return "run again"
    if entry.earlier and entry.earlier.attempts:
        return "resume"
    return "run"
