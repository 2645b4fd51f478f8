"""After the load, Zaya's initialisation overwrites the router's last bias."""

from two_ranks import TEXT, build, check, same_weights

model = build("zaya", **TEXT, head_dim=8, num_experts=2, moe_intermediate_size=8)
for name, buffer in model.named_buffers():
    if "bias" in name:
        buffer.fill_(0.5)
check(model, same_weights)
