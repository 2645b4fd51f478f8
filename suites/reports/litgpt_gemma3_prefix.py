"""convert_to_litgpt guessed a multimodal Gemma 3's keys from the release of transformers."""

from shardcheck import mappings

gemma3_vision = mappings.litgpt_converter("gemma3_vision")
