"""As an image-to-text model, ShieldGemma 2 saves keys that its load does not take."""

from two_ranks import SMALL, TEXT, build, check, same_weights

vision = {**SMALL, "image_size": 8, "patch_size": 4}
auto = "AutoModelForImageTextToText"
model = build("shieldgemma2", auto, text_config=TEXT, vision_config=vision, mm_tokens_per_image=4)
check(model, same_weights)
