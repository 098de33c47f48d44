"""What a shell command says about how long it will take.

This is no shell parser. A command that it misreads gets a poorer key, and nothing worse.
"""

import re

_HEAD = 1 << 16  # characters; the rest of a longer command is not read
_MAX_STEPS = 24
_MAX_NAME = 40
_UNREAD = "…"

# Whatever has opened may run to the end, so that no alternative fails late and time stays linear.
_NOT_CODE = re.compile(
    r"""
      (?<!<) <<-?[ \t]* \\?['"]? (?P<tag>[A-Za-z_]\w*) ['"]? (?P<rest>[^\n]*)  # a here-document
        (?: \n[^\n]* )*? (?: \n[ \t]*(?P=tag)(?![^\n]) | \Z )
    | (?P<blank> \\\n | (?<!\S)\#[^\n]* )
    | \\. | '[^']*'? | "(?:\\.|[^"\\])*"? | \$\{[^}]*\}? | \$\(\([^)]*\)*
    """,
    re.VERBOSE | re.DOTALL,
)
_REDIRECTION = re.compile(r"(?:(?<!\S)\d|&)?[<>]+&?[ \t]*[^\s;|&()<>]*")
_SEPARATOR = re.compile(r"[;|&\n()`]")
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]{0,30}")
_WAIT = re.compile(
    r"(?<![\w.-])(sleep|timeout(?: +(?:-[ks] +\w+|-[\w=-]+)){0,3})"
    r" +(\d{1,9}(?:\.\d+)?|\.\d+)([smhd]?)(?![\w.])"
)
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}

# Words that come before a program, and those that begin a step which runs none.
_PREFIXES = {
    "!", "{", "if", "then", "elif", "else", "do", "while", "until",
    "env", "exec", "nice", "nohup", "sudo", "time", "timeout", "xargs",
}  # fmt: skip
_SYNTAX = {"}", "fi", "done", "esac"}
# Programs whose arguments say what is really run.
_HAVE_SUBCOMMANDS = {
    "apt", "apt-get", "brew", "bun", "bundle", "bunx", "cargo", "cmake", "composer", "conda",
    "deno", "docker", "dotnet", "gh", "git", "go", "gradle", "gradlew", "helm", "just", "kubectl",
    "make", "mix", "mvn", "npm", "npx", "pip", "pip3", "pnpm", "poetry", "rake", "swift",
    "terraform", "uv", "uvx", "yarn",
}  # fmt: skip
_SUBCOMMANDS_THAT_NEST = {"compose", "dlx", "exec", "run"}
_OPTIONS_WITH_A_PLACE = {"-C", "--cwd", "--dir", "--directory", "--filter", "--prefix", "--project"}


def shape(command: str) -> str:
    """The programs and subcommands in a command, each once and without its arguments."""
    code = _REDIRECTION.sub(" ", _NOT_CODE.sub(_hide, command[:_HEAD]))
    steps = list(dict.fromkeys(filter(None, map(_step, _SEPARATOR.split(code)))))
    if len(steps) > _MAX_STEPS or len(command) > _HEAD:
        steps[_MAX_STEPS:] = [_UNREAD]
    return "; ".join(steps)


def visible_wait(command: str) -> float:
    """The seconds that a command spells out with `sleep N` and `timeout N`."""
    return sum(float(n) * _UNITS[unit] for _, n, unit in _WAIT.findall(command[:_HEAD]))


def visible_sleep(command: str) -> float:
    """The same for `sleep N` alone. A timeout is only a limit, and a sleep is sure to be spent."""
    waits = _WAIT.findall(command[:_HEAD])
    return sum(float(n) * _UNITS[unit] for word, n, unit in waits if word == "sleep")


def _hide(match: re.Match[str]) -> str:
    if match["tag"]:
        return f" {match['rest']}"
    return " " if match["blank"] else "?"


def _step(text: str) -> str:
    words = iter(text.split())
    for word in words:
        if not (word in _PREFIXES or "=" in word or word[0] in "-0123456789"):
            break
    else:
        return ""
    program = word.rpartition("/")[2]
    if program in _SYNTAX:
        return ""
    # Never a part of a long word: half of a secret would escape masking.
    names = [program if len(program) <= _MAX_NAME else "?"]
    wants_more = program in _HAVE_SUBCOMMANDS
    for word in words:
        if word == "-m" and names[-1].startswith("python"):
            wants_more = True
        elif not wants_more or len(names) > 3:
            break
        elif word in _OPTIONS_WITH_A_PLACE:
            next(words, None)
        elif _SUBCOMMAND.fullmatch(word):
            names.append(word)
            wants_more = word in _SUBCOMMANDS_THAT_NEST
        elif word[0] != "-":
            break
    return " ".join(names)
