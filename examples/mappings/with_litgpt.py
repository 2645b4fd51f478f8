"""litgpt's converters, both ways. `published` values are those of the model's config.json."""

from shardcheck import mappings

llama = mappings.litgpt_converter("llama")
gpt_neox = mappings.litgpt_converter("gpt_neox")
smollm = mappings.litgpt_converter(
    "llama", "SmolLM2-135M", rope_theta=1e5, tie_word_embeddings=True
)
