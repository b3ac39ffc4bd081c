"""Module-level import cycles, which import-linter's layers do not detect within a package."""

from graphlib import TopologicalSorter

import grimp


def test_no_import_cycles():
    graph = grimp.build_graph("oncoslice", cache_dir=None)  # Includes deferred and TYPE_CHECKING imports.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100
