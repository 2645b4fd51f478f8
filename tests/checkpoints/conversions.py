"""A small language model as numpy arrays, and right conversions of it."""

import numpy as np
from checking import write_safetensors

LAYERS, EXPERTS, HEADS, KV_HEADS, HEAD, WIDTH, HIDDEN, VOCABULARY = 12, 11, 6, 2, 8, 48, 40, 70


def to_bfloat16(array):
    """Rounds to nearest even. Arrays of uint16 stand for bfloat16 here."""
    bits = np.ascontiguousarray(array).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).reshape(array.shape)


def save(path, state):
    names = {"uint16": "BF16", "float16": "F16", "float32": "F32", "float64": "F64"}
    names.update(int8="I8", int32="I32", int64="I64")
    return write_safetensors(
        path, {key: (names[a.dtype.name], a.shape, a.tobytes()) for key, a in state.items()}
    )


def model(seed=0, layers=LAYERS):
    random = np.random.default_rng(seed)
    shapes = {"embed.weight": (VOCABULARY, WIDTH), "head.weight": (VOCABULARY, WIDTH)}
    for i in range(layers):
        rows = {"q": HEADS * HEAD, "k": KV_HEADS * HEAD, "v": KV_HEADS * HEAD, "o": WIDTH}
        for name, count in {**rows, "gate": HIDDEN, "up": HIDDEN}.items():
            shapes[f"layers.{i}.{name}.weight"] = (count, WIDTH)
            shapes[f"layers.{i}.{name}.bias"] = (count,)
        shapes[f"layers.{i}.down.weight"] = (WIDTH, HIDDEN)
        shapes[f"layers.{i}.ln1.weight"] = shapes[f"layers.{i}.ln2.weight"] = (WIDTH,)
        shapes.update({f"layers.{i}.experts.{j}.weight": (10, 12) for j in range(EXPERTS)})
    return {key: random.standard_normal(shape, np.float32) for key, shape in shapes.items()}


def rotary(array, heads):
    return array.reshape(heads, 2, -1, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)


def layers_of(state):
    return sorted({int(key.split(".")[1]) for key in state if key.startswith("layers.")})


def each_layer(change):
    """Makes a conversion from a change to one layer's tensors, which also renames every key."""

    def convert(state):
        new = {f"model.{key}": a for key, a in state.items() if not key.startswith("layers.")}
        for i in layers_of(state):
            prefix = f"layers.{i}."
            layer = {key[len(prefix) :]: a for key, a in state.items() if key.startswith(prefix)}
            change(layer)
            new.update({f"blocks.{i}.{key}": a for key, a in layer.items()})
        return {key: np.array(a, order="C") for key, a in new.items()}

    return convert


@each_layer
def renamed(layer):
    pass


@each_layer
def permuted(layer):
    for part in "weight", "bias":
        layer[f"q.{part}"] = rotary(layer[f"q.{part}"], HEADS)
        layer[f"k.{part}"] = rotary(layer[f"k.{part}"], KV_HEADS)


@each_layer
def fused(layer):
    for part in "weight", "bias":
        layer[f"qkv.{part}"] = np.concatenate([layer.pop(f"{name}.{part}") for name in "qkv"])


@each_layer
def interleaved(layer):
    for part in "weight", "bias":
        q, k, v = (layer.pop(f"{name}.{part}") for name in "qkv")
        parts = rotary(q, HEADS), rotary(k, KV_HEADS), v
        groups = [a.reshape(KV_HEADS, -1, *a.shape[1:]) for a in parts]
        layer[f"qkv.{part}"] = np.concatenate(groups, 1).reshape(-1, *q.shape[1:])
        pair = np.stack([layer.pop(f"gate.{part}"), layer.pop(f"up.{part}")], 1)
        layer[f"w13.{part}"] = pair.reshape(-1, *q.shape[1:])


@each_layer
def transposed(layer):
    layer["qkv.weight"] = np.concatenate([layer.pop(f"{name}.weight") for name in "qkv"])
    layer["qkv.bias"] = np.concatenate([layer.pop(f"{name}.bias") for name in "qkv"])
    layer.update({key: a.T for key, a in layer.items()})


@each_layer
def stacked(layer):
    layer["experts"] = np.stack([layer.pop(f"experts.{j}.weight") for j in range(EXPERTS)])


@each_layer
def stacked_and_transposed(layer):
    layer["experts"] = np.stack([layer.pop(f"experts.{j}.weight").T for j in range(EXPERTS)])


@each_layer
def columns_permuted(layer):
    layer["down.weight"] = rotary(layer["down.weight"].T, 5).T
    layer["o.weight"] = rotary(rotary(layer["o.weight"].T, HEADS).T, 3)
    layer["o.bias"] = rotary(layer["o.bias"], 3)
    layer["ln1.weight"] = rotary(layer["ln1.weight"], 2)


@each_layer
def cut(layer):
    layer["down.left"], layer["down.right"] = np.split(layer.pop("down.weight"), [24], 1)
    layer["o.weight"] = layer["o.weight"].T.reshape(HEADS, HEAD, WIDTH)
    layer["q.weight"] = layer["q.weight"].reshape(HEADS, HEAD, WIDTH).transpose(0, 2, 1)


@each_layer
def flattened(layer):
    layer["flat"] = np.concatenate([layer.pop(key).ravel() for key in list(layer)])


@each_layer
def replicated(layer):
    for key in "k.weight", "k.bias", "v.weight", "v.bias":
        heads = layer[key].reshape(KV_HEADS, -1)
        layer[key] = heads.repeat(3, 0).reshape(-1, *layer[key].shape[1:])


def padded(state):
    new = renamed(state)
    new["model.embed.weight"] = np.pad(state["embed.weight"], [(0, 58), (0, 0)])
    new["model.head.weight"] = np.pad(state["head.weight"].T, [(0, 0), (0, 58)])
    for i in layers_of(state):
        new[f"blocks.{i}.down.weight"] = np.pad(new[f"blocks.{i}.down.weight"], [(0, 0), (0, 24)])
    return new


def scanned(state):
    new = {key: a for key, a in state.items() if not key.startswith("layers.")}
    for name in (key[len("layers.0.") :] for key in state if key.startswith("layers.0.")):
        new[f"scan.{name}"] = np.stack([state[f"layers.{i}.{name}"] for i in layers_of(state)])
    return new


REVERSIBLE = [
    renamed,
    permuted,
    fused,
    interleaved,
    transposed,
    stacked,
    stacked_and_transposed,
    columns_permuted,
    cut,
    flattened,
    padded,
    scanned,
]
