"""The two ways through the engine lead past no server, grammar or GPU kernel."""

import re
from graphlib import TopologicalSorter

import pytest

from scripts.reading_paths import MANY_REQUESTS, ONE_REQUEST, PACKAGE, count_lines

ELSEWHERE = ("serve.", "cluster.", "plugins.", "kernels.gpu.")


def test_blank_lines_comments_and_docstrings_are_not_code():
    source = '"""One.\n\nTwo."""\nimport os\n\n# Why.\ndef f():\n    """Three."""\n    return "a"\n'
    assert count_lines(source) == (9, 3)


@pytest.mark.parametrize("file", ONE_REQUEST + MANY_REQUESTS)
def test_a_file_on_a_path_imports_no_server_grammar_or_gpu_kernel(file):
    imported = re.findall(r"from nanoinfer\.(\S+) import", (PACKAGE / file).read_text("utf-8"))
    assert not [module for module in imported if module.startswith(ELSEWHERE)]


def test_no_import_leads_in_a_circle_except_that_of_from_pretrained():
    graph = pytest.importorskip("grimp").build_graph(
        "nanoinfer", exclude_type_checking_imports=True, cache_dir=None
    )
    graph.remove_import(importer="nanoinfer.models.model", imported="nanoinfer.loading.load")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
