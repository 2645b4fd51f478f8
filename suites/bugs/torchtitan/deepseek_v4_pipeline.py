"""DeepSeek V4 allows pipeline parallelism, but gives its module hc_head to no stage."""

import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1]))

import ranks
import torch
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.distributed.pipeline_parallel import _generate_llm_fqn_per_model_part
from torchtitan.models import deepseek_v4


def case(head: bool) -> None:
    config = deepseek_v4.build_model_config("debugmodel", parallelism=ParallelismConfig())
    with torch.device("meta"):
        model = config.build()
    kept = [name for stage in _generate_llm_fqn_per_model_part(2, 4, 1, 1) for name in stage]
    kept += [*model.pipeline_first_stage_module_fqns, *model.pipeline_last_stage_module_fqns]
    name = "hc_head" if head else "lm_head"
    ranks.expect(name in kept or not model.supports_pipeline_parallel, f"no stage has {name}")


ranks.check(case, "no stage has", world=1)
