"""The recipes for training stacks, on the real stacks in the environments that ci/stacks makes."""

import sys

import pytest
from driving import FIXTURES, ROOT

STACKS = ["accelerate", "fabric", "peft", "deepspeed", "torchtitan", "torchtitan-0.4", "xla"]

# For each planted fault: the property that meets it first, the finding's kind, and a key at fault.
FAULTS = {
    "accelerate": {
        "fsdp2": ("load", "values", "model.layers.1.mlp.up_proj.weight"),
        "fsdp1": ("load", "values", "model.layers.1.mlp.up_proj.weight"),
    },
    "fabric": {
        "fsdp": ("load", "values", "blocks.1.up.weight"),
        "model_parallel": ("save", "values", "blocks.1.up.weight"),
    },
    "peft": {
        "lora": ("save", "keys", "base_model.model.head.modules_to_save.default.weight"),
        "stale_adapter": ("load", "values", "base_model.model.blocks.0.up.lora_A.default.weight"),
    },
    "deepspeed": {
        "zero3": ("load", "values", "embedding.weight"),
        "zero2": ("reshard", "values", "blocks.0.norm.running_mean"),
        "stale_after_load": ("load", "values", "embedding.weight"),
        "stale_after_read": ("reshard", "values", "embedding.weight"),
    },
    "torchtitan": {
        "in_place_only": ("load", "values", "layers.0.attention.qkv_linear.wqkv.weight")
    },
    "torchtitan-0.4": {"doubled_norm": ("load", "values", "layers.0.ffn_norm.weight")},
    "xla": {"backwards": ("save", "values", "embedding.weight")},
}


def interpreter(stack):
    folder = {"xla": ".venv-xla", "torchtitan-0.4": ".venv-titan"}.get(stack, ".venv-stacks")
    python = ROOT / folder / "bin/python"
    assert python.exists(), "run ci/stacks, which installs the stacks"
    return python


@pytest.mark.parametrize("stack", STACKS)
def test_an_example_agrees_with_one_device(driver, stack):
    example = ROOT / f"examples/stacks/with_{stack.partition('-')[0]}.py"
    result = driver.run(
        "run", example, "--world", "2,3", "--cases", 3, "--python", interpreter(stack)
    )
    assert result.code == 0, result
    assert result.report["cases"]["split"] > 0, result
    for subject in {check["subject"] for check in result.report["checks"]}:
        second = "load" if subject == "lora_zero3" else "reshard"
        assert {"save", second} <= {check["property"] for check in result.checks(subject)}


@pytest.mark.parametrize("stack", STACKS)
def test_a_fault_planted_in_a_stack_is_caught(driver, stack):
    faults = FAULTS[stack]
    properties = ",".join(sorted({name for name, _, _ in faults.values()}))
    options = ["--property", properties, "--world", 2, "--cases", 3, "--python", interpreter(stack)]
    result = driver.run("run", FIXTURES / f"stacks/{stack.partition('-')[0]}_faults.py", *options)
    assert result.code == 1, result
    for subject, (name, kind, key) in faults.items():
        findings = [found for found in result.findings(subject) if found["property"] == name]
        assert any(found["kind"] == kind and key in found["keys"] for found in findings), result


def test_stale_masters_are_laid_to_the_update_and_the_repro_makes_it(driver):
    python = interpreter("deepspeed")
    target = f"{FIXTURES}/stacks/deepspeed_faults.py::stale_after_load"
    result = driver.run("run", target, "--world", 2, "--cases", 1, "--python", python)
    finding = result.finding("stale_after_load")
    assert finding["step"] == "update" and "idle_update" in driver.script(finding), result
    assert driver.repro(finding, python=python).returncode == 1


@pytest.mark.parametrize("strict", [True, False])
def test_a_stack_loads_as_strictly_as_its_subject_says(driver, strict):
    text = f"""
    sys.path.insert(0, {str(ROOT / "examples/stacks")!r})
    from shardcheck import stacks
    from small_model import SIZES, SmallModel
    zero2, fabric = (
        sc.subject(SmallModel, params=SIZES, stack=stack, strict={strict})
        for stack in (stacks.deepspeed_zero(stage=2), stacks.fabric_fsdp(checkpoint="full"))
    )
    """
    options = ["--property", "refusal", "--world", 2, "--cases", 6]
    subjects = driver.write("subjects.py", text)
    result = driver.run("run", subjects, *options, "--python", interpreter("deepspeed"))
    assert result.code == 0, result


@pytest.mark.parametrize("shard", ["fsdp2", "fsdp1_orig_params", "ddp"])
def test_an_adapter_agrees_under_each_recipe(driver, shard):
    text = f"""
    sys.path.insert(0, {str(ROOT / "examples/stacks")!r})
    import dataclasses, with_peft
    lora = dataclasses.replace(with_peft.lora, shard={shard!r})
    """
    options = ["--world", 2, "--cases", 12, "--python", interpreter("peft")]
    result = driver.run("run", driver.write("subjects.py", text), *options)
    assert result.code == 0, result


def test_the_manuals_example_agrees(driver):
    page = (ROOT / "docs/guide/frameworks.md").read_text()
    subjects = driver.write("subjects.py", page.split("```python\n")[1].split("```")[0])
    options = ["--property", "load,save", "--world", 2, "--cases", 2]
    result = driver.run("run", subjects, *options, "--python", interpreter("accelerate"))
    assert result.code == 0 and result.report["cases"]["split"] > 0, result


def test_a_model_on_the_meta_device_raises_no_false_alarm(driver):
    text = f"""
    sys.path.insert(0, {str(ROOT / "examples/stacks")!r})
    import dataclasses, with_accelerate, with_deepspeed, with_fabric, with_peft, with_torchtitan
    fsdp2, fsdp1, zero3, fabric, lora, titan = (
        dataclasses.replace(subject, init="meta")
        for subject in (
            with_accelerate.fsdp2_sharded, with_accelerate.fsdp1_full, with_deepspeed.zero3,
            with_fabric.parallel_full, with_peft.lora, with_torchtitan.fsdp,
        )
    )
    """
    options = ["--property", "load", "--world", 2, "--cases", 2, "--python", interpreter("peft")]
    result = driver.run("run", driver.write("subjects.py", text), *options)
    assert result.code == 0 and result.report["cases"]["compared"] == 12, result


def test_accelerate_loses_an_optimizer_and_mishandles_embeddings(driver):
    python = interpreter("accelerate")
    options = ["--world", 2, "--cases", 2, "--python", python]
    result = driver.run("run", ROOT / "suites/accelerate_bugs.py", *options)
    lost = result.findings("fsdp1_sharded_optimizer")[0]
    assert "state.0.weight.exp_avg" in lost["keys"], result
    assert "is tied to 'shared.weight'" in result.finding("t5_ties")["message"], result
    assert "fsdp2_prepare_model" in result.finding("bert_embedding")["message"], result
    repro = driver.repro(lost, python=python)
    assert repro.returncode == 1 and "exp_avg" in repro.stderr, repro


def test_xla_loses_a_tied_weight_and_loads_only_the_key_model(driver):
    python = interpreter("xla")
    options = ["--world", 2, "--cases", 2, "--python", python]
    result = driver.run("run", ROOT / "suites/xla_bugs.py", *options)
    assert result.finding("tied_weights")["keys"] == ["1.weight"], result
    assert "KeyError: 'model'" in result.findings("another_key")[0]["message"], result
    repro = driver.repro(result.finding("tied_weights"), python=python)
    assert repro.returncode == 1 and "1.weight" in repro.stderr, repro


@pytest.mark.parametrize(
    ("recipe", "package", "extra"),
    [
        ("accelerate_fsdp", "accelerate", "accelerate"),
        ("fabric_fsdp", "lightning-fabric", "fabric"),
        ("fabric_xla_fsdp", "torch_xla", "xla"),
    ],
)
def test_a_missing_stack_is_named_with_what_to_install(driver, recipe, package, extra):
    text = f"""
    from shardcheck import stacks
    model = sc.subject(lambda: nn.Linear(2, 2), stack=stacks.{recipe}())
    """
    result = driver.run("run", driver.write("subjects.py", text))
    assert result.code == 3 and "Traceback" not in result.out + result.err, result
    (reason,) = result.report["unchecked"]
    assert f"needs {package}, which {sys.executable} lacks" in reason, result
    assert f"shardcheck[{extra}]" in reason, result
