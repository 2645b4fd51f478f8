"""Usage: four_bit.py FOLDER. Quantises with torchao and bitsandbytes, which also dequantise."""

import pathlib
import sys

import bitsandbytes
import torch
import torchao
from safetensors.torch import save_file
from sample import describe
from torchao.dtypes import to_nf4

DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def with_torchao(folder):
    state = {f"{dtype}"[6:]: to_nf4(torch.randn(24, 16, dtype=dtype), 16, 4) for dtype in DTYPES}
    state["parameter"] = torch.nn.Parameter(to_nf4(torch.randn(8, 64), 64, 2), False)
    expected = {key: value.get_original_weight() for key, value in state.items()}
    state["bias"] = expected["bias"] = torch.randn(3)
    writer = f"torchao {torchao.__version__} (torch {torch.__version__}), to_nf4 and torch.save"
    describe(folder, expected, path="model.pt", writer=writer, options=["--dequantize"])
    torch.save(state, folder / "model.pt")


def with_bitsandbytes(folder):
    # Inputs, outputs, dtype, double quantisation, storage dtype, table.
    layers = {
        "plain": (64, 6, torch.float32, False, torch.uint8, "nf4"),
        "nested": (128, 130, torch.bfloat16, True, torch.uint8, "nf4"),
        "odd": (7, 19, torch.float16, True, torch.uint8, "nf4"),
        "viewed": (64, 4, torch.bfloat16, False, torch.bfloat16, "nf4"),
        "fp4": (64, 3, torch.float32, True, torch.uint8, "fp4"),
    }
    state, expected = {}, {}
    for name, (inputs, outputs, dtype, nested, storage, table) in layers.items():
        layer = bitsandbytes.nn.Linear4bit(
            inputs, outputs, compress_statistics=nested, quant_type=table, quant_storage=storage
        )
        layer = layer.to(dtype).to("cpu")
        state.update(layer.state_dict(prefix=f"{name}."))
        expected[f"{name}.bias"] = layer.bias
        expected[f"{name}.weight"] = bitsandbytes.functional.dequantize_4bit(
            layer.weight.data, layer.weight.quant_state
        )
    writer = f"bitsandbytes {bitsandbytes.__version__} (torch {torch.__version__}), Linear4bit"
    describe(folder, expected, path="model.safetensors", writer=writer, options=["--dequantize"])
    save_file({key: value.clone() for key, value in state.items()}, folder / "model.safetensors")


if __name__ == "__main__":
    torch.manual_seed(0)
    with_torchao(pathlib.Path(sys.argv[1]) / "nf4-torchao")
    with_bitsandbytes(pathlib.Path(sys.argv[1]) / "nf4-bitsandbytes")
