"""Which account pays for Claude Code, which takes an API key before any login."""

import json
import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._interface import Report

_LOGINS = ("claude.ai", "CLAUDE_CODE_OAUTH_TOKEN")
_WINDOWS = {"five_hour": "5-hour", "seven_day": "7-day"}


def outranks_login(variable: str, env: Mapping[str, str]) -> bool:
    """Whether it has a subscription that it would use, but for this variable. This blocks."""
    if variable != "ANTHROPIC_API_KEY":
        return False
    if env.get("CLAUDE_CODE_OAUTH_TOKEN"):
        return True
    home, folder = Path(env.get("HOME") or Path.home()), env.get("CLAUDE_CONFIG_DIR")
    # On macOS the token is in the keychain, and only the second file shows the login.
    signs = {
        Path(folder or home / ".claude", ".credentials.json"): "claudeAiOauth",
    }
    if platform.system() == "Darwin":
        signs[Path(folder or home, ".claude.json")] = "oauthAccount"
    for file, name in signs.items():
        with suppress(OSError, ValueError, AttributeError):
            if json.loads(file.read_bytes()).get(name):
                return True
    return False


def report_payer(report: Report, account: Mapping[str, Any]) -> None:
    """`account` comes with its reply to `initialize`."""
    key, token = account.get("apiKeySource"), account.get("tokenSource")
    is_logged_in = token in _LOGINS or bool(account.get("subscriptionType"))
    if (cloud := account.get("apiProvider")) not in (None, "firstParty"):
        report.account(f"your account at {cloud}", is_metered=True)
    elif key not in (None, "none"):
        unused = ", and not your subscription" if is_logged_in else ""
        report.account(f"the API key from {key}{unused}", is_metered=True)
    elif is_logged_in:
        report.account(f"a {account.get('subscriptionType') or 'Claude'} subscription")
    elif token not in (None, "none"):
        report.account(f"the token from {token}", is_metered=True)


def report_allowance(report: Report, limit: Mapping[str, Any]) -> None:
    """`limit` is the `rate_limit_info` of an event."""
    used = {name: each["utilization"] for name, each in (limit.get("unifiedWindows") or {}).items()}
    if name := limit.get("rateLimitType"):
        share = 1.0 if limit.get("status") == "rejected" else limit.get("utilization")
        used.setdefault(name, share)
    for name, share in used.items():
        # The limit of one model is no reason to stop the jobs of another.
        if name in _WINDOWS and share is not None:
            report.allowance(_WINDOWS[name], share)
