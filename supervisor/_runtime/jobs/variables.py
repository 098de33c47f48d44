"""The variables that tell a job's programs whose they are."""

from ..._core.checkpoint import clip
from ..._os.ports import Ports

_LONGEST = 30_000  # Linux takes 128 KiB for one variable, and a character takes up to 4 bytes.


def of_job(id: str | None, ports: Ports, base: str | None = None) -> dict[str, str]:
    values = {"SUPERVISOR_JOB": id, "SUPERVISOR_BASE": base, "SUPERVISOR_PORT": ports.first}
    return {name: _fit(str(value)) for name, value in values.items() if value}


def for_review(task: str, answer: str) -> dict[str, str]:
    return {"SUPERVISOR_TASK": _fit(task), "SUPERVISOR_ANSWER": _fit(answer)}


def _fit(text: str) -> str:
    return clip(text, _LONGEST).replace("\0", "").encode(errors="replace").decode()
