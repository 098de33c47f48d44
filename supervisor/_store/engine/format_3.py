"""Rewrite the rows of formats 1 and 2, so that no reader has to know of those.

This works on plain JSON, and not on our classes, since those will go on changing. Sealed text is
moved as it is. A damaged record is left for its reader to report.
"""

import json
import os
import re
from contextlib import suppress
from sqlite3 import Connection, Row
from typing import Any

from ..._core.names import UNRECORDED_RUN, run_name
from ..._core.secrets import MASK

Data = dict[str, Any]

_DAMAGED = (ValueError, TypeError, KeyError, AttributeError)
_IN_WORKTREE = re.compile(r"(?P<root>.+)\.worktrees/(?P<name>[^/]+/[^/]+)(?P<inside>/.*)?", re.S)
_SURROUNDINGS = ("launch", "startup", "login", "provider")
_FENCE = ("permissions", "scrub_env", "sandbox", "sandbox_writable", "sandbox_hidden")


def to_format_3(db: Connection) -> None:
    plans = {name: _load(plan) for name, plan in db.execute("SELECT name, listing FROM batches")}
    planned = {
        (name, job["id"]): job for name, plan in plans.items() for job in plan.get("jobs", ())
    }
    db.execute("UPDATE jobs SET phase = 'done' WHERE status IS NOT NULL")
    for (key,) in db.execute("SELECT key FROM jobs").fetchall():
        row = db.execute("SELECT * FROM jobs WHERE key = ?", (key,)).fetchone()
        with suppress(*_DAMAGED):
            _rewrite_job(
                db, row, plans.get(row["batch"], {}), planned.get((row["batch"], row["id"]))
            )
    for name, plan in plans.items():
        listing = {"jobs": {job["id"]: None for job in plan["jobs"]}} if plan else None
        db.execute("UPDATE batches SET listing = ? WHERE name = ?", (_dump(listing), name))
    for name, text in db.execute("SELECT name, record FROM conversations").fetchall():
        if record := _load(text):
            record["agents"] = [_agent(record.pop("agent", None), None)]
            db.execute("UPDATE conversations SET record = ? WHERE name = ?", (_dump(record), name))
    _name_batches_by_real_path(db)


def _rewrite_job(db: Connection, row: Row, plan: Data, planned: Data | None) -> None:
    key = row["key"]
    head, outcome, spec, basis = (_load(row[name]) for name in ("head", "outcome", "spec", "basis"))
    labels = dict(db.execute("SELECT name, value FROM labels WHERE job = ?", (key,)).fetchall())
    if MASK in (head.get("cwd") or ""):
        head["cwd"] = None  # Format 1 masked it.
    found = _IN_WORKTREE.fullmatch(head.get("cwd") or "")
    is_own = found and run_name(row["batch"], row["id"], "0") == f"{found['name']}/0"
    directory = found["root"] + (found["inside"] or "") if found and is_own else head.get("cwd")

    if head and outcome.get("result"):
        head["worktree"] = "/".join(outcome["result"]["ref"].split("/")[-3:])
    elif head and is_own:
        # Only a batch of format 2, whose jobs have a basis, is sure to have named a run by its key.
        run = key if basis else UNRECORDED_RUN
        head["worktree"] = run_name(row["batch"], row["id"], run)
    if row["batch"] and not basis:
        basis = {"directory": directory, "started_in": directory}
        basis["worktree"] = bool(is_own) if directory else None

    agent = outcome.get("agent") or head.get("agent")
    is_from_mcp = labels.get("started_by") == "mcp" and "directory" in labels
    if planned:
        spec = _from_plan(db, key, agent, plan, planned)
    elif spec:
        spec["agents"] = [_agent(each, agent) for each in spec["agents"] or [None]]
        if is_own:
            spec |= {"cwd": directory, "worktree": {}}
    if is_from_mcp:
        spec |= {"cwd": labels["directory"], "agents": [_agent(None, labels["agent"])]}
        spec["worktree"] = {} if labels["worktree"] == "yes" else None

    if outcome:
        outcome["id"] = row["id"]  # Format 1 masked it.
        tally = head.get("tally", {})
        outcome["known_cost"] = max(outcome.get("known_cost", 0.0), tally.get("cost") or 0.0)
        if "repeat" in labels and row["id"].startswith(f"{labels.get('task')}@"):
            outcome["trial_of"] = labels["task"]
        if (result := outcome.get("result")) and basis.get("after") and basis.get("commit"):
            result["origin"] = basis["commit"]
        if head and (outcome["cause"] or {}).get("kind") in _SURROUNDINGS:
            head["attempts"] = max(0, head["attempts"] - 1)
    db.execute(
        "UPDATE jobs SET head = coalesce(?, head), outcome = coalesce(?, outcome), spec = ?,"
        " basis = ?, started_by = ? WHERE key = ?",
        (*map(_dump, (head, outcome, spec, basis)), "mcp" if is_from_mcp else None, key),
    )


def _from_plan(db: Connection, key: str, agent: str | None, plan: Data, planned: Data) -> Data:
    """The plan had the fence of a job's first agent. Its last attempt has that of the last."""
    last = "SELECT launch FROM attempts WHERE job = ? ORDER BY rowid DESC LIMIT 1"
    launched = _load((db.execute(last, (key,)).fetchone() or [None])[0]).get("settings", {})
    known = launched if "permissions" in launched or "sandbox" in launched else planned
    fence = {name: known[name] for name in _FENCE if known.get(name)}
    same = ("after", "check", "cwd", "env", "scrub_env", "limits", "attempts")
    return {
        **{name: planned[name] for name in same},
        "secret_env": planned.get("secret_names", []),
        "agents": [{"name": agent, "fence": fence}],
        "worktree": {"setup": plan["setup"], "protect": plan["protect"]},
        "trial_of": planned["task"] if planned["task"] != planned["id"] else None,
    }


def _agent(settings: Data | None, name: str | None) -> Data:
    if settings is None:
        return {"name": name, "fence": {}}
    return {"name": settings.get("name") or settings["kind"], "settings": settings}


def _name_batches_by_real_path(db: Connection) -> None:
    """Format 1 named a file's batch by the path as it was typed. The latest gets the real one."""
    names = [name for (name,) in db.execute("SELECT name FROM batches ORDER BY started DESC")]
    taken = set(names)
    for name in filter(os.path.isabs, names):
        real = os.path.realpath(name).encode(errors="replace").decode()
        if real not in taken:
            taken.add(real)
            db.execute("UPDATE batches SET name = ? WHERE name = ?", (real, name))
            db.execute("UPDATE jobs SET batch = ? WHERE batch = ?", (real, name))


def _load(text: str | None) -> Data:
    with suppress(*_DAMAGED):
        return dict(json.loads(text or "{}"))
    return {}


def _dump(data: Data | None) -> str | None:
    return json.dumps(data, separators=(",", ":")) if data else None
