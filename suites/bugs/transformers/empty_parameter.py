"""Under FSDP, a parameter without elements is taken to have another shape."""

from two_ranks import SMALL, build, check, same_weights

check(build("dinov3_vit", "AutoModel", **SMALL), same_weights, fsdp_size=2)
