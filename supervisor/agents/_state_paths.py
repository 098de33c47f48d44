"""Where each agent keeps its conversations and its login, which a sandbox must let it write."""

import os
from collections.abc import Mapping, Sequence

import attrs


@attrs.frozen
class StatePaths:
    folders: tuple[str, ...] = ()
    """The agent would make these itself, but cannot in a sandbox."""
    others: tuple[str, ...] = ()
    """These are writable if they exist."""
    settings: tuple[str, ...] = ()
    """These lie in `folders`, and name programs or give orders to later runs."""


def state_paths(kind: str, command: Sequence[str], env: Mapping[str, str]) -> StatePaths:
    known = _known(env)
    if kind != "acp":
        return known.get({"claude-code": "claude"}.get(kind, kind), StatePaths())
    words = [os.path.basename(word) for word in command if not word.startswith("-")]
    for word in words:
        for name, paths in known.items():
            if word.startswith(name):
                return paths
    # A wrapper script hides which agent this is, so it gets the state of those that have some.
    return StatePaths(
        others=tuple(path for paths in known.values() for path in (*paths.folders, *paths.others)),
        settings=tuple(path for paths in known.values() for path in paths.settings),
    )


def _known(env: Mapping[str, str]) -> dict[str, StatePaths]:
    home = env.get("HOME") or os.path.expanduser("~")

    def folder(variable: str, default: str) -> str:
        return env.get(variable) or os.path.join(home, default)

    def inside(parent: str, names: str) -> tuple[str, ...]:
        return tuple(os.path.join(parent, name) for name in names.split())

    def by_xdg(name: str, settings: str) -> StatePaths:
        data, state = (
            folder("XDG_DATA_HOME", ".local/share"),
            folder("XDG_STATE_HOME", ".local/state"),
        )
        config = os.path.join(folder("XDG_CONFIG_HOME", ".config"), name)
        folders = (*(os.path.join(parent, name) for parent in (data, state, cache)), config)
        return StatePaths(folders, (), inside(config, settings))

    cache = folder("XDG_CACHE_HOME", ".cache")
    claude = folder("CLAUDE_CONFIG_DIR", ".claude")
    codex = folder("CODEX_HOME", ".codex")
    gemini = os.path.join(folder("GEMINI_CLI_HOME", ""), ".gemini")
    qwen = folder("QWEN_HOME", ".qwen")
    copilot = folder("COPILOT_HOME", ".copilot")
    pi = folder("PI_CODING_AGENT_DIR", ".pi/agent")
    return {
        "claude": StatePaths(
            folders=(claude,),
            others=(os.path.join(home, ".claude.json"), os.path.join(cache, "claude-cli-nodejs")),
            settings=inside(claude, "settings.json CLAUDE.md hooks agents commands skills local"),
        ),
        "codex": StatePaths((codex,), (), inside(codex, "config.toml AGENTS.md hooks.json rules")),
        "gemini": StatePaths(
            (gemini,), (), inside(gemini, "settings.json GEMINI.md commands extensions policies")
        ),
        "qwen": StatePaths((qwen,), (), inside(qwen, "settings.json QWEN.md commands extensions")),
        "opencode": by_xdg("opencode", "opencode.json opencode.jsonc AGENTS.md plugins"),
        "goose": by_xdg("goose", "config.yaml permission.yaml .goosehints AGENTS.md"),
        "copilot": StatePaths(
            (copilot, os.path.join(cache, "copilot")),
            (),
            inside(copilot, "settings.json mcp-config.json copilot-instructions.md hooks agents"),
        ),
        "pi-acp": StatePaths(
            (pi, os.path.join(home, ".pi/pi-acp")),
            (),
            inside(pi, "settings.json models.json AGENTS.md extensions skills"),
        ),
    }
