"""load_state_dict reports a missing key with the checkpoint wrapper's name, which no dict has."""

import ranks
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper


def case(checkpointed: bool) -> None:
    model = checkpoint_wrapper(ranks.model()) if checkpointed else ranks.model()
    state = model.state_dict()
    del state["0.weight"]
    missing = model.load_state_dict(state, strict=False).missing_keys
    ranks.expect(missing == ["0.weight"], f"missing_keys is {missing}")


ranks.check(case, "missing_keys is .'_checkpoint_wrapped_module", world=1)
