"""Usage: arrays.py FOLDER. Saves with gguf, numpy and, in four bits, safetensors."""

import importlib.metadata
import pathlib
import sys

import gguf
import numpy
import torch
from gguf import GGMLQuantizationType as Ggml
from gguf import GGUFValueType as Value
from safetensors.torch import save_file
from sample import describe

METADATA = {
    Value.UINT8: 200,
    Value.INT8: -100,
    Value.UINT16: 60000,
    Value.INT16: -30000,
    Value.UINT32: 4000000000,
    Value.INT32: -2000000000,
    Value.FLOAT32: 0.25,
    Value.BOOL: True,
    Value.STRING: "naïve",
    Value.UINT64: 2**63 + 1,
    Value.INT64: -(2**62),
    Value.FLOAT64: 0.1,
}


def release(package):
    return f"{package} {importlib.metadata.version(package)}"


def add_plain(writer, tensors):
    for key, tensor in tensors.items():
        if tensor.dtype == torch.bfloat16:
            writer.add_tensor(key, tensor.view(torch.uint8).numpy(), raw_dtype=Ggml.BF16)
        else:
            writer.add_tensor(key, tensor.numpy())


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_gguf(root):
    tensors = {
        "token_embd.weight": torch.randn(11, 5),
        "blk.0.attn_norm.weight": torch.randn(5),
        "blk.0.ffn_up.weight": torch.randn(7, 5).half(),
        "blk.0.ffn_down_exps.weight": torch.randn(2, 5, 7).bfloat16(),
        "positions": torch.randint(-(2**31), 2**31, (2, 3), dtype=torch.int32),
    }
    how = f"{release('gguf')}, GGUFWriter"
    describe(root / "gguf", tensors, path="model.gguf", writer=f"{how}, alignment 256")
    writer = gguf.GGUFWriter(root / "gguf/model.gguf", "llama")
    writer.add_custom_alignment(256)
    for kind, value in METADATA.items():
        writer.add_key_value(f"one.{kind.name.lower()}", value, kind)
        writer.add_key_value(f"many.{kind.name.lower()}", [value] * 3, Value.ARRAY, kind)
    writer.add_array("many.array", [[1, 2], [3], ["a", ""]])
    add_plain(writer, tensors)
    finish(writer)

    describe(root / "gguf-split", tensors, path="model", writer=f"{how}, split_max_tensors=2")
    (root / "gguf-split/model").mkdir()
    writer = gguf.GGUFWriter(root / "gguf-split/model/model.gguf", "llama", split_max_tensors=2)
    add_plain(writer, tensors)
    finish(writer)


def with_gguf_quantized(folder):
    blocks = {
        kind: gguf.quantize(torch.randn(3, 64).numpy(), kind) for kind in (Ggml.Q8_0, Ggml.Q4_0)
    }
    # The package cannot make K-quants: two rows of two random blocks, with finite scales.
    random = torch.randint(256, (2, 2, gguf.GGML_QUANT_SIZES[Ggml.Q4_K][1]), dtype=torch.uint8)
    random[..., :4] = torch.rand(2, 2, 2).half().view(torch.uint8)
    blocks[Ggml.Q4_K] = random.flatten(1).numpy()
    expected = {"norm.weight": torch.randn(5)}
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    add_plain(writer, expected)
    for kind, content in blocks.items():
        key = f"{kind.name.lower()}.weight"
        writer.add_tensor(key, content, raw_dtype=kind)
        expected[key] = torch.from_numpy(content)
    how = f"{release('gguf')}, quantize and GGUFWriter; Q4_K holds random blocks"
    blocks = {key: expected.pop(key) for key in list(expected) if key.startswith("q")}
    describe(folder, expected, path="model.gguf", writer=how, options=["--exclude", "q*"])
    save_file(blocks, folder / "blocks.safetensors")
    finish(writer)


def with_numpy(root):
    how = release("numpy")
    weight = torch.randn(3, 5)
    describe(root / "npy", {"weight": weight}, path="weight.npy", writer=f"{how}, save")
    numpy.save(root / "npy/weight.npy", weight.numpy())
    tensors = {
        "rows": torch.randn(3, 5),
        "columns": torch.randn(4, 3, 2, dtype=torch.float64).permute(2, 1, 0),
        "scalar": torch.tensor(7),
        "empty": torch.zeros(0, 2),
        "mask": torch.rand(2, 3) < 0.5,
        "layer.half": torch.randn(7).half(),
    }
    for name, save in (("npz", numpy.savez), ("npz-compressed", numpy.savez_compressed)):
        describe(root / name, tensors, path="arrays.npz", writer=f"{how}, {save.__name__}")
        save(root / name / "arrays.npz", **{key: value.numpy() for key, value in tensors.items()})


def with_safetensors(folder):
    tensors = {
        "weight": torch.randint(256, (3, 5), dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "bias": torch.randn(3),
    }
    how = f"{release('safetensors')} (torch {torch.__version__}), save_file"
    describe(folder, tensors, path="model.safetensors", writer=how)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    root = pathlib.Path(sys.argv[1])
    torch.manual_seed(0)
    with_gguf(root)
    with_gguf_quantized(root / "gguf-quantized")
    with_numpy(root)
    with_safetensors(root / "safetensors-f4")
