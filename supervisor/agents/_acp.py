from typing import ClassVar

import attrs

from ._process import ProcessAgent


@attrs.frozen(kw_only=True)
class Acp(ProcessAgent):
    kind: ClassVar[str] = "acp"
