"""A correct subject, and two whose own functions are wrong."""

from torch import nn

import shardcheck as sc

SIZES = {"rows": sc.ints(2, 3)}


def layer(rows):
    return nn.Linear(2, rows)


def load_all_but_bias(model, state, ctx):
    del state["bias"]
    model.load_state_dict(state, strict=False)


def load_known_keys(model, state, ctx):
    model.load_state_dict({key: state[key] for key in model.state_dict()})


def replicate(model, ctx):
    return model


correct = sc.subject(layer, params=SIZES, dtype="float32")
skips_bias = sc.subject(
    layer, params=SIZES, dtype="float32", shard=replicate, load=load_all_but_bias
)
ignores_extras = sc.subject(
    layer, params=SIZES, dtype="float32", shard=replicate, load=load_known_keys
)
