"""Qwen3-Omni's code predictor has a list of heads, which its plan takes for one layer."""

from transformers import Qwen3OmniMoeTalkerCodePredictorModelForConditionalGeneration as Predictor
from two_ranks import TEXT, check, same_weights

check(Predictor(Predictor.config_class(**TEXT, num_code_groups=2)), same_weights, tp_size=2)
