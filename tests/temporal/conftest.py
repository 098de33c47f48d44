import pytest

from tests.temporal.rig import Rig, dev_server, until


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    with dev_server(tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture
def rig(tmp_path, address, tool_folder):
    """Every test also checks that no process is left, and that no command crashed."""
    yield (rig := Rig(tmp_path, address, str(tool_folder)))
    rig.close()
    until(lambda: not rig.processes())
    for command in rig.commands:
        assert "Traceback" not in command.stderr and "Warning" not in command.stderr
        assert command.process.returncode in (0, 1, 2, 130, 143, -9, -15), command.stderr
