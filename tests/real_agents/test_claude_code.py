from supervisor import Job, open_supervisor
from supervisor.agents import ClaudeCode
from tests.real_agents.rig import ANSWER


async def test_a_healthy_job(rig):
    async with open_supervisor() as sup:
        prompt = rig.plan(rig.shell("one"))
        outcome = await sup.run(Job(prompt, agent=ClaudeCode(permissions="allow")))
    assert (outcome.status, outcome.text) == ("succeeded", ANSWER)
    assert len(rig.times("one-end")) == 1
