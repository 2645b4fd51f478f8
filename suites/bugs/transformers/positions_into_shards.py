"""Under FSDP, Marian's initialisation copies a whole table of positions into a shard."""

from two_ranks import build, check

sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "decoder_start_token_id": 0}
model = build("marian", "AutoModelForSeq2SeqLM", **sizes, vocab_size=64, pad_token_id=0)
check(model, lambda *_: None, fsdp_size=2)
