"""Guess a project's setup and its check from the files at its root."""

import json
import shutil
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import attrs

from .._core.errors import InputError

_TEST_GROUPS = ("test", "tests", "testing", "dev")
_TEST_REQUIREMENTS = [
    pattern.format(group)
    for group in _TEST_GROUPS
    for pattern in (
        "requirements-{}.txt", "requirements_{}.txt", "requirements/{}.txt", "{}-requirements.txt"
    )
]  # fmt: skip
_IN_VENV = ". .venv/bin/activate"
_NODE_LOCKS = {
    "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm test"),
    "yarn.lock": ("yarn install --frozen-lockfile", "yarn test"),
    "bun.lock": ("bun install --frozen-lockfile", "bun run test"),
    "bun.lockb": ("bun install --frozen-lockfile", "bun run test"),
    "package-lock.json": ("npm ci", "npm test"),
    "npm-shrinkwrap.json": ("npm ci", "npm test"),
}
# The sandbox opens only the caches of pip, uv, npm, Go and Cargo by itself.
_CACHES = {
    "poetry": ["~/.cache/pypoetry"],
    "pnpm": ["~/.cache/pnpm", "~/.local/share/pnpm/store"],
    "yarn": ["~/.cache/yarn", "~/.yarn/berry"],
    "bun": ["~/.bun/install/cache"],
    "standard": ["~/.cache/standard"],
}


@attrs.frozen
class Ecosystem:
    name: str
    setup: str
    check: str
    tools: Collection[str] = ()
    """Those that its commands may run."""

    @property
    def caches(self) -> list[str]:
        return [path for tool, paths in _CACHES.items() if tool in self.tools for path in paths]


def find_ecosystems(root: Path, tracked: Collection[str]) -> list[Ecosystem]:
    """Only the `tracked` files count, since a worktree has no others. This blocks."""
    found = [_python(root, tracked), _node(root, tracked)]
    if "go.mod" in tracked:
        found.append(Ecosystem("Go", "go mod download", "go test ./..."))
    if "Cargo.toml" in tracked:
        locked = " --locked" if "Cargo.lock" in tracked else ""
        found.append(Ecosystem("Rust", f"cargo fetch{locked}", "cargo test --workspace"))
    return [each for each in found if each]


def _python(root: Path, tracked: Collection[str]) -> Ecosystem | None:
    """Each worktree gets an environment of its own. The user's would import the user's checkout."""
    project = _read(root / "pyproject.toml", tomllib.loads) if "pyproject.toml" in tracked else {}
    is_package = "setup.py" in tracked or bool({"project", "build-system"} & project.keys())
    requirements = ["requirements.txt"] if "requirements.txt" in tracked else []
    requirements += [name for name in _TEST_REQUIREMENTS if name in tracked][:1]
    if not (is_package or requirements):
        return None
    extra = _for_tests(_table(project, "project", "optional-dependencies"))
    group = _for_tests(_table(project, "dependency-groups"))
    steps = ["python3 -m venv .venv", _IN_VENV]
    if "uv.lock" in tracked and shutil.which("uv"):
        options = (f" --extra {extra}" if extra else "") + (f" --group {group}" if group else "")
        steps = [f"uv sync --frozen{options}", _IN_VENV, "uv pip install -q pytest"]
    elif "poetry.lock" in tracked and shutil.which("poetry"):
        steps += ["poetry install", "pip install -q pytest"]
    else:
        wanted = [f"-r {name}" for name in requirements]
        if group:
            steps.append("pip install -q 'pip>=25.1'")  # Older ones know no groups.
            wanted.append(f"--group {group}")
        if is_package:
            wanted.append(f"-e '.[{extra}]'" if extra else "-e .")
        steps.append(f"pip install -q {' '.join(wanted)} pytest")
    tools = [step.split()[0] for step in steps]
    return Ecosystem("Python", " && ".join(steps), f"{_IN_VENV} && python -m pytest -q", tools)


def _node(root: Path, tracked: Collection[str]) -> Ecosystem | None:
    if "package.json" not in tracked:
        return None
    package = _read(root / "package.json", json.loads)
    script = _table(package, "scripts").get("test")
    if not script or "no test specified" in str(script):  # `npm init` writes such a script.
        return None
    locked = (commands for name, commands in _NODE_LOCKS.items() if name in tracked)
    setup, check = next(locked, ("npm install --no-package-lock", "npm test"))
    tools = [setup.split()[0], *_table(package, "devDependencies")]
    # Without this variable, some test runners stay to watch for changes.
    return Ecosystem("Node", setup, f"CI=true {check}", tools)


def _for_tests(groups: Collection[str]) -> str | None:
    return next((name for name in _TEST_GROUPS if name in groups), None)


def _read(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    try:
        return _table(parse(path.read_text("utf-8-sig")))
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = _table(value).get(key)
    return value if isinstance(value, dict) else {}
