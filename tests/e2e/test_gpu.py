"""CUDA tensors on gloo and NCCL. SHARDCHECK_REQUIRE_GPU=1 turns a skip into a failure."""

import os

import pytest
from driving import FIXTURES, ROOT

STACKS = ROOT / "suites/wrapper_stacks.py"
FAULTS = FIXTURES / "load_faults.py"


@pytest.fixture
def gpus():
    import torch

    count = torch.cuda.device_count()
    if count == 0:
        stop = pytest.fail if os.environ.get("SHARDCHECK_REQUIRE_GPU") == "1" else pytest.skip
        stop(f"torch {torch.__version__} sees no GPU")
    return count


@pytest.mark.gpu
def test_nccl_with_a_rank_on_each_gpu(driver, gpus):
    options = ["--world", gpus, "--require", f"nccl,cuda,world>={gpus}"]
    result = driver.run("run", STACKS, "--ranks", "nccl", "--cases", 20, *options)
    assert result.code == 0, result


@pytest.mark.gpu
def test_gloo_ranks_share_a_gpu(driver, gpus):
    targets = [f"{FAULTS}::floor_offset", f"{FAULTS}::floor_offset_twin"]
    options = ["--ranks", "gloo", "--device", "cuda", "--require", "cuda,split"]
    result = driver.run("run", *targets, "--property", "load", "--cases", 25, *options)
    assert result.finding("floor_offset")["ranks"] == [1], result
    assert result.findings("floor_offset_twin") == result.report["unchecked"] == [], result


@pytest.mark.parametrize("options", [("--ranks", "nccl"), ("--require", "cuda")])
def test_a_missing_gpu_is_never_a_pass(driver, options):
    driver.environment["CUDA_VISIBLE_DEVICES"] = ""
    result = driver.run("run", STACKS, "--cases", 1, "--world", 1, *options)
    assert (result.code, result.report["verdict"]) == (3, "unchecked"), result
    assert "GPU" in result.report["unchecked"][0]
