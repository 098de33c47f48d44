"""The `[temporal]` table of the config."""

import attrs

from .._core.errors import InputError

# A worker that is cut off has the second half of the timeout in which to end its agents, and one
# that ignores both its stdin and SIGTERM takes up to 7 s.
SHORTEST_TIMEOUT = 15.0
LONGEST_TIMEOUT = 86_400.0


@attrs.frozen(kw_only=True)
class TemporalSettings:
    namespace: str = "default"
    task_queue: str = "supervisor"
    heartbeat_timeout: float = 60.0
    """How long a worker may be silent before its jobs go to another. The submitter's counts."""
    api_key_env: str | None = None
    """The variable that holds the API key: TEMPORAL_API_KEY, unless this names another."""
    tls: bool | None = None
    """By default it is on if there is an API key or a `tls_` setting."""
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_server_name: str | None = None

    def __attrs_post_init__(self) -> None:
        if not SHORTEST_TIMEOUT <= self.heartbeat_timeout <= LONGEST_TIMEOUT:
            raise InputError(
                f"heartbeat_timeout must be from {SHORTEST_TIMEOUT:g} to {LONGEST_TIMEOUT:g} s, "
                f"not {self.heartbeat_timeout}"
            )
        if not (self.namespace.strip() and self.task_queue.strip()):
            raise InputError("namespace and task_queue cannot be empty")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise InputError("tls_cert and tls_key go together")
        if self.tls is False and self.has_tls_details:
            raise InputError("tls is false, so the tls_ settings would do nothing")

    @property
    def has_tls_details(self) -> bool:
        return bool(self.tls_ca or self.tls_cert or self.tls_server_name)
