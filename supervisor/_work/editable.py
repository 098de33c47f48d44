"""See that a worktree's programs import its files, and not those of another checkout.

An editable install names the folder that it was made from. `PYTHONPATH` comes before that, so the
same folders of the worktree are put there. The plain functions block.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from .._core.errors import InputError
from .borrowing import write_if_changed
from .checkout import Checkout, on_disk

# The last is pyenv's, whose shims lie beside its versions.
_SITES = ("lib*/python*/*-packages", "versions/*/lib/python*/site-packages")
_NAMES_A_PROGRAM = re.compile(r"([^\s'\";&|=(]+)/bin/")
_MAPPED = re.compile(r"'([\w.]+)': '(/[^']+)'")


def python_path(ours: Checkout, env: Mapping[str, str], commands: Iterable[str]) -> dict[str, str]:
    """Return `PYTHONPATH` for a worktree, or nothing if no Python there would look elsewhere."""
    checkout, worktree = ours.repository.root, ours.path
    # A setup that installs into a shared environment leaves that pointing at some job's worktree.
    siblings = re.escape(str(Path(worktree).parents[1]))
    elsewhere = re.compile(rf"(?:{re.escape(checkout)}|{siblings}/[^/]+/[^/]+)(/.*)?")

    def moved(path: str) -> str | None:
        real = os.path.realpath(path) if os.path.isabs(path) else ""
        found = elsewhere.fullmatch(real)
        is_foreign = not f"{real}/".startswith(f"{worktree}/")
        return worktree + (found[1] or "") if found and is_foreign else None

    inherited = env.get("PYTHONPATH", "")
    folders = [moved(folder) for folder in inherited.split(os.pathsep)]
    prefixes = _environments(checkout, worktree, env, " ".join(commands))
    for site in (site for each in prefixes for glob in _SITES for site in Path(each).glob(glob)):
        with suppress(OSError):
            for file in site.glob("*.pth"):
                folders += map(moved, file.read_text(errors="replace").splitlines())
            for file in site.glob("__editable__*finder.py"):
                folders += _redirect_finder(file, ours.view_dir / "editable", moved)
    if not any(folders):
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, dict.fromkeys([*folders, inherited])))}


def _redirect_finder(file: Path, copies: Path, moved: Callable[[str], str | None]) -> list[str]:
    """Where a project has no `src` folder, setuptools maps each package to its own folder.

    Its finder would supply any module that the worktree lacks, so a copy of it comes first.
    """
    text = file.read_text(errors="replace")
    packages = {name: path for name, old in _MAPPED.findall(text) if (path := moved(old))}
    if not packages:
        return []
    copies.mkdir(exist_ok=True)
    text = re.sub(r"'(/[^']+)'", lambda path: repr(moved(path[1]) or path[1]), text)
    write_if_changed(copies / file.name, text)
    return [*(str(Path(at).parents[name.count(".")]) for name, at in packages.items()), str(copies)]


async def copy_generated_modules(ours: Checkout) -> bool:
    """An install makes modules in the user's packages that git ignores, such as `_version.py`."""
    ignored = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    paths = [p for p in await ours.repository.git.fields(*ignored) if p.endswith((".py", ".so"))]

    def copy() -> bool:
        wanted = [p for p in paths if Path(ours.path, p).with_name("__init__.py").is_file()]
        for path in wanted:
            shutil.copy2(Path(ours.repository.root, path), Path(ours.path, path))
        return bool(wanted)

    return await on_disk(copy)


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
