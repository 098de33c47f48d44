import psutil
import pytest
import trio

from supervisor._os.lease import Lease
from tests.processes.support import is_alive, running, shell


async def test_a_tree_lives_while_its_lease_is_renewed_and_ends_when_it_runs_out():
    lease = Lease(30)
    with lease.covering():
        child = shell("setsid sleep 600 & sleep 600")
    async with running(child):
        agent = psutil.Process(child.pid)
        lease.renew(0.5)
        lease.renew(30)
        await trio.sleep(0.7)
        assert is_alive(agent)
        everything = await child.processes()
        lease.renew(0.05)
        # The loop is blocked meanwhile, as it is in a supervisor that has been suspended.
        psutil.wait_procs(everything, timeout=10)
        assert lease.expired
        assert not any(map(is_alive, everything))


async def test_a_lease_that_is_over_starts_nothing(tmp_path):
    with Lease(0).covering():
        child = shell("touch ran", tmp_path)
    with pytest.raises(TimeoutError):
        await child.run(print)
    assert not (tmp_path / "ran").exists()
