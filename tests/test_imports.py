"""The import graph. import-linter checks the layers, but not cycles through a package's `__init__`."""

import grimp
import networkx as nx


def test_modules_form_no_import_cycle():
    imports = grimp.build_graph("uavsim", "uavsim_solvers", cache_dir=None)
    graph = nx.DiGraph({module: imports.find_modules_directly_imported_by(module) for module in imports.modules})
    assert graph.has_edge("uavsim.api", "uavsim.engine.simulation")  # lazy imports count
    assert [modules for modules in nx.strongly_connected_components(graph) if len(modules) > 1] == []
