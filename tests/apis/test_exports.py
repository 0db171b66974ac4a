"""The lazily imported functions of `dpobs.apis`."""

import ast
import importlib
from pathlib import Path

import pytest

from dpobs import apis


def test_runtime_exports_match_the_imports_that_type_checkers_see():
    tree = ast.parse(Path(apis.__file__).read_text("utf-8"))
    (type_checking_block,) = (node for node in tree.body if isinstance(node, ast.If))
    module_by_function = {alias.name: node.module for node in type_checking_block.body for alias in node.names}
    assert sorted(module_by_function) == apis.__all__ == dir(apis)
    for name, module in module_by_function.items():
        assert getattr(apis, name) is getattr(importlib.import_module(module), name)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("dpobs.assembly.config", "load_config"),
        ("dpobs.engine.testing", "evaluate"),
        ("dpobs.engine.training", "train"),
    ],
)
def test_documented_module_path_provides_the_same_function(module, name):
    assert getattr(importlib.import_module(module), name) is getattr(apis, name)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'trian'"):
        _ = apis.trian


def test_manual_lists_every_function(root):
    page = (root / "docs/python.md").read_text("utf-8")
    assert [name for name in apis.__all__ if f"`{name}(" not in page] == []
