"""After the load, Chinese CLIP's initialisation zeroes the padding token's embedding."""

from two_ranks import SMALL, TEXT, build, check, same_weights

vision = {**SMALL, "image_size": 8, "patch_size": 4}
check(build("chinese_clip", "AutoModel", text_config=TEXT, vision_config=vision), same_weights)
