"""Proposes smaller values for a transformers configuration, from the words in its keys.

It works on plain dicts and knows no architecture. A proposal is a guess, and shrink.py builds
the model to see which ones hold.
"""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Dict, Tuple

# The keys that lead from the root of a configuration to one value.
ConfigPath = Tuple[str, ...]
ConfigEdit = Dict[ConfigPath, Any]

VOCAB_SIZES = (61, 68)
FEED_FORWARD_SIZES = (17, 24)
POSITIONS_MAX = 64
WIDTH_MIN = 8

# The first pattern that matches a key gives its role.
KEY_ROLES = {
    "token": r"token_(id|ids|index)$|^(pad|bos|eos|unk|mask)_index$",
    "vocab": r"vocab|^n_words$",
    "positions": r"max_\w*(position|seq_len|sequence_len)|^n_(positions|ctx)$",
    "image": r"^(image|img)_size$",
    "kv_heads": r"(key_value|kv|key)_heads$|head_kv$|kv_n_heads$|query_groups$",
    "heads": r"heads$|(^|_)n_?head$|heads_per_stage$",
    "head_size": r"head_(dim|size)$|(^|_)d(im)?_(head|kv)$|^kv_channels$|^rotary_dim$",
    "chosen": r"experts_per_tok|^moe_(k|top_?k)$|top_k_experts$|selected_experts$",
    "experts": r"experts$|expert_num$",
    "chosen_groups": r"^topk_group",
    "groups": r"(^|_)groups?$",
    "leading": r"first_k|dense_layers$|layer_(offset|start\w*)$",
    "period": r"(layer|attn|attention|moe|sparse|window)\w*_(period|interval|freq|step|pattern)$",
    "indices": r"(layers?|blocks?|out|attn|visual|attention)_(ids?|idx|index|indexes|indices)$"
    r"|(feature|select)_layers$|(?<!^n)(?<!_n)(?<!num)(?<!hidden)_layer$",
    "layers": r"layers?$|(^|_)(depths?|blocks)$|repeats$|(blocks|layers)_per_stage$",
    "other": r"kernel|patch_size|window|stride|chunk|(image|crop|input|block|grid|pool|merge)_size"
    r"|^num_(\w+_)?channels$|ratio|factor|scale|feature_size|top_?k",
    "feed_forward": r"intermediate_(size|dim)|ffn_(hidden_)?(dim|size)|(^|_)d_?(ff|inner)$"
    r"|^n_inner$|mlp_dim|feed_?forward_(dim|size)",
    "width": r"(size|dim|width|channel|rank|unit|filter|feature)s?(_|$)|(^|_)d_[a-z]+$|embd$",
}
MODEL_WIDTH_KEYS = ("hidden_size", "d_model", "n_embd", "embed_dim", "dim", "emb_dim", "hidden_dim")


@dataclasses.dataclass(frozen=True)
class Proportions:
    """What every transformer stack in a model is cut down to."""

    layers: int = 2
    heads: int = 4
    head_size: int = 8
    # Whether one key-value head becomes several, which tensor parallelism can split.
    splits_heads: bool = False
    experts: int = 4
    # The most tokens in a chunk of a state-space scan, whose cost is their square. 0 for no limit.
    chunk: int = 0


def key_role(key: str) -> str:
    return next((role for role, words in KEY_ROLES.items() if re.search(words, key)), "other")


def integers_in(value: Any) -> list[int]:
    """An integer or a list of them, as a list. Anything else gives none."""
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    return items if all(type(item) is int for item in items) else []


def map_integers(value: Any, change: Any) -> Any:
    return change(value) if type(value) is int else [change(item) for item in value]


def config_scopes(config: Mapping[str, Any], path: ConfigPath = ()) -> Iterator[Scope]:
    yield Scope(path, config)
    for key, value in config.items():
        is_table = key in ("label2id", "per_layer_config")
        if isinstance(value, dict) and not is_table and all(type(k) is str for k in value):
            yield from config_scopes(value, (*path, key))


def counts_of(config: Mapping[str, Any], *roles: str) -> list[int]:
    values = (value for scope in config_scopes(config) for value in scope.having(*roles).values())
    return [count for value in values for count in integers_in(value) if count > 1]


class Scope:
    """A configuration, or one of the dicts inside it."""

    def __init__(self, path: ConfigPath, values: Mapping[str, Any]) -> None:
        self.path = path
        self.values = values
        self.roles = {key: key_role(key) for key in sorted(values) if integers_in(values[key])}

    def having(self, *roles: str) -> dict[str, Any]:
        return {key: self.values[key] for key, role in self.roles.items() if role in roles}

    def stage_widths(self) -> list[int]:
        """The widths of a model that widens from stage to stage, as convolutional ones do."""
        listed = [v for v in self.having("width").values() if type(v) is not int and max(v) > 32]
        if "depths" in self.values and type(self.values.get("embed_dim")) is int:
            return [self.values["embed_dim"]]
        return [] if self.width() else sorted(width for widths in listed for width in widths)

    def width(self) -> int:
        found = (self.values.get(key) for key in MODEL_WIDTH_KEYS)
        return next((value for value in found if type(value) is int and value > 0), 0)


def pick_layers(kinds: list[str], count: int) -> list[int]:
    """The first layer of each kind, and then those again until there are `count`."""
    firsts = sorted({kinds.index(kind) for kind in kinds})
    if len(firsts) > 2 * count:
        return [*firsts[: count - 1], firsts[-1]]
    return [firsts[i % len(firsts)] for i in range(max(count, len(firsts)))]


def shrink_layers(scope: Scope, count: int) -> dict[str, Any]:
    """Cuts each stack, with the lists that have an item for each layer or that name layers."""
    counts = scope.having("layers")
    depths = (n for key, n in counts.items() if type(n) is int and not key.startswith("max_"))
    depth = max(depths, default=0)
    lengths = [len(value) for value in scope.values.values() if isinstance(value, (list, tuple))]
    # A lesser stack with lists of its own, such as a few convolutions, stays as it is.
    edit = {
        key: map_integers(value, lambda n: min(n, 2))
        for key, value in counts.items()
        if value not in lengths
    }
    for key, value in counts.items():
        if type(value) is not int and key.endswith(("depth", "depths", "repeats", "stage")):
            edit[key] = map_integers(value, lambda n: min(n, count // 2))
    is_staged = any(type(value) is not int and len(value) == depth for value in counts.values())
    if depth <= count or (is_staged and scope.stage_widths()):
        return edit
    lists = {
        key: value
        for key, value in scope.values.items()
        if isinstance(value, (list, tuple) if "pattern" not in key else (list, tuple, str))
        and len(value) == depth
    }
    numbering = [key for key, value in lists.items() if list(value) == list(range(depth))]
    lists.update({key: [0] * depth for key in numbering})
    naming = {
        key: [index % depth if index < 0 else index for index in value]
        for key, value in scope.having("layers", "indices").items()
        if type(value) is not int and key not in lists and sorted(set(value)) == list(value)
    }
    overrides = scope.values.get("per_layer_config") or {}
    overrides = {int(layer): value for layer, value in overrides.items()}
    # Layers that are only tapped for their output are all of one kind.
    marks = [value for key, value in naming.items() if not re.search("out_|feature", key)]
    kinds = [
        repr([[v[i] for v in lists.values()], [i in v for v in marks], overrides.get(i)])
        for i in range(depth)
    ]
    taps = [len(value) for value in naming.values() if value not in marks]
    kept = pick_layers(kinds, max(count, *taps, 0))
    edit.update({key: len(kept) for key, value in counts.items() if value == depth})
    for key, value in lists.items():
        items = [value[layer] for layer in kept]
        edit[key] = "".join(items) if isinstance(value, str) else items
    edit.update({key: list(range(len(kept))) for key in numbering})
    for key, value in naming.items():
        last = len(kept) - (value[-1] < depth)
        tapped = list(range(last + 1 - len(value), last + 1))
        edit[key] = [i for i, old in enumerate(kept) if old in value] if value in marks else tapped
    for key, value in scope.having("indices").items():
        if type(value) is int:
            edit[key] = max(-len(kept), min(value, len(kept) - 1))
    edit.update({key: min(v, 1) for key, v in scope.having("leading").items() if type(v) is int})
    edit.update({key: min(v, 2) for key, v in scope.having("period").items() if type(v) is int})
    if overrides:
        moved = {str(i): overrides[old] for i, old in enumerate(kept) if old in overrides}
        edit["per_layer_config"] = moved
    if "out_indices" in naming:
        edit.update(dict.fromkeys({"out_features", "stage_names"} & scope.values.keys()))
    return edit


def shrink_heads(scope: Scope, small: Proportions) -> dict[str, Any]:
    """Keeps fewer key-value heads than query heads wherever there were fewer."""
    queries = scope.having("heads")

    def partner(key: str) -> int:
        words = set(key.split("_"))
        nearest = max(queries, key=lambda other: len(words & set(other.split("_"))), default="")
        if key.startswith(("num_", "head_")) and "num_attention_heads" in queries:
            nearest = "num_attention_heads"
        return max(integers_in(queries.get(nearest, 2**31)))

    edit: dict[str, Any] = {}
    for key, value in queries.items():
        if type(value) is not int and scope.stage_widths():
            edit[key] = [min(heads, 2) if heads % 2 == 0 else 1 for heads in value]
        else:
            edit[key] = map_integers(value, lambda n: small.heads if n > 1 else n)
    for key, value in scope.having("kv_heads").items():
        grouped = small.heads // 2 if max(integers_in(value)) < partner(key) else small.heads
        edit[key] = map_integers(
            value, lambda n, to=grouped: to if n + small.splits_heads > 1 else n
        )
    sizes = {key: value for key, value in scope.having("head_size").items() if type(value) is int}
    for key, value in sizes.items():
        times, rest = divmod(value * partner(key), scope.width() or 2**62)
        edit[key] = small.head_size * (times if rest == 0 and 0 < times <= 4 else min(value, 1))
    # Latent attention has a part of each head with positions and a part without.
    parts = [key for key in sizes if re.search("(rope|nope)_head", key)]
    edit.update({key: small.head_size * min(sizes[key], 1) for key in parts})
    for key, value in sizes.items():
        same = [part for part in parts if sizes[part] == value]
        if same or (len(parts) == 2 and value == sum(sizes[part] for part in parts)):
            edit[key] = edit[same[0]] if same else sum(edit[part] for part in parts)
    return edit


def shrink_rotary(scope: Scope, scopes: Iterable[Scope], small: Proportions) -> dict[str, Any]:
    """Cuts the lists that have an item, or a share, for each of a head's frequencies."""
    owners = [s for s in scopes if s.path == scope.path[: len(s.path)] and s.having("heads")]
    if not owners or not owners[-1].width():
        return {}
    owner = owners[-1]
    heads = max(integers_in(owner.values.get("num_attention_heads", 1)) or [1])
    old = owner.values.get("head_dim") or owner.width() // heads
    new = shrink_heads(owner, small).get("head_dim", small.head_size)
    edit = {}
    for key, value in scope.values.items():
        if key.endswith("rope_section") and integers_in(value):
            total = sum(value) * new // old
            edit[key] = [*[total // len(value)] * (len(value) - 1), 0]
            edit[key][-1] = total - sum(edit[key])
        elif key in ("short_factor", "long_factor") and value:
            edit[key] = value[: len(value) * new // old]
    return edit


def width_table(scopes: list[Scope], small: Proportions) -> dict[int, int]:
    """New widths by old. Equal widths stay equal anywhere, and multiples stay multiples."""
    base = small.heads * small.head_size
    table = {s.width(): base for s in scopes if s.width() and not s.stage_widths()}
    for scope in sorted(scopes, key=lambda scope: not scope.stage_widths()):
        stages = scope.stage_widths()
        old = stages[0] if stages else scope.width()
        new = table.get(old, WIDTH_MIN if stages else base)
        for value in scope.having("width", "feed_forward").values():
            for width in integers_in(value):
                if old and width % old == 0 and width <= 8 * old:
                    table.setdefault(width, new * width // old)
                elif width > WIDTH_MIN:
                    rounded = 2 ** min(3, (width // old).bit_length()) * new if stages else base
                    is_part = old in (2 * width, 4 * width) and not stages
                    table.setdefault(width, base * width // old if is_part else min(rounded, width))
    return table


def shrink_overrides(scope: Scope, small: Proportions, widths: Mapping[int, int]) -> Any:
    """Shrinks the settings in which single layers differ from the rest."""
    shrunk = {}
    for layer, own in scope.values["per_layer_config"].items():
        whole = Scope(scope.path, {**scope.values, **own})
        sizes = {k: widths.get(v, v) for k, v in own.items() if type(v) is int}
        sizes = {k: v for k, v in sizes.items() if k in whole.having("width", "feed_forward")}
        sizes.update(shrink_heads(whole, small))
        shrunk[layer] = {key: sizes.get(key, value) for key, value in own.items()}
    return shrunk


def token_table(scopes: list[Scope]) -> dict[int, int]:
    """Moves special tokens to the end of the smallest vocabulary, and keeps them apart."""
    ids = {i for s in scopes for value in s.having("token").values() for i in integers_in(value)}
    large = sorted((i for i in ids if i >= VOCAB_SIZES[0]), reverse=True)
    return dict(zip(large, (i % VOCAB_SIZES[0] for i in range(-1, -len(large) - 1, -1))))


def propose_edits(config: Mapping[str, Any], small: Proportions) -> dict[str, ConfigEdit]:
    """Edits by name. Each holds values that must change together, and may be left out whole."""
    scopes = list(config_scopes(config))
    widths, tokens = width_table(scopes, small), token_table(scopes)
    edits: dict[str, ConfigEdit] = {}

    def add(name: str, scope: Scope, edit: Mapping[str, Any]) -> None:
        changed = {(*scope.path, k): v for k, v in edit.items() if v != scope.values[k]}
        if changed:
            edits.setdefault(name, {}).update(changed)

    def each(scope: Scope, role: str, change: Any) -> dict[str, Any]:
        return {key: map_integers(value, change) for key, value in scope.having(role).items()}

    for scope in scopes:
        where = ".".join(scope.path)
        layers = shrink_layers(scope, small.layers)
        add(f"layers {where}", scope, layers)
        cut = Scope(scope.path, {**scope.values, **layers})
        if cut.values.get("per_layer_config"):
            add("width", scope, {"per_layer_config": shrink_overrides(cut, small, widths)})
        add("vocabulary", scope, each(cut, "vocab", lambda n: min(n, VOCAB_SIZES[0])))
        add("vocabulary", scope, each(cut, "token", lambda n: tokens.get(n, n)))
        add(f"positions {where}", scope, each(cut, "positions", lambda n: min(n, POSITIONS_MAX)))
        limits = {"experts": small.experts, "chosen": 2, "groups": 2, "chosen_groups": 1}
        for role, most in limits.items():
            add(f"experts {where}", scope, each(cut, role, lambda n, most=most: min(n, most)))
        # Fewer than the proportions ask for would hide faults, and 7 could be dealt to no ranks.
        routed = {k: n for k, n in cut.having("experts").items() if "shared" not in k}
        few = [k for k, n in routed.items() if type(n) is int and (n > 2 or n == 1)]
        add(
            f"experts {where}",
            scope,
            dict.fromkeys(few if small.splits_heads else (), small.experts),
        )
        chunks = {k: v for k, v in cut.having("other").items() if k.endswith("chunk_size")}
        if small.chunk:
            shorter = {k: map_integers(v, lambda n: min(n, small.chunk)) for k, v in chunks.items()}
            add(f"chunks {where}", scope, shorter)
        patch = integers_in(scope.values.get("patch_size"))
        if patch and not scope.stage_widths():
            add("images", scope, each(cut, "image", lambda n, side=4 * patch[-1]: min(n, side)))
        add("width", scope, {**shrink_heads(cut, small), **shrink_rotary(cut, scopes, small)})
        for key, value in cut.having("width", "feed_forward").items():
            is_main = value in [s.width() for s in scopes] or scope.stage_widths()
            new = map_integers(value, lambda n: widths.get(n, n) if n > WIDTH_MIN else n)
            add("width" if is_main else f"width {value}", scope, {key: new})
    return edits


def blind_edits(config: Mapping[str, Any]) -> list[ConfigEdit]:
    """For sizes that no word gave away: divides each large value, wherever it occurs."""
    edits: dict[Any, ConfigEdit] = {}
    for scope in config_scopes(config):
        for key, value in scope.having("other", "width", "feed_forward", "vocab").items():
            largest = max(integers_in(value))
            if largest >= 2 * WIDTH_MIN and value not in (VOCAB_SIZES[0], scope.width()):
                divisor = 4 if largest < 256 else 16 if largest < 4096 else 256
                new = map_integers(value, lambda n, d=divisor: max(min(n, WIDTH_MIN), n // d))
                edits.setdefault((largest, key), {})[(*scope.path, key)] = new
    return [edits[name] for name in sorted(edits, reverse=True)]


def drawn_paths(config: Mapping[str, Any], role: str) -> list[ConfigPath]:
    """Where the sizes of a role are that a case may draw: "vocab" or "feed_forward"."""
    return [
        (*scope.path, key)
        for scope in config_scopes(config)
        for key, value in scope.having(role).items()
        if type(value) is int and (value == VOCAB_SIZES[0] if role == "vocab" else value > 4)
    ]


def edited_config(config: Mapping[str, Any], edits: Iterable[ConfigEdit]) -> dict[str, Any]:
    result = copy.deepcopy(dict(config))
    for edit in edits:
        for path, value in edit.items():
            scope = result
            for key in path[:-1]:
                scope = scope[key]
            scope[path[-1]] = value
    return result
