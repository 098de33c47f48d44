"""What ordinary tools need in order to work in a sandbox with no config. Everything here blocks."""

import glob
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .git import Git, GitError

SSH_SETTINGS = "/etc/ssh/ssh_config.d"
# These say what git runs or where it finds that, or hold the results of other jobs.
_GUARDED = (
    "hooks", "config", "config.worktree", "commondir", "gitdir", "worktrees", "supervisor",
    "refs/supervisor",
)  # fmt: skip


def repository_paths(cwd: str) -> tuple[list[str], list[str]]:
    """Return what a commit in the user's own checkout writes, and what in that stays read-only."""
    git = Git(cwd)
    where = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
    try:
        top, own, common = (line.removesuffix("\n") for line in git.stream("rev-parse", *where))
    except (GitError, ValueError):
        return [], []
    os.makedirs(os.path.join(common, "hooks"), exist_ok=True)  # Only what exists can be guarded.
    read_only = [os.path.join(folder, name) for folder in {own, common} for name in _GUARDED]
    if os.path.isfile(entry := os.path.join(top, ".git")):
        read_only.append(entry)
    if own != common:
        read_only += [os.path.join(common, name) for name in ("HEAD", "index")]
    with suppress(GitError):
        for line in Git(top).stream("config", "--file", ".gitmodules", "--get-regexp", r"\.path$"):
            inner = os.path.join(top, line.removesuffix("\n").partition(" ")[2])
            is_inside = os.path.realpath(inner).startswith(f"{top}{os.sep}")
            if is_inside and os.path.exists(os.path.join(inner, ".git")):
                read_only += repository_paths(inner)[1]
    return [own, common], read_only


def caches(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the caches of the package managers on PATH, but not their settings or programs."""
    home = env.get("HOME") or os.path.expanduser("~")
    cache = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    data = env.get("XDG_DATA_HOME") or f"{home}/.local/share"
    config = env.get("XDG_CONFIG_HOME") or f"{home}/.config"

    def setting(file: str, name: str) -> str:
        """All these tools keep their settings as lines of NAME = VALUE."""
        with suppress(OSError):
            text = Path(file).read_text(errors="replace")
            for value in re.findall(rf"(?m)^\s*{name}\s*=\s*(.+)$", text)[-1:]:
                return re.sub(r"^(~|\$\{HOME\})", lambda _: home, value.strip("\"' \r"))
        return ""

    def of_go(name: str) -> str:
        return env.get(name) or setting(f"{config}/go/env", name)

    npm = env.get("npm_config_cache") or env.get("NPM_CONFIG_CACHE")
    pip = env.get("PIP_CACHE_DIR") or setting(f"{config}/pip/pip.conf", "cache-dir")
    go = (of_go("GOPATH") or f"{home}/go").split(os.pathsep)[0]
    cargo = env.get("CARGO_HOME") or f"{home}/.cargo"
    folders = {
        "python3": [pip or f"{cache}/pip"],
        "uv": [
            env.get("UV_CACHE_DIR")
            or setting(f"{config}/uv/uv.toml", "cache-dir")
            or f"{cache}/uv",
            env.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python",
        ],
        "npm": [npm or setting(f"{home}/.npmrc", "cache") or f"{home}/.npm"],
        "go": [
            of_go("GOCACHE") or f"{cache}/go-build",
            of_go("GOMODCACHE") or f"{go}/pkg/mod",
            f"{go}/pkg/sumdb",
        ],
        "cargo": [f"{cargo}/registry", f"{cargo}/git"],
    }
    # Cargo locks these, and without them two jobs could unpack one crate at once.
    files = {"cargo": [f"{cargo}/.package-cache", f"{cargo}/.package-cache-mutate"]}
    for program, paths in folders.items():
        if not shutil.which(program, path=env.get("PATH", os.defpath)):
            continue
        for path in filter(os.path.isabs, (*paths, *files.get(program, ()))):
            with suppress(OSError):  # The tool would have failed without a sandbox too.
                if path in paths:
                    os.makedirs(path, exist_ok=True)
                elif not os.path.exists(path):
                    Path(path).touch()
                yield os.path.realpath(path)


def ssh_settings() -> Iterator[tuple[str, str]]:
    """Yield each file of ssh's settings that would fail in a sandbox, with a copy that does not.

    Root's files seem to belong to nobody there, and ssh then refuses to start. Nor can it make the
    socket by which it shares a connection.
    """
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    files = [*glob.glob(f"{SSH_SETTINGS}/*.conf"), os.path.expanduser("~/.ssh/config")]
    for path in map(os.path.realpath, files):
        with suppress(OSError):
            text = Path(path).read_bytes()
            if b"controlmaster" in text.lower():
                text = b"ControlMaster no\n" + text  # The first value that ssh reads wins.
            elif os.stat(path).st_uid == os.getuid():
                continue
            copy = Path(
                cache, "trio-agent-supervisor", f"ssh-{hashlib.sha256(text).hexdigest()[:16]}"
            )
            if not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                draft = copy.with_suffix(f".{os.urandom(4).hex()}")
                draft.write_bytes(text)
                draft.chmod(0o600)
                draft.replace(copy)
            yield path, str(copy)
