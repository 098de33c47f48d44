"""A disk that is really full or read-only, and a pid that really cannot be seen."""

import os
import shutil
import subprocess

import pytest

from tests.store.sample import FIXTURES

SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
UNSHARE = shutil.which("unshare", path=SYSTEM_PATH)
CONFIG = """
[agents.sh]
kind = "command"
command = ["sh", "-c", 'eval "$(head -n 1)"']
[batch]
stagger = 0
min_disk_mb = 0
"""
PRELUDE = """
set -ex
mkdir disk
mount -t tmpfs -o size=40m tmpfs disk
batch() { supervisor batch jobs.csv --agent sh --config config.toml --store disk/s.db; }
fill='cat /dev/zero >> disk/ballast; true'
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def shell(tmp_path):
    """Run a script in namespaces of its own, where `disk` is a small file system."""
    isolate = [UNSHARE, "-mpf" if os.getuid() == 0 else "-rmpf", "--mount-proc", "--kill-child"]
    if UNSHARE is None or subprocess.run([*isolate, "true"], check=False).returncode:
        pytest.skip("this needs Linux, and leave to make namespaces")
    (tmp_path / "config.toml").write_text(CONFIG)

    def shell(script):
        env = {**os.environ, "PATH": f"{os.environ['PATH']}:{SYSTEM_PATH}"}
        done = subprocess.run(
            [*isolate, "sh", "-c", PRELUDE + script],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]

    return shell


def test_a_disk_that_fills_costs_no_outcome_and_can_be_read_and_pruned(shell):
    shell("""
        echo id,prompt > jobs.csv
        echo "big,seq 900000" >> jobs.csv
        batch > /dev/null
        echo "last,echo x >> ran; $fill" >> jobs.csv
        batch > /dev/null
        cat /dev/zero >> disk/ballast || true
        supervisor status --store disk/s.db | grep '2 succeeded'
        rm disk/ballast
        batch > /dev/null
        test "$(cat ran)" = x

        cat /dev/zero >> disk/ballast || true
        supervisor prune --older-than 0 --store disk/s.db | grep 'Deleted 2 jobs'
        test "$(wc -c < disk/s.db)" -lt 500000
    """)


def test_a_read_only_disk_is_read_with_the_log_that_a_kill_left_and_in_version_1(shell):
    shell(f"""
        cp {FIXTURES / "v1.db"} disk/old.db
        printf 'id,after,prompt\\na,,echo fine\\nb,a,touch begun; sleep 60\\n' > jobs.csv
        supervisor batch jobs.csv --agent sh --config config.toml --store disk/s.db &
        until test -e begun; do sleep 0.1; done
        kill -KILL $!
        wait $! || true
        test -s disk/s.db-wal
        rm disk/s.db-shm
        mount -o remount,ro disk
        supervisor status --store disk/s.db | grep '1 succeeded'
        supervisor show mended --store disk/old.db | grep succeeded
    """)


def test_prune_in_another_container_spares_a_running_batch(shell):
    shell("""
        echo id,prompt > jobs.csv
        echo "a,touch begun; until test -e go; do sleep 0.1; done; pwd" >> jobs.csv
        batch &
        until test -e begun; do sleep 0.1; done
        unshare -pf --mount-proc supervisor prune --older-than 0 --store disk/s.db > said
        grep "Deleted 0" said
        touch go
        wait $!
    """)
