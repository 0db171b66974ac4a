"""The model zoo: resolves, downloads, converts and publishes weights. Importing this package does not import torch."""

from dpobs.zoo.index import load_shipped_index
from dpobs.zoo.resolve import DEFAULT_MODEL, fetch_weights, find_local_weights, find_weights

__all__ = ["DEFAULT_MODEL", "fetch_weights", "find_local_weights", "find_weights", "load_shipped_index"]
