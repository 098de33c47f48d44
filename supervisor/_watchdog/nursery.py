"""A nursery that runs behind a user's `async with` block."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def open_quiet_nursery() -> AsyncIterator[trio.Nursery]:
    """Like `trio.open_nursery`, but a lone exception comes out as itself.

    The user started no tasks here, so a group round their own exception would be our leak.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        lone = group.exceptions[0]
    else:
        return
    # Raised outside the handler, so that it keeps its own context.
    try:
        raise lone
    finally:
        del lone  # the traceback holds this frame
