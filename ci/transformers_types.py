"""Prints a target for each model type of transformers: first those with a parallel plan."""

from __future__ import annotations

import importlib
import pathlib
from typing import Any

# Every configuration inherits an FSDP plan.
PLANS = [f"base_model_{kind}_plan" for kind in ("tp", "ep", "pp")]
# For types whose default configurations do not build, or do not get small.
CONFIGS = pathlib.Path("suites/transformers_configs")


def has_plan(config: Any) -> bool:
    parts = [part for part in getattr(config, "sub_configs", {}).values() if part is not config]
    return any(getattr(config, plan, None) for plan in PLANS) or any(map(has_plan, parts))


def main() -> None:
    configs = importlib.import_module("transformers").CONFIG_MAPPING
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    tables = [table for name, table in vars(auto).items() if name.endswith("_MAPPING_NAMES")]
    modelled = {
        name for table in tables if table is not auto.CONFIG_MAPPING_NAMES for name in table
    }
    names = sorted(name for name in modelled if name in configs)
    for name in sorted(names, key=lambda name: not has_plan(configs[name])):
        target = CONFIGS / name if (CONFIGS / name).is_dir() else name
        print(f"hf:{target}::*_from_pretrained*")


if __name__ == "__main__":
    main()
