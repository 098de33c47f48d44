"""Whether Gemini CLI will ignore a project's instructions, because it does not trust the folder.

It tells an ACP client nothing of this, so we read the same settings that it does.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

AGENT_NAME = "gemini-cli"
_PROJECT_FILES = ("GEMINI.md", ".gemini/settings.json")


def warning(cwd: str, argv: Sequence[str], env: Mapping[str, str]) -> str | None:
    """Name a file that it will ignore, and say what to do about that. This blocks."""
    folder = Path(cwd).resolve()
    try:
        ignored = _project_file(folder)
        if ignored is None or _is_trusted(folder, argv, env):
            return None
    except (OSError, ValueError, AttributeError):
        return None  # Its settings may hold comments, say. We would rather not warn in error.
    return (
        f"Gemini CLI ignores {ignored}, since it does not trust the folder. To trust it, run "
        "`gemini` there once, or set GEMINI_CLI_TRUST_WORKSPACE=true"
    )


def is_granted(checkout: str, env: Mapping[str, str]) -> bool:
    """Whether the user trusts a checkout, and so a worktree that stands for it. This blocks."""
    try:
        return _is_trusted(Path(checkout), (), env)
    except (OSError, ValueError, AttributeError):
        return False


def _project_file(folder: Path) -> Path | None:
    """Look in the folder, and in those above it as far as the root of its repository."""
    folders = [folder, *folder.parents]
    root = next((index for index, each in enumerate(folders) if (each / ".git").exists()), 0)
    files = (each / name for each in folders[: root + 1] for name in _PROJECT_FILES)
    return next((file for file in files if file.exists()), None)


def _is_trusted(folder: Path, argv: Sequence[str], env: Mapping[str, str]) -> bool:
    if "--skip-trust" in argv:
        return True
    if (choice := env.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return choice == "true"
    home = Path(env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home(), ".gemini")
    security = _read(home / "settings.json").get("security", {})
    if security.get("folderTrust", {}).get("enabled") is False:
        return True
    rules = _read(Path(env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / "trustedFolders.json"))
    for path in sorted(rules, key=len, reverse=True):  # The longest rule that fits decides.
        covered = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if folder.is_relative_to(covered.resolve()):
            return bool(rules[path] != "DO_NOT_TRUST")
    return False


def _read(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}
