"""What `replay` and `deadlines` share."""

import os
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import TypeVar

import click
import trio

from .._core.errors import InputError
from .._store.store import open_store
from ._config import default_store
from ._output import plain

T = TypeVar("T")


def use_store(path: str | None, work: Callable[[Connection], T], *, write: bool = False) -> T:
    """Run `work` on a store, without making one."""
    where = os.path.expanduser(path or default_store())
    exists = os.path.exists(where)
    if path and not exists:
        raise InputError(f"there is no store at {path}")

    async def run() -> T:
        async with open_store(where if exists else None) as store:
            return await (store.transact(work) if write else store.read(work))

    return trio.run(run)


def figure(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:,.1f}"


def print_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """`align` has a `<` or a `>` for each column."""
    rows = [[" ".join(plain(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{c:{side}{width}}" for c, side, width in zip(row, align, widths, strict=True))
        click.echo("  ".join(cells).rstrip())
