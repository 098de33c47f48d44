"""No module imports itself by any route, and a command imports only what it needs."""

import ast
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import supervisor


def import_graph(root):
    """Every import counts: those under `TYPE_CHECKING`, and those inside a function."""
    paths = {}
    for path in root.rglob("*.py"):
        parts = path.relative_to(root.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph[name].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    module = f"{base}.{alias.name}"
                    graph[name].add(module if module in paths else base)
    return graph


def test_there_is_no_import_circle():
    graph = import_graph(Path(supervisor.__file__).parent)
    assert "supervisor._core.agent_state" in graph["supervisor._runtime.live.agent"]
    graphlib.TopologicalSorter(graph).prepare()


def test_a_circle_that_type_checking_hides_would_be_found(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "a.py").write_text("from . import b")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    from .a import A")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(package)).prepare()


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("supervisor._cli.team", {"trio", "attrs", "psutil", "sqlite3"}),
        ("supervisor._cli.run", {"rich", "cattrs", "supervisor.agents._codex", "supervisor._work"}),
        ("supervisor._cli.status", {"trio", "psutil", "supervisor._runtime"}),
        ("supervisor._cli.show", {"trio", "psutil", "supervisor._runtime"}),
    ],
)
def test_a_command_imports_only_what_it_needs(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert module in imported and not unwanted & set(imported)


def test_the_lazy_names_are_found_as_if_they_had_been_imported():
    code = "import supervisor as s; print(s.agents.Codex.kind, 'Job' in dir(s), hasattr(s, 'Jb'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "codex True False\n"
