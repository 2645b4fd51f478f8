"""A lenient full load into FSDP1 leaves a child in a checkpoint wrapper as it was."""

import ranks
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint import state_dict as dsd


def case(checkpointed: bool) -> None:
    model, saved = ranks.model(), ranks.model(seed=1)
    if checkpointed:
        model[0] = checkpoint_wrapper(model[0])
    model = ranks.fsdp1(model)
    options = dsd.StateDictOptions(full_state_dict=True, strict=False)
    dsd.set_model_state_dict(model, saved.state_dict(), options=options)
    loaded = dsd.get_model_state_dict(model, options=options)["0.weight"]
    ranks.expect(not loaded.equal(ranks.model()[0].weight), "0.weight is as before the load")
    torch.testing.assert_close(loaded, saved[0].weight)


ranks.check(case, "as before the load")
