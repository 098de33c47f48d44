"""The examples in the README and the docs are run, parsed or checked against the CLI."""

import ast
import importlib
import inspect
import itertools
import pkgutil
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

import supervisor
from supervisor._cli import cli
from supervisor._cli._config import Config, parse_config
from supervisor.batch import read_jobs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))
BLOCK = re.compile(r"^```(.+)\n((?s:.*?))^```\n(?:\nIt prints:\n\n```text\n((?s:.*?))^```)?", re.M)


def blocks(*languages):
    return [
        pytest.param(match, id=f"{page.name}:{text.count(chr(10), 0, match.start()) + 1}")
        for page in PAGES
        for text in [page.read_text()]
        for match in BLOCK.finditer(text)
        if match[1] in languages
    ]


@pytest.mark.parametrize("block", blocks("python"))
def test_a_program_runs(block, tmp_path):
    (tmp_path / "example.py").write_text(block[2])
    command = [sys.executable, "-W", "error", "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert block[3] in (None, done.stdout), done.stdout


@pytest.mark.parametrize("block", blocks("toml"))
def test_a_config_loads(block):
    assert isinstance(parse_config(tomllib.loads(block[2])), Config)


def test_the_job_files_mean_the_same(tmp_path):
    read = []
    for extension in ("jsonl", "csv", "toml"):
        [block] = blocks(f"{extension} jobs")
        (file := tmp_path / f"jobs.{extension}").write_text(block.values[0][2])
        read.append(read_jobs(file))
    assert read[0] == read[1] == read[2] and read[0][1].after == ("fix",)


@pytest.mark.parametrize("block", blocks("sh", "yaml"))
def test_commands_and_flags_exist(block):
    for line in re.findall(
        r"(?:^|[ /])supervisor ([^|;&<>\n]*)", block[2].replace("\\\n", ""), re.M
    ):
        command, words = cli, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        # No argument may wait for our stdin.
        command.make_context("supervisor", ["text" if word == "-" else word for word in words])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == ["changelog.md", "index.md"]  # The site has these for the two files at the root.


def public_names():
    found = [m.name for m in pkgutil.walk_packages(supervisor.__path__, "supervisor.")]
    for path in ["supervisor", *(name for name in found if "._" not in name)]:
        module = importlib.import_module(path)
        yield from ((f"{path}.{name}", getattr(module, name)) for name in module.__all__)


def test_the_reference_has_every_public_name():
    listed = []
    for page in REFERENCE:
        for directive, name in re.findall(r"^\.\. (\w+):: (\S+)", page.read_text(), re.M):
            if directive.endswith("module"):
                module = importlib.import_module(name)
            elif directive.startswith("auto"):
                listed.append(getattr(module, name))
    assert [name for name, thing in public_names() if not any(thing is t for t in listed)] == []


def lacking_docstrings(cls):
    body = ast.parse(inspect.getsource(inspect.getmodule(cls))).body
    node = next((each for each in body if getattr(each, "name", "") == cls.__name__), None)
    for member, following in itertools.pairwise([*(node.body if node else ()), None]):
        if isinstance(member, ast.AnnAssign):
            name, is_described = member.target.id, isinstance(following, ast.Expr)
        elif isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
            name, is_described = member.name, ast.get_docstring(member)
        else:
            continue
        is_inherited = name == "kind" or any(hasattr(base, name) for base in cls.__bases__)
        if not (is_described or is_inherited or name.startswith("_")):
            yield name


def test_every_public_name_and_member_has_a_docstring():
    lacking = []
    for name, thing in public_names():
        if (inspect.isclass(thing) or inspect.isfunction(thing)) and not thing.__doc__:
            lacking.append(name)
        if inspect.isclass(thing):
            lacking += [f"{name}.{member}" for member in lacking_docstrings(thing)]
    assert lacking == []
