"""What Codex says of the account that pays, and of its allowance."""

from .._interface import Report
from .._jsonrpc import Json


def report_payer(report: Report, status: Json, provider: str | None) -> None:
    """`status` is the reply to `getAuthStatus`. `account/read` would wait for the network."""
    method = status.get("authMethod")
    if status.get("requiresOpenaiAuth") is False:
        report.account(f"its own provider {provider}")
    elif method == "apikey":
        report.account("an OpenAI API key", is_metered=True)
    elif method in ("chatgpt", "chatgptAuthTokens"):
        report.account("a ChatGPT subscription")
    elif method:
        report.account(f"its login of the kind {method}")


def report_allowance(report: Report, limits: Json) -> None:
    for window in _windows(limits):
        hours = (window.get("windowDurationMins") or 0) / 60
        name = f"{hours / 24:g}-day" if hours > 24 else f"{hours:g}-hour" if hours else "current"
        report.allowance(name, window["usedPercent"] / 100)


def resets_at(limits: Json) -> float | None:
    """When the last of the exhausted windows opens again."""
    spent = (window for window in _windows(limits) if window["usedPercent"] >= 100)
    return max((float(each["resetsAt"]) for each in spent if each.get("resetsAt")), default=None)


def _windows(limits: Json) -> list[Json]:
    return [window for name in ("primary", "secondary") if (window := limits.get(name))]
