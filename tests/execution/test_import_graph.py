"""The import graph of `hybrid.execution`."""

import ast
import graphlib

from tests.conftest import ROOT


def list_imported_modules(path):
    """Return the modules that `path` imports from, including inside functions and under TYPE_CHECKING."""
    return {
        node.module for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)
    }


def test_execution_modules_have_no_import_cycle():
    imports_by_module = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): list_imported_modules(path)
        for path in (ROOT / "hybrid/execution").rglob("*.py")
    }
    assert "hybrid.execution.dask.client" in imports_by_module["hybrid.execution.cluster"]
    graphlib.TopologicalSorter(imports_by_module).prepare()  # raises CycleError if there is a cycle
