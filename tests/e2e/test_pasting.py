"""Repro scripts paste the package's modules into one namespace."""

import ast
import collections

from driving import ROOT


def test_no_two_modules_define_one_name():
    owners = collections.defaultdict(set)
    for file in (ROOT / "harness/python/shardcheck").glob("*.py"):
        for node in ast.parse(file.read_text()).body:
            targets = getattr(node, "targets", [getattr(node, "target", node)])
            for target in targets:
                owners[getattr(target, "id", getattr(target, "name", None))].add(file.name)
    assert {"subject", "STEPS", "LOAD_ROUTES"} <= owners.keys()
    shared = {name: files for name, files in owners.items() if len(files) > 1}
    assert shared.keys() <= {None, "__all__"}, shared
