"""Keep what an app's own code raises from reaching the tasks that serve other jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

_NOT_FAILURES = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)


@contextmanager
def containing(on_error: Callable[[BaseException], object]) -> Iterator[None]:
    """Give `on_error` whatever the block raises, but for a cancellation or Ctrl-C.

    `except Exception` is not enough. It lets through `sys.exit`, and an error from clean-up that
    Trio has put in one group with `Cancelled`.
    """
    try:
        yield
    except _NOT_FAILURES:
        raise
    except BaseExceptionGroup as group:
        others, failures = group.split(_NOT_FAILURES)
        if failures is None:
            raise
        on_error(failures)
        if others:
            raise others from None
    except BaseException as error:
        on_error(error)
