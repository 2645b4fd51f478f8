"""Reads a transformers configuration by name or from a folder, and builds its model."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import difflib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..errors import BadTarget, TargetUnavailable
from .blanks import guessed_blanks
from .shrink import error_line
from .sizes import edited_config

# Which head a configuration gets if it names none: the first of these that has its type.
AUTO_CLASSES = (
    "AutoModelForImageTextToText",
    "AutoModelForSeq2SeqLM",
    "AutoModelForSpeechSeq2Seq",
    "AutoModelForCTC",
    "AutoModelForMaskedLM",
    "AutoModelForCausalLM",
    "AutoModelForObjectDetection",
    "AutoModelForZeroShotImageClassification",
    "AutoModelForImageClassification",
    "AutoModel",
    "AutoModelForDepthEstimation",
    "AutoModelForSemanticSegmentation",
    "AutoModelForTextToWaveform",
    "AutoBackbone",
)


def import_transformers(target: str, trust_remote_code: bool) -> Any:
    if not trust_remote_code:
        # Some layers would fetch compiled kernels from the hub.
        os.environ["USE_HUB_KERNELS"] = "0"
    try:
        return importlib.import_module("transformers")
    except ImportError as error:
        raise TargetUnavailable(
            f"{target} needs transformers, which {sys.executable} cannot import ({error}); "
            "install it there with pip install 'shardcheck[hf]', or give --python an "
            "interpreter that has it"
        ) from None


def error_kinds(error: BaseException | None) -> set[str]:
    """The classes of an exception and of its causes, by name, since they move between releases."""
    if error is None:
        return set()
    own = {kind.__name__ for kind in type(error).__mro__}
    return own | error_kinds(error.__cause__ or error.__context__)


def explain_unread(transformers: Any, prefix: str, name: str, error: Exception) -> Exception:
    kinds, target = error_kinds(error), prefix + name
    if "trust_remote_code" in str(error):
        return BadTarget(
            f"{target} is defined by code of its own, which was not run; read that code, and "
            "give --trust-remote-code if you trust it"
        )
    if "ImportError" in kinds:
        return TargetUnavailable(f"{target} needs a package; install it: {error_line(error)}")
    if "does not recognize this architecture" in str(error):
        return TargetUnavailable(
            f"{target} is of a model type that transformers {transformers.__version__} does "
            "not have; upgrade transformers"
        )
    if name in transformers.CONFIG_MAPPING:
        return BadTarget(
            f"{target} has no default configuration ({error_line(error)}); give the name of a "
            "model of that type, or its folder"
        )
    if "GatedRepoError" in kinds:
        return TargetUnavailable(
            f"{target} is gated; ask for access and log in with `hf auth login`, or give a "
            "folder with its config.json"
        )
    near = difflib.get_close_matches(name, list(transformers.CONFIG_MAPPING.keys()), 1)
    hint = f"; did you mean {prefix}{near[0]}?" if near else ""
    if kinds & {"RepositoryNotFoundError", "HFValidationError"} and not os.path.exists(name):
        return BadTarget(
            f"{target} is not a folder, a model type, or a model that the hub shows you; check "
            f"the name, or log in with `hf auth login` if it is private{hint}"
        )
    if kinds & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "HfHubHTTPError"}:
        return TargetUnavailable(
            f"{target} is not a folder or a model type, is not cached, and the hub could not be "
            "reached or did not serve it; check the name and the network, or give a folder with "
            f"its config.json or a type such as {prefix}llama{hint}"
        )
    return BadTarget(
        f"{target} has no config.json that transformers can use ({error_line(error)}); give a "
        "model that was saved with save_pretrained"
    )


def for_building(config: dict[str, Any]) -> dict[str, Any]:
    """Drops the settings that make a constructor fetch weights or kernels.

    The dtype goes too: cases draw their own, and only some parts of a model would take it.
    """
    return {
        key: for_building(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).endswith(("attn_implementation", "experts_implementation"))
        and key not in ("quantization_config", "use_pretrained_backbone", "dtype", "torch_dtype")
    }


def spelled_out(config: Any, whole: Any) -> dict[str, Any]:
    """The configuration's values, with the rotary sections that its model assumed without them."""
    values = for_building(config.to_dict())
    sections = [m.mrope_section for m in whole.modules() if getattr(m, "mrope_section", None)]
    rotary = (values.get("text_config") or values).get("rope_parameters")
    if sections and isinstance(rotary, dict) and "rope_type" in rotary:
        rotary.setdefault("mrope_section", list(sections[0]))
    return values


@dataclasses.dataclass(frozen=True)
class Architecture:
    # The configuration at its full size, and the same as a dict.
    config: Any
    values: dict[str, Any]
    # The model at its full size, on the meta device.
    whole: Any

    def build(self, values: dict[str, Any] | None = None) -> Any:
        """A new model with random weights, at its full size or with `values` as its configuration.

        Under `torch.device("meta")` it takes no memory.
        """
        values = copy.deepcopy(self.values if values is None else values)
        return type(self.whole)(type(self.config).from_dict(values))


def declared_class(transformers: Any, name: str, config: Any, trust_remote_code: bool) -> Any:
    remote = getattr(config, "auto_map", None) or {}
    for auto in AUTO_CLASSES if trust_remote_code else ():
        if auto in remote:
            loader = importlib.import_module("transformers.dynamic_module_utils")
            return loader.get_class_from_dynamic_module(remote[auto], name)
    for declared in config.architectures or ():
        found = getattr(transformers, declared, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return None


def classes_taking(transformers: Any, config: Any) -> Iterator[Any]:
    for auto in AUTO_CLASSES:
        mapping = getattr(getattr(transformers, auto, None), "_model_mapping", {})
        if type(config) in mapping:
            # The table may name a class that is not exported.
            with contextlib.suppress(ValueError):
                found = mapping[type(config)]
                yield found[0] if isinstance(found, (list, tuple)) else found
    # A type that no Auto class knows has its models beside its configuration.
    package, _, module = type(config).__module__.rpartition(".")
    for home in (package, f"{package}.{module.replace('configuration_', 'modeling_')}"):
        if not home.startswith("transformers.") or importlib.util.find_spec(home) is None:
            continue
        models = importlib.import_module(home)
        for found in (getattr(models, key) for key in sorted(dir(models)) if key[0].isupper()):
            is_model = isinstance(found, type) and "forward" in vars(found)
            if is_model and getattr(found, "config_class", None) is type(config):
                yield found


def first_that_builds(target: str, config: Any, classes: Iterable[Any]) -> Architecture:
    errors = []
    for model_class in classes:
        try:
            with torch.device("meta"):
                whole = model_class(type(config).from_dict(for_building(config.to_dict())))
            return Architecture(config, spelled_out(config, whole), whole)
        except ImportError:
            raise
        except Exception as error:
            errors.append(error_line(error))
    if not errors:
        raise BadTarget(
            f"{target} is a configuration with no model of its own; give the model that it is a "
            "part of"
        )
    raise BadTarget(
        f"{target} does not build from its configuration ({errors[0]}); give the name of a "
        "released model, or its folder"
    )


def read_architecture(
    name: str, trust_remote_code: bool = False, prefix: str = "hf:"
) -> Architecture:
    """`name` is a folder's absolute path, a model type or a name on the hub. Reads no weights.

    Errors put `prefix` before it.
    """
    transformers = import_transformers(prefix + name, trust_remote_code)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if name in transformers.CONFIG_MAPPING:
            config = transformers.AutoConfig.for_model(name)
        else:
            config = transformers.AutoConfig.from_pretrained(
                name, trust_remote_code=trust_remote_code
            )
        declared = declared_class(transformers, name, config, trust_remote_code)
        classes = [declared] if declared else list(classes_taking(transformers, config))
        try:
            return first_that_builds(prefix + name, config, classes)
        except BadTarget:
            values = config.to_dict()
            if name in transformers.CONFIG_MAPPING:
                with contextlib.suppress(Exception):
                    filled = type(config).from_dict(edited_config(values, [guessed_blanks(values)]))
                    return first_that_builds(prefix + name, filled, classes)
            raise
    except BadTarget:
        raise
    except Exception as error:
        raise explain_unread(transformers, prefix, name, error) from None
