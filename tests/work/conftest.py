import os
import shutil

import pytest

from tests.work.support import Lab

GIT_CONFIG = """
[user]
name = test
email = test@example.invalid
[protocol "file"]
allow = always
"""


@pytest.fixture
def lab(bare_environment, tmp_path, monkeypatch, capfd):
    (tmp_path / "gitconfig").write_text(GIT_CONFIG)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("T", str(tmp_path))
    (tools := tmp_path / "bin").mkdir()
    for name in ("basename", "uname"):  # `git submodule` is a shell script that needs these.
        (tools / name).symlink_to(shutil.which(name, path=os.defpath))
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    lab = Lab(tmp_path, capfd)
    monkeypatch.chdir(lab.repo)
    yield lab
    for process in lab.started:
        with process:
            process.kill()
