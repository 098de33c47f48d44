"""A pydantic-ai agent under a supervisor, on asyncio.

    pip install "pydantic-ai-slim[anthropic]"
    ANTHROPIC_API_KEY=... python pydantic_ai_agent.py "How many bolts are north, and south?"

One of its warehouses never answers. That call is stopped, the model is told so, and it goes on.
"""

import asyncio
import logging
import sys
import time
from typing import Any

from pydantic_ai import Agent, FunctionToolset, RunContext, WrapperToolset, exceptions
from pydantic_ai.toolsets import ToolsetTool

from supervisor import CallTooSlowError, Job, Profile, aio
from supervisor.agents import AgentError, Context


async def count_stock(warehouse: str, item: str) -> int:
    """Count an item in the north or the south warehouse."""
    if warehouse == "north":
        await asyncio.Event().wait()  # This stands in for a server that never answers.
    return 42


class Supervised(WrapperToolset[Context]):
    """Gives each call of the tools inside it a deadline, and a place in the job's checkpoint."""

    async def call_tool(
        self,
        name: str,
        tool_args: dict[str, Any],
        ctx: RunContext[Context],
        tool: ToolsetTool[Context],
    ) -> Any:
        try:
            with ctx.deps.tool_call(name, tool_args) as call:
                call.result = await super().call_tool(name, tool_args, ctx, tool)
        except CallTooSlowError as error:
            raise exceptions.ToolFailed(f"{error}. Go on without it.") from error
        return call.result


clerk = Agent(
    "anthropic:claude-sonnet-4-5",
    deps_type=Context,
    toolsets=[Supervised(FunctionToolset([count_stock]))],
    defer_model_check=True,
)


async def answer(ctx: Context) -> str:
    """The function agent. After a failure, `ctx.prompt` also says what had been done."""
    try:
        async with clerk.iter(ctx.prompt, deps=ctx) as run:
            async for node in run:
                if Agent.is_call_tools_node(node):
                    # Counting after each response lets the job's cap on tokens stop it in time.
                    usage = node.model_response.usage
                    ctx.spend(input=usage.input_tokens, output=usage.output_tokens)
    except (exceptions.ModelRateLimitError, exceptions.ModelUnavailableError) as error:
        # The job pauses until the provider is back, without using up a retry.
        resets_at = time.time() + error.retry_after if error.retry_after else None
        raise AgentError("provider", str(error), resets_at=resets_at) from error
    except exceptions.ModelAuthenticationError as error:
        raise AgentError("login", str(error)) from error
    except exceptions.ModelRequestRejectedError as error:
        raise AgentError("rejected", str(error)) from error
    assert run.result is not None
    return run.result.output


async def main(task: str) -> int:
    tools = {"count_stock": Profile(floor=1, cold_start=1)}
    async with aio.open_supervisor(tools=tools) as supervisor:
        outcome = await supervisor.run(Job(task, agent=answer))
    if outcome.cause:
        print(f"{outcome.status} ({outcome.cause.kind}), at attempt {outcome.attempts}")
        return 1
    print(outcome.text)
    print(f"calls: {outcome.calls}, stopped: {len(outcome.stops)}, tokens: {outcome.tokens.total}")
    return 0


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")  # Stops, pauses and failures are logged.
    sys.exit(asyncio.run(main(sys.argv[1])))
