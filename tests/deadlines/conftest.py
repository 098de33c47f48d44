import gc
import sys

import pytest

from supervisor._cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the CLI in this process. Gives stdout, or with `fails` the one line on stderr."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["supervisor", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code == (2 if fails else 0), err
        assert (out, err.count("\n")) == ("", 1) if fails else err == ""
        return err if fails else out

    yield run
    # `main` tunes the collector for a process of its own, and Hypothesis needs it as it was.
    gc.unfreeze()
    gc.enable()
