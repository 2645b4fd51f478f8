"""convert_to_litgpt gave Mistral 7B v0.2 the wrong rotary base. Only the outputs show it."""

from shardcheck import mappings

mistral = mappings.litgpt_converter("mistral")
