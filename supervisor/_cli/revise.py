import click

from .._runtime.review import decisions
from .._runtime.supervisor import runner_of
from . import _options, _ui
from ._ask import terminal_asker
from ._config import load_config
from ._display import open_display
from ._history import find_job
from ._input import text_or_stdin
from ._signals import run_until_signal
from .run import follow, shown_on


@click.command("revise")
@click.argument("job")
@click.argument("feedback", callback=text_or_stdin)
@_options.batch
@_options.config
@_options.store
@_options.as_json
@_ui.option
def command(
    job: str,
    feedback: str,
    batch: str | None,
    config: str | None,
    store: str | None,
    as_json: bool,
    ui: _ui.Address | None,
) -> int:
    """Send a job back to its agent, and check it again. With - for FEEDBACK, that is stdin."""
    settings = load_config(config)
    key = find_job(store, job, batch).key

    async def work() -> int:
        async with (
            settings.open(store, ask=terminal_asker()) as supervisor,
            _ui.open_ui(supervisor, ui),
            open_display(supervisor, as_json=as_json) as display,
        ):
            settings.share_secrets(supervisor)
            handle = await decisions.revise(
                runner_of(supervisor), key, feedback, settings.supplied(), shown_on(display)
            )
            return await follow(handle, display)

    return run_until_signal(work)
