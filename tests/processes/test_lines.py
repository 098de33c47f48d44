import time
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from supervisor._os.lines import LineSplitter

pieces = st.sampled_from([b"\n", b"\r", b"a", b"bcd", "\u2028".encode(), b"\x85", b"\x0b"])


@given(st.lists(st.lists(pieces).map(b"".join)), st.integers(1, 12))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks, limit):
    splitter = LineSplitter(limit)
    lines = [line for chunk in chunks for line in splitter.feed(chunk)] + [splitter.finish()]
    whole = b"".join(chunks).split(b"\n")
    assert lines == [line if len(line) <= limit else len(line) for line in whole]


def test_a_long_line_takes_linear_time():
    splitter, chunk, began = LineSplitter(), b"x" * 4096, time.thread_time()
    for _ in range(12_000):
        splitter.feed(chunk)
    assert len(splitter.feed(b"\n")[0]) == 4096 * 12_000
    assert time.thread_time() - began < 3  # copying it all for each chunk would move 300 GB


def test_an_endless_line_takes_bounded_memory():
    splitter = LineSplitter(1 << 20)
    tracemalloc.start()
    try:
        for _ in range(400):
            splitter.feed(bytes(1 << 16))
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()
    assert splitter.feed(b"\nnext\n") == [400 << 16, b"next"]
