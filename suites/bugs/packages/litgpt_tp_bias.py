"""Under litgpt's tensor parallelism, every rank adds the whole bias of an output projection.

The two ranks' sum is made here by hand, so the script needs one process. It exits 1 while the bug
shows.
"""

from copy import deepcopy
from types import SimpleNamespace
from unittest import mock

import torch
from litgpt import GPT
from litgpt.generate import tp

model, x = GPT.from_name("pythia-14m", n_layer=1, padded_vocab_size=8), torch.randn(128)
with mock.patch.object(tp, "all_reduce_output", lambda *_: None):
    fabrics = [SimpleNamespace(world_size=2, global_rank=rank) for rank in range(2)]
    ranks = [tp.tensor_parallel(fabric, deepcopy(model)) for fabric in fabrics]
summed = sum(rank.transformer.h[0].mlp(x) for rank in ranks)
torch.testing.assert_close(summed, model.transformer.h[0].mlp(x))
