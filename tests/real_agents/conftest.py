import psutil
import pytest

from tests.real_agents.rig import Rig, live_processes


@pytest.fixture
def rig(bare_environment, tmp_path, monkeypatch):
    """A `Rig` whose environment and directory are ours. The test must leave no process."""
    with Rig(tmp_path) as rig:
        before = live_processes()
        for name, value in rig.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(rig.project)
        yield rig
        _, left = psutil.wait_procs(live_processes() - before, timeout=2)
        assert not left
