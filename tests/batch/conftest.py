import pytest
from click.testing import CliRunner

from supervisor._cli import cli
from tests.batch.support import Project


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.db"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture
def look(store):
    """Run a command that looks back, in this process, and return its stdout."""

    def look(*arguments, code=0):
        argv = [*map(str, arguments), "--store", str(store)]
        result = CliRunner().invoke(cli, argv, standalone_mode=False, catch_exceptions=False)
        assert result.return_value == code
        return result.stdout

    return look
