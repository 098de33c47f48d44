"""What a shell command says about how long it will take."""

import functools
import re

# Past this, a command is a script or a here-document, and its head has said what it is.
_HEAD = 2000
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*\"""")
_SEPARATOR = re.compile(r"&&|\|\||[;|\n(){}`]|(?<![<>])&(?!>)")
_WORD = re.compile(r"[a-z][a-z0-9:_-]{0,30}")
_WAIT = re.compile(r"\b(?:sleep|timeout)\s+(\d{1,9}(?:\.\d+)?)([smh]?)(?![\w.])")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_PREFIXES = {"if", "then", "else", "do", "while", "until", "!", "time", "env", "sudo", "exec"}
_HAVE_SUBCOMMANDS = {
    "apt", "apt-get", "bun", "bundle", "cargo", "docker", "dotnet", "gh", "git", "go", "gradle",
    "just", "kubectl", "make", "mvn", "npm", "npx", "pip", "pnpm", "poetry", "uv", "yarn",
}  # fmt: skip


@functools.lru_cache(maxsize=1024)
def _shape(head: str) -> str:
    steps = []
    for step in _SEPARATOR.split(_QUOTED.sub("''", head.partition("<<")[0])):
        words = [word for word in step.split() if "=" not in word and word not in _PREFIXES]
        if words:
            program = words[0].rpartition("/")[2][:40]
            rest = words[1:2] if program in _HAVE_SUBCOMMANDS else []
            steps.append(" ".join([program, *filter(_WORD.fullmatch, rest)]))
    return "; ".join(steps[:8])


def shape(command: str) -> str:
    """The programs and subcommands in a command, without their arguments."""
    return _shape(command[:_HEAD])


def visible_wait(command: str) -> float:
    """The seconds that a command spells out with `sleep N` and `timeout N`."""
    return sum(float(n) * _UNITS[unit] for n, unit in _WAIT.findall(command[:_HEAD]))
