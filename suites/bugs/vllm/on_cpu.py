"""Builds and loads a vLLM model on the CPU, from the ordinary wheel, for the scripts beside it."""

import os
import tempfile
from typing import Any

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1")
os.environ.update(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo")

SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SMALL.update(num_attention_heads=4)
TEXT = {**SMALL, "num_key_value_heads": 4, "vocab_size": 64, "pad_token_id": 0}


def load_in_vllm(model: Any, stages: int = 1, stage: int = 0) -> Any:
    """Saves a transformers model, and has vLLM's default loader read it into one stage."""
    from vllm import config as configs
    from vllm.distributed import (
        get_pp_group,
        init_distributed_environment,
        initialize_model_parallel,
    )
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.model_executor.models import registry
    from vllm.platforms import current_platform

    # The wheel for GPUs lacks what this needs on a CPU.
    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    registry._run_in_subprocess = lambda inspect: inspect()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        config = configs.VllmConfig(
            model_config=configs.ModelConfig(
                folder, dtype="float32", skip_tokenizer_init=True, enforce_eager=True
            ),
            device_config=configs.DeviceConfig("cpu"),
        )
        with configs.set_current_vllm_config(config):
            init_distributed_environment(1, 0, f"file://{folder}/store", 0, "gloo")
            initialize_model_parallel()
            # A stage is built and loaded without a word to the others, so they need not exist.
            group = get_pp_group()
            group.ranks, group.world_size = [i - stage for i in range(stages)], stages
            group.rank_in_group = stage
            engine = initialize_model(config)
            get_model_loader(config.load_config).load_weights(engine, config.model_config)
    return engine
