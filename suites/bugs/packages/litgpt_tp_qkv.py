"""litgpt's tensor parallelism cuts the fused QKV into equal runs of rows.

The rows are all of Q, then K, then V, so rank 0 reads rows of Q as its K and V. The two ranks' sum
is made here by hand, so the script needs one process. It exits 1 while the bug shows.
"""

from copy import deepcopy
from types import SimpleNamespace
from unittest import mock

import torch
from litgpt import GPT
from litgpt.generate import tp

sizes = dict(n_layer=1, n_embd=32, n_head=4, n_query_groups=2, intermediate_size=8)
model = GPT.from_name("Llama-3-8B", padded_vocab_size=8, block_size=4, **sizes)


def attend(model: GPT) -> torch.Tensor:
    torch.manual_seed(0)
    return model.transformer.h[0].attn(torch.randn(1, 4, 32), model.cos[None], model.sin[None])


with mock.patch.object(tp, "all_reduce_output", lambda *_: None):
    fabrics = [SimpleNamespace(world_size=2, global_rank=rank) for rank in range(2)]
    ranks = [tp.tensor_parallel(fabric, deepcopy(model)) for fabric in fabrics]
torch.testing.assert_close(sum(map(attend, ranks)), attend(model))
