import pytest

from tests.team.support import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
