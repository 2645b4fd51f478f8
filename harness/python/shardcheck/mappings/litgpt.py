"""litgpt's converters from and to transformers' checkpoints, and its tensor-parallel loader."""

from __future__ import annotations

import copy
import dataclasses
import json
import pathlib
import types
from collections.abc import Mapping
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

from ..api import Context, MappingSubject, choice, ints
from ..hf.published import as_published
from ..stacks.base import check_option, import_stack
from .litgpt_families import CONTEXT, FAMILIES, Family, SmallModel

VISION_KEYS = ("vision_tower.*", "multi_modal_projector.*")


def import_litgpt(module: str) -> Any:
    return import_stack(f"litgpt.{module}", "litgpt")


def named_family(family: str, name: str | None, published: Mapping[str, Any]) -> Family:
    check_option("family", family, *FAMILIES)
    base = FAMILIES[family]
    name = import_litgpt("config").Config.from_name(name or base.name).name
    return dataclasses.replace(base, name=name, published={**base.published, **published})


def spaces_of(family: Family) -> dict[str, Any]:
    """Past ten layers or experts, keys stop sorting as numbers."""
    spaces = {"layers": choice(1, 2, 11), "kv": choice(*family.kv), "vocab": ints(5, 20)}
    return {**spaces, "layers": ints(1, 2), "experts": choice(3, 11)} if family.experts else spaces


def litgpt_config(small: SmallModel) -> Any:
    return import_litgpt("config").Config.from_name(small.family.name, **small.litgpt_sizes())


def tokens(vocab: int, ctx: Context) -> torch.Tensor:
    return (torch.arange(CONTEXT, device=ctx.device) * 23 % vocab)[None]


def litgpt_logits(model: Any, ctx: Context, vocab: int, **_: Any) -> torch.Tensor:
    logits: torch.Tensor = model(tokens(vocab, ctx))
    return logits


def transformers_logits(source: Any, ctx: Context, vocab: int, **_: Any) -> torch.Tensor:
    logits: torch.Tensor = source.model()(input_ids=tokens(vocab, ctx), use_cache=False).logits
    return logits


def transformers_model(small: SmallModel) -> Any:
    transformers, family = import_stack("transformers", "litgpt"), small.family
    # A norm's epsilon moves the outputs by about their tolerance, so litgpt's is taken on trust.
    names = ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon")
    settings = dict.fromkeys(names, litgpt_config(small).norm_eps)
    settings.update(small.transformers_sizes(), **copy.deepcopy(dict(family.published)))
    config = transformers.AutoConfig.for_model(family.model_type, **settings)
    if not family.has_vision:
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    vision = {"hidden_size": 4, "intermediate_size": 4, "image_size": 2, "patch_size": 1}
    vision.update(num_hidden_layers=1, num_attention_heads=1, vision_use_head=False)
    both = transformers.Gemma3Config(config, vision, mm_tokens_per_image=1)
    return transformers.Gemma3ForConditionalGeneration(both)


def write_published(state: Mapping[str, torch.Tensor], folder: pathlib.Path, files: int) -> None:
    """As on the hub: the embedding comes first, and a layer may lie in two files."""
    save_file = import_stack("safetensors.torch", "litgpt").save_file
    keys = sorted(state, key=lambda key: ("embed_tokens" not in key, key))
    index = {key: f"model-{at * files // len(keys)}.safetensors" for at, key in enumerate(keys)}
    for file in set(index.values()):
        save_file({key: state[key].cpu() for key in keys if index[key] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))


class Converters:
    """The two commands, `convert_to_litgpt` and `convert_from_litgpt`, from files to files."""

    def __init__(self, family: Family) -> None:
        self.family = family

    def source(self, files: int, **sizes: Any) -> nn.Module:
        return as_published(transformers_model(SmallModel(self.family, **sizes)))

    def into(self, ctx: Context, files: int, **sizes: Any) -> Any:
        small = SmallModel(self.family, **sizes)
        model = import_litgpt("model").GPT(litgpt_config(small))
        model.case = small, files
        return model.to(ctx.device, ctx.dtype)

    def load(self, model: Any, state: Mapping[str, torch.Tensor], ctx: Context) -> None:
        small, files = model.case
        # `litgpt download` names the folder as the hub does, and the converter goes by that name.
        folder = ctx.dir / model.config.hf_config["name"]
        if ctx.rank == 0:
            folder.mkdir()
            write_published(state, folder, files)
            entry = import_litgpt("config").name_to_config[self.family.name]
            with mock.patch.dict(entry, small.litgpt_sizes()):
                import_litgpt("scripts.convert_hf_checkpoint").convert_hf_checkpoint(folder)
        dist.barrier()
        model.load_state_dict(torch.load(folder / "lit_model.pth", weights_only=True))

    def save(self, model: Any, ctx: Context) -> dict[str, torch.Tensor] | None:
        if ctx.rank > 0:
            return None
        folder = ctx.dir / "trained"
        folder.mkdir()
        import_litgpt("utils").save_config(model.config, folder)
        torch.save(model.state_dict(), folder / "lit_model.pth")
        import_litgpt("scripts.convert_lit_checkpoint").convert_lit_checkpoint(folder, folder)
        state: dict[str, torch.Tensor] = torch.load(folder / "model.pth", weights_only=True)
        if transformers_model(model.case[0]).config.tie_word_embeddings:
            # A tied head is not published, and transformers takes a checkpoint with or without it.
            state.pop("lm_head.weight", None)
        return state


def litgpt_converter(family: str, name: str | None = None, **published: Any) -> MappingSubject:
    """`name` is another of litgpt's models of the family; `published` is from its config.json."""
    import_stack("transformers", "litgpt")
    import_litgpt("scripts.convert_lit_checkpoint")
    chosen = named_family(family, name, published)
    converters = Converters(chosen)
    ways = "convert_to_litgpt" + ("" if chosen.has_vision else " and convert_from_litgpt")
    return MappingSubject(
        converters.source,
        params={**spaces_of(chosen), "files": ints(1, 3)},
        into=converters.into,
        load=converters.load,
        # litgpt keeps the text model alone, and gives it back under a text model's keys.
        save=None if chosen.has_vision else converters.save,
        drops=VISION_KEYS if chosen.has_vision else (),
        outputs=transformers_logits,
        into_outputs=litgpt_logits,
        about=f"litgpt's {ways} and its GPT, against transformers; {chosen.name} cut small",
    )


def load_in_parallel(shell: Any, state: Mapping[str, torch.Tensor], ctx: Context) -> Any:
    """The steps of `litgpt generate_tp`. Of a Fabric, its loader reads only these two numbers."""
    fabric = types.SimpleNamespace(world_size=ctx.world, global_rank=ctx.rank)
    with torch.device("meta"):
        model = import_litgpt("model").GPT(litgpt_config(shell.case))
    model.load_state_dict(state, assign=True)
    model = import_litgpt("generate.tp").tensor_parallel(fabric, model)
    model.cos, model.sin = model.rope_cache()
    model.case = shell.case
    return model.to(ctx.device)


def litgpt_tensor_parallel(family: str, name: str | None = None) -> MappingSubject:
    """litgpt's model on one device, against the same model after `generate/tp.py` has cut it."""
    import_litgpt("generate.tp")
    chosen = named_family(family, name, {})
    spaces = {**spaces_of(chosen), "layers": ints(1, 2), "heads": choice(4, 12)}
    spaces["kv"] = choice(4, 2, 6, 12, 1)

    def source(**sizes: Any) -> Any:
        return import_litgpt("model").GPT(litgpt_config(SmallModel(chosen, **sizes)))

    def into(ctx: Context, **sizes: Any) -> Any:
        shell: Any = nn.Module()
        shell.case = SmallModel(chosen, **sizes)
        return shell

    def divides(world: int, heads: int, kv: int, **_: Any) -> bool:
        return heads % kv == 0 and kv % world == 0

    return MappingSubject(
        source,
        params=spaces,
        where=divides,
        into=into,
        load=load_in_parallel,
        outputs=litgpt_logits,
        about=f"litgpt's generate/tp.py, against its GPT on one device; {chosen.name} cut small",
    )
