import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor import InputError, Limits, Profile, Retry
from supervisor._cli import _config
from supervisor._cli._config import Config, load_config, parse_config
from supervisor.agents import ClaudeCode
from supervisor.agents._registry import KINDS

GOOD = """\
mode = "warn"

[agents.mine]
kind = "claude-code"
command = ["my-claude"]
permissions = "allow"

[tools."mcp__*"]
floor = 5
ceiling = 7.5

[limits]
total = 60

[retry]
attempts = 2
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(str(path))

    return load


@pytest.mark.parametrize("saved", [GOOD, "\ufeff" + GOOD.replace("\n", "\r\n"), GOOD.strip()])
def test_a_config_as_people_save_it(load, saved):
    assert load(saved) == Config(
        mode="warn",
        agents={"mine": ClaudeCode(command=("my-claude",), permissions="allow")},
        tools={"mcp__*": Profile(floor=5, ceiling=7.5)},
        limits=Limits(total=60),
        retry=Retry(attempts=2),
    )


def test_none_is_required_and_the_users_own_is_found(tmp_path, monkeypatch):
    assert load_config(None) == Config()
    assert Config().agent(None) == ClaudeCode()
    (tmp_path / "config.toml").write_text(GOOD)
    monkeypatch.setattr(_config, "default_config", lambda: str(tmp_path / "config.toml"))
    assert load_config(None).mode == "warn"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[limits\n", "line 1"),
        ("[limts]\n", "unknown key limts; did you mean limits"),
        ("[limits]\ntotl = 5", "unknown key limits.totl; did you mean total"),
        ('[limits]\ntotal = "1h"', "limits.total must be a number"),
        ("[limits]\ntotal = true", "limits.total must be a number"),
        ("[limits]\ntotal = -1", "total must be a finite number above 0"),
        ("[limits]\ntotal = nan", "total must be a finite number above 0"),
        ("[limits]\ntotal = 1" + "0" * 400, "total must be a finite number above 0"),
        ("[retry]\nattempts = 1.5", "retry.attempts must be a whole number"),
        ("[tools.shell]\nfloor = 9\nceiling = 3", r"floor \(9\) is above its ceiling"),
        ("[tools]\nfloor = 9", r"named tables, such as \[tools.NAME\]"),
        ('mode = "loud"', "mode must be enforce or warn"),
        ("[agents.a]\n", "agents.a.kind must be one of"),
        ('[agents.a]\nkind = "codex"\ncommand = "codex"', "must be a list of strings"),
        ('[agents.a]\nkind = "codex"\ncommand = []', "agents.a"),
        ('[agents.a]\nkind = "codex"\npermissions = "yes"', "allow, deny, ask"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2 << 20), "over the limit of 1 MiB"),
        (GOOD.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_config_gets_one_line_that_names_the_cause(load, content, message):
    with pytest.raises(InputError, match=message) as raised:
        load(content)
    assert "config.toml" in str(raised.value)
    assert "\n" not in str(raised.value)


WORDS = "kind command env url floor ceiling total attempts size model permissions jobs agent a"
words = st.sampled_from([*WORDS.split(), *KINDS, "anthropic", "openai", ""])
values = st.recursive(
    words | st.booleans() | st.integers() | st.floats() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
agents = st.builds(dict, st.dictionaries(words, values, max_size=2), kind=st.sampled_from([*KINDS]))


@given(st.sampled_from(_config._KEYS), values | st.dictionaries(words, agents, max_size=1))
def test_any_table_is_a_config_or_a_clear_error(key, value):
    try:
        assert isinstance(parse_config({key: value}), Config)
    except InputError as error:
        assert "\n" not in str(error)
