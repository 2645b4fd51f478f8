"""Targets that need no subject's file, as far as they go without transformers."""

import importlib.util
import textwrap

import pytest
from driving import assert_refused

from shardcheck.hf.sizes import Proportions, edited_config, propose_edits

MODELS = """
import torch
from torch import nn

class Forgetful(nn.Linear):
    def _load_from_state_dict(self, state, prefix, *rest):
        before = self.bias.detach().clone()
        super()._load_from_state_dict(state, prefix, *rest)
        if hasattr(before, "placements"):
            self.bias.detach().copy_(before)

class Blocks(nn.Sequential):
    _no_split_modules = ["Linear"]

def faulty():
    return Forgetful(2, 3)

def correct():
    model = Blocks(nn.Embedding(5, 3), nn.Linear(3, 3), nn.Linear(3, 5))
    model[2].weight = model[0].weight
    model.scale = nn.Parameter(torch.ones(()))
    return model

def sized(width):
    return nn.Linear(width, width)
"""
QUICK = ["--property", "load", "--cases", 4, "--world", 2]


def write_package(folder):
    (folder / "zoo").mkdir(parents=True)
    (folder / "zoo/models.py").write_text(MODELS)


def test_a_factorys_fault_is_found_replayed_and_reproduced(driver):
    write_package(driver.folder)
    result = driver.run("run", "zoo.models:faulty", *QUICK)
    finding = result.finding("faulty")
    assert (result.code, finding["keys"]) == (1, ["bias"]), result
    assert driver.run("replay", finding["replay"]).code == 1
    assert "the fault shows" in driver.repro(finding).stdout


def test_a_suite_imports_a_factory_from_its_own_folder(driver):
    write_package(driver.folder / "project")
    suite = """
        format = 1
        [[check]]
        subjects = ["zoo.models:correct"]
    """
    (driver.folder / "project/suite.toml").write_text(textwrap.dedent(suite))
    result = driver.run("run", "project/suite.toml", *QUICK)
    assert result.code == 0, result
    assert "FSDP2 by Linear" in result.out
    assert result.report["cases"]["split"] == 4


def test_a_factory_that_needs_arguments_is_refused(driver):
    write_package(driver.folder)
    assert_refused(driver.run("run", "zoo.models:sized"), "'width'", "takes no arguments")


@pytest.mark.skipif(importlib.util.find_spec("transformers") is not None, reason="it is installed")
def test_without_transformers_the_message_names_the_extra(driver):
    result = driver.run("run", "hf:llama")
    assert result.code == 3, result
    assert "shardcheck[hf]" in result.out + result.err
    assert "Traceback" not in result.out + result.err


def shrunk(**config):
    return edited_config(config, propose_edits(config, Proportions()).values())


def test_shrinking_keeps_grouped_heads_and_each_kind_of_layer():
    config = shrunk(
        hidden_size=4096,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=128,
        num_hidden_layers=12,
        layer_types=["local", "local", "global"] * 4,
        cross_attention_layers=[7],
    )
    assert config["num_attention_heads"] > config["num_key_value_heads"] > 1
    assert config["hidden_size"] == config["num_attention_heads"] * config["head_dim"] < 64
    assert config["layer_types"] == ["local", "global", "local"]
    assert (config["num_hidden_layers"], config["cross_attention_layers"]) == (3, [2])


def test_shrinking_keeps_widths_equal_across_parts_and_tokens_apart():
    config = shrunk(
        image_token_id=50001,
        text={"hidden_size": 2048, "vocab_size": 50002, "pad_token_id": 50000},
        vision={"hidden_size": 1152, "out_hidden_size": 2048},
    )
    text = config["text"]
    assert config["vision"]["out_hidden_size"] == text["hidden_size"] < 64
    assert text["pad_token_id"] < config["image_token_id"] < text["vocab_size"] < 100
