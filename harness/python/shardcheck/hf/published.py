"""A transformers model's checkpoint under its published keys: those that save_pretrained writes."""

from __future__ import annotations

import copy
import importlib
import pathlib
import tempfile
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .parallel import untie


def read_weights(folder: pathlib.Path) -> dict[str, torch.Tensor]:
    load_file = importlib.import_module("safetensors.torch").load_file
    files = sorted(folder.glob("*.safetensors"))
    return {key: tensor.clone() for file in files for key, tensor in load_file(file).items()}


def write_weights(state: Mapping[str, torch.Tensor], folder: pathlib.Path) -> None:
    save_file = importlib.import_module("safetensors.torch").save_file
    tensors = {key: t.detach().to("cpu", copy=True).contiguous() for key, t in state.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def from_folder(model_class: Any, folder: Any, config: Any, dtype: Any, **options: Any) -> Any:
    """`folder` has the weights. It gets the configuration, which a generating model looks for."""
    (folder / "config.json").write_text(config.to_json_string(use_diff=False))
    options["dtype" if hasattr(config, "dtype") else "torch_dtype"] = dtype
    return model_class.from_pretrained(folder, config=copy.deepcopy(config), **options)


def published_state(model: Any) -> dict[str, torch.Tensor]:
    """What save_pretrained writes for an unsharded model, whichever rank asks."""
    settings = dict(vars(model.config))
    model.should_save_on_this_rank = lambda *_: True
    try:
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            return read_weights(pathlib.Path(folder))
    finally:
        del model.should_save_on_this_rank
        # The save turns the configuration's dtype into a string.
        vars(model.config).update(settings)


@torch.no_grad()
def published_ties(model: Any) -> dict[str, str]:
    """The keys that a save leaves out for a tie, each with the one it keeps. Spoils `model`."""
    # A buffer of the same shape is likely to hold zeros or ones.
    for number, parameter in enumerate(model.parameters()):
        parameter.fill_(number + 2.375)
    kept = published_state(model)
    untie(model)
    return {
        alias: key
        for alias, tensor in published_state(model).items()
        if alias not in kept
        for key in kept
        if torch.equal(kept[key], tensor)
    }


class PublishedModel(nn.Module):
    """A mapping's source. It only holds `state`, which is a checkpoint of `model`.

    Keys with one tensor are tied.
    """

    def __init__(self, model: Any, state: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        made: dict[int, nn.Parameter] = {}
        self.model_class, self.config = type(model), model.config
        # Keys are renamed, but their last words stay.
        buffers, parameters = (
            {key.rpartition(".")[2] for key, _ in named()}
            for named in (model.named_buffers, model.named_parameters)
        )
        for key, tensor in state.items():
            *path, name = key.split(".")
            holder: Any = self
            for word in path:
                # By the tables, since a child may have the name of a method.
                holder = holder._modules.setdefault(word, nn.Module())
            if name in buffers - parameters or not tensor.is_floating_point():
                holder._buffers[name] = tensor
            else:
                holder._parameters[name] = made.setdefault(id(tensor), nn.Parameter(tensor))

    def model(self) -> Any:
        """The transformers model with these values, in eval mode.

        It is built eagerly, so what no checkpoint holds does not come from from_pretrained.
        """
        first = next(self.parameters())
        with tempfile.TemporaryDirectory() as folder:
            write_weights(self.state_dict(), pathlib.Path(folder))
            loaded = from_folder(self.model_class, pathlib.Path(folder), self.config, first.dtype)
            model = self.model_class(copy.deepcopy(self.config))
            model.load_state_dict(loaded.state_dict())
        return model.to(first.device, first.dtype).eval()


def as_published(model: Any) -> PublishedModel:
    return PublishedModel(model, published_state(model))
