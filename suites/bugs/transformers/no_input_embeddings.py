"""The FSDP plan asks for input embeddings that the model does not name."""

from two_ranks import TEXT, build, check, same_weights

small = {**TEXT, "head_dim": 8}
decoder = {**small, "cross_hidden_size": 32}
check(
    build("dia", "AutoModel", encoder_config=small, decoder_config=decoder),
    same_weights,
    fsdp_size=2,
)
