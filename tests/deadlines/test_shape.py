import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._core.deadlines.policy import BACKGROUND, STEP
from supervisor._core.deadlines.shape import shape, visible_wait


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ls -la /tmp", "ls"),
        ("/usr/bin/git status --short", "git status"),
        ("git -C web --no-pager log main", "git log"),
        ("cd app && npm run build 2>&1 | tail -20", "cd; npm run build; tail"),
        ("pnpm --filter web test", "pnpm test"),
        ("uv run python -m pytest tests/", "uv run python pytest"),
        ("python3 -m mypy .", "python3 mypy"),
        ("docker compose up -d", "docker compose up"),
        ("CI=1 sudo timeout 300 cargo test", "cargo test"),
        ("find . -name '*.py' | xargs -0 mypy", "find; mypy"),
        ("git commit -m \"fix; make it | work\" && echo 'a; b'", "git commit; echo"),
        ("echo a; echo b; ls; echo c", "echo; ls"),
        ("make \\\n  check >log 2>&1", "make check"),
        ("# don't wait\nmake", "make"),
        ("cat >f <<'END'\nrm it's\nEND\ncargo build", "cat; cargo build"),
        ("cat <<END | psql\nselect 1;\nEND", "cat; psql"),
        ("cat <<END\nnever closed\nmake", "cat"),
        ("grep x <<<word; echo $((1 << 4)); make", "grep; echo; make"),
        ("for f in *; do\n gzip $f\ndone", "for; gzip"),
        ("echo ${x:-a;b} $(date)", "echo; date"),
        ("x" * 41, "?"),
        ("", ""),
    ],
)
def test_shape(command, expected):
    assert shape(command) == expected


def test_a_command_that_is_not_read_whole_shares_no_key_with_its_start():
    assert shape("echo " + "x" * 70_000 + "; make") == "echo; …"
    assert shape("; ".join(f"p{n}" for n in range(30))).endswith("p23; …")


@pytest.mark.parametrize(
    ("command", "seconds"),
    [
        ("sleep 5 && sleep 1.5; sleep .5", 7),
        ("sleep 2m", 120),
        ("timeout 1h make", 3600),
        ("timeout -k 5 --foreground 300 make", 300),
        ("/bin/sleep 9", 9),
        ("bash -c 'sleep 30'", 30),
        ("jest --timeout 30000", 0),
        ("sleep $N; asleep 4; sleep 4x", 0),
    ],
)
def test_visible_wait(command, seconds):
    assert visible_wait(command) == seconds


PIECES = [*"'\"\\\n\t;|&<>(){}$#`= -", "<<", "END", "git", "run", "-C", "sleep", "9", "-m"]


@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=40).map("".join)))
def test_any_text_has_a_shape_that_fits_in_a_key(command):
    result = shape(command)
    assert not {"\t", "\n", BACKGROUND} & set(result)
    assert not result.startswith(STEP)
    assert visible_wait(command) >= 0


@pytest.mark.parametrize(
    "piece", ["<<A\n", "<<A", "<", '"\\', "${", "$((", " ", "1", "timeout -k ", "\n", "a;"]
)
def test_no_command_is_slow_to_read(piece):
    began = time.process_time()
    for command in (piece * 100_000, "<<A\n" + piece * 100_000, "timeout " + piece * 100_000):
        shape(command), visible_wait(command)
    assert time.process_time() - began < 1  # quadratic work would take minutes
