"""No module imports itself by way of others, be it in a function or only for type checkers."""

import graphlib

import grimp
import pytest


def test_there_is_no_import_circle():
    graph = grimp.build_graph("matfuse", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "matfuse.compiler.stages" in imports["matfuse.compiler.blocks"]
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as circle:
        pytest.fail(" imports ".join(reversed(circle.args[1])))
