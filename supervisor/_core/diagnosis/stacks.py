"""Say where a call is, from the stacks of its threads. `_os/stacks.py` reads them.

Only names of files and functions are ever read, and never a variable, which might hold a secret.
"""

import re
from collections.abc import Callable, Mapping

import attrs

from ..text import one_line

MOST_PLACES = 3
MOST_FRAMES = 3

_TEST_FUNCTION = re.compile(r"(?:^|[.:])test", re.IGNORECASE)
_TEST_FILE = re.compile(r"(?:^|/)tests?/|(?:^|/)test[^/]*$|[_.]tests?\.\w+$|Tests?\.\w+$")


@attrs.frozen
class Frame:
    function: str
    file: str = ""
    line: int = 0

    @property
    def is_test(self) -> bool:
        return bool(_TEST_FUNCTION.search(self.function) and _TEST_FILE.search(self.file))

    def __str__(self) -> str:
        function = one_line(self.function, 100)
        if not self.file:
            return function
        return f"{one_line(self.file, 200)}:{self.line}, in {function}"


@attrs.frozen
class Stacks:
    """What was read of one process."""

    threads: Mapping[int, tuple[Frame, ...]] = attrs.Factory(dict)
    """By thread, the frames of the project's own code, innermost first. Others are left out."""
    prints_on_quit: bool = False
    """Whether it prints its own stacks on SIGQUIT, and then dies, as a Go program does."""

    @property
    def tests(self) -> list[int]:
        """The threads that are inside a test."""
        return [id for id, frames in self.threads.items() if _test_in(frames)]


def tell_places(stacks: Mapping[int, Stacks], asleep_for: Callable[[int], float]) -> list[str]:
    """Return a sentence for each of the few places that matter most. Tests come first."""
    threads = [
        (pid, id, frames) for pid, found in stacks.items() for id, frames in found.threads.items()
    ]
    # Parents and main threads are listed first, and mostly just wait for the others.
    threads.reverse()
    threads.sort(key=lambda thread: not _test_in(thread[2]))
    sentences: dict[tuple[Frame, ...], str] = {}
    for pid, id, frames in threads:
        if frames not in sentences:
            sentences[frames] = _tell_place(pid, frames, asleep_for(id))
    return list(sentences.values())[:MOST_PLACES]


def _tell_place(pid: int, frames: tuple[Frame, ...], seconds: float) -> str:
    test = _test_in(frames)
    who = one_line(test.function, 100) if test else f"A thread of pid {pid}"
    if test:
        frames = frames[: frames.index(test) + 1]
    innermost, *callers = frames[:MOST_FRAMES]
    sentence = f"{who} is at {innermost}"
    if seconds >= 1:
        sentence = f"{who} has been at {innermost}, for at least {seconds:.0f} s"
    if callers:
        sentence += f" (called from {'; from '.join(map(str, callers))})"
    return sentence


def _test_in(frames: tuple[Frame, ...]) -> Frame | None:
    return next((frame for frame in reversed(frames) if frame.is_test), None)
