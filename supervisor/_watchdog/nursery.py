"""Nurseries that run behind a user's `async with` block."""

from collections.abc import AsyncIterator, Awaitable, Callable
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


@asynccontextmanager
async def open_services(*services: Callable[[], Awaitable[object]]) -> AsyncIterator[trio.Nursery]:
    """Run `services` for as long as the block does, its clean-up after a cancellation included."""

    async def serve(service: Callable[[], Awaitable[object]], scope: trio.CancelScope) -> None:
        with scope:
            await service()

    scopes = [trio.CancelScope(shield=True) for _ in services]
    async with open_quiet_nursery() as nursery:
        for service, scope in zip(services, scopes, strict=True):
            nursery.start_soon(serve, service, scope)
        try:
            yield nursery
        finally:
            for scope in (*scopes, nursery.cancel_scope):
                scope.cancel()
