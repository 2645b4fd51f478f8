"""The target vllm:NAME and the ready mappings for vLLM. ci/stacks makes their environment."""

import json
import subprocess

import pytest
import tomli
from driving import FIXTURES, ROOT, assert_refused, warm

SWEEP = tomli.loads((ROOT / "ci/sweep.toml").read_text())["vllm"]
FAULTS = FIXTURES / "mappings/vllm_faults.py"
FEW = ("--world", 2, "--cases", 4, "--seed", 1, "--timeout", 300)


@pytest.fixture
def vllm(driver):
    driver.environment.update(SWEEP["environment"])
    driver.python = warm(ROOT / SWEEP["python"], *SWEEP["preload"])
    return driver


def test_a_type_is_checked_with_no_file_and_says_whose_code_ran(vllm):
    result = vllm.run("run", "vllm:qwen3_moe", *FEW)
    assert result.code == 0, result
    assert "Qwen3MoeForCausalLM.load_weights" in result.out
    split = {check["property"]: check["cases"]["split"] for check in result.checks("qwen3_moe")}
    assert split == {"mapping": 4, "output": 4}


def test_a_model_whose_kernels_have_no_stand_in_says_that_it_did_not_run(vllm):
    result = vllm.run("run", "vllm:mamba2", *FEW)
    assert result.code == 0, result
    assert "no forward pass ran" in result.out and "refuses pipeline parallelism" in result.out
    assert [check["property"] for check in result.checks("mamba2")] == ["mapping"]


def test_a_folder_keeps_the_sizes_that_vllm_derives(vllm):
    (vllm.folder / "own").mkdir()
    (vllm.folder / "own/config.json").write_text(json.dumps({"model_type": "falcon"}))
    assert vllm.run("run", "vllm:own", *FEW, "--property", "mapping").code == 0


def test_a_wrong_name_is_refused_in_the_targets_own_words(vllm):
    assert_refused(vllm.run("run", "vllm:./absent"), "vllm:./absent is not a folder")
    result = vllm.run("run", "vllm:lama")
    assert result.code == 3 and "did you mean vllm:llama?" in result.out, result


def test_a_missing_vllm_names_the_extra(driver):
    result = driver.run("run", "vllm:llama")
    assert result.code == 3 and "shardcheck[vllm]" in result.out, result


def test_vllm_is_kept_off_the_network_by_the_command_itself(vllm):
    for name in SWEEP["environment"]:
        del vllm.environment[name]
    vllm.environment["VLLM_HOST_IP"] = "127.0.0.2"
    vllm.plant("""
        import sys

        def refuse(event, arguments):
            address = arguments[1] if event in ("socket.connect", "socket.sendto") else None
            if event == "socket.getaddrinfo" or isinstance(address, tuple):
                open("reached out", "w").write(repr(arguments))
                raise PermissionError(event)

        sys.addaudithook(refuse)
    """)
    file = vllm.write(
        "quiet.py",
        """
        from shardcheck import mappings
        qwen3 = mappings.vllm_loader("qwen3", properties=["mapping"])
        from vllm.usage.usage_lib import is_usage_stats_enabled
        from vllm.utils.network_utils import get_ip
        assert get_ip() == "127.0.0.1" and not is_usage_stats_enabled()
        """,
    )
    result = vllm.run("run", file, *FEW, "--python", ROOT / SWEEP["python"])
    assert result.code == 0 and not (vllm.folder / "reached out").exists(), result


@pytest.mark.parametrize(
    "subject, checked, code, words",
    [
        ("first_slice", "mapping", "lost", "o_proj.weight[:, 16:32]"),
        ("expert_skipped", "mapping", "lost", ".gate_proj.weight"),
        ("halves_swapped", "output", "wrong_values", "logits"),
        ("cached_norms", "sync", "stale_after_sync", "sync 2: "),
    ],
)
def test_a_planted_fault_is_found(vllm, subject, checked, code, words):
    options = ("--property", checked, "--world", 2, "--cases", 12, "--seed", 1, "--timeout", 300)
    result = vllm.run("run", f"{FAULTS}::{subject}", *options)
    finding = result.finding(subject)
    assert (result.code, finding["code"]) == (1, code), result
    assert words in finding["message"]


@pytest.mark.parametrize("example", ["with_vllm", "sync_to_vllm"])
def test_the_example_passes(vllm, example):
    result = vllm.run("run", ROOT / f"examples/mappings/{example}.py", *FEW)
    assert result.code == 0, result
    assert all(check["cases"]["split"] > 0 for check in result.report["checks"])


@pytest.mark.parametrize(
    "script, words",
    [
        ("cpu_router_ignores_bias", "should choose expert 3, not 0"),
        ("deepseek_v3_router_bias", "KeyError: 'layers.1.mlp.gate.e_score_correction_bias'"),
        ("glm4v_biases_dropped", "AssertionError: the checkpoint's biases were dropped"),
        ("nemotron_h_stage_without_experts", "assert example_moe is not None"),
        ("paligemma_first_stage", "has no attribute 'logits_processor'"),
        ("qwen3_output_bias_dropped", "AssertionError: the checkpoint's bias was dropped"),
        ("vision_tower_keys", "no module or parameter named 'vision_tower.embeddings'"),
    ],
)
def test_a_script_of_the_guide_still_shows_its_bug(script, words):
    command = [ROOT / SWEEP["python"], ROOT / f"suites/bugs/vllm/{script}.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and words in result.stderr, result.stderr
