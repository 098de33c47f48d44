"""The environment that a child gets."""

import fnmatch
import os
from collections.abc import Iterable, Mapping

# What programs need in order to run, and none of it a credential.
ALLOWED = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*", "TMPDIR",
    "XDG_*_HOME", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS",
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
)  # fmt: skip

# Nobody is there to close a pager or an editor, or to type a password.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}

# If we run inside an agent of a team, our children must not take that agent's identity.
IDENTITY = ("SUPERVISOR_ADDRESS", "SUPERVISOR_SOCKET", "SUPERVISOR_CLI")

# Git gives these to hooks and aliases, and they would lead any later git to that repository.
GIT_LOCATIONS = (
    "GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE",
    "GIT_PREFIX", "GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE",
    "GIT_QUARANTINE_PATH", "GIT_SHALLOW_FILE", "GIT_GRAFT_FILE",
)  # fmt: skip


def child_environment(
    extra: Mapping[str, str],
    *,
    scrub: bool = False,
    keep: Iterable[str] = (),
    drop: Iterable[str] = (),
) -> dict[str, str]:
    """Ours plus `extra`. With `scrub`, only names that match `ALLOWED` or `keep` are inherited."""
    inherited = dict(os.environ)
    if scrub:
        # An outer supervisor's marks stay, so that it can still find what we start.
        patterns = (*ALLOWED, *keep, "SUPERVISOR_MARK_*")
        inherited = {n: inherited[n] for p in patterns for n in fnmatch.filter(inherited, p)}
    for name in (*IDENTITY, *drop):
        inherited.pop(name, None)
    return {**inherited, **UNATTENDED, **extra}
