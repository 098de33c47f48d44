"""Any program: the prompt goes to its stdin, and its stdout is the answer."""

import codecs
import math
from typing import ClassVar

import attrs
import trio

from .._core.diagnosis.evidence import Sample
from .._core.errors import InputError
from .._os.lines import MAX_LINE
from .._os.measuring import TABLE_AGE, measure
from ._interface import AgentError, Launch, Message, Report, Session
from ._process import ChildSession, ProcessAgent, run_child


@attrs.frozen(kw_only=True)
class Command(ProcessAgent):
    """A program that reads a prompt on its stdin and prints an answer.

    It is run once for each message, and has succeeded if it exits with 0. Its calls are not seen.

    - The prompt is UTF-8 with a final newline, and end-of-file follows. A retry gets a note with
      the task, why the last attempt ended and what it had printed. A conversation with it has no
      memory.
    - ``SUPERVISOR_INSTRUCTIONS`` holds what we would have a model told apart from the prompt.
    - Its stdout is the answer, which may be empty. Past 64 MiB the job fails, and is not retried.
    - Any other exit code is a crash, which is retried, and whose cause quotes the end of stderr.
    - When stdout has been quiet for ``model_silence``, it is ended unless its processes show work:
      over 5% of a core, any bytes written, or over 100 KB/s read.
    """

    kind: ClassVar[str] = "command"
    rungs: ClassVar[tuple[int, ...]] = (4,)
    quiet: ClassVar[bool] = True
    reports_calls: ClassVar[bool] = False
    reports_cost: ClassVar[bool] = False
    reports_tokens: ClassVar[bool] = False

    def session(self, launch: Launch, report: Report) -> Session:
        return CommandSession(self, launch, report)

    def environment(self, launch: Launch) -> dict[str, str]:
        # It is set even if it is empty, since we may have inherited an outer supervisor's.
        return {**super().environment(launch), "SUPERVISOR_INSTRUCTIONS": launch.instructions}

    def check(self, launch: Launch) -> None:
        super().check(launch)
        if launch.model:
            raise InputError("a command agent cannot be given a model: name it in its command")
        if launch.resume:
            raise InputError("a command agent has no conversation to resume")


class CommandSession(ChildSession):
    def __init__(self, agent: Command, launch: Launch, report: Report) -> None:
        self._agent, self._launch, self._report = agent, launch, report
        self._send, self._messages = trio.open_memory_channel[Message](math.inf)
        self.child = agent.child(launch)

    async def send(self, message: Message) -> None:
        await self._send.send(message)

    async def run(self) -> None:
        async for message in self._messages:
            child = self.child = self._agent.child(self._launch)
            message = self._with_images_in_place(message)
            # With a final newline, which a shell's `read` insists on.
            text = message.text_naming_images.removesuffix("\n") + "\n"
            child.write(text.encode(errors="replace"))
            child.close_stdin()
            answer = await self._run_child()
            if child.returncode != 0:
                return  # in mid-turn, which the runtime describes from the code and stderr
            self._report.turn_ended(answer)

    async def _run_child(self) -> str:
        child, report, output = self.child, self._report, bytearray()
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def on_stdout(chunk: bytes) -> None:
            if len(output) <= MAX_LINE:
                output.extend(chunk)
                report.text(decoder.decode(chunk))
            if len(output) > MAX_LINE:
                nursery.cancel_scope.cancel()

        async def acknowledge() -> None:
            await child.started.wait()
            report.turn_started()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(acknowledge)
            await run_child(child, on_stdout, report)
            nursery.cancel_scope.cancel()
        if len(output) > MAX_LINE:
            raise AgentError("cap", f"its answer is over the limit of {MAX_LINE >> 20} MiB")
        return output.decode(errors="replace").rstrip()

    async def inspect(self, id: str | None) -> Sample | None:
        found = await self.child.processes(max_age=TABLE_AGE)
        return await measure(found or await self.child.processes())
