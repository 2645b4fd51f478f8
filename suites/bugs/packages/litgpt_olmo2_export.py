"""litgpt cannot convert an OLMo 2 back: its table lacks the norm after attention.

It exits 1, with a KeyError, while the bug shows.
"""

from litgpt import GPT
from litgpt.scripts.convert_lit_checkpoint import copy_weights_olmo2

sizes = dict(n_layer=1, n_embd=8, n_head=2, n_query_groups=2, intermediate_size=4)
model = GPT.from_name("OLMo-2-1124-7B", padded_vocab_size=4, **sizes)
copy_weights_olmo2(model.config, {}, model.state_dict())
