"""What keeps the source readable, where no linter does."""

import ast
import inspect
from pathlib import Path

import pytest

from aicli_core import api, testing

ROOT = Path(__file__).parent.parent

# A command imports only what it uses, which keeps `ps` quick: the MCP SDK and plugins above all.
LAZY_BORDERS = {
    "aicli_core/cli/__init__.py",
    "aicli_core/cli/app.py",
    "aicli_core/cli/commands.py",
    "aicli_core/cli/run.py",
    "aicli_core/cli/stdin.py",
    "aicli_core/engine/holders.py",
    "aicli_core/engine/host.py",
    "aicli_core/engine/routing.py",
    "aicli_core/system/folders.py",
    "aicli_core/system/posix.py",
    "aicli_core/system/windows.py",
    "aicli_core/service/client.py",
    "aicli_core/engine/context.py",
    "aicli_core/plugin/discovery.py",
}


def imports_late(source):
    functions = (
        n for n in ast.walk(ast.parse(source.read_bytes())) if isinstance(n, ast.FunctionDef)
    )
    nodes = (node for function in functions for node in ast.walk(function))
    return any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)


def test_imports_are_at_the_top_except_at_the_lazy_borders():
    late = filter(imports_late, ROOT.glob("aicli_core/**/*.py"))
    assert {source.relative_to(ROOT).as_posix() for source in late} == LAZY_BORDERS


@pytest.mark.parametrize("module", [api, testing])
def test_every_public_class_and_function_is_explained(module):
    public = {name: getattr(module, name) for name in module.__all__}
    defined = {
        name: it for name, it in public.items() if inspect.isclass(it) or inspect.isfunction(it)
    }
    assert [name for name, it in defined.items() if not it.__doc__ and it is not str] == []
