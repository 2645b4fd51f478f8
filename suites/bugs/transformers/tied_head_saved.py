"""A sharded Gemma 3 saves its tied head too, under a key that its checkpoint lacks."""

from two_ranks import SMALL, TEXT, build, check, same_saved_keys

vision = {**SMALL, "image_size": 8, "patch_size": 4}
model = build("gemma3", text_config=TEXT, vision_config=vision, mm_tokens_per_image=4)
check(model, same_saved_keys, fsdp_size=2)
