"""Under FSDP, Falcon-H1's buffer mup_vector is left uninitialised."""

from two_ranks import TEXT, build, check, same_outputs

mamba = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 4}
check(build("falcon_h1", **TEXT, **mamba), same_outputs, fsdp_size=2)
