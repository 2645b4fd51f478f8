"""Qwen2.5-Omni's from_pretrained needs a file that its save_pretrained does not write."""

from two_ranks import SMALL, TEXT, build, check, same_weights

audio = {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 4, "output_dim": 32}
vision = {**SMALL, "depth": 1, "num_heads": 4, "out_hidden_size": 32}
thinker = {"text_config": TEXT, "audio_config": audio, "vision_config": vision}
auto = "AutoModelForTextToWaveform"
check(build("qwen2_5_omni", auto, thinker_config=thinker, enable_audio_output=False), same_weights)
