from typing import ClassVar

import attrs

from ._process import ProcessAgent


@attrs.frozen(kw_only=True)
class Codex(ProcessAgent):
    kind: ClassVar[str] = "codex"
