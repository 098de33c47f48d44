import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# pip needs its own settings to find the dependencies. The demo gets the bare environment.
FOR_PIP = dict(os.environ)


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "-q", *arguments], env=FOR_PIP, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(source, tmp_path):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip(sys.executable, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        [target] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip(tmp_path / "venv/bin/python", "install", target)
    demo = [tmp_path / "venv/bin/supervisor", "demo"]
    done = subprocess.run(demo, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "succeeded" in done.stdout) == (0, True), done.stderr
    assert list(tmp_path.glob("venv/lib/*/site-packages/supervisor/py.typed"))
