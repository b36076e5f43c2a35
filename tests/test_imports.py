"""The package's modules form no import cycle. The import contract in pyproject.toml orders the packages."""

import graphlib

import grimp


def test_modules_have_no_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("hybrid", cache_dir=None)
    dependencies = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(dependencies).static_order())
    assert order.index("hybrid.core.errors") < order.index("hybrid.cli.main")
