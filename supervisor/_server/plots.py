"""Each command's estimate, with its latest calls."""

from sqlite3 import Connection

from .._core.deadlines import learned
from .._core.deadlines.policy import Policy
from .._core.secrets import Secrets
from .clipping import Data, input_of, load

MOST_ESTIMATES = 500
MOST_PLOTS = 24
PLOTTED = 150  # calls of one command


def estimates(policy: Policy, secrets: Secrets) -> list[Data]:
    """Return the latest, of which the most used come first."""
    rows = secrets.mask_data(learned.latest(policy, MOST_ESTIMATES))
    return sorted(rows, key=lambda row: -row["samples"])


def calls_of(db: Connection, key: str, batch: str | None = None) -> list[Data]:
    """Return the latest calls of one estimate that have ended, oldest first."""
    rows = db.execute(
        "SELECT job, seq, record FROM calls WHERE estimate = ? AND clock IS NULL"
        " AND (? IS NULL OR (SELECT batch FROM jobs WHERE key = job) = ?)"
        " ORDER BY rowid DESC LIMIT ?",
        (key, batch, batch, PLOTTED),
    )
    return [
        {
            "job": job,
            "seq": seq,
            "tool": record["call"]["tool"][:200],
            "input": input_of(record["call"])[:80],
            "status": record["status"],
            "duration": record["duration"],
            "deadline": {name: record["deadline"][name] for name in ("seconds", "basis", "key")},
        }
        for job, seq, text in reversed(rows.fetchall())
        if (record := load(text))
    ]
