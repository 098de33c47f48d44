import click

from .._runtime.supervisor import resume_by_id, runner_of
from . import _options, _ui
from ._ask import terminal_asker
from ._config import load_config
from ._display import open_display
from ._history import look_back
from ._signals import run_until_signal
from .run import follow, shown_on


@click.command("resume")
@click.argument("job")
@_options.config
@_options.store
@_options.as_json
@_ui.option
def command(
    job: str, config: str | None, store: str | None, as_json: bool, ui: _ui.Address | None
) -> int:
    """Carry on a single job that was interrupted or killed, or that could not start."""
    settings = load_config(config)
    with look_back(store):
        pass  # A store that is not there is refused, and not made.

    async def work() -> int:
        async with (
            settings.open(store, ask=terminal_asker()) as supervisor,
            _ui.open_ui(supervisor, ui),
            open_display(supervisor, as_json=as_json) as display,
        ):
            settings.share_secrets(supervisor)
            handle = await resume_by_id(
                runner_of(supervisor), job, settings.supplied(), shown_on(display)
            )
            return await follow(handle, display)

    return run_until_signal(work)
