import os
from contextlib import asynccontextmanager

import psutil
import trio

from supervisor._os.child import Child

# These are programs for `python -c '...'`.
DEADLOCK = "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()"
HOG = 'import time; held = b"x" * (150 << 20); time.sleep(600)'


def shell(script, cwd="/", **options):
    return Child(["sh", "-c", script], env=os.environ, cwd=str(cwd), **options)


async def until(condition):
    with trio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@asynccontextmanager
async def running(child):
    """Gives what it has written so far. Leaving the block cancels it."""
    output = bytearray()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(child.run, output.extend)
        await child.started.wait()
        yield output
        nursery.cancel_scope.cancel()
