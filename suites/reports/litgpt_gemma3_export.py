"""convert_from_litgpt sent Gemma 3 to Llama's converter, which raised a KeyError."""

from shardcheck import mappings

gemma3 = mappings.litgpt_converter("gemma3")
