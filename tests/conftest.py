import os
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Enough for the tests' own shell commands, and no agent.
TOOLS = (
    "sh bash cat chmod cp cut date dd echo env false git grep head kill ln ls mkdir mv printf rm "
    "sed seq setsid sleep tail tee test timeout touch tr true wc yes"
)


@pytest.fixture(scope="session")
def tool_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for name in TOOLS.split():
        for place in ("/usr/bin", "/bin"):
            if os.path.exists(f"{place}/{name}"):
                (folder / name).symlink_to(f"{place}/{name}")
                break
    for name, arguments in (("python", ""), ("supervisor", " -m supervisor")):
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}"{arguments} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path_factory, tool_folder):
    """No test can find a real agent, a key, or the user's own config and store.

    Read the real PATH, as for `chromium`, in a session fixture or at import.
    """
    for name in list(os.environ):
        if name not in ("LD_LIBRARY_PATH", "TMPDIR") and not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("PATH", str(tool_folder))
    monkeypatch.setenv("LANG", "C.UTF-8")
