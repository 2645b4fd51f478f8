"""hf: targets on the real transformers, in the environment that ci/setup-hf makes."""

import json
import subprocess

import pytest
from driving import FIXTURES, ROOT, assert_refused
from test_docs import README, assert_prints_the_finding, whole_files

PYTHON = ROOT / ".venv-hf/bin/python"
HF = ["--python", PYTHON]
QUICK = ["--property", "load", "--cases", 3, "--world", 2]

# A model with code of its own, which leaves a mark when it is run and drops a bias in a load.
OWN_CODE = """
import pathlib
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel

pathlib.Path({mark!r}).touch()

class OwnConfig(PretrainedConfig):
    model_type = "own"

class Forgetful(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        before = self.bias.detach().clone()
        super()._load_from_state_dict(state, prefix, *rest)
        if hasattr(before, "placements"):
            self.bias.detach().copy_(before)

class OwnModel(PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.layer = Forgetful(config.hidden_size, config.hidden_size)
        self.post_init()
"""


@pytest.fixture(scope="module", autouse=True)
def environment():
    subprocess.run([ROOT / "ci/setup-hf"], check=True)


@pytest.fixture(autouse=True)
def offline(driver):
    driver.environment.update(HF_HUB_OFFLINE="1", HF_HOME=str(driver.folder / "hub"))


def write_model(driver, **config):
    (driver.folder / "model").mkdir()
    (driver.folder / "model/config.json").write_text(json.dumps(config))
    return "model"


def test_a_tied_model_with_grouped_heads_passes_every_property_under_both_plans(driver):
    folder = write_model(
        driver, model_type="llama", num_key_value_heads=8, tie_word_embeddings=True
    )
    targets = [f"{folder}::model", f"{folder}::model_tp"]
    result = driver.run("run", *targets, "--cases", 2, "--world", 3, *HF)
    assert result.code == 0, result
    for subject in ("model", "model_tp"):
        checks = {check["property"]: check for check in result.checks(subject)}
        assert {"load", "save", "reshard", "optimizer", "output"} <= checks.keys()
    assert result.report["cases"]["split"] > 0
    assert result.report["cases"]["uneven"] > 0


def test_transformers_own_code_runs_under_each_plan_and_loses_a_pipelines_stages(driver):
    result = driver.run("run", "hf:mixtral::*_from_pretrained*", "--cases", 1, *HF)
    assert "from_pretrained and save_pretrained, with its expert-parallel plan" in result.out
    for suffix in ("", "_tp", "_ep", "_pp", "_fsdp"):
        checks = result.checks(f"mixtral_from_pretrained{suffix}")
        assert [check["property"] for check in checks] == ["mapping", "output"], result
        assert [check["cases"]["split"] for check in checks] == [int(suffix != "")] * 2, result
    found = [(one["subject"], one["step"], one["code"]) for one in result.report["findings"]]
    assert found == [("mixtral_from_pretrained_pp", "save", "key_missing")], result


def test_a_sharded_save_may_write_a_tied_head_beside_its_embedding(driver):
    folder = write_model(driver, model_type="llama", tie_word_embeddings=True)
    result = driver.run("run", f"{folder}::model_from_pretrained_fsdp", "--cases", 1, *HF)
    assert result.code == 0, result


def test_a_classifier_that_was_saved_in_bfloat16_has_its_outputs_checked(driver):
    settings = {"architectures": ["LlamaForSequenceClassification"], "torch_dtype": "bfloat16"}
    folder = write_model(driver, model_type="llama", pad_token_id=0, **settings)
    options = ("--property", "output", "--cases", 2, "--world", 1, *HF)
    assert driver.run("run", f"{folder}::model_from_pretrained", *options).code == 0


# A buffer of zeros beside a tied weight, a from_pretrained of its own, and a random mask.
@pytest.mark.parametrize("name", ["ibert", "jev", "vit_mae"])
def test_an_unusual_model_is_no_finding(driver, name):
    result = driver.run("run", f"hf:{name}::{name}_from_pretrained", "--cases", 1, *HF)
    assert result.code == 0, result


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("buffer_left_empty", "the outputs differ"),
        ("empty_parameter", "ignore_mismatched_sizes"),
        ("encoder_has_no_cache", "has no attribute 'cache'"),
        ("final_norm_on_each_stage", "the outputs differ"),
        ("joined_after_sharding", "conv1d.weight has other values"),
        ("language_model_not_loaded", "embed_tokens.weight has other values"),
        ("layer_of_another_stage", "has no attribute 'block_type'"),
        ("mask_spans_heads", "must match the size of tensor b"),
        ("no_input_embeddings", "get_input_embeddings"),
        ("normed_embedding_split", "_reduce_value"),
        ("padding_row_overwritten", "word_embeddings.weight has other values"),
        ("pipeline_ignores_plan", "has no attribute 'layers'"),
        ("pipeline_save", "only one save has"),
        ("plan_names_a_list", "ModuleList has no `out_features`"),
        ("positions_into_shards", "mixed torch.Tensor and DTensor"),
        ("router_bias_overwritten", "balancing_biases has other values"),
        ("sparsity_by_rank", "the outputs differ"),
        ("speakers_not_saved", "spk_dict.pt"),
        ("split_after_sharding", "q_proj.weight has other values"),
        ("stage_needs_tokens", "without providing `input_ids`"),
        ("tied_head_saved", "only one save has lm_head.weight"),
        ("transposed_after_sharding", "automatic conversion of the weights"),
    ],
)
def test_a_script_of_the_guide_still_shows_its_bug(script, words):
    command = [PYTHON, ROOT / f"suites/bugs/transformers/{script}.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and words in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("fault", "name", "code"),
    [
        ("load_raises", "mapping", "raised"),
        ("save_raises", "mapping", "raised"),
        ("norm_not_saved", "mapping", "unwritten"),
        ("experts_sorted_as_text", "mapping", "wrong_values"),
        ("buffers_left_empty", "output", "wrong_values"),
    ],
)
def test_a_fault_planted_in_transformers_is_caught(driver, fault, name, code):
    driver.environment["FAULT"] = fault
    target = FIXTURES / "mappings/transformers_faults.py::mixtral_from_pretrained"
    result = driver.run("run", target, "--cases", 1, "--world", 1, *HF)
    finding = result.finding("mixtral_from_pretrained")
    assert (result.code, finding["property"], finding["code"]) == (1, name, code), result


def test_goldens_of_a_model_type_are_recorded_and_checked(driver):
    target = ["hf:mixtral::mixtral", "--dir", "golden", "--world", 2, "--property", "load", *HF]
    assert driver.run("golden", "record", *target, "--cases", 1).code == 0
    result = driver.run("golden", "check", *target)
    assert (result.code, result.report["cases"]["split"]) == (0, 1), result


def test_a_models_own_code_runs_only_when_trusted_and_its_fault_is_reproduced(driver):
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    folder = write_model(driver, model_type="own", auto_map=classes, hidden_size=4096)
    mark = driver.folder / "ran"
    (driver.folder / folder / "own.py").write_text(OWN_CODE.format(mark=str(mark)))
    assert_refused(driver.run("run", f"hf:{folder}", *HF), "--trust-remote-code")
    assert not mark.exists()

    result = driver.run("run", f"hf:{folder}", "--trust-remote-code", *QUICK, *HF)
    finding = result.finding("model")
    assert finding["keys"] == ["layer.bias"], result
    assert driver.run("replay", finding["replay"], *HF).code == 1
    assert "the fault shows" in driver.repro(finding, python=PYTHON).stdout


def test_an_unknown_name_without_a_network_is_not_checked(driver):
    result = driver.run("run", "hf:lama", *HF)
    assert result.code == 3, result
    assert "did you mean hf:llama?" in result.out + result.err


def test_a_model_that_stays_large_is_not_checked(driver):
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    folder = write_model(driver, model_type="own", auto_map=classes)
    code = OWN_CODE.format(mark="ran").replace("config.hidden_size", "10_000")
    (driver.folder / folder / "own.py").write_text(code)
    result = driver.run("run", folder, "--trust-remote-code", *HF)
    assert result.code == 3, result
    assert "cannot be shrunk" in result.out + result.err
    assert "layer.weight" in result.out + result.err


def test_the_readme_shows_a_real_mapping(driver):
    name, text = whole_files(README)[0]
    (driver.folder / name).write_text(text)
    result = driver.run("run", name, "--world", 1, *HF)
    assert_prints_the_finding(README, result)
    (driver.folder / name).write_text(text.replace('"up", "gate"', '"gate", "up"'))
    assert driver.run("run", name, "--world", 1, "--cases", 10, *HF).code == 0
