"""`supervisor init`: write a project's config, and prove it without an agent."""

import json
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import trio

from .._batch.defaults import with_defaults
from .._batch.settings import AT_ONCE, BatchSettings, in_worktree
from .._core.errors import InputError
from .._core.secrets import Secrets
from .._core.text import plain
from .._os.ports import Ports
from .._os.sandbox import find_bubblewrap
from .._runtime.jobs import variables
from .._runtime.jobs.check import SetupError
from .._runtime.jobs.commands import Commands
from .._runtime.jobs.spec import Job
from .._runtime.supervisor import runner_of
from .._work.checkout import Checkout
from .._work.repository import Repository, find_repository
from ..agents._interface import Permissions
from . import _trust
from ._config import Config, load_config
from ._ecosystems import find_ecosystems
from ._paths import PROJECT_CONFIG, project_config
from ._signals import run_until_signal

OUTPUT_LINES = 30
A_NIGHT = 8 * 3600
_WORKTREE = "init.proof/check"  # No batch's folder has a dot in its name.


@click.command("init")
@click.option("--setup", metavar="COMMAND", help="Prepares each worktree. [guessed]")
@click.option("--check", metavar="COMMAND", help="Decides whether a job succeeded. [guessed]")
@click.option("--sandbox/--no-sandbox", default=None, help="[on, if it works on this machine]")
@click.option(
    "--permissions",
    type=click.Choice(["allow", "deny", "ask"]),
    help="How to answer what the agent's own settings do not allow. [allow, in the sandbox]",
)
def command(
    setup: str | None, check: str | None, sandbox: bool | None, permissions: Permissions | None
) -> int:
    """Write this project's supervisor.toml, and try its setup and its check.

    If the file exists, it is only tried.

    Both are tried in a new worktree, without an agent, and the exit code is 1 if either fails. They
    are guessed from the files in git, and a project of several kinds gets them all.

    With pyproject.toml, setup.py or requirements.txt, the setup makes a .venv in the worktree, so
    that pytest imports the job's code. It uses uv or Poetry if their lock file and program are
    there, and else pip. With a test script in package.json, it installs with npm, pnpm, Yarn or
    Bun, as the lock file says. With go.mod they are `go mod download` and `go test ./...`, and with
    Cargo.toml `cargo fetch` and `cargo test --workspace`.

    The caches of Poetry, pnpm, Yarn, Bun and standard go into sandbox_writable if the project uses
    them.
    """
    if check is not None and not check.strip():
        raise InputError("--check is empty")
    exists = project_config() is not None
    if exists and (setup, check, sandbox, permissions) != (None,) * 4:
        raise InputError(f"{PROJECT_CONFIG} exists already; edit it, or delete it to start again")
    config = load_config(None)

    async def work() -> int:
        repository = await find_repository(os.getcwd())
        if exists:
            return await _prove(repository, config)
        tracked = set((await repository.git.run("ls-files", "-z")).split("\0"))
        await trio.to_thread.run_sync(
            _write, Path(repository.root), tracked, setup, check, sandbox, permissions
        )
        return await _prove(repository, load_config(None))

    return run_until_signal(work)


def _write(
    root: Path,
    tracked: set[str],
    setup: str | None,
    check: str | None,
    sandbox: bool | None,
    permissions: Permissions | None,
) -> None:
    found = find_ecosystems(root, tracked) if setup is None or check is None else []
    if not (found or check):
        raise InputError(
            f"found no Python, Node, Go or Rust project with tests in {root}; "
            "give --check, and perhaps --setup"
        )
    if setup is None:
        setup = " && ".join(each.setup for each in found)
    check = check or " && ".join(each.check for each in found)
    if sandbox is not False:
        sandbox = _has_sandbox(is_required=bool(sandbox))
    caches = [path for each in found for path in each.caches]
    text = _as_toml(setup, check, sandbox, caches, permissions or ("allow" if sandbox else None))
    content = text.encode()
    path = root.resolve() / PROJECT_CONFIG
    with path.open("xb") as file:
        file.write(content)
    _trust.trust(str(path), content)
    kinds = " and ".join(each.name for each in found)
    _say(f"Wrote {path}{kinds and f', for {kinds}'}:\n\n{textwrap.indent(text, '    ')}")


def _has_sandbox(*, is_required: bool) -> bool:
    try:
        find_bubblewrap()
    except InputError as error:
        if is_required:
            raise
        _say(f"The sandbox stays off: {error}")
        return False
    return True


def _as_toml(
    setup: str, check: str, sandbox: bool, caches: list[str], permissions: Permissions | None
) -> str:
    def line(key: str, value: object, *, is_set: bool = True) -> str:
        # TOML's strings, lists and flags can be written as JSON's are.
        return f"{'' if is_set else '# '}{key} = {json.dumps(value, ensure_ascii=False)}"

    lines = [
        "# After a change to this file, run `supervisor trust`. `supervisor init` tries it again.",
        "[batch]",
        line("worktrees", True),
        line("setup", setup.strip() or "make deps", is_set=bool(setup.strip())),
        line("check", check),
        line("protect", [PROJECT_CONFIG]),
        line("sandbox", sandbox),
        line("sandbox_writable", caches or ["~/.cache/tool"], is_set=bool(caches)),
        line("permissions", permissions or "allow", is_set=bool(permissions)),
        line("jobs", AT_ONCE, is_set=False) + "  # at once",
        line("total", A_NIGHT) + "  # seconds for one run of a batch",
        "",
        "[limits]",
        line("cost", 5, is_set=False) + "  # US dollars for each job",
    ]
    return "\n".join(lines) + "\n"


async def _prove(repository: Repository, config: Config) -> int:
    """Run the setup and the check where, and as, a job's would be run."""
    settings = config.section(BatchSettings)
    if not settings.check:
        raise InputError(f"{PROJECT_CONFIG} has no check in its [batch] table to try")
    [job] = with_defaults([Job("init", agent=config.agent(None), cwd=repository.root)], settings)
    commit = await repository.commit_named(settings.base)
    checkout = Checkout(repository, os.path.join(await repository.worktrees_folder(), _WORKTREE))
    with await repository.lock(_WORKTREE), Ports() as ports:
        async with config.open(":memory:") as supervisor:
            config.share_secrets(supervisor)
            services = runner_of(supervisor).services
            await services.learn_secrets(repository.root, is_thorough=False)
            named = variables.of_job("init", ports, commit)
            commands = Commands(services, in_worktree(job, settings), checkout, named)
            _say(f"Trying it in a new worktree, which has only what {commit[:12]} has.")
            try:
                await _run(commands, commit, settings)
            except SetupError as error:
                _show_failure(error, services.store.secrets, settings)
                return 1
            finally:
                await commands.tear_down(_say)
                await checkout.discard()
                await checkout.remove_empty_parents()
    if not job.agent.permissions:
        _say("No permissions are set, so an agent may do only what its own settings allow.")
    _say(f"Commit {PROJECT_CONFIG}. A night is now: supervisor batch tasks.md")
    return 0


async def _run(commands: Commands, commit: str, settings: BatchSettings) -> None:
    """Raise `SetupError` if either command fails, since no job could then succeed."""
    await commands.checkout.remove()
    await commands.check_out(commit, commit, None, _say)
    if settings.setup:
        with _timed("setup"):
            await commands.set_up(settings.setup)
    with _timed("check"):
        done = await commands.run(settings.check, "check")
        if done.cause:
            raise SetupError(commands.describe(done), done.output)


@contextmanager
def _timed(name: str) -> Iterator[None]:
    _say(f"Running the {name}.")
    began = trio.current_time()
    yield
    _say(f"The {name} passed in {trio.current_time() - began:.1f} s.")


def _show_failure(error: SetupError, secrets: Secrets, settings: BatchSettings) -> None:
    for line in secrets.mask(error.output).splitlines()[-OUTPUT_LINES:]:
        _say(f"    {line[:300]}")
    _say(f"It failed: {error}")
    if settings.sandbox:
        _say("If it could not write outside its worktree, add that path to sandbox_writable.")
    _say(f"Mend {PROJECT_CONFIG}, and then run `supervisor trust && supervisor init`.")


def _say(text: str) -> None:
    click.echo(plain(text))
