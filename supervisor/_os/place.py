"""Where a job's programs run: here, in a sandbox here, or on another host.

The agent, the setup and the check are all started through a `Place`. Each kind of `Child` is run,
read and ended in the same way, so nothing above this needs to know which it has.
"""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from .child import Child
from .environment import UNATTENDED, child_environment
from .sandbox import Sandbox, SandboxedChild


@attrs.frozen(kw_only=True)
class Place:
    host: str | None = None
    sandbox: Sandbox | None = None
    scrub_env: bool = False
    keep: tuple[str, ...] = ()
    """Patterns for the variables that a scrubbed environment keeps, besides the usual ones."""
    drop: tuple[str, ...] = ()
    """Variables of ours that no program here inherits."""

    def environment(self, extra: Mapping[str, str], drop: Iterable[str] = ()) -> dict[str, str]:
        """Return what to give `child` as its `env`. A host gets none of our own variables."""
        if self.host:
            return {**UNATTENDED, **extra}
        return child_environment(
            extra, scrub=self.scrub_env, keep=self.keep, drop=(*self.drop, *drop)
        )

    def child(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        mark: str | None = None,
        clock_jumps: bool = False,
        is_agent: bool = False,
    ) -> Child:
        """An agent replaces whatever else has its `mark`, while a check runs beside its agent."""
        if self.host:
            from .host.child import HostChild  # Most jobs need not wait for this import.

            return HostChild(
                self.host,
                argv,
                env=env,
                cwd=cwd,
                mark=mark,
                clock_jumps=clock_jumps,
                is_agent=is_agent,
                scrub_env=self.scrub_env,
                keep=self.keep,
            )
        if self.sandbox:
            return SandboxedChild(
                self.sandbox, argv, env=env, cwd=cwd, mark=mark, clock_jumps=clock_jumps
            )
        return Child(argv, env=env, cwd=cwd, mark=mark, clock_jumps=clock_jumps)
