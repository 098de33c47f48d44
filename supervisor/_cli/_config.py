"""The config file."""

import os
import pkgutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import attrs

from .._core.errors import InputError
from .._core.settings import Limits, Mode, PoolSettings, Profile, Retry, check_mode
from .._core.structure import check_keys, structure
from .._core.tiebreak import Tiebreaker
from .._runtime.jobs.stored import Supplied
from .._runtime.pending import Ask
from .._runtime.supervisor import Supervisor, open_supervisor, runner_of
from ..agents import Agent
from ..agents._registry import READY, agent_from, ready_agent
from ._paths import default_config, default_store, project_config
from ._telemetry import with_telemetry

T = TypeVar("T")

MAX_SIZE = 1 << 20
# Tables that only some commands use. Their code is imported only if a config has them.
_SECTIONS = {
    "batch": "supervisor._batch.settings:BatchSettings",
    "mcp": "supervisor._mcp.settings:McpSettings",
    "team": "supervisor._team.settings:TeamSettings",
    "temporal": "supervisor._temporal.settings:TemporalSettings",
}
_KEYS = ("mode", "agent", "agents", "tools", "limits", "retry", "pool", "tiebreaker", *_SECTIONS)


@attrs.frozen
class Config:
    mode: Mode = "enforce"
    agents: Mapping[str, Agent] = attrs.Factory(dict)
    tools: Mapping[str, Profile] = attrs.Factory(dict)
    limits: Limits = attrs.Factory(Limits)
    retry: Retry = attrs.Factory(Retry)
    pool: PoolSettings = attrs.Factory(PoolSettings)
    tiebreaker: Tiebreaker | None = None
    sections: tuple[object, ...] = ()
    fallbacks: Mapping[str, Sequence[str]] = attrs.Factory(dict)
    default_agent: str = "claude-code"

    def agent(self, name: str | None) -> Agent:
        """Return an agent with its fallbacks. Those do not bring fallbacks of their own."""
        name = name or self.default_agent
        fallback = [self._alone(other) for other in self.fallbacks.get(name, ())]
        return attrs.evolve(self._alone(name), fallback=fallback)

    def _alone(self, name: str) -> Agent:
        if name not in (known := self.agent_names):
            raise InputError(f"no agent is named {name}; there are {', '.join(known)}")
        agent = self.agents.get(name) or ready_agent(name)
        return attrs.evolve(agent, name=agent.name or name)

    @property
    def agent_names(self) -> list[str]:
        return list({**self.agents, **READY})

    def supplied(self) -> Supplied:
        """Return what a command gives a stored job: our own secrets, and the config's agents."""
        return Supplied(secrets=os.environ, agent_named=self.agent)

    def share_secrets(self, supervisor: Supervisor) -> None:
        """A stored prompt or check may hold an agent's secret, and needs it to be read back."""
        for agent in self.agents.values():
            runner_of(supervisor).services.store.secrets.add(agent.secrets)

    def section(self, cls: type[T]) -> T:
        return next((s for s in self.sections if isinstance(s, cls)), None) or cls()

    @asynccontextmanager
    async def open(self, store: str | None, *, ask: Ask | None = None) -> AsyncIterator[Supervisor]:
        """`ask` gets questions, and the requests of agents whose permissions say to ask."""
        block = open_supervisor(
            store=store or default_store(),
            tools=self.tools,
            limits=self.limits,
            retry=self.retry,
            pool=self.pool,
            tiebreaker=self.tiebreaker,
            mode=self.mode,
        )
        async with with_telemetry(block) as supervisor:
            runner_of(supervisor).services.requests.callback = ask
            yield supervisor


def load_config(path: str | None) -> Config:
    """Read `path`, or else the user's own config and then the project's, where they exist."""
    if path is not None:
        return _parse_file(path, table_in(path, read_bytes(path)))
    table = {}
    config = Config()
    if os.path.exists(own := default_config()):
        table = table_in(own, read_bytes(own))
        config = _parse_file(own, table)
    if (project := project_config()) is None:
        return config
    from ._trust import is_trusted  # A run with no such file need not wait for this import.

    content = read_bytes(project)
    if not is_trusted(project, content):
        raise InputError(
            f"{project} is new or has changed, and can run commands; read it with "
            "`supervisor trust`, or pass it over with --config FILE"
        )
    return _parse_file(project, _layered(table, table_in(project, content)))


def read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    if len(content) > MAX_SIZE:
        raise InputError(f"{path}: it is over the limit of {MAX_SIZE >> 20} MiB")
    return content


def table_in(path: str, content: bytes) -> dict[str, Any]:
    import tomllib  # A run with no config need not wait for this import.

    with _blaming(path):
        return tomllib.loads(content.decode("utf-8-sig"))


def _parse_file(path: str, table: dict[str, Any]) -> Config:
    with _blaming(path):
        return parse_config(table)


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{path}: it is nested too deeply") from None
    except ValueError as error:  # bad TOML, or our own InputError
        raise InputError(f"{path}: {error}") from None


def _layered(below: Any, above: Any) -> Any:
    """Join two tables key by key. The settings of one kind of agent mean nothing to another."""
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    if above.get("kind", below.get("kind")) != below.get("kind"):
        return above
    return below | {key: _layered(below.get(key), value) for key, value in above.items()}


def parse_config(table: dict[str, Any]) -> Config:
    check_keys(table, _KEYS, "")
    check_mode(mode := table.get("mode", "enforce"))
    tiebreaker = None
    if "tiebreaker" in table:
        from ..tiebreakers._registry import tiebreaker_from

        tiebreaker = tiebreaker_from(table["tiebreaker"])
    agents = {}
    fallbacks = {}
    for name, fields in _named(table, "agents").items():
        fields = dict(fields)
        if "fallback" in fields:
            fallbacks[name] = fields.pop("fallback")
        agents[name] = agent_from(fields, f"agents.{name}")
    for name, others in fallbacks.items():
        known = [other for other in {**agents, **READY} if other != name]
        if not isinstance(others, list) or not all(other in known for other in others):
            choices = ", ".join(known)
            raise InputError(f"agents.{name}.fallback must be a list of other agents: {choices}")
    default_agent = table.get("agent", "claude-code")
    if default_agent not in (known := list({**agents, **READY})):
        raise InputError(f"agent must be one of {', '.join(known)}, not {default_agent!r:.60}")
    return Config(
        mode,
        agents,
        {
            name: structure(t, Profile, f"tools.{name}")
            for name, t in _named(table, "tools").items()
        },
        structure(table.get("limits", {}), Limits, "limits"),
        structure(table.get("retry", {}), Retry, "retry"),
        structure(table.get("pool", {}), PoolSettings, "pool"),
        tiebreaker,
        tuple(
            structure(table[name], pkgutil.resolve_name(cls), name)
            for name, cls in _SECTIONS.items()
            if name in table
        ),
        fallbacks,
        default_agent,
    )


def _named(table: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = table.get(key, {})
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise InputError(f"{key} must hold named tables, such as [{key}.NAME]")
    return tables
