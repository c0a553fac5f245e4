"""Key-value stores that add up gradients across the devices of one process."""

from .base import KVStoreBase, create
from .kvstore import KVStore

__all__ = ["KVStore", "KVStoreBase", "create"]
