"""Where the config and the store are, unless an option says otherwise."""

import os

from .._os.project import checkout_of

APP = "trio-agent-supervisor"
PROJECT_CONFIG = "supervisor.toml"


def default_store() -> str:
    import platformdirs  # A command that is given its paths need not wait for this import.

    return os.path.join(platformdirs.user_data_dir(APP), "store.db")


def default_config() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_config_dir(APP), "config.toml")


def trust_folder() -> str:
    return os.path.join(os.path.dirname(default_config()), "trusted")


def project_config() -> str | None:
    """Return the config at the top of the checkout that we are in, if there is one."""
    top = checkout_of(os.getcwd())
    path = top and os.path.join(top, PROJECT_CONFIG)
    return path if path and os.path.lexists(path) else None
