"""Ready mappings for third-party loaders. Importing this imports none of those packages."""

from .titan import torchtitan_adapter

__all__ = ["torchtitan_adapter"]
