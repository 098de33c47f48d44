"""Where the config and the store are, unless an option says otherwise."""

import os

APP = "trio-agent-supervisor"


def default_store() -> str:
    import platformdirs  # A command that is given its paths need not wait for this import.

    return os.path.join(platformdirs.user_data_dir(APP), "store.db")


def default_config() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_config_dir(APP), "config.toml")
