"""The counts of tests, read from what real runners printed. `tox -e runners` records it."""

import json
import tracemalloc
from pathlib import Path

import pytest

from supervisor._core.suite_counts import SuiteCounts, SummaryReader
from tests.runtime.runner_cases import RUNNERS

RECORDINGS = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in (Path(__file__).parent / "fixtures" / "runners").glob("*.json")
}
WAYS = ["piped", "terminal"]


def read(*outputs, chunk_size=65536):
    data = "".join(outputs).encode()
    reader = SummaryReader()
    for start in range(0, len(data), chunk_size):
        reader.feed(data[start : start + chunk_size])
    return reader.counts


def piped(runner, case="base"):
    return RECORDINGS[runner][case]["piped"]


@pytest.mark.parametrize(
    ("runner", "case"), [(name, case) for name in RUNNERS for case in RUNNERS[name].cases]
)
def test_real_output_is_read_in_chunks_of_any_size(runner, case):
    _, _, expected = RUNNERS[runner].cases[case]
    for way in WAYS:
        for chunk_size in (1, 7, 65536):
            assert read(RECORDINGS[runner][case][way], chunk_size=chunk_size) == expected


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("runner", RUNNERS)
def test_only_a_skip_or_a_deletion_is_a_loss(runner, way):
    def is_loss(before, after):
        base, job = (read(RECORDINGS[runner][case][way]) for case in (before, after))
        return job.ran < base.ran or (base.is_whole and job.skipped > base.skipped)

    assert is_loss("base", "skipped")
    assert is_loss("base", "deleted")
    assert not is_loss("base", "added")
    assert not is_loss("red", "base")


def test_the_runners_of_one_check_add_up():
    total = read(*map(piped, RUNNERS))
    assert total == SuiteCounts(ran=4 * len(RUNNERS), skipped=2 * len(RUNNERS))


def test_a_run_that_quotes_others_leaves_its_neighbours_counted():
    outputs = piped("jest"), piped("pytest", "quoted summaries"), piped("cargo"), piped("pytest")
    assert read(*outputs) == SuiteCounts(ran=4 + 2 + 4 + 4, skipped=2 + 1 + 2 + 2)


@pytest.mark.parametrize("prefix", ["@demo/a:test: ", "packages/a test: ", "[0] ", "web-1  | "])
@pytest.mark.parametrize("runner", ["pytest", "jest", "vitest", "mocha", "node-tap", "go", "cargo"])
def test_a_name_before_each_line_is_passed_over(runner, prefix):
    lines = piped(runner).splitlines(keepends=True)
    assert read(*(prefix + line for line in lines)) == SuiteCounts(4, 2)


@pytest.mark.parametrize(
    "line",
    [
        "All checks passed!",
        "Found 3 errors in 2 files (checked 10 source files)",
        "E       assert '3 passed in 0.01s' in output",
        "  3 pending",
        "OK (skipped=3)",
        "--- FAIL: TestOne (0.00s)",
        "9" * 5000 + " passed in 0.01s",
    ],
    ids=lambda line: line[:20],
)
def test_other_output_is_no_summary(line):
    assert read(line + "\n") is None


def test_the_last_line_needs_no_end_and_asking_changes_nothing():
    reader = SummaryReader()
    reader.feed(b"\xff\xfe\n3 passed in 0.01s")
    assert reader.counts == SuiteCounts(3, 0)
    reader.feed(b" is what it would say\n")
    assert reader.counts is None


def test_an_endless_line_is_not_kept():
    reader, chunk = SummaryReader(), b"." * 65536
    tracemalloc.start()
    try:
        for _ in range(300):
            reader.feed(chunk)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    reader.feed(b"\n3 passed in 0.01s\n")
    assert peak < 1_000_000
    assert reader.counts == SuiteCounts(3, 0)
