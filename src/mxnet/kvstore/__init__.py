"""Key-value stores that add up gradients across devices and workers."""

from .base import KVStoreBase, create
from .kvstore import KVStore, KVStoreServer

__all__ = ["KVStore", "KVStoreBase", "KVStoreServer", "create"]
