"""A service on asyncio, with the real Claude Code."""

import asyncio

from supervisor import Job, aio
from supervisor.agents import ClaudeCode
from tests.real_agents.rig import ANSWER, IDLE


def test_a_service_shuts_down_and_resumes_the_agents_own_conversation(rig):
    prompt = rig.plan(rig.shell("one"), rig.shell("slow", IDLE), rig.shell("two"))
    job = Job(prompt, id="a", agent=ClaudeCode(permissions="allow"), cwd=rig.project)
    store = rig.folder / "service.db"

    async def main():
        async with aio.open_supervisor(store=store) as supervisor:
            first = supervisor.start(job)
            while not rig.times("slow"):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await supervisor.shutdown(grace=0.2)
        async with aio.open_supervisor(store=store) as supervisor:
            [record] = await supervisor.jobs(status="interrupted")
            second = await supervisor.resume(record.id)
        return first.outcome, second.outcome

    before, after = asyncio.run(asyncio.wait_for(main(), 120))
    assert (before.status, after.status, after.text) == ("interrupted", "succeeded", ANSWER)
    assert (after.conversation_id, after.attempts) == (before.conversation_id, 1)
    assert [len(rig.times(name)) for name in ("one", "slow", "two-end")] == [1, 1, 1]
