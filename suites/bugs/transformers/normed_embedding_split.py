"""An embedding with a norm does not work once it is split."""

from two_ranks import SMALL, TEXT, build, check, same_outputs

vision = {**SMALL, "patch_size": 2}
auto = "AutoModelForImageTextToText"
model = build("muse_glimmer", auto, text_config={**TEXT, "head_dim": 8}, vision_config=vision)
check(model, same_outputs, tp_size=2)
