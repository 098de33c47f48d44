"""Options that several commands take."""

import click

agent = click.option("--agent", metavar="NAME", help="An agent from the config. [claude-code]")
config = click.option("--config", metavar="FILE", help="[your config.toml, and the project's]")
store = click.option("--store", metavar="FILE", help="[store.db in your data folder]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON lines on stdout.")
base = click.option("--base", metavar="REF", help="The commit that worktrees start from. [HEAD]")
model = click.option("--model", metavar="NAME", help="The model, if not the agent's default.")
permissions = click.option(
    "--permissions",
    type=click.Choice(["allow", "deny", "ask"]),
    help="How to answer what the agent's own settings do not allow. [deny]",
)
batch = click.option("--batch", metavar="BATCH", help="If several have a job of this id.")
