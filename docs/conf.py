"""Sphinx builds the manual from these pages, the docstrings and the commands' own help."""

import re
import sys
from importlib import metadata
from typing import Any

from pygments.lexers import JsonLexer, TextLexer
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer

project = "supervisor"
release = metadata.version("trio-agent-supervisor")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click", "sphinxcontrib_trio"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "py:obj"
add_module_names = False
python_maximum_signature_line_length = 88
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True}

_DEFAULTS = {
    r"= NOTHING\b": "= ...",
    r"<built-in function time>": "time.time",
    r"= ClaudeCode\(.*?ssh=None\)": "= ClaudeCode()",
    r", \*\*fields: [~\w.]+": "",
}


def describe_alias(
    app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list[str]
) -> None:
    """An alias carries no docstring, so find the one that follows its definition."""
    short = name.rpartition(".")[2]
    if what not in ("data", "class") or isinstance(thing, type):
        return
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("supervisor.") and vars(module).get(short) is thing:
            found = ModuleAnalyzer.for_module(module_name).find_attr_docs().get(("", short))
            if found:
                lines[:] = found
                return


def tidy_defaults(
    app: Sphinx, what: str, name: str, thing: Any, options: Any, signature: str, returns: str
) -> tuple[str, str]:
    """Some defaults have a `repr` that says nothing, or that is not Python."""
    for shown, meant in _DEFAULTS.items():
        signature = signature and re.sub(shown, meant, signature)
    return signature, returns


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", describe_alias)
    app.connect("autodoc-process-signature", tidy_defaults)
    for language, lexer in (("jsonl", JsonLexer), ("csv", TextLexer), ("crontab", TextLexer)):
        app.add_lexer(language, lexer)
