import os
from contextlib import ExitStack, closing

import pytest

from tests.ssh.host import Host


@pytest.fixture
def start_host(bare_environment, tmp_path, monkeypatch):
    with ExitStack() as stack:

        def start(**settings):
            host = stack.enter_context(closing(Host(tmp_path / "host", **settings)))
            monkeypatch.setenv("PATH", f"{host.bin}:{os.environ['PATH']}")
            return host

        yield start


@pytest.fixture
def host(start_host):
    return start_host()
