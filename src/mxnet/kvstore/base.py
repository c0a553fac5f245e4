"""The interface of key-value stores, and the choice of one by name."""

from typing import Any, ClassVar, TypeVar

from ..base import MXNetError

Class = TypeVar("Class", bound=type)

_LOCAL = ("local", "device", "nccl", "local_update_cpu", "local_allreduce_cpu", "local_allreduce_device")
_SYNCHRONOUS = ("dist", "dist_sync", "dist_device_sync", "dist_sync_device")
_ASYNCHRONOUS = ("dist_async", "dist_device_async", "dist_async_device")


class KVStoreBase:
    """What `Trainer` needs of a store. Register a subclass to let `create` make it."""

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, Any]] = {}

    @staticmethod
    def register(klass: Class) -> Class:
        KVStoreBase.kv_registry[klass.__name__.lower()] = klass
        return klass

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Copy the first worker's `value` to `out` everywhere."""
        raise NotImplementedError

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Write the sum of the values to `out`, or back to `value`."""
        raise NotImplementedError

    def set_optimizer(self, optimizer: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def is_capable(capability: str) -> bool:
        raise NotImplementedError

    def save_optimizer_states(self, fname: str, dump_optimizer: bool = False) -> None:
        raise NotImplementedError

    def load_optimizer_states(self, fname: str) -> None:
        raise NotImplementedError

    @property
    def type(self) -> str:
        raise NotImplementedError

    @property
    def rank(self) -> int:
        raise NotImplementedError

    @property
    def num_workers(self) -> int:
        raise NotImplementedError


def create(name: str = "local") -> Any:
    """A store of a local kind ("local", "device", "nccl"), a distributed one, or a registered class."""
    from .kvstore import KVStore

    if not isinstance(name, str):
        raise TypeError(f"a store's name must be a string, not {name!r}")
    kind = name.lower()
    if kind in KVStoreBase.kv_registry:
        return KVStoreBase.kv_registry[kind]()
    if kind in _SYNCHRONOUS + _ASYNCHRONOUS:
        from .distributed import AsyncKVStore, SyncKVStore

        return SyncKVStore(kind) if kind in _SYNCHRONOUS else AsyncKVStore(kind)
    if kind not in _LOCAL:
        raise MXNetError(
            f"there is no key-value store {name!r}; use 'local', 'device', 'nccl', 'dist_sync', "
            "'dist_device_sync' or 'dist_async'"
        )
    return KVStore(kind)
