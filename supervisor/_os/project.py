"""Which project a directory belongs to. Calls in one project share what is learned from them."""

from pathlib import Path


def project_of(directory: str) -> str:
    """Return the main checkout of the repository that holds `directory`, or else `directory`.

    This blocks. It reads git's files itself, since starting git would slow the start of each job.
    """
    try:
        start = Path(directory).resolve()
        for folder in (start, *start.parents):
            entry = folder / ".git"
            # Git passes over a `.git` folder that has no HEAD.
            if (entry / "HEAD").is_file():
                return str(folder)
            if entry.is_file():
                return str(_main_checkout(folder, entry))
    except (OSError, ValueError):
        pass  # A directory that we cannot read is a project of its own.
    return directory


def _main_checkout(folder: Path, entry: Path) -> Path:
    """Follow a `.git` file, as gitrepository-layout(5) describes it."""
    own = folder / entry.read_text().removeprefix("gitdir:").strip()
    if not (own / "commondir").is_file():
        return folder  # This is a submodule, which is a repository of its own.
    common = (own / (own / "commondir").read_text().strip()).resolve()
    return common.parent if common.name == ".git" else common
