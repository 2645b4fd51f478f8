"""set_model_state_dict reports a missing key with DDP's prefix, which the saved dict lacks."""

import ranks
from torch.distributed.checkpoint import state_dict as dsd
from torch.nn.parallel import DistributedDataParallel


def case(wrapped: bool) -> None:
    model = DistributedDataParallel(ranks.model()) if wrapped else ranks.model()
    state = dsd.get_model_state_dict(model)
    del state["0.weight"]
    result = dsd.set_model_state_dict(model, state, options=dsd.StateDictOptions(strict=False))
    ranks.expect(result.missing_keys == ["0.weight"], f"missing_keys is {result.missing_keys}")


ranks.check(case, "missing_keys is .'module.0.weight'", world=1)
