"""The package is for Python 3.8 too, where neither ruff nor mypy sees this fault."""

import ast
import collections.abc

from driving import ROOT

GENERIC_FROM_3_9 = {"dict", "list", "set", "frozenset", "tuple", "type", *collections.abc.__all__}


def evaluated_generics(source):
    """The lines where an assignment or a base class at the top level subscripts one."""
    body = ast.parse(source).body
    values = [node.value for node in body if isinstance(node, ast.Assign)]
    values += [base for node in body if isinstance(node, ast.ClassDef) for base in node.bases]
    return [
        node.lineno
        for value in values
        for node in ast.walk(value)
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") in GENERIC_FROM_3_9
    ]


def test_no_module_subscripts_a_standard_class_as_it_is_imported():
    assert evaluated_generics("a: list[int] = []\nSend = Callable[[int], None]") == [2]
    files = (ROOT / "harness/python").rglob("*.py")
    assert not [(file, line) for file in files for line in evaluated_generics(file.read_text())]
