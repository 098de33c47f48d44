"""See that a worktree's programs import its files, and not those of another checkout.

An editable install names the folder that it was made from. `PYTHONPATH` comes before that, so the
same folders of the worktree are put there. These functions block.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .._core.errors import InputError

# The last is pyenv's, whose shims lie beside its versions.
_SITES = ("lib*/python*/*-packages", "versions/*/lib/python*/site-packages")
_NAMES_A_PROGRAM = re.compile(r"([^\s'\";&|=(]+)/bin/")
_MAPPED = re.compile(r"'([\w.]+)': '(/[^']+)'")


def python_path(
    checkout: str, worktree: str, env: Mapping[str, str], commands: Iterable[str]
) -> dict[str, str]:
    """Return `PYTHONPATH` for a worktree, or nothing if no Python there would look elsewhere."""
    inherited = env.get("PYTHONPATH", "")
    folders = inherited.split(os.pathsep)
    for prefix in _environments(checkout, worktree, env, " ".join(commands)):
        for site in (site for pattern in _SITES for site in Path(prefix).glob(pattern)):
            folders += _editable_folders(site)
    # A setup that installs into a shared environment leaves that pointing at some job's worktree.
    siblings = re.escape(str(Path(worktree).parents[1]))
    elsewhere = re.compile(rf"(?:{re.escape(checkout)}|{siblings}/[^/]+/[^/]+)(/.*)?")
    ours = [
        worktree + (found[1] or "")
        for folder in filter(os.path.isabs, folders)
        if (found := elsewhere.fullmatch(real := os.path.realpath(folder)))
        and not f"{real}/".startswith(f"{worktree}/")
    ]
    if not ours:
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, dict.fromkeys([*ours, inherited])))}


def _environments(checkout: str, worktree: str, env: Mapping[str, str], script: str) -> set[str]:
    programs = (
        shutil.which(name, path=env.get("PATH")) for name in ("python", "python3", "pytest")
    )
    script = re.sub(r"""["']?\$\{?SUPERVISOR_CHECKOUT\}?["']?""", lambda _: checkout, script)
    named = [*_NAMES_A_PROGRAM.findall(script), ".venv", "venv", "~/.local"]
    return {
        *(str(Path(program).parents[1]) for program in programs if program),
        *(env[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)),
        *(os.path.join(worktree, os.path.expanduser(prefix)) for prefix in named),
    }


def _editable_folders(site: Path) -> Iterator[str]:
    with suppress(OSError):
        for file in site.glob("*.pth"):
            yield from file.read_text(errors="replace").splitlines()
        # Where a project has no `src` folder, setuptools maps each package to its own folder.
        for file in site.glob("__editable__*finder.py"):
            for package, path in _MAPPED.findall(file.read_text(errors="replace")):
                yield str(Path(path).parents[package.count(".")])


def refuse_linked_workspaces(checkout: str, worktree: str) -> None:
    """Node follows links, and has no path that comes before `node_modules`."""
    modules = Path(worktree, "node_modules")
    for link in (*modules.glob("[!.]*"), *modules.glob("@*/*")):
        target = link.resolve()
        if target.is_relative_to(checkout) and "node_modules" not in target.parts:
            raise InputError(
                f"node_modules/{link.relative_to(modules)} leads to {target}, so a check would not "
                "see the job's work; have `setup` install the packages, or copy them with `cp -a`"
            )
