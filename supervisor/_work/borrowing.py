"""Make a repository that borrows the user's objects, as `git clone --shared` does.

That command would make the user's repository the new one's remote, and leave out their settings.
So the few files that gitrepository-layout(5) asks for are written here. Everything here blocks.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .repository import Repository, Setting

# These describe the user's own `.git` folder, or would make ours depend on it.
_NOT_COPIED = re.compile(
    r"core\.(repositoryformatversion|bare|worktree|splitindex)$|lfs\.storage$"
    r"|include(if)?\.|extensions\.(?!objectformat|partialclone)"
)
_ADDRESS = re.compile(r"remote\..+\.(push)?url")


def write_git_dir(folder: Path, source: Repository, head: str) -> None:
    """Write what every repository of ours has. `head` is a commit, or "ref: " and a branch."""
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / "config", _config(source))
    os.chmod(folder / "config", 0o600)  # A remote's address may hold a token.
    for name in ("shallow", "info/exclude", "info/attributes"):
        _copy_if_there(Path(source.common_dir, name), folder / name)
    borrow(folder, [Path(source.common_dir)])
    write_if_changed(folder / "HEAD", f"{head}\n")


def furnish(folder: Path, source: Repository, refs: Sequence[str]) -> None:
    """Add what an agent expects to find. Each of `refs` is "OBJECT NAME", and perhaps a target."""
    packed = []
    for commit, name, *target in (line.split(" ") for line in refs):
        if any(target):
            write_ref(folder, name, f"ref: {target[0]}")
        else:
            packed.append(f"{commit} {name}\n")
    write_if_changed(folder / "packed-refs", "".join(packed))
    _copy_if_there(Path(source.git_dir, "info/sparse-checkout"), folder / "info/sparse-checkout")
    (folder / "hooks").mkdir(exist_ok=True)
    # They are copies, even of links, so that an agent which edits one edits only its own.
    if (hooks := _hooks_to_copy(source)) and hooks.is_dir():
        with suppress(shutil.Error):  # Git would pass over a broken link too.
            samples = shutil.ignore_patterns("*.sample")
            shutil.copytree(hooks, folder / "hooks", ignore=samples, dirs_exist_ok=True)


def borrow(folder: Path, lenders: Iterable[Path]) -> None:
    lines = (f"{lender / 'objects'}\n" for lender in lenders if (lender / "objects").is_dir())
    write_if_changed(folder / "objects/info/alternates", "".join(lines))


def write_ref(folder: Path, name: str, value: str) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / name, f"{value}\n")


def write_if_changed(file: Path, text: str) -> None:
    """A file that is right already needs no room on a full disk."""
    data = os.fsencode(text)
    with suppress(OSError):
        if file.read_bytes() == data:
            return
    draft = file.with_name(f"{file.name}.lock")
    draft.write_bytes(data)
    draft.replace(file)


def git_dir_of(checkout: str) -> Path:
    """A checkout's `.git` is its repository, or else a file that says where that is."""
    entry = Path(checkout, ".git")
    if entry.is_file():
        link = os.fsdecode(entry.read_bytes()).removeprefix("gitdir:").strip()
        return Path(checkout, link).resolve()
    return entry


def remove_path(path: str | Path) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Some tools, such as Go, make their folders read-only.
        os.chmod(path, stat.S_IRWXU)
        for folder, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(inner := os.path.join(folder, name)):
                    os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(path)


def _copy_if_there(file: Path, copy: Path) -> None:
    if file.is_file():
        write_if_changed(copy, os.fsdecode(file.read_bytes()))


def _hooks_to_copy(source: Repository) -> Path | None:
    """Return None if the setting can stay: it is relative to each checkout, or far from this."""
    named = source.settings.get("core.hookspath")
    if named is None:
        return Path(source.common_dir, "hooks")
    folder = Path(named).expanduser()
    is_inside = folder.is_relative_to(source.root) or folder.is_relative_to(source.common_dir)
    return folder if is_inside else None


def _config(source: Repository) -> str:
    lines = []
    for key, value in _settings(source):
        section, _, rest = key.partition(".")
        subsection, has_subsection, name = rest.rpartition(".")
        header = f"{section} {_quoted(subsection)}" if has_subsection else section
        lines.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines)


def _settings(source: Repository) -> Iterator[Setting]:
    copied = [(key, value) for key, value in source.own_settings if not _NOT_COPIED.match(key)]
    has_extensions = any(key.startswith("extensions.") for key, _ in copied)
    yield "core.repositoryformatversion", str(int(has_extensions))
    for key, value in copied:
        if key == "core.hookspath" and _hooks_to_copy(source):
            continue
        is_relative = _ADDRESS.fullmatch(key) and os.path.exists(os.path.join(source.root, value))
        yield key, os.path.normpath(os.path.join(source.root, value)) if is_relative else value
    yield from (("core.bare", "false"), ("core.splitIndex", "false"))
    # It is short-lived, and work that git starts in the background would only hold its job up.
    yield from (("gc.auto", "0"), ("maintenance.auto", "false"))


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
