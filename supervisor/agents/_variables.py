"""The environment variables that agents need, and keep when the rest are scrubbed."""

from collections.abc import Mapping

CLAUDE_NEEDS = ("ANTHROPIC_*", "CLAUDE_*")
CLAUDE_NESTING = (
    "CLAUDECODE", "CLAUDE_PID", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_CHILD_NOTES_DIR", "CLAUDE_CODE_SESSION_ATTENDED",
    "CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN",
)  # fmt: skip

_AWS = ("AWS_*",)
_GOOGLE = (
    "CLOUD_ML_REGION", "VERTEX_REGION_*", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*",
    "GCLOUD_PROJECT", "CLOUDSDK_CONFIG",
)  # fmt: skip
_BY_SWITCH = {
    "CLAUDE_CODE_USE_BEDROCK": _AWS,
    "CLAUDE_CODE_USE_MANTLE": _AWS,
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": _AWS,
    "CLAUDE_CODE_USE_VERTEX": _GOOGLE,
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": _GOOGLE,
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_*",),
}
_TRUE = ("1", "true", "yes", "on")


def cloud_needs(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Return patterns for the variables of the cloud that serves Claude Code's model, if one does.

    A cloud's credentials reach far more than the model, so they are kept only when it is in use.
    """
    patterns: list[str] = []
    for switch, needed in _BY_SWITCH.items():
        if environment.get(switch, "").strip().lower() in _TRUE:
            patterns += needed
    return tuple(patterns)
